"""`oarlock check`."""

from __future__ import annotations

import bisect
import dataclasses
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from oarlock.cli import arrays, options
from oarlock.cli.peers import PeerError, Peers, gap, paddle_files
from oarlock.errors import OarlockError
from oarlock.formats import fetches
from oarlock.formats.control import live_variables
from oarlock.formats.files import find_program, read_model
from oarlock.formats.program import Program
from oarlock.ir.dtypes import Array
from oarlock.runtime.session import Session

Judge = Callable[[Program], list[Array]]
"""Gives the outputs of the program, or of a start of it."""


@click.command()
@options.model_and_inputs
@options.place
@click.option(
    "--against",
    type=click.Choice(["paddle", "reference"]),
    help="Default: real Paddle where it is installed, or else the reference place.",
)
@options.python
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-4,
    show_default=True,
    help="For an output's relative error. One element may be off by ten times this much of the largest value.",
)
@options.threads
@options.as_json
def check(
    model: str,
    files: tuple[str, ...],
    shapes: tuple[str, ...],
    place: str,
    against: str | None,
    python: Path | None,
    tolerance: float,
    threads: int | None,
    as_json: bool,
) -> None:
    """Compares MODEL's answers with real Paddle's or the reference's.

    If they differ, it names the first layer that does, and the exit status is 1.
    """
    program = read_model(find_program(model))
    feeds = arrays.feeds(program.inputs, files, shapes)
    against, judge = _judge(against, python, program, feeds)

    def ours(part: Program) -> list[Array]:
        return Session(part, place, strict=False).run(feeds, threads)

    def agrees(part: Program) -> bool:
        return all(each.within(tolerance) for each in map(gap, ours(part), judge(part)))

    outputs = [
        {
            "name": name,
            **(found := gap(actual, expected))._asdict(),
            "agrees": found.within(tolerance),
            "constant": expected.size > 1 and bool(np.all(expected == expected.flat[0])),
        }
        for (name, _), actual, expected in zip(program.outputs, ours(program), judge(program), strict=True)
    ]
    fine = all(output["agrees"] for output in outputs)
    report = {"place": place, "against": against, "tolerance": tolerance, "agrees": fine, "outputs": outputs}
    options.show(report | {"layer": None if fine else _first_differing(program, agrees)}, as_json, _lines)
    sys.exit(0 if fine else 1)


def _judge(
    against: str | None, python: Path | None, whole: Program, feeds: Mapping[str, Array]
) -> tuple[str, Judge]:
    peers = None if against == "reference" else Peers(python)
    if peers is None or "paddle" not in peers.installed:
        if peers and (against or python):
            raise PeerError(f"{peers.python} has no Paddle; name a Python that has with --python")
        return "reference", lambda part: Session(part, "reference", strict=False).run(feeds, None)

    def on_paddle(part: Program) -> list[Array]:
        files = paddle_files(whole)
        with tempfile.TemporaryDirectory() as folder:
            if part is not whole:
                files[0] = str(Path(folder, Path(files[0]).name))
                Path(files[0]).write_bytes(fetches.fetching(whole, [name for _, name in part.outputs]))
            return peers.run("paddle", feeds, files=files, threads=1, fuse=False)[0]

    return "paddle", on_paddle


def _first_differing(program: Program, agrees: Callable[[Program], bool]) -> str:
    """Bisects on ever longer starts of the model. Asking for every layer at once would undo their fusion."""
    cuts = _cuts(program)
    with options.progress("Looking for the layer", len(cuts).bit_length()) as advance:

        def differs(cut: tuple[int, Sequence[str]]) -> bool:
            start, outputs = program.instructions[: cut[0]], [(name, name) for name in cut[1]]
            same = agrees(dataclasses.replace(program, instructions=start, outputs=outputs))
            advance(1)
            return not same

        try:
            found = bisect.bisect_left(cuts, True, key=differs)
        except OarlockError as error:
            return f"unknown, since a start of the model cannot be run alone ({error})"
    ends = [0, *(position for position, _ in cuts), len(program.instructions)]
    first, last = program.where(ends[found]), program.where(ends[found + 1] - 1)
    return last if first == last else f"one from {first} to {last}"


def _cuts(program: Program) -> list[tuple[int, list[str]]]:
    """The positions outside branches and loops where all that the rest reads can be fetched, each with that."""
    instructions, fetchable = program.instructions, fetches.fetchable(program)
    given = program.weights.keys() | {spec.name for spec in program.inputs}
    live = live_variables(instructions, [name for _, name in program.outputs], given)
    inside = {
        position
        for start, instruction in enumerate(instructions)
        for position in range(start + 1, start + (instruction.jump or 0))
    }
    return [
        (position, sorted(names))
        for position, names in enumerate(live[:-1])
        if position and names and names <= fetchable and position not in inside
    ]


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for output in report["outputs"]:
        verdict = "agrees" if output["agrees"] else "DIFFERS"
        warning = "; it is constant, so try a real input" * output["constant"]
        yield f"{output['name']}: {verdict} (error {output['error']:.1e}, worst element {output['worst']:.1e}){warning}"
    sides = f"{report['place']} and {report['against']}"
    if report["agrees"]:
        yield f"{sides} agree within {report['tolerance']:g}."
    else:
        yield f"{sides} differ by more than {report['tolerance']:g}. The first layer that does: {report['layer']}"
