"""Finds the persistable variables that a saved program overwrites."""

from __future__ import annotations

from oarlock.formats.control import live_variables
from oarlock.formats.program import Instruction, Program


def updates_running_statistics(instruction: Instruction) -> bool:
    """Whether the instruction is a batch norm that normalizes with the statistics of the batch."""
    get = instruction.arguments.get
    frozen = get("use_global_stats") or (get("is_test") and not get("trainable_statistics"))
    return "batch_norm" in instruction.name and not frozen


def _get_modified_names(instruction: Instruction) -> list[str]:
    """The variables that an instruction writes, without those that only pass through it."""
    if instruction.name == "share_data_":
        return []
    if "batch_norm" in instruction.name and not updates_running_statistics(instruction):
        return instruction.writes[:1]
    if instruction.name == "rnn":
        dropout_state = instruction.results[1:2]
        return [name for name in instruction.writes if name not in dropout_state]
    return instruction.writes


def find_written_parameters(program: Program) -> list[str]:
    """The persistable variables that a run may modify."""
    modified = {name for instruction in program.instructions for name in _get_modified_names(instruction)}
    return [spec.name for spec in program.parameters if spec.name in modified]


def find_state_names(program: Program) -> list[str]:
    """The persistable variables through which one run can affect the next."""
    if not (written := find_written_parameters(program)):
        return []
    outputs = [name for _, name in program.outputs]
    names = {name for instruction in program.instructions for name in instruction.reads}.union(outputs)
    live_at_entry = live_variables(program.instructions, outputs, names.difference(written))[0]
    return [name for name in written if name in live_at_entry]
