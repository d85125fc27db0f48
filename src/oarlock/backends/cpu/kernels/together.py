"""Formulas over the same elements, such as an optimiser's, computed block by block so that memory is read once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from oarlock.backends.common.context import Context
from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Work
from oarlock.backends.common.kernels.maps import Map
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.steps import Step, buffer_of
from oarlock.codegen.target import Target
from oarlock.ir.dims import ceil_div

BLOCK = 512
"""Elements. So few that the streams of all the formulas are fetched as if at once."""
MOST = 4


@dataclass(frozen=True)
class Together(Kernel):
    """Each sink is one line, and all are equally long."""

    sinks: tuple[Sink, ...]

    def work(self, target: Target) -> Work:
        cycles = sum(Map(sink, (1, BLOCK)).work(target).cycles for sink in self.sinks)
        return Work(ceil_div(self.sinks[0].out.shape[1], BLOCK), cycles)

    def emit(self, b: KernelBuilder) -> None:
        for unit in b.units():
            for sink in self.sinks:
                Map(sink, (1, BLOCK)).emit_unit(b, unit)


def _line_of(step: Step) -> Sink | None:
    kernel = step.kernel
    if not isinstance(kernel, Map) or type(kernel) is not Map or kernel.sink.out.shape[:-1] != (1,):
        return None
    return kernel.sink if all(v.strides[1] in (0, 1) and not v.repeats for v in kernel.sink.views) else None


def _clashes(a: Sink, b: Sink) -> list[bool]:
    """For each view of what the other writes, whether it is that very line."""
    return [
        (view.offset, view.strides[1], view.dtype) == (writer.out.offset, 1, writer.out.dtype)
        for writer, other in ((a, b), (b, a))
        for view in other.views
        if buffer_of(view) is buffer_of(writer.out)
    ]


def together(steps: Sequence[Step], context: Context) -> list[Step]:
    """Joins neighbours that share a line. An unrelated step on one number may move ahead of them."""
    done: list[Step] = []
    group: list[Sink] = []
    """Those of the last step that is done."""
    for step in steps:
        if (sink := _line_of(step)) is None:
            group = []
        elif group and sink.out.size == 1 and not any(_clashes(sink, other) for other in group):
            done.insert(-1, step)
            continue
        elif 0 < len(group) < MOST and _joins(sink, group, context):
            group.append(sink)
            done[-1] = Step(Together(tuple(group)), tuple(dict.fromkeys((*done[-1].origins, *step.origins))))
            continue
        else:
            group = [] if sink.out.size == 1 else [sink]
        done.append(step)
    return done


def _joins(sink: Sink, group: Sequence[Sink], context: Context) -> bool:
    lines = {buffer_of(view) for other in group for view in other.views if view.strides[1] == 1}
    return (
        any(buffer_of(view) in lines for view in sink.operands)
        and all(alike for other in group for alike in _clashes(sink, other))
        and context.takes_as_equal(sink.out.shape, group[0].out.shape)
    )
