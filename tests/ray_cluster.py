"""Runs the Ray example on two local workers, and again while one is killed. Needs the extra `ray`.

Usage: python -m tests.ray_cluster
"""

import contextlib
import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

import oarlock

ROOT = Path(__file__).parent.parent
EXAMPLE, MODEL = str(ROOT / "examples" / "ray_data.py"), str(ROOT / "examples" / "digits" / "model")
ROWS = 4000


class Doomed:
    """A model that kills the first worker to reach its third batch. Each worker that answers leaves its number."""

    def __init__(self, model, folder):
        self.model, self.folder, self.batches = model, folder, 0
        self.input_names, self.output_names = model.input_names, model.output_names

    def run(self, feeds):
        self.batches += 1
        if self.batches == 3:
            with contextlib.suppress(FileExistsError):
                (self.folder / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        (self.folder / f"worker{os.getpid()}").touch()
        return self.model.run(feeds)


def keep_to_this_machine(home):
    # Even with its statistics off, Ray asks the clouds' metadata servers where it is, unless this file says.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # The last, despite its name, keeps Ray on loopback on any system.
    os.environ.update(HOME=str(home), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.pop("RAY_ADDRESS", None)


def main(home):
    keep_to_this_machine(home)
    import ray

    ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=200 << 20, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    images = np.random.default_rng(0).random((ROWS, 1, 8, 8), np.float32)
    labels = np.zeros((ROWS, 1), np.int64)
    model = oarlock.load(MODEL, threads=1)
    expected = model(images, labels)[0]
    items = [{"id": id, "image": images[id], "label": labels[id]} for id in range(ROWS)]
    rows = ray.data.from_items(items, override_num_blocks=20)

    def check(results):
        found = sorted(results.take_all(), key=lambda row: row["id"])
        assert [row["id"] for row in found] == list(range(ROWS))
        np.testing.assert_array_equal([row["scores"] for row in found], expected)

    rows.write_parquet(str(home / "rows"))
    sys.argv[1:] = MODEL, str(home / "rows"), str(home / "scored")
    example = runpy.run_path(EXAMPLE, run_name="__main__")
    check(ray.data.read_parquet(str(home / "scored")))
    # Ray reads so small a file as one block, which only one worker gets. These rows are in twenty.
    check(example["scored"](model, rows, 2))
    check(example["scored"](Doomed(model, home), rows, 2))
    workers = len(list(home.glob("worker*")))
    assert (home / "killed").exists() and workers >= 2
    ray.shutdown()
    print(f"{ROWS} rows equal one process's, also with one of {workers} workers killed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
