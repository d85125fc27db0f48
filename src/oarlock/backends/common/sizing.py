"""A plan's table with numbers in it, for the shapes of a run."""

from __future__ import annotations

import bisect
import ctypes
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from oarlock.backends.common.kernels.base import BAD_INDEX
from oarlock.backends.common.measure import LARGEST, Measure
from oarlock.backends.common.plan import KernelRecipe, Plan, Word
from oarlock.backends.common.steps import Step
from oarlock.errors import OperatorError, OutOfRangeError, UnsupportedError
from oarlock.ir.dims import Evaluator, Expr
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Graph
from oarlock.ops.elementwise import DIVISION_BY_ZERO
from oarlock.ops.indexing import out_of_range

Shapes = tuple[tuple[int, ...], ...]
REMEMBERED_SHAPES = 32


class Sized(NamedTuple):
    """The plan with numbers in it, for one set of input shapes."""

    table: Array
    arena: int
    scratch: int
    cycles: int
    outputs: Shapes


class Form(NamedTuple):
    """All that a run's shapes decide: the table, the arena's size, the scratch's, and the outputs' shapes."""

    words: list[Word]
    sources: dict[str, tuple[int, int]]
    """Where each symbol's number is found: an input and an axis."""
    measure: Measure

    @classmethod
    def of(cls, graph: Graph, plan: Plan) -> Form:
        shapes = (size for value in graph.outputs for size in value.shape)
        words: list[Word] = [*plan.table, plan.arena_size, plan.scratch_size, *shapes]
        if any(isinstance(word, int) and abs(word) >= LARGEST for word in words):
            raise UnsupportedError("the model has a tensor too large to hold")
        sources = {
            str(size): (index, axis)
            for index, value in enumerate(graph.inputs)
            for axis, size in enumerate(value.shape)
            if isinstance(size, Expr)
        }
        sizes = tuple(dict.fromkeys(word for word in words if isinstance(word, Expr)))
        return cls(words, sources, Measure(tuple(sources), tuple(graph.premises.guards), sizes))

    @property
    def recipes(self) -> list[KernelRecipe]:
        return [word for word in self.words if isinstance(word, KernelRecipe)]

    def template(self, code: Sequence[int]) -> Array:
        """The words that no shape decides. `code` has a number for each of `recipes`."""
        given = iter(code)
        fixed = [
            next(given) if isinstance(w, KernelRecipe) else w if isinstance(w, int) else 0 for w in self.words
        ]
        return np.array(fixed, np.int64)

    def blanks(self) -> Array:
        """The positions of the other words, and below each, which of `measure`'s sizes goes there."""
        slots = {size: slot for slot, size in enumerate(self.measure.sizes)}
        pairs = [
            (position, slots[word]) for position, word in enumerate(self.words) if isinstance(word, Expr)
        ]
        return np.array(pairs, np.int64).reshape(-1, 2).T


class Sizer:
    """Fills in a form, through its measure compiled for this machine, and remembers recent shapes."""

    def __init__(self, graph: Graph, plan: Plan, form: Form, measure: int, code: Sequence[int]) -> None:
        self._measure = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(measure)
        self._sources, self._size_count = form.sources, len(form.measure.sizes)
        self._template, (self._positions, self._slots) = form.template(code), form.blanks()
        self._words, self._ranks = len(plan.table), [value.ndim for value in graph.outputs]
        self._cycle_positions = np.array(plan.starts, np.intp) + 3
        self._sized: dict[Shapes, Sized | None] = {}

    def __call__(self, shapes: Shapes) -> Sized | None:
        """None if a guard fails."""
        try:
            return self._sized[shapes]
        except KeyError:
            if len(self._sized) >= REMEMBERED_SHAPES:
                self._sized = {}
            self._sized[shapes] = sized = self._measured(shapes)
            return sized

    def _measured(self, shapes: Shapes) -> Sized | None:
        symbols = np.array([shapes[index][axis] for index, axis in self._sources.values()], np.int64)
        sizes = np.empty(self._size_count + 1, np.int64)
        self._measure(symbols.ctypes.data, sizes.ctypes.data)
        if not sizes[-1]:
            return None
        table = self._template.copy()
        table[self._positions] = sizes[self._slots]
        arena, scratch, *rest = table[self._words :].tolist()
        remaining = iter(rest)
        outputs = tuple(tuple(next(remaining) for _ in range(rank)) for rank in self._ranks)
        return Sized(table[: self._words], arena, scratch, int(table[self._cycle_positions].sum()), outputs)

    def evaluator(self, arrays: Sequence[Array]) -> Evaluator:
        return Evaluator({name: arrays[index].shape[axis] for name, (index, axis) in self._sources.items()})


def raise_failure(
    steps: Sequence[Step], starts: Sequence[int], reason: int, position: int, index: int, size: int
) -> NoReturn:
    """Raises what a kernel reported. `position` is that of any word of its step in the table."""
    step = steps[bisect.bisect(starts, position) - 1]
    if reason == BAD_INDEX:
        raise OutOfRangeError(f"{step.origins[0]}: {out_of_range(index, size)}")
    raise OperatorError(f"{', '.join(step.origins)}: {DIVISION_BY_ZERO}")
