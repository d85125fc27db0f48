"""Hashes the computation behind a slot, so that two traces of one function can be compared."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence

from oarlock.runtime.calls import Call
from oarlock.runtime.static import Constant, Slot, Step, needed

_SHAPE_ONLY_CALLS = frozenset(("size_of", "shape", "full_like", "zeros_like", "ones_like"))


def _hash_parts(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _describe_call(step: Step) -> object:
    if isinstance(step.call, Constant):
        array = step.call.array
        return array.shape, array.dtype, hashlib.blake2b(array.tobytes()).digest()
    arguments = repr(step.call._key[1]) if isinstance(step.call, Call) else ""
    return step.call.name, re.sub(r" at 0x\w+", "", arguments)


def _list_steps(slots: Sequence[Slot], since: int = -1) -> list[Step]:
    """Each step follows the steps of its blocks."""
    return [
        each
        for step in needed(slots, True, since)
        for each in (*(x for block in step.blocks for x in _list_steps(block.results, block.since)), step)
    ]


def compute_fingerprints(slots: Sequence[Slot], weight_ids: Mapping[Slot, int]) -> list[bytes]:
    """An input is identified by its name, and a weight by its entry in `weight_ids`."""
    hashes: dict[Slot, bytes] = {}

    def get_hash(slot: Slot) -> bytes:
        return hashes.get(slot) or _hash_parts(weight_ids.get(slot, slot.spec and slot.spec.name))

    for step in _list_steps(slots):
        operands = [*step.operands(testing=True), *(x for block in step.blocks for x in block.results)]
        digest = _hash_parts(_describe_call(step), *map(get_hash, operands))
        hashes |= {slot: _hash_parts(digest, index) for index, slot in enumerate(step.results)}
    return list(map(get_hash, slots))


def depends_on_elements(slots: Sequence[Slot], inputs: Collection[Slot]) -> bool:
    """Whether `slots` depend on more than the shapes of `inputs`."""
    dependents = set(inputs)
    for step in needed(slots, testing=True):
        if step.call.name not in _SHAPE_ONLY_CALLS and not dependents.isdisjoint(step.operands(testing=True)):
            dependents.update(step.results)
    return not dependents.isdisjoint(slots)
