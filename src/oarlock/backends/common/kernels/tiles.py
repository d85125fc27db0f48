"""The register tile at the heart of every matrix product: a few rows times a panel of packed weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from oarlock.codegen.builder import Builder
from oarlock.codegen.target import CACHE_LINE, Target
from oarlock.codegen.values import Index, Ptr, Val
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType, int8

UNROLL = 4
MAX_ROWS = 8
"""Each row needs a pointer in a general register."""
SHORT_ROWS = 2
"""Of the tile that takes the last few rows."""
LATENCY = 4
"""Cycles of a multiply-add."""
NEAR = 4096
"""Bytes. How far ahead to prefetch weights that are read only once."""
_FOLDS = (1, 2, 4)


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    fold: int = 1
    """Each column takes this many neighbouring lanes, for as many steps at once, so that few columns fill a vector."""
    apart: int = 0
    """Unless 0, each vector is a group of its own, whose inputs start this far after those of the one before."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes // self.fold

    @property
    def short(self) -> Tile:
        return self._replace(rows=min(self.rows, SHORT_ROWS))

    @property
    def cycles(self) -> float:
        """Of a step, on a core with two multiply-adds and two loads per cycle."""
        loads = self.vectors + self.rows * (self.vectors if self.apart else 1)
        return max(self.rows * self.vectors / 2, loads / 2, LATENCY)

    @property
    def most_short(self) -> int:
        """The most rows that short tiles do sooner than a whole one."""
        return (math.ceil(self.cycles / self.short.cycles) - 1) * self.short.rows

    def cover(self, b: Builder, size: Val) -> Cover:
        if self == self.short:
            return Cover(self, size, b.index(0), size)
        left = size % self.rows
        rest = b.select((size < self.rows) | (left <= self.most_short), left, 0)
        return Cover(self, size, (size - rest + (self.rows - 1)) // self.rows, rest)

    def counts(self, columns: Index) -> list[Index]:
        """The lanes in use of each vector, for a panel of this many columns."""
        if isinstance(columns, int):
            return [min(columns - at, self.lanes) for at in range(0, columns, self.lanes)]
        return [columns - at for at in range(0, self.width, self.lanes)]

    def even_blocks(self, b: Builder, rows: Val, most: Dim) -> Val:
        """The size of blocks of whole tiles that cover `rows`, so that the last block is not a sliver."""
        tiles, count = (rows + (self.rows - 1)) // self.rows, (rows + (most - 1)) // most
        return (tiles + count - 1) // count * self.rows

    def panels(self, b: Builder, left: Val, columns: Dim) -> Iterator[list[Index]]:
        """Builds a body for a whole panel and for a last, narrower one, where each can occur."""
        if isinstance(columns, int) and (columns < self.width or columns % self.width == 0):
            yield self.counts(min(columns, self.width))
            return
        with b.when(left >= self.width):
            yield self.counts(self.width)
        with b.otherwise():
            yield self.counts(columns % self.width if isinstance(columns, int) else left)


class Cover(NamedTuple):
    """`size` rows as `whole` tiles, the last of which may overlap the one before, and a `rest` in short ones."""

    tile: Tile
    size: Val
    whole: Val
    rest: Val

    @property
    def turns(self) -> Val:
        return self.whole + (self.rest + (self.tile.short.rows - 1)) // self.tile.short.rows

    def tiles(self, b: Builder) -> Iterator[tuple[Tile, Val, Index]]:
        """Builds a body for each kind of tile, given its first row and how many of its rows exist."""
        rows, short = self.tile.rows, self.tile.short
        for turn in b.loop(self.whole):
            yield self.tile, b.min(turn * rows, self.size - rows), rows
        for first in b.loop(self.size - self.rest, self.size, short.rows):
            yield short, first, self.size - first


@lru_cache(1024)
def choose_tile(
    target: Target, lanes: int, pixels: int, columns: int, exact: bool, depth: int = 1, run: int = 1
) -> Tile:
    """The tile that takes the fewest cycles. Unless `exact`, `pixels` is a guess.

    A sum has `depth` terms, whose inputs lie side by side in runs of `run`.
    """
    spare = 1 if target.fuses_multiply_add else 2

    def cycles(tile: Tile) -> float:
        def per_tile(part: Tile) -> float:
            # Weights come from further away than the rows do.
            step = part.cycles + part.vectors * target.vector_bytes / 128 + part.rows / 10
            unfolding = (
                part.rows * 1.5 * sum(-(-part.vectors // fold) for fold in _FOLDS[1:] if fold <= tile.fold)
            )
            return step / tile.fold + unfolding / depth if part.vectors else 0

        def per_row_of_tiles(rows: int) -> float:
            whole, rest = divmod(-(-columns * tile.fold // lanes), tile.vectors)
            full, last = (per_tile(tile._replace(rows=rows, vectors=count)) for count in (tile.vectors, rest))
            if columns <= pixels or whole + bool(rest) == 1:
                return whole * full + last
            # Threads divide the panels, and the one with the most holds the others up.
            half = (whole + bool(rest)) // 2
            return 2 * max(half * full, (whole - half) * full + last)

        short, most_short = tile.short.rows, tile.most_short
        per_whole, per_short = per_row_of_tiles(tile.rows), per_row_of_tiles(short)

        def with_left(count: int) -> float:
            whole, left = divmod(count, tile.rows)
            return whole * per_whole + (
                per_whole if whole and left > most_short else -(-left // short) * per_short
            )

        counts = [pixels] if exact or pixels == 1 else range(pixels, pixels + tile.rows)
        return sum(with_left(count) / count for count in counts) / len(counts)

    most_rows = min(MAX_ROWS, max(pixels, target.registers // 8))
    tiles = [
        Tile(rows, vectors, lanes, fold)
        for fold in _FOLDS
        for vectors in (range(1, 6) if fold == 1 else [-(-columns * fold // lanes)])
        for rows in range(2, min((target.registers - vectors - spare) // vectors, most_rows) + 1)
        if run % fold == 0 and fold < lanes
    ]
    return min(tiles, key=cycles)


def rows_that_fit(target: Target, vectors: int) -> int:
    """Beside a line of weights and two inputs."""
    return min((target.registers - vectors - 2) // vectors, MAX_ROWS)


def tile_of_groups(target: Target, lanes: int, groups: int, channels: int, filters: int) -> Tile | None:
    """For groups of so many channels and filters, if each fills exactly one vector."""
    fold = lanes // filters
    vectors = next((count for count in (4, 2) if groups % count == 0 and count >= fold), 0)
    if fold * filters != lanes or fold not in _FOLDS or filters == 1 or channels % fold or not vectors:
        return None
    return Tile(rows_that_fit(target, vectors), vectors, lanes, fold, channels)


class Lookahead:
    """Prefetches weights while products go on, `lines` cache lines in each turn of the unrolled loop."""

    def __init__(self, b: Builder, panel: Ptr, upcoming: Ptr, tile: Tile, turns: Val, lines: int) -> None:
        """`turns` tiles each pass over a panel, and between them fetch as much from `upcoming` on."""
        self._b, self._lines, item = b, lines, panel.dtype.itemsize
        self._at = b.var(b.select(turns > 1, upcoming.address, (panel + NEAR // item).address))
        self._pace = b.index(UNROLL * tile.vectors * tile.lanes * item) // b.max(turns, 1)

    def advance(self) -> None:
        at = Ptr(self._at.value, int8)
        for line in range(self._lines):
            self._b.prefetch(at + line * CACHE_LINE)
        self._at.value = (at + self._pace).address


class Sums:
    """A tile of accumulators, for `vectors` vectors of results in each row.

    They start from zero and a bias is added last: starting from a large bias would round every step coarsely.
    """

    def __init__(self, b: Builder, tile: Tile, vectors: int, dtype: DType) -> None:
        self._b, self.tile = b, tile
        count = tile.vectors if tile.fold > 1 else vectors
        self._sums = [[b.var(b.zeros(dtype, tile.lanes)) for _ in range(count)] for _ in range(tile.rows)]

    @property
    def values(self) -> list[list[Val]]:
        return [self._unfolded([total.value for total in row]) for row in self._sums]

    def _unfolded(self, row: list[Val]) -> list[Val]:
        evens, odds = (range(first, 2 * self.tile.lanes, 2) for first in (0, 1))
        for _ in range(self.tile.fold.bit_length() - 1):
            pairs = zip(row[::2], [*row[1::2], row[-1]], strict=False)
            row = [self._b.shuffle(x, y, evens) + self._b.shuffle(x, y, odds) for x, y in pairs]
        return row

    def add(self, scalars: Sequence[Ptr], weights: Ptr) -> None:
        """One step: each row's scalar, or a folded tile's run of them, times one line of the panel."""
        b, (_, _, lanes, fold, apart) = self._b, self.tile
        line = [b.load(weights + index * lanes, lanes) for index in range(len(self._sums[0]))]

        def spread(scalar: Ptr) -> Val:
            run = b.load(scalar, fold)
            return b.splat(run, lanes) if fold == 1 else b.shuffle(run, run, [*range(fold)] * (lanes // fold))

        for scalar, row in zip(scalars, self._sums, strict=True):
            inputs = [spread(scalar + index * apart) for index in range(len(row) if apart else 1)]
            for total, x, vector in zip(row, itertools.cycle(inputs), line, strict=False):
                total.value = b.fma(x, vector, total.value)
        # Left to itself, LLVM may put off the products until the next steps' loads crowd the registers.
        b.settle([total.value for row in self._sums for total in row])

    def add_rows(
        self, rows: Sequence[Ptr], stride: Dim, panel: Ptr, depth: Dim, ahead: Lookahead | None = None
    ) -> None:
        """`depth` terms along the rows."""
        b, fold = self._b, self.tile.fold
        steps = depth // fold

        def add(step: Val) -> None:
            self.add([row + step * (fold * stride) for row in rows], panel + step * (fold * self.tile.width))

        whole = b.index(steps) // UNROLL
        for turn in b.loop(whole):
            if ahead:
                ahead.advance()
            for offset in range(UNROLL):
                add(turn * UNROLL + offset)
        rest = map(b.index, range(steps - steps % UNROLL, steps)) if isinstance(steps, int) else None
        for step in rest or b.loop(whole * UNROLL, steps):
            add(step)
