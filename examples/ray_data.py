"""Batch inference with Ray Data, from Parquet to Parquet. Needs the extra `ray`.

Usage: python examples/ray_data.py MODEL ROWS SCORED [--workers N]

ROWS has a column for each of the model's inputs. SCORED gets its other columns, and the first output as `scores`.
"""

import argparse

import ray

import oarlock


class Scorer:
    """Ray sends the model to each worker once. It needs no file there, and is compiled for that worker's CPU."""

    def __init__(self, model):
        self.model = model

    def __call__(self, batch):
        outputs = self.model.run({name: batch.pop(name) for name in self.model.input_names})
        return {**batch, "scores": outputs[self.model.output_names[0]]}


def scored(model, rows, workers):
    """If a worker dies, Ray starts another and gives it the batches that were lost."""
    pool = ray.data.ActorPoolStrategy(size=workers)
    return rows.map_batches(Scorer, fn_constructor_args=[model], compute=pool, batch_size=64, num_cpus=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "rows", "scored"):
        parser.add_argument(name)
    parser.add_argument(
        "--workers", type=int, default=2, help="one core each; reading and writing need another"
    )
    options = parser.parse_args()
    # One thread, since Ray reserves one core for each worker.
    model = oarlock.load(options.model, threads=1)
    scored(model, ray.data.read_parquet(options.rows), options.workers).write_parquet(options.scored)
