"""Branches and loops, as jumps in a flat list of instructions."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence, Set

from oarlock.errors import ModelError
from oarlock.formats.program import Instruction, Variable
from oarlock.ops.spelling import Entry

MAX_NESTING = 32

_PRODUCTS = ("matmul", "matmul_v2", "mul", "bmm", "conv2d")
_COPY = Entry(lambda values: tuple(values))


def copies(sources: Sequence[str], targets: Sequence[str]) -> list[Instruction]:
    """All sources are read before any target is written."""
    if len(sources) != len(targets):
        raise ModelError(f"a block passes on {len(sources)} values where {len(targets)} are taken")
    return [Instruction("assign", _COPY, {"values": list(map(Variable, sources))}, list(targets))]


def _jump(name: str, distance: int, unless: str | None = None) -> Instruction:
    return Instruction(name, _COPY, {"unless": Variable(unless)} if unless else {}, (), jump=distance)


def branch(condition: str, then: list[Instruction], otherwise: list[Instruction]) -> list[Instruction]:
    if otherwise:
        then = [*then, _jump("if", len(otherwise) + 1)]
    return [_jump("if", len(then) + 1, condition), *then, *otherwise]


def loop(condition: str, body: list[Instruction]) -> list[Instruction]:
    """The body assigns the condition anew. A product that is the same at every turn is computed once."""
    written = Counter(name for instruction in body for name in instruction.writes)
    once, rest, read = list[Instruction](), list[Instruction](), set[str]()
    straight = list(itertools.takewhile(lambda instruction: instruction.jump is None, body))
    for instruction in straight:
        steady = written.keys().isdisjoint(instruction.reads) and all(
            written[name] == 1 and name not in read and name != condition for name in instruction.writes
        )
        (once if steady and instruction.name in _PRODUCTS else rest).append(instruction)
        read.update(instruction.reads)
    rest += body[len(straight) :]
    turns = [_jump("while", len(rest) + 2, condition), *rest, _jump("while", -len(rest) - 1)]
    return branch(condition, once + turns, []) if once else turns


def need_shallow(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelError(f"its blocks are nested more than {MAX_NESTING} deep")


def live_variables(
    instructions: Sequence[Instruction], outputs: Sequence[str], ignored: Set[str]
) -> list[frozenset[str]]:
    """For each position, and the end: the variables that may be read from there on before they are written."""

    def successors(position: int) -> Iterator[int]:
        instruction = instructions[position]
        if instruction.jump is not None:
            yield position + instruction.jump
        if instruction.jump is None or instruction.arguments:
            yield position + 1

    live = [*[frozenset[str]()] * len(instructions), frozenset(outputs) - ignored]
    uses = [(instruction.writes, set(instruction.reads) - ignored) for instruction in instructions]
    changed = True
    while changed:
        changed = False
        for position, (writes, reads) in reversed(list(enumerate(uses))):
            after = frozenset().union(*(live[following] for following in successors(position)))
            before = after.difference(writes) | reads
            changed |= before != live[position]
            live[position] = before
    return live
