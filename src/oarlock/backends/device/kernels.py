"""The kernels that only devices use: products in register tiles, and the first stage of a long reduction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Window, Work
from oarlock.backends.common.kernels.reducing import Totals
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.kernels.tiles import Tile
from oarlock.backends.common.views import View
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Val, Var
from oarlock.ir.dims import Dim, Shape, ceil_div, product

Sums = list[list[Var]]
Row = list[Val]
"""The indices of a row of the output, along all axes but the last."""


@dataclass(frozen=True)
class Tiled(Kernel):
    """A work item keeps a tile of sums in registers. Its neighbours take the next columns of the same rows."""

    source: View
    weights: View
    sink: Sink
    tile: Tile
    groups: int
    batched: int
    """How many leading axes the weights vary along. A tile's rows run through the other axes."""

    @property
    def _columns(self) -> Dim:
        return self.sink.out.shape[-1] // self.groups

    @property
    def _units(self) -> Shape:
        batch, rows = self.sink.out.shape[: self.batched], self.sink.out.shape[self.batched : -1]
        tiles, panels = ceil_div(product(rows), self.tile.rows), ceil_div(self._columns, self.tile.width)
        return (*batch, tiles, self.groups, panels)

    def work(self, target: Target) -> Work:
        return Work(product(self._units), self.sink.out.size)

    def emit(self, b: KernelBuilder) -> None:
        tile, shape = self.tile, self.sink.out.shape[self.batched : -1]
        for unit in b.units():
            *batch, piece, group, panel = b.unravel(unit, self._units)
            first, last, column = piece * tile.rows, b.index(product(shape)) - 1, panel * tile.width
            # Rows past the end repeat the last one, and are not stored.
            rows = [[*batch, *b.unravel(b.min(first + row, last), shape)] for row in range(tile.rows)]
            for counts in tile.panels(b, b.index(self._columns) - column, self._columns):
                sums = [[b.var(b.zeros(self.source.dtype, tile.lanes)) for _ in counts] for _ in rows]
                self._sum(b, sums, rows, group, column, counts)
                # The formula's code stands once, and the sums move up to it row by row.
                for row in b.loop(first, b.min(first + tile.rows, last + 1)):
                    *leading, x = *batch, *b.unravel(row, shape)
                    results = [total.value for total in sums[0]]
                    self.sink.row(b, *leading).store_tile(
                        x, 1, group * self._columns + column, counts, [results]
                    )
                    for upper, lower in zip(sums, sums[1:], strict=False):  # noqa: RUF007
                        for total, below in zip(upper, lower, strict=True):
                            total.value = below.value

    def _sum(
        self, b: KernelBuilder, sums: Sums, rows: list[Row], group: Val, column: Val, counts: Sequence[Index]
    ) -> None:
        raise NotImplementedError

    def _vectors(
        self, b: KernelBuilder, view: View, line: Ptr, column: Val, counts: Sequence[Index]
    ) -> list[Val]:
        lanes = self.tile.lanes
        return [b.read(view, line, column + at * lanes, lanes, count) for at, count in enumerate(counts)]


def _add(sums: Sequence[Var], factors: Sequence[Val], weights: Sequence[Val]) -> None:
    for total, factor, weight in zip(sums, factors, weights, strict=True):
        total.value = factor.builder.fma(factor, weight, total.value)


@dataclass(frozen=True)
class Matmul(Tiled):
    """The weights are [*batch, depth, columns]."""

    def _sum(
        self, b: KernelBuilder, sums: Sums, rows: list[Row], group: Val, column: Val, counts: Sequence[Index]
    ) -> None:
        lines, matrix = (
            [b.at(self.source, *row) for row in rows],
            b.at(self.weights, *rows[0][: self.batched]),
        )
        for step in b.loop(self.source.shape[-1]):
            weights = self._vectors(
                b, self.weights, matrix + b.step(self.weights, self.batched, step), column, counts
            )
            for line, totals in zip(lines, sums, strict=True):
                _add(totals, [line[step * self.source.strides[-1]]] * len(counts), weights)


@dataclass(frozen=True)
class Conv(Tiled):
    """On [N, H, W, C] views. The weights are [rows, columns, channels of a group, filters]."""

    window: Window

    def _taps(self, b: KernelBuilder, rows: list[Row]) -> Iterator[tuple[Ptr, list[tuple[Ptr, Val]]]]:
        """Each tap's weights, and for each row a pixel to read and whether the tap meets it."""
        window, sizes = self.window, self.source.shape[1:3]
        for down in b.loop(b.select(b.index(product(sizes)) > 0, window.size[0], 0)):
            for across in b.loop(window.size[1]):
                pixels = []
                for n, *place in rows:
                    y, x = (
                        place[axis] * window.strides[axis]
                        + tap * window.dilations[axis]
                        - window.before[axis]
                        for axis, tap in enumerate((down, across))
                    )
                    inside = y.below(sizes[0]) & x.below(sizes[1])
                    pixels.append(
                        (b.at(self.source, n, b.select(inside, y, 0), b.select(inside, x, 0)), inside)
                    )
                yield b.at(self.weights, down, across), pixels

    def _sum(
        self, b: KernelBuilder, sums: Sums, rows: list[Row], group: Val, column: Val, counts: Sequence[Index]
    ) -> None:
        depth = self.weights.shape[2]
        for tap, pixels in self._taps(b, rows):
            for step in b.loop(depth):
                line = tap + step * self.weights.strides[2]
                weights = self._vectors(b, self.weights, line, group * self._columns + column, counts)
                channel = (group * depth + step) * self.source.strides[3]
                for (pixel, inside), totals in zip(pixels, sums, strict=True):
                    _add(totals, [b.select(inside, pixel[channel], 0)] * len(counts), weights)


@dataclass(frozen=True)
class Depthwise(Conv):
    """Each column reads its own channel."""

    def _sum(
        self, b: KernelBuilder, sums: Sums, rows: list[Row], group: Val, column: Val, counts: Sequence[Index]
    ) -> None:
        for tap, pixels in self._taps(b, rows):
            weights = self._vectors(b, self.weights, tap, column, counts)
            for (pixel, inside), totals in zip(pixels, sums, strict=True):
                met = self._vectors(b, self.source, pixel, column, counts)
                _add(totals, [b.select(inside, vector, 0) for vector in met], weights)


@dataclass(frozen=True)
class Partial(Kernel):
    """Shares a reduction among work items: along `axis`, result p of P combines elements p, p + P, p + 2P and so on."""

    source: View
    out: View
    axis: int
    kind: str

    def work(self, target: Target) -> Work:
        return Work(self.out.size, self.out.size)

    def emit(self, b: KernelBuilder) -> None:
        shares, stride = self.out.shape[self.axis], self.source.strides[self.axis]
        for unit in b.units():
            place = b.unravel(unit, self.out.shape)
            first, totals = b.at(self.source, *place), Totals(b, self.kind, self.source.dtype, 1, lanes=1)
            steps = (b.index(self.source.shape[self.axis] + shares - 1) - place[self.axis]) // shares
            totals.gather(steps, lambda step, first=first: [first[step * shares * stride]])  # type: ignore[misc]
            b.at(self.out, *place)[0] = totals.scalar()
