"""The most that a model's program may hold. Real models stay far below, so more means damage."""

from __future__ import annotations

import math

from oarlock.errors import ModelError
from oarlock.formats.program import Program

MAX_PROGRAM_BYTES = 256 << 20
MAX_OPERATORS = 200_000
MAX_RANK = 16
MAX_ELEMENTS = 1 << 40


def within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ModelError(f"it has {count:,} {what}, and the limit is {limit:,}")


def check(program: Program) -> None:
    within(len(program.instructions), MAX_OPERATORS, "operators")
    for name, *_ in (*program.inputs, *program.parameters, *program.outputs):
        if not isinstance(name, str):
            raise ModelError(f"a tensor's name must be text, got {name!r:.80}")
    for spec in (*program.inputs, *program.parameters):
        within(len(spec.shape), MAX_RANK, f"axes in {spec.name!r:.80}")
        within(math.prod(size or 1 for size in spec.shape), MAX_ELEMENTS, f"elements in {spec.name!r:.80}")
