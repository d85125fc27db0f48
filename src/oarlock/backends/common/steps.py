"""A kernel with its place in a model, and the means to look through a kernel's fields."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from oarlock.backends.common.kernels.base import Kernel
from oarlock.backends.common.views import Buffer, View
from oarlock.ir.dims import Dim, Evaluator
from oarlock.ir.graph import Graph

T = TypeVar("T")


class Step(NamedTuple):
    kernel: Kernel
    origins: tuple[str, ...]
    """The model's operators that it computes."""
    flops: Dim = 0
    """Of its convolutions and matrix products, counted as the model writes them."""


class Typical:
    """Guesses at symbolic sizes, for choosing among kernels. A wrong guess costs speed and nothing else.

    The guess is one image of 256 pixels a side, or one sequence of 128. It never looks at real inputs,
    so a model always compiles to the same code.
    """

    def __init__(self, graph: Graph) -> None:
        self._evaluate = Evaluator(graph.guessed_symbols())

    def __call__(self, size: Dim) -> int:
        return max(self._evaluate(size), 1)


def rebuilt(item: T, change: Callable[[Any], Any]) -> T:
    """A copy of a dataclass or a tuple, with `change` applied to each field."""
    source: Any = item
    if dataclasses.is_dataclass(source):
        return type(item)(**{name: change(getattr(source, name)) for name in source.__dataclass_fields__})
    if isinstance(source, tuple):
        return cast(T, getattr(source, "_make", tuple)(map(change, source)))
    return item


def with_views(item: T, change: Callable[[View], View]) -> T:
    def visit(field: Any) -> Any:
        return change(field) if isinstance(field, View) else rebuilt(field, visit)

    return rebuilt(item, visit)


def views_in(item: object) -> Iterator[View]:
    if isinstance(item, View):
        yield item
    elif isinstance(item, tuple) or dataclasses.is_dataclass(item):
        for field in item if isinstance(item, tuple) else vars(item).values():
            if not isinstance(field, int | str):
                yield from views_in(field)


def buffer_of(view: View) -> Buffer:
    assert isinstance(view.buffer, Buffer)
    return view.buffer
