"""CPU time and memory at the usual image area, batch and graph size, and at ten times each.

Each case has a process of its own, on one thread. Usage: python -m benchmarks.scaling
"""

import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import oarlock
from benchmarks.workloads import paddle_files
from oarlock.ops.activations import relu
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import sigmoid
from oarlock.ops.pool import pool2d
from tests import graphs


def cost(action, repeats=1):
    """The least seconds of CPU time, and the MB by which the peak rose."""

    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000

    Path("/proc/self/clear_refs").write_text("5")
    before, times = status("VmRSS"), []
    for _ in range(repeats):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times), status("VmHWM") - before


def runs(model, shape):
    x = graphs.noise(*shape)
    return cost(lambda: model(x), repeats=7)


def area(times):
    return runs(
        oarlock.load(paddle_files("ocr_det")[0], threads=1), (1, 3, *{1: (736, 736), 10: (1472, 3680)}[times])
    )


def batch(times):
    return runs(oarlock.load(paddle_files("ocr_rec")[0], threads=1), (6 * times, 3, 48, 320))


def blocks(count):
    """Residual blocks with squeeze and excitation, of 10 operators each."""

    def network(x):
        for block in range(count):
            wide = relu(conv2d(x, graphs.weights(96, 32, 1, 1, seed=block)))
            wide = relu(conv2d(wide, graphs.weights(96, 1, 3, 3, seed=block), groups=96, paddings=(1, 1)))
            means = pool2d(wide, 1, global_pooling=True, pooling_type="avg")
            gate = sigmoid(conv2d(means, graphs.weights(96, 96, 1, 1, seed=block)))
            x = x + conv2d(wide * gate, graphs.weights(32, 96, 1, 1, seed=block))
        return x

    return graphs.model(network, (None, 32, None, None), threads=1)


def graph_load(times):
    with tempfile.TemporaryDirectory() as os.environ["OARLOCK_CACHE_DIR"]:
        graphs.model(relu, (None,))
        return cost(lambda: blocks(50 * times))


def graph_run(times):
    return runs(blocks(50 * times), (1, 32, 56, 56))


def main():
    print(f"{'':12}{'seconds':>9}{'at 10x':>9}{'ratio':>7}{'MB':>9}{'at 10x':>9}{'ratio':>7}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for case in (area, batch, graph_load, graph_run):
            seconds, memory = np.array(list(processes.map(case, (1, 10)))).T
            cells = [f"{a:9.{n}f}{b:9.{n}f}{b / a:7.1f}" for (a, b), n in ((seconds, 3), (memory, 1))]
            print(f"{case.__name__:12}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
