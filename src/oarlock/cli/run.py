"""`oarlock run`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import oarlock
from oarlock.cli import arrays, options


@click.command()
@options.model_and_inputs
@click.option("--output", type=options.FILE, help="An .npz file for the outputs.")
@options.place
@options.threads
@options.as_json
def run(
    model: str,
    files: tuple[str, ...],
    shapes: tuple[str, ...],
    output: Path | None,
    place: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Runs MODEL once."""
    loaded = oarlock.load(model, place, threads)
    results = loaded.run(arrays.feeds(loaded.inputs, files, shapes))
    if output:
        arrays.save(output, results)
    outputs = [{"name": name, "dtype": x.dtype.name, "shape": list(x.shape)} for name, x in results.items()]
    options.show({"outputs": outputs}, as_json, _lines)


def _lines(report: dict[str, Any]) -> Iterator[str]:
    return ("{name}: {dtype}{shape}".format(**output) for output in report["outputs"])
