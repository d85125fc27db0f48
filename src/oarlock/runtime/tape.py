"""The backward sweep over recorded calls, for eager tensors and static variables alike."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any, NamedTuple

from oarlock.runtime.calls import Flat, Pullback

_clock = itertools.count()
_time = attrgetter("time")
_new_tuple = tuple.__new__

Hook = Callable[[Any], Any]


class Record:
    """Something that gradients flow back to: a call that was made, or without `call`, a leaf."""

    keepers: Mapping[int, Any] = {}
    """For each output whose gradient a backward pass must keep, a weak reference to the tensor."""
    hooks: Sequence[tuple[int, Hook]] = ()
    """Each takes an output's whole gradient, and gives what is used in its place."""

    def __init__(self, call: Flat | None = None, outputs: int = 1) -> None:
        self.call, self.outputs, self.time = call, outputs, next(_clock)

    def sources(self) -> Sequence[Port | None]:
        """Where each input's gradient goes. None stops it."""
        return ()

    def pull(self, pullback: Pullback, upstream: Sequence[Any]) -> Sequence[Any]:
        """Applies the pullback to the call's inputs, its outputs and these gradients. It may give None for none."""
        raise NotImplementedError


class Port(NamedTuple):
    record: Record
    output: int = 0


def sweep(
    seeds: Sequence[tuple[Port, Any]], targets: Collection[Port] | None, blocked: Collection[Port] = ()
) -> dict[Port, Any]:
    """The gradients of the targets, or of every tensor that keeps one, that the seeds depend on."""
    useful = None if targets is None else _leading_to(targets, seeds, blocked)
    arrived: dict[Record, list[Any]] = {}
    waiting: list[tuple[int, Record]] = []
    found: dict[Port, Any] = {}
    arriving: Iterable[tuple[Any, Any]] = seeds if useful is None else [s for s in seeds if s[0] in useful]
    while True:
        for (record, output), gradient in arriving:
            if gradient is not None:
                if (sums := arrived.get(record)) is None:
                    arrived[record] = sums = [None] * record.outputs
                    heappush(waiting, (-record.time, record))
                sums[output] = gradient if sums[output] is None else sums[output] + gradient
        if not waiting:
            return found
        # Whatever adds to the latest record's gradients is later still, and so has been through.
        record, arriving = heappop(waiting)[1], ()
        sums = arrived.pop(record)
        for output, hook in record.hooks:
            # As in Paddle, a leaf's hooks belong to the accumulation into `grad`, which `paddle.grad` skips.
            if sums[output] is not None and (targets is None or record.call is not None):
                sums[output] = hook(sums[output])
        for output in record.keepers if targets is None else range(record.outputs):
            if sums[output] is not None and (targets is None or (record, output) in targets):
                found[_new_tuple(Port, (record, output))] = sums[output]
        sources, wanted, ports = record.sources(), [], []
        for position, port in enumerate(sources):
            if port and port not in blocked and (useful is None or port in useful):
                wanted.append(position)
                ports.append(port)
        if ports and record.call is not None:
            given: tuple[bool, ...] = (True,)
            if record.outputs > 1:
                given, sums = tuple(g is not None for g in sums), [g for g in sums if g is not None]
            pullback = _new_tuple(Pullback, (record.call, len(sources), given, tuple(wanted)))
            arriving = zip(ports, record.pull(pullback, sums), strict=True)


def _leading_to(
    targets: Collection[Port], seeds: Sequence[tuple[Port, Any]], blocked: Collection[Port]
) -> set[Port]:
    """The targets, and the ports from which a gradient reaches one."""
    useful: set[Any] = set(targets)
    records = [port.record for port, _ in seeds]
    seen = set(records)
    for record in records:
        for port in record.sources():
            if port and port.record not in seen:
                seen.add(port.record)
                records.append(port.record)
    for record in sorted(seen, key=_time):
        for port in record.sources():
            if port in useful and port not in blocked:
                useful.update(zip(itertools.repeat(record), range(record.outputs)))
                break
    return useful
