"""Runs a model on another engine. This is a script that needs only NumPy, so any Python can run it.

Usage: python engine.py FOLDER. The folder holds job.json and inputs.npz, and gets outputs.npz and seconds.json.
Without a folder, it lists the engines that are installed.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], list[Any]]


def paddle(files: list[str], threads: int, onednn: bool = False, fuse: bool = True) -> Run:
    inference = import_module("paddle.inference")
    config = inference.Config(*files)
    config.disable_glog_info()
    config.switch_ir_optim(fuse)
    config.set_cpu_math_library_num_threads(threads)
    (config.enable_mkldnn if onednn else config.disable_mkldnn)()
    predictor = inference.create_predictor(config)
    outputs = list(map(predictor.get_output_handle, predictor.get_output_names()))

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(feeds[name])
        predictor.run()
        return [handle.copy_to_cpu() for handle in outputs]

    return run


def onnxruntime(files: list[str], threads: int) -> Run:
    runtime = import_module("onnxruntime")
    runtime.disable_telemetry_events()
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = runtime.InferenceSession(files[0], settings, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda feeds: list(session.run(None, {name: feeds[name] for name in names}))


def openvino(files: list[str], threads: int, shapes: dict[str, list[int]]) -> Run:
    # Importing its converter, which it does if it can, reports to Intel.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    core = import_module("openvino").Core()
    model = core.read_model(files[0])
    model.reshape(shapes)
    hints = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", hints).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())


ENGINES: dict[str, Callable[..., Run]] = {"paddle": paddle, "onnxruntime": onnxruntime, "openvino": openvino}


def latencies(run: Callable[[], object], seconds: float) -> Iterator[float]:
    """Of calls made for that long, and of at least three, after a fifth of that time to warm up."""
    warm = time.perf_counter() + seconds / 5
    while time.perf_counter() < warm:
        run()
    end, calls = time.perf_counter() + seconds, 0
    while (start := time.perf_counter()) < end or calls < 3:
        run()
        yield time.perf_counter() - start
        calls += 1


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    with np.load(folder / "inputs.npz") as file:
        feeds = dict(file)
    run = ENGINES[job["engine"]](**job["settings"])
    np.savez(folder / "outputs.npz", *run(feeds))
    seconds = list(latencies(lambda: run(feeds), job["seconds"])) if job["seconds"] else []
    (folder / "seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    if sys.argv[1:]:
        main(Path(sys.argv[1]))
    else:
        print(*filter(find_spec, ENGINES))
