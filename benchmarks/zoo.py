"""Checks models from the Paddle libraries against real Paddle, and times them beside it.

Usage: .venv-peers/bin/python -m benchmarks.zoo [--check] [NAME...]

The first run exports each model and saves Paddle's answers under build/zoo.
"""

import argparse
import json
import statistics
import sys

import numpy as np

import oarlock
from benchmarks.workloads import agrees, disagreement, run_quietly
from benchmarks.zoo_models import FOLDER, MODELS, median_seconds
from oarlock.backends.partition import no_fallback


def paddle_side(action, names, options):
    return run_quietly(
        sys.executable, "-m", "benchmarks.zoo_paddle", action, options.seconds, options.threads, *names
    )


def loaded(form, feeds, threads):
    """The model as a function, and Paddle's answers."""
    model = oarlock.load(FOLDER / f"{form}.json", threads=threads)
    given = {name: feeds[name] for name in model.input_names}
    return lambda: list(model.run(given).values()), list(np.load(FOLDER / f"{form}.npz").values())


def same_boxes(ours, expected):
    """Whether the rows of a label, a score and a box are the same set, and any masks beside them agree."""
    if ours[0].shape != expected[0].shape or not len(expected[0]):
        return False
    gaps = (np.abs(ours[0][None] - expected[0][:, None]) / np.abs(expected[0]).max(0).clip(1e-30)).max(2)
    masks = [np.mean(x[gaps.argmin(1)] == y) for x, y in zip(ours, expected, strict=True) if y.ndim == 3]
    return max(gaps.min(0).max(), gaps.min(1).max()) <= 1e-3 and min(masks, default=1) >= 0.999


def checked(name, threads):
    """The whole model as a function, its relative error, and whether it agrees with Paddle."""
    entry = MODELS[name]
    pairs = [loaded(form, entry.inputs(), threads) for form in entry.forms(name)]
    (whole, answers), (before, expected) = pairs[0], pairs[-1]
    outputs = list(zip(before(), expected, strict=True))
    for pair in outputs:
        # RT-DETR marks the anchors at the border with infinity.
        marked = np.isposinf(pair[0]) & np.isposinf(pair[1])
        pair[0][marked] = pair[1][marked] = 0
    error = max(disagreement(*pair)[0] for pair in outputs if pair[0].shape == pair[1].shape)
    return (
        whole,
        error,
        all(agrees(*pair) for pair in outputs) and (not entry.detects or same_boxes(whole(), answers)),
    )


def milliseconds(seconds):
    return "fails" if seconds is None else f"{seconds * 1e3:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--check", action="store_true", help="time nothing")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each model and engine")
    options = parser.parse_args()
    names, ratios, failed = options.names or list(MODELS), [], []
    for name in names:
        if not (FOLDER / f"{name}.pdiparams").exists():
            run_quietly(sys.executable, "-m", "benchmarks.zoo_export", name)
        if not (FOLDER / f"{name}.npz").exists():
            paddle_side("answer", [name], options)
    theirs = [] if options.check else paddle_side("time", names, options).splitlines()
    columns = ["Model", "Input", "Error"] + ["Oarlock, ms", "oneDNN, ms", "Plain, ms", "Lead"] * bool(theirs)
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for index, name in enumerate(names):
        with no_fallback():
            run, error, right = checked(name, options.threads)
        failed += [name] * (not right)
        cells = [
            name,
            "x".join(str(abs(size)) for size in MODELS[name].shape),
            f"{error:.0e}" + " WRONG" * (not right),
        ]
        if theirs:
            ours, paddle = median_seconds(run, options.seconds), json.loads(theirs[index])
            ratios.append(min(filter(None, paddle)) / ours)
            cells += [*map(milliseconds, (ours, *paddle)), f"{ratios[-1]:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)
    if ratios:
        print(f"\nLead over Paddle's best: {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    sys.exit(f"These differ from Paddle: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
