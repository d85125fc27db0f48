"""`oarlock bench`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from oarlock.backends.cpu.pool import usable_cores
from oarlock.cli import arrays, options
from oarlock.cli.peers import PeerError, Peers, gap, paddle_files
from oarlock.cli.worker.engine import latencies
from oarlock.formats.files import find_program, is_legacy, read_model
from oarlock.formats.program import Program
from oarlock.ir.dtypes import Array
from oarlock.runtime.session import Session

PERCENTILES = (50, 90, 99)
Entrant = tuple[str, str, dict[str, Any]]
"""A row's name, its engine, and that engine's settings."""


@click.command()
@options.model_and_inputs
@options.place
@options.threads
@click.option(
    "--seconds",
    type=click.FloatRange(0, 86400, min_open=True),
    default=3,
    show_default=True,
    help="To time each engine for.",
)
@click.option(
    "--peers/--no-peers", default=True, help="Also time Paddle, OpenVINO and ONNX Runtime, if installed."
)
@options.python
@click.option(
    "--onnx", type=options.EXISTING_FILE, help="The same model, for engines that cannot read MODEL."
)
@options.as_json
def bench(
    model: str,
    files: tuple[str, ...],
    shapes: tuple[str, ...],
    place: str,
    threads: int | None,
    seconds: float,
    peers: bool,
    python: Path | None,
    onnx: Path | None,
    as_json: bool,
) -> None:
    """Times MODEL, beside the other engines that are installed.

    They take turns on the same input and the same number of threads, with one call at a time.
    """
    program = read_model(find_program(model))
    feeds, threads = (
        arrays.feeds(program.inputs, files, shapes),
        min(threads or usable_cores(), usable_cores()),
    )
    session, others = Session(program, place, strict=False), Peers(python) if peers else None
    entrants = list(_entrants(program, feeds, onnx, others.installed)) if others else []
    items = next((len(array) for array in feeds.values() if array.ndim), 1)
    with options.progress("Timing", 1 + len(entrants)) as advance:
        answers = session.run(feeds, threads)
        rows = [
            _row(f"oarlock ({place})", list(latencies(lambda: session.run(feeds, threads), seconds)), items)
        ]
        advance(1)
        for name, engine, settings in entrants:
            assert others
            try:
                if not settings["files"]:
                    raise PeerError("it cannot read this format; give --onnx")
                theirs, times = others.run(engine, feeds, seconds, threads=threads, **settings)
                error = max(each.error for each in map(gap, answers, theirs))
                rows.append(_row(name, times, items) | {"error": error})
            except PeerError as failure:
                rows.append({"engine": name, "failure": str(failure)})
            advance(1)
    options.show({"threads": threads, "batch": items, "engines": rows}, as_json, _lines)


def _entrants(
    program: Program, feeds: Mapping[str, Array], onnx: Path | None, installed: Sequence[str]
) -> Iterator[Entrant]:
    own, converted = paddle_files(program), [str(onnx)] if onnx else []
    for_openvino = own if is_legacy(program.source, program.stored) and not onnx else converted
    everyone: list[Entrant] = [
        ("paddle", "paddle", {"files": own}),
        ("paddle (oneDNN)", "paddle", {"files": own, "onednn": True}),
        ("openvino", "openvino", {"files": for_openvino, "shapes": {k: x.shape for k, x in feeds.items()}}),
        ("onnxruntime", "onnxruntime", {"files": converted}),
    ]
    return (entrant for entrant in everyone if entrant[1] in installed)


def _row(name: str, seconds: Sequence[float], items: int) -> dict[str, Any]:
    percentiles = {f"p{rank}": float(np.percentile(seconds, rank)) for rank in PERCENTILES}
    return {
        "engine": name,
        "calls": len(seconds),
        **percentiles,
        "items_per_second": items / float(np.mean(seconds)),
    }


def _lines(report: dict[str, Any]) -> Iterator[str]:
    ours = report["engines"][0]
    cells = [["engine", "calls", *(f"p{rank} ms" for rank in PERCENTILES), "items/s", "time", "error"]]
    for row in report["engines"]:
        if "failure" not in row:
            times = [f"{row[f'p{rank}'] * 1e3:.3f}" for rank in PERCENTILES]
            versus = ["", ""] if row is ours else [f"{row['p50'] / ours['p50']:.2f}x", f"{row['error']:.1e}"]
            cells.append(
                [row["engine"], str(row["calls"]), *times, f"{row['items_per_second']:.1f}", *versus]
            )
    yield from options.table(cells)
    yield from (f"{row['engine']}: {row['failure']}" for row in report["engines"] if "failure" in row)
    yield f"A batch of {report['batch']} on {report['threads']} thread(s)."
