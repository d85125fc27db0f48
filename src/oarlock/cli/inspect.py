"""`oarlock inspect`."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from oarlock import backends
from oarlock.backends.partition import declined
from oarlock.backends.reference import Interpreter
from oarlock.cli import arrays, options
from oarlock.formats.files import find_program, is_legacy, read_model
from oarlock.formats.program import Program, TensorSpec
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Graph
from oarlock.ops.arguments import NeedsInputs
from oarlock.runtime.drawing import Drawing, with_draws
from oarlock.runtime.session import Session


@click.command()
@options.model_and_inputs
@options.as_json
def inspect(model: str, files: tuple[str, ...], shapes: tuple[str, ...], as_json: bool) -> None:
    """Describes MODEL, and what each place cannot run of it.

    It compiles nothing. Inputs are needed only to see all of a model that branches, loops, or computes a size
    from its data; such a model is then run once.
    """
    program = read_model(find_program(model))
    graphs, outputs = _traced(
        program, arrays.feeds(program.inputs, files, shapes) if files or shapes else None
    )
    report = {
        "file": program.source,
        "format": "legacy" if is_legacy(program.source, program.stored) else "PIR",
        "inputs": list(map(_described, program.inputs)),
        "outputs": list(map(_described, outputs)) or [{"name": name} for name, _ in program.outputs],
        "parameters": sum(weight.size for weight in program.weights.values()),
        "bytes": len(program.stored) + sum(weight.nbytes for weight in program.weights.values()),
        "operators": dict(Counter(instruction.name for instruction in program.instructions).most_common()),
        "whole": bool(outputs),
        "places": {place: _verdict(place, graphs) for place in backends.places()},
    }
    options.show(report, as_json, _lines)


def _traced(program: Program, feeds: Mapping[str, Array] | None) -> tuple[list[Graph], list[TensorSpec]]:
    """The graphs that can be seen and, if those are all, the outputs' types."""
    session = Session(program, "reference", strict=False)
    if not program.has_control_flow:
        try:
            graph = program.trace(feeds)
        except NeedsInputs:
            pass
        else:
            return _graphs([with_draws(graph, Interpreter)]), [
                TensorSpec(name, tuple(n if isinstance(n, int) else None for n in value.shape), value.dtype)
                for (name, _), value in zip(program.outputs, graph.outputs, strict=True)
            ]
    if feeds is None:
        return _graphs(session.prepared().executables()), []
    results = zip(program.outputs, session.run(feeds, None), strict=True)
    return _graphs(session.executables()), [
        TensorSpec(name, array.shape, array.dtype) for (name, _), array in results
    ]


def _graphs(executables: Sequence[backends.Executable]) -> list[Graph]:
    inner = (each.inner if isinstance(each, Drawing) else each for each in executables)
    return [each.graph for each in inner if isinstance(each, Interpreter)]


def _described(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "dtype": spec.dtype.name, "shape": list(spec.shape)}


def _verdict(place: str, graphs: Sequence[Graph]) -> dict[str, Any]:
    if reason := backends.missing(place):
        return {"missing": reason, "fallbacks": []}
    fallbacks = dict.fromkeys(fallback for graph in graphs for fallback in declined(place, graph))
    return {"missing": None, "fallbacks": [fallback._asdict() for fallback in fallbacks]}


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['file']}: {report['format']}, {report['parameters']:,} parameters, {report['bytes'] / 1e6:.2f} MB"
    for side in ("inputs", "outputs"):
        yield side.capitalize()
        yield from (
            f"  {x['name']}: {TensorSpec(**x)}" if "dtype" in x else f"  {x['name']}" for x in report[side]
        )
    yield f"Operators ({sum(report['operators'].values())})"
    counts = ", ".join(f"{name}\0{count}" for name, count in report["operators"].items())
    for line in textwrap.wrap(counts, 100, initial_indent="  ", subsequent_indent="  "):
        yield line.replace("\0", " ")
    yield "Places" + (
        "" if report["whole"] else " (for the model's start alone; give --input or --shape for more)"
    )
    for place, verdict in report["places"].items():
        if verdict["missing"]:
            yield f"  {place}: not here; {verdict['missing']}"
            continue
        kinds = Counter((x["layer"].split()[0], x["place"], x["reason"]) for x in verdict["fallbacks"])
        layers = {fallback["layer"] for fallback in verdict["fallbacks"]}
        yield f"  {place}: " + (f"hands on {len(layers)} layer(s)" if layers else "runs it all")
        yield from (f"    {kind} x{n} to {other} ({reason})" for (kind, other, reason), n in kinds.items())
