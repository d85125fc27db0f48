"""Runs several layers together, strip by strip, so that what passes between them stays in the cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from oarlock.backends.common.kernels.base import Callee, Kernel, KernelBuilder, Work
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.errands import Errands
from oarlock.codegen.target import Target
from oarlock.codegen.values import Val
from oarlock.ir.dims import Dim


class Link(NamedTuple):
    """For the last stage's units [a, b), this stage makes its units [a * scale - back, b * scale + ahead)."""

    stage: Kernel | Callee
    height: Dim
    scale: int
    back: int
    ahead: int


class Stream(NamedTuple):
    """Memory outside the chain. When link `link` has made its units up to u, it has reached row u * stride + lead."""

    view: View
    link: int
    stride: int
    lead: int


@dataclass(frozen=True)
class Chain(Kernel):
    """Each stage but the last writes to a ring of rows in the thread's scratch memory."""

    links: tuple[Link, ...]
    images: Dim
    strip: Dim
    """Units of the last stage that each turn advances by."""
    streams: tuple[Stream, ...]
    """Each strip fetches the next one's part of these."""
    errands: Errands
    cycles: Dim
    """That the stages which run errands spend on a unit."""

    def work(self, target: Target) -> Work:
        cycles = sum(link.stage.work(target).cycles for link in self.links if isinstance(link.stage, Kernel))
        units = self.images * self.links[-1].height
        # Where stages overlap, each task computes its first rows afresh.
        overlap = any(link.back + link.ahead > 0 for link in self.links)
        return Work(units, cycles, pieces=self.images if overlap else units // self.strip // 2)

    def emit(self, b: KernelBuilder) -> None:
        height = self.links[-1].height
        warm_up = max(-(-(link.back + link.ahead) // link.scale) for link in self.links)
        unit, zero, one = b.var(b.start), b.index(0), b.index(1)
        for _ in b.repeat(lambda: unit.value < b.stop):
            n, first = b.unravel(unit.value, (self.images, height))
            end = b.min(first + (b.stop - unit.value), height)
            done = [b.var(b.max(first * link.scale - link.back, 0)) for link in self.links]
            early = (b.index(self.strip) + (warm_up - 1)) // self.strip * self.strip
            for y in b.loop(first - early, end, self.strip):
                reached = b.min(y + self.strip, end)
                self._post_errands(b, n, reached, b.min(reached + self.strip, end))
                for link, made in zip(self.links, done, strict=True):
                    assert isinstance(link.stage, Callee)
                    wanted, entry = b.min(reached * link.scale + link.ahead, link.height), link.stage.position
                    with b.when(wanted > made.value):
                        rows = (n * link.height + made.value, n * link.height + wanted)
                        b.call(b.arguments[entry], b.bases, b.arguments + (entry + 1), *rows, zero, one)
                        made.value = wanted
            unit.value += end - first

    def _post_errands(self, b: KernelBuilder, n: Val, start: Val, stop: Val) -> None:
        ranges = []
        for view, index, stride, lead in self.streams:
            link, row = self.links[index], view.strides[1] * view.dtype.itemsize
            first, end = (
                b.clamp((unit * link.scale + link.ahead) * stride + lead, 0, view.shape[1]) // view.repeat(1)
                for unit in (start, stop)
            )
            # A small image is in the cache already.
            is_large = b.index(view.shape[1] * row) > b.target.l2 * view.repeat(1) // 2
            ranges.append((b.at(view, n, first * view.repeat(1)), b.select(is_large, (end - first) * row, 0)))
        self.errands.post(b, ranges, self.cycles * self.strip)
