"""Turns recorded steps into a saved model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from oarlock.errors import InputError
from oarlock.formats import weights
from oarlock.formats.atomic import replacing
from oarlock.formats.pir_writer import Writer
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Value
from oarlock.runtime.blocks import Block
from oarlock.runtime.static import Slot, supplies


class Weight(NamedTuple):
    name: str
    array: Array
    trainable: bool


class Exported(NamedTuple):
    program: bytes
    weights: dict[str, Array]

    def save(self, program_file: str, weights_file: str) -> None:
        """Neither file is replaced before both are written."""
        for path in (program_file, weights_file):
            if os.path.isdir(path):
                raise InputError(f"{path} cannot be written: it is a folder")
        with replacing(program_file) as program:
            program.write(self.program)
            program.flush()
            if self.weights:
                with replacing(weights_file) as stored:
                    weights.write(stored, self.weights)
            else:
                # Paddle's predictor fails on a file that holds no weights.
                Path(weights_file).unlink(missing_ok=True)


def exported(
    inputs: Sequence[Slot],
    outputs: Sequence[Slot],
    stored: Mapping[Slot, Weight],
    readable: bool = False,
    updates: Mapping[Slot, Slot] | None = None,
) -> Exported:
    """The model as it runs for inference, with only the weights that it uses.

    `updates` maps a weight to the value that each run leaves in it.
    """
    updates = updates or {}
    writer, names = Writer(), [slot.key for slot in inputs]
    if not outputs:
        raise InputError("there is nothing to export: a model must give at least one tensor")
    if len(set(names)) < len(names):
        raise InputError(f"each input needs a name of its own, got {names}")
    values = {slot: writer.input(slot.spec) for slot in inputs if slot.spec}
    written: dict[int, Value] = {}
    for slot in supplies([*outputs, *updates, *updates.values()], testing=True):
        if slot not in values:
            if slot not in stored:
                raise InputError(f"the outputs depend on {slot.key!r}, which is not among the inputs {names}")
            weight = stored[slot]
            if id(weight.array) not in written:
                written[id(weight.array)] = writer.parameter(*weight)
            values[slot] = written[id(weight.array)]
    results = Block(-1, [*outputs, *updates.values()]).export(writer, values)
    if updates:
        # Every result is copied first, because it may be a weight or a view of one.
        results = [writer.op("assign", [value], value.type) for value in results]
        for slot, value in zip(updates, results[len(outputs) :], strict=True):
            writer.op("assign_out_", [value, values[slot]], values[slot].type)
        del results[len(outputs) :]
    program = writer.finished([(f"fetch_name_{at}", value) for at, value in enumerate(results)], readable)
    return Exported(program, writer.weights)
