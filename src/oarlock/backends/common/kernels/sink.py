"""Where a kernel's results go: through a formula, with its operands, into the output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oarlock.backends.common.kernels.base import KernelBuilder, Reach
from oarlock.backends.common.kernels.formula import Formula, Term, evaluate, length
from oarlock.backends.common.views import View
from oarlock.codegen.values import Index, Ptr, Val, Var

UNROLLED_LENGTH = 9
"""A longer formula is applied to a tile in a loop, to keep the code small."""


@dataclass(frozen=True)
class Sink:
    """The operands have the output's shape. The output's last axis is contiguous."""

    out: View
    formula: Formula
    operands: tuple[View, ...] = ()

    @property
    def views(self) -> tuple[View, ...]:
        return (self.out, *self.operands)

    @property
    def cost(self) -> int:
        """Rough cycles per vector."""
        return 2 + (length(self.formula) + len(self.operands)) // 2

    def with_views(self, views: Sequence[View]) -> Sink:
        return replace(self, out=views[0], operands=tuple(views[1:]))

    def reads(self, rows: int = 1) -> list[tuple[View, Reach]]:
        return [(view, Reach(rows, 0, rows)) for view in self.operands]

    def row(self, b: KernelBuilder, *leading: Index) -> Row:
        """Fixes all axes but the last two."""
        return Row(b, self, [b.at(view, *leading) for view in self.views])


class Row:
    def __init__(self, b: KernelBuilder, sink: Sink, starts: Sequence[Ptr]) -> None:
        self._b, self._sink, self._starts = b, sink, starts
        self.total: Var | None = None
        """If given, whatever is stored is added to it."""

    def store(self, x: Index, column: Index, count: Index, lanes: int, result: Val | None = None) -> None:
        b, views = self._b, self._sink.views
        lines = [
            start + b.step(view, view.ndim - 2, x) for view, start in zip(views, self._starts, strict=True)
        ]

        def leaf(term: Term) -> Val:
            if term.op == "operand":
                return b.read(views[1 + term.detail], lines[1 + term.detail], column, lanes, count)
            assert result is not None
            return result

        value = evaluate(b, self._sink.formula, leaf, lanes, count)
        b.store(lines[0] + column, value, count)
        if self.total:
            self.total.value += value

    def store_tile(
        self,
        first: Val,
        valid: Index,
        column: Val,
        counts: Sequence[Index],
        tile: Sequence[Sequence[Val]],
        gap: int = 1,
    ) -> None:
        """Stores the first `valid` rows of vectors, for the pixels from `first` on, `gap` apart."""
        b, sample = self._b, tile[0][0]
        lanes = sample.lanes

        def store_pixel(offset: Index, vectors: Sequence[Val]) -> None:
            for index, (vector, count) in enumerate(zip(vectors, counts, strict=True)):
                self.store(first + offset * gap, column + index * lanes, count, lanes, vector)

        if length(self._sink.formula) <= UNROLLED_LENGTH:
            store_pixel(0, tile[0])
            for offset, vectors in enumerate(tile[1:], 1):
                if isinstance(valid, int) and valid > offset:
                    store_pixel(offset, vectors)
                    continue
                with b.when(b.index(valid) > offset):
                    store_pixel(offset, vectors)
            return
        width = len(counts) * lanes
        held = b.stack(sample.dtype, len(tile) * width)
        for index, vector in enumerate(vector for vectors in tile for vector in vectors):
            b.store(held + index * lanes, vector)
        for pixel in b.loop(b.min(valid, len(tile))):
            store_pixel(pixel, [b.load(held + (pixel * width + at), lanes) for at in range(0, width, lanes)])
