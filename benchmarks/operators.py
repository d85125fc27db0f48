"""Times single calls, small and large, eager and static, beside Paddle, NumPy and PyTorch.

Every side gives contiguous results that own their memory. Each has a process of its own, and they take turns.
"""

import argparse
import json
import os
import statistics
import sys
import time

import numpy as np

from benchmarks.workloads import run_quietly

SIDES = ("oarlock eager", "oarlock static", "paddle eager", "paddle static", "numpy", "torch")
WARM_UP = 2500
"""Untimed calls of a small case, on every side. After so many, Oarlock has compiled what it will."""
SHAPES = {
    "split": {"small": (4, 5, 6), "large": (1, 8192, 5, 384)},
    "take_along_axis": {"small": (8, 10), "large": (4096, 1000)},
    "accuracy": {"small": (8, 10), "large": (4096, 1000)},
    "assign_value": {"small": (2, 5), "large": (4096, 1000)},
    "add": {"small": (4, 5, 6), "large": (4096, 1000)},
    "softmax": {"small": (8, 10), "large": (4096, 1000)},
    "tanh, and its gradient": {"small": (8, 10), "large": (4096, 1000)},
}


def inputs_for(name, shape):
    random = np.random.default_rng(0)
    x = random.standard_normal(shape, np.float32)
    indices = {"take_along_axis": shape, "accuracy": (shape[0], 1)}
    return [x, random.integers(0, shape[1], indices[name])] if name in indices else [x]


def on_numpy(name, x, index=None):
    return {
        "split": lambda: [part.copy() for part in np.split(x, 3, -1)],
        "take_along_axis": lambda: [np.take_along_axis(x, index, 1)],
        "accuracy": lambda: [(np.argpartition(x, -5)[:, -5:] == index).any(1).mean()],
        "assign_value": lambda: [x.copy()],
        "add": lambda: [x + x],
        "softmax": lambda: [(powers := np.exp(x - x.max(-1, keepdims=True))) / powers.sum(-1, keepdims=True)],
        "tanh, and its gradient": lambda: [1 - np.tanh(x) ** 2],
    }[name]


def on_torch(name, *arrays):
    import torch

    x, index = [*map(torch.from_numpy, arrays), None][:2]
    leaf = x.clone().requires_grad_()
    return {
        "split": lambda: torch.split_copy(x, x.shape[-1] // 3, -1),
        "take_along_axis": lambda: [torch.gather(x, 1, index)],
        "accuracy": lambda: [(x.topk(5).indices == index).any(1).float().mean()],
        "assign_value": lambda: [torch.tensor(arrays[0])],
        "add": lambda: [x + x],
        "softmax": lambda: [x.softmax(-1)],
        "tanh, and its gradient": lambda: torch.autograd.grad(leaf.tanh(), leaf, torch.ones_like(x)),
    }[name]


def on_paddle(paddle, static, name, *arrays):
    def gradient(x):
        x.stop_gradient = False
        return (paddle.static.gradients if static else paddle.grad)([paddle.tanh(x)], [x])

    compute = {
        "split": lambda x: [part if static else part.contiguous() for part in paddle.split(x, 3, -1)],
        "take_along_axis": lambda x, index: [paddle.take_along_axis(x, index, 1)],
        "accuracy": lambda x, index: [paddle.metric.accuracy(x, index, 5)],
        "assign_value": lambda: [paddle.assign(arrays[0])],
        "add": lambda x: [x + x],
        "softmax": lambda x: [paddle.nn.functional.softmax(x)],
        "tanh, and its gradient": gradient,
    }[name]
    fed = [] if name == "assign_value" else arrays
    if not static:
        tensors = list(map(paddle.to_tensor, fed))
        return lambda: compute(*tensors)
    paddle.enable_static()
    with paddle.static.program_guard(program := paddle.static.Program()):
        fetched = compute(*(paddle.static.data(f"x{i}", x.shape, x.dtype) for i, x in enumerate(fed)))
    executor, feed = paddle.static.Executor(paddle.CPUPlace()), {f"x{i}": x for i, x in enumerate(fed)}
    return lambda: executor.run(program, feed, fetched)


def measure(side):
    """The median seconds of each case, once its answer is checked against NumPy's."""
    if side.startswith("oarlock"):
        from oarlock import paddle
    elif side.startswith("paddle"):
        import paddle
    medians = {}
    for name, size, shape in ((name, *item) for name, sizes in SHAPES.items() for item in sizes.items()):
        arrays = inputs_for(name, shape)
        plain = {"numpy": on_numpy, "torch": on_torch}.get(side)
        run = plain(name, *arrays) if plain else on_paddle(paddle, side.endswith("static"), name, *arrays)
        for result, expected in zip(run(), on_numpy(name, *arrays)(), strict=True):
            np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-5, atol=2e-6)
        for _ in range(WARM_UP if size == "small" else 0):
            run()
        times, end = [], time.perf_counter() + 0.3
        while time.perf_counter() < end or len(times) < 3:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        medians[f"{name} {size} {'x'.join(map(str, shape))}"] = statistics.median(times)
    return medians


def best_of_turns(module, sides, rounds):
    """Runs a module with `--side` for each side in turn, and gives the least of each figure that it prints."""
    # Where these are set for old builds of OpenBLAS, they slow a current one.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    environment["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
    best = {side: {} for side in sides}
    for side in sides * rounds:
        printed = run_quietly(sys.executable, "-m", *module, "--side", side, env=environment)
        for name, figure in json.loads(printed.splitlines()[-1]).items():
            best[side][name] = min(figure, best[side].get(name, figure))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--side", choices=SIDES, help="time this one alone, and print JSON")
    options = parser.parse_args()
    if options.side:
        return print(json.dumps(measure(options.side)))
    best = best_of_turns(["benchmarks.operators"], SIDES, options.rounds)
    print(
        f"| Microseconds | {' | '.join(SIDES)} | Eager, times Paddle's speed |\n{'|---' * (len(SIDES) + 2)}|"
    )
    for case in best[SIDES[0]]:
        lead = best["paddle eager"][case] / best["oarlock eager"][case]
        figures = (1e6 * best[side][case] for side in SIDES)
        print(f"| {case} | {' | '.join(f'{figure:,.1f}' for figure in figures)} | {lead:.2f} |")


if __name__ == "__main__":
    main()
