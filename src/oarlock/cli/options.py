"""What the commands share: their options, their progress bar and their two ways to print."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from oarlock.escaping import escape_control_characters

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

place = click.option(
    "--place", default="cpu", show_default=True, help="Where to run. `oarlock inspect` lists the places."
)
threads = click.option(
    "--threads", type=click.IntRange(1), help="At most this many. Default: every usable core."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
python = click.option(
    "--python", type=EXISTING_FILE, help="The Python that has the other engines. Default: this one."
)


def model_and_inputs(command: F) -> F:
    options = (
        click.argument("model"),
        click.option("--input", "files", multiple=True, metavar="[NAME=]FILE.npy", help="An input's array."),
        click.option(
            "--shape", "shapes", multiple=True, metavar="[NAME=]1,3,48,320", help="A made-up input."
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def progress(label: str, length: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances a bar, which only a terminal shows."""
    with click.progressbar(
        length=length, label=label, file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        yield bar.update


def show(report: dict[str, Any], as_json: bool, lines: Callable[[dict[str, Any]], Iterable[str]]) -> None:
    click.echo(
        json.dumps(_finite(report)) if as_json else "\n".join(map(escape_control_characters, lines(report)))
    )


def print_warning(message: str) -> None:
    click.echo(f"Warning: {escape_control_characters(message)}", err=True)


def _finite(item: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(item, dict):
        return {key: _finite(part) for key, part in item.items()}
    if isinstance(item, list):
        return list(map(_finite, item))
    return None if isinstance(item, float) and not math.isfinite(item) else item


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column stands at the left, and the others at the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]
