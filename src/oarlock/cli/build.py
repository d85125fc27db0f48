"""`oarlock build`."""

from __future__ import annotations

from pathlib import Path

import click

from oarlock.backends.library.building import LEVELS, Build, target_for
from oarlock.backends.partition import assigned
from oarlock.cli import arrays, options
from oarlock.errors import InputError, UnsupportedError
from oarlock.formats.files import find_program, read_model
from oarlock.ops.arguments import NeedsInputs


@click.command()
@click.argument("model")
@click.option(
    "--target", type=click.Choice([*LEVELS, "native"]), required=True, help="The CPU that will run it."
)
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), required=True, help="A folder."
)
@click.option(
    "--name", default="model", show_default=True, help="Of the files, and the start of each C name."
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]1,3,48,320",
    help="A usual input, for a model whose structure depends on its sizes. Sizes stay open.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each file's size as JSON.")
def build(model: str, target: str, output: Path, name: str, shapes: tuple[str, ...], as_json: bool) -> None:
    """Compiles MODEL to a library for C, with its header and weights."""
    program = read_model(find_program(model))
    try:
        graph = program.trace(arrays.feeds(program.inputs, (), shapes) if shapes else None)
    except NeedsInputs:
        raise InputError(f"{program.prefix}its structure depends on its inputs; give --shape") from None
    if graph.premises.pinned:
        names = ", ".join(map(repr, graph.premises.pinned))
        raise UnsupportedError(f"{program.prefix}its structure depends on the content of {names}")
    graph, elsewhere = assigned(graph, "cpu")
    if reasons := sorted({fallback.reason for fallback in elsewhere.values()}):
        raise UnsupportedError(
            f"{program.prefix}a library needs a kernel for each layer, and {', '.join(reasons)}"
        )
    files = Build(graph, target_for(target), name).write(output, [name for name, _ in program.outputs])
    sizes = {str(file): file.stat().st_size for file in files}
    options.show(sizes, as_json, lambda _: (f"{file}: {size:,} bytes" for file, size in sizes.items()))
