"""`oarlock profile`."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

import oarlock
from oarlock.backends.partition import Fallback
from oarlock.cli import arrays, options


@click.command()
@options.model_and_inputs
@options.place
@options.threads
@click.option("--runs", type=click.IntRange(1), default=20, show_default=True, help="To take the median of.")
@click.option("--in-order", is_flag=True, help="List the steps as they run, and not the slowest first.")
@click.option("--trace", type=options.FILE, help="Also write a .json file that Perfetto opens.")
@options.as_json
def profile(
    model: str,
    files: tuple[str, ...],
    shapes: tuple[str, ...],
    place: str,
    threads: int | None,
    runs: int,
    in_order: bool,
    trace: Path | None,
    as_json: bool,
) -> None:
    """Shows where MODEL's time goes, step by fused step.

    What runs on a place other than cpu is timed as one step.
    """
    loaded = oarlock.load(model, place, threads)
    measured = loaded.profile(arrays.feeds(loaded.inputs, files, shapes), runs)
    report = measured._asdict() | {
        "steps": [step._asdict() for step in measured.steps],
        "fallbacks": [fallback._asdict() for fallback in measured.fallbacks],
    }
    options.show(report, as_json, partial(_lines, in_order=in_order))
    if trace:
        with arrays.open_output(trace) as file:
            file.write(json.dumps({"traceEvents": list(_events(report["steps"]))}).encode())


def _events(steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """In the Trace Event Format: the steps end to end, on a track for each place."""
    places = list(dict.fromkeys(step["place"] for step in steps))
    for track, place in enumerate(places, 1):
        yield {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": place}}
    # Whole nanoseconds, as the viewer keeps them, or rounding would make neighbours overlap.
    lengths = [max(round(step["seconds"] * 1e9), 2) for step in steps]
    for step, start, length in zip(steps, itertools.accumulate([0, *lengths]), lengths, strict=False):
        track, times = places.index(step["place"]) + 1, {"ts": start / 1e3, "dur": (length - 1) / 1e3}
        yield {"ph": "X", "pid": 1, "tid": track, "name": step["kernel"], **times, "args": step}


def _lines(report: dict[str, Any], in_order: bool) -> Iterator[str]:
    steps, peak = list(enumerate(report["steps"])), report["peak_flops"]
    total = sum(step["seconds"] for _, step in steps)
    yield f"{'step':>4} {'ms':>8} {'time':>6} {'GFLOP/s':>8} {'ceiling':>7} {'GB/s':>6}  kernel, output, layers"
    for index, step in steps if in_order else sorted(steps, key=lambda item: -item[1]["seconds"]):
        seconds, kinds = step["seconds"], Counter(layer.split()[0] for layer in step["layers"] if layer)
        rate = step["flops"] / seconds
        layers = ", ".join(kind + f" x{count}" * (count > 1) for kind, count in kinds.items())
        rates = f"{rate / 1e9:8.1f} {rate / peak:7.0%}" if step["place"] == "cpu" else f"{'':16}"
        yield (
            f"{index:4} {seconds * 1e3:8.3f} {seconds / total:6.1%} {rates} "
            f"{step['bytes'] / seconds / 1e9:6.1f}  {step['kernel']} {list(step['shape'])} {layers}"
        )
    yield (
        f"{total * 1e3:.3f} ms in {len(steps)} steps on {report['threads']} thread(s), "
        f"whose measured ceiling is {peak / 1e9:.0f} GFLOP/s."
    )
    if items := report["items"]:
        yield f"Each thread takes {items} item(s) of the batch at a time; these are the times of one such piece."
    yield from (f"Fallback: {Fallback(**fallback)}" for fallback in report["fallbacks"])
