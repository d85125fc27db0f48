"""Times each place beside what it should match: the bridge beside OpenVINO itself, and the C library beside `cpu`."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from benchmarks import workloads
from benchmarks.race import PAUSE, Runner
from oarlock.backends import missing

ENGINES = {
    "oarlock_load": ("cpu", "cpu"),
    "as_library": ("C library", "cpu"),
    "openvino": ("OpenVINO", "openvino"),
    "on_openvino": ("openvino", "openvino"),
    "on_xpu": ("xpu", "xpu"),
    "on_gpu": ("gpu", "gpu"),
}
"""Each engine's heading, and the place that it needs."""


def timed(workload, engines, threads, rounds, folder):
    np.savez(folder / "inputs.npz", workloads.make_input(workload.model, workload.shapes[0]))
    expected, _ = Runner("paddle_plain", workload.model, threads, folder, folder).finish()
    runners = {engine: Runner(engine, workload.model, threads, folder, folder) for engine in engines}
    best = dict.fromkeys(engines, np.inf)
    for _ in range(rounds):
        for engine, runner in runners.items():
            best[engine] = min(best[engine], 1e3 * runner.median(0.5))
            time.sleep(PAUSE)
    for engine, runner in runners.items():
        if not workloads.agrees(runner.finish()[0].reshape(expected.shape), expected):
            sys.exit(f"{ENGINES[engine][0]} differs from Paddle on {workload}")
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="only these")
    parser.add_argument("--without", nargs="*", default=[], help="places to leave out")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    engines = [
        name for name, (_, place) in ENGINES.items() if place not in options.without and not missing(place)
    ]
    table = Table("ms", *(ENGINES[engine][0] for engine in engines))
    for workload in workloads.SIX:
        if not options.models or workload.model in options.models:
            with tempfile.TemporaryDirectory() as folder:
                best = timed(workload, engines, options.threads, options.rounds, Path(folder))
            table.add_row(str(workload), *(f"{ms:.2f}" for ms in best.values()))
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
