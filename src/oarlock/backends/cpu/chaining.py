"""Chooses which neighbouring steps run as one chain."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from oarlock.backends.common.kernels.base import Reach, Stage
from oarlock.backends.common.steps import Step, Typical, buffer_of, views_in, with_views
from oarlock.backends.common.views import Buffer, Home, View
from oarlock.backends.cpu.kernels.chain import Chain, Link, Stream
from oarlock.backends.cpu.kernels.depthwise import BAND, Depthwise
from oarlock.backends.cpu.kernels.errands import Errands
from oarlock.backends.cpu.kernels.gemm import Gemm
from oarlock.backends.cpu.kernels.skipping import WORD
from oarlock.backends.cpu.kernels.winograd import Winograd
from oarlock.codegen.target import Target
from oarlock.ir.dims import Dim, ceil_div, maximum, minimum, product

MAX_STAGES = 12
STRIP_PIXELS, STREAMING_STRIP_PIXELS = 48, 144
"""The least that a strip holds, and the least where each strip reads the weights from beyond the L2 cache."""
SKIPPING_STRIP_PIXELS = 384
"""The least where a product that skips zeros brings chunk after chunk of weights to the L1 cache."""
STREAMED_PIXELS = 1024
"""The least, in a typical image, for which a lone product runs strip by strip."""

# Cycles, for the cost model.
BARRIER = 1500
SPILLED_BYTE = 0.12
CACHED_BYTE = 0.02
STREAMED_BYTE = 0.02


@dataclass
class _Demand:
    """What the later stages of a chain need from one buffer, in the terms of `Link`."""

    view: View
    scale: int
    back: int
    ahead: int
    oldest: int
    """While a strip is computed, the first row still to be read, relative to the strip's start."""
    touches: int = 0

    def rows(self, strip: Dim) -> Dim:
        return self.scale * strip + max(self.ahead - self.oldest, 0)


@dataclass
class _Draft:
    """A chain, grown from its last stage backwards."""

    links: list[Link] = field(default_factory=list)
    demands: dict[Buffer, _Demand | None] = field(default_factory=dict)
    """None marks a buffer that is read in a way that a ring cannot serve."""
    inner: dict[Buffer, _Demand] = field(default_factory=dict)

    @property
    def stages(self) -> list[Stage]:
        return [link.stage for link in self.links if isinstance(link.stage, Stage)]

    def prepend(self, stage: Stage) -> bool:
        out = stage.output
        link = Link(stage, ceil_div(out.shape[1], stage.rows_per_unit), 1, 0, 0)
        if self.links:
            demand = self.demands.get(buffer_of(out))
            if demand is None or stage.rows_per_unit > 1 or not _same_rows(out, demand.view):
                return False
            if isinstance(stage, Depthwise) and stage.totals:  # Each row must be made exactly once.
                return False
            if out.shape[0] != self.stages[-1].output.shape[0] or buffer_of(out).home != Home.ARENA:
                return False
            link = link._replace(scale=demand.scale, back=demand.back, ahead=demand.ahead)
            self.inner[buffer_of(out)] = demand
            demand.touches += 1
        self.links.insert(0, link)
        for view, reach in stage.reads():
            self._note(view, reach, link)
        return True

    def _note(self, view: View, reach: Reach, reader: Link) -> None:
        buffer, (stride, before, rows) = buffer_of(view), reach
        if not isinstance(before, int) or stride == 0:
            self.demands[buffer] = None
            return
        oldest = reader.ahead * stride - before
        new = _Demand(
            view, reader.scale * stride, reader.back * stride + before, oldest - stride + rows, oldest
        )
        old = self.demands.setdefault(buffer, new)
        if old is None or old.scale != new.scale or not _same_rows(view, old.view):
            self.demands[buffer] = None
        else:
            old.back, old.ahead = max(old.back, new.back), max(old.ahead, new.ahead)
            old.oldest, old.touches = min(old.oldest, new.oldest), old.touches + 1


def _same_rows(a: View, b: View) -> bool:
    """Both are channels of whole pixels of the same image."""

    def plain(view: View) -> bool:
        _, row, pixel, _ = view.strides
        aligned = isinstance(view.offset, int) and isinstance(pixel, int) and 0 <= view.offset < pixel
        return aligned and row != 0 and view.is_contiguous(3) and not view.repeats

    return plain(a) and plain(b) and a.strides[:3] == b.strides[:3]


def _streams(draft: _Draft) -> Iterator[Stream]:
    seen = set(draft.inner)
    for index, stage in enumerate(draft.stages):
        written = Reach(stage.rows_per_unit, 0, stage.rows_per_unit)
        for view, (stride, before, rows) in (*stage.reads(), (stage.output, written)):
            (_, row, pixel, between), channels = view.strides, view.shape[3]
            if buffer_of(view) in seen or buffer_of(view).home == Home.WEIGHTS or row == 0 or stride == 0:
                continue
            seen.add(buffer_of(view))
            lead = rows - stride - (before if isinstance(before, int) else 0)
            if pixel == 1 != between and isinstance(channels, int):
                yield from (
                    Stream(view.narrowed(3, c, 1), index, stride, lead) for c in range(min(channels, 4))
                )
            elif isinstance(pixel, int) and isinstance(channels, int) and 0 < pixel <= 2 * channels:
                yield Stream(view, index, stride, lead)


class _Chooser:
    def __init__(self, steps: Sequence[Step], target: Target, typical: Typical, threads: int) -> None:
        self.target, self.typical, self.threads = target, typical, threads
        views = {id(step.kernel): list(views_in(step.kernel)) for step in steps}
        self.touches = Counter(buffer_of(view) for found in views.values() for view in found)
        self.weights = {
            key: sum(typical(buffer_of(view).size) for view in found if buffer_of(view).home == Home.WEIGHTS)
            for key, found in views.items()
        }
        self.work = {id(step.kernel): tuple(map(typical, step.kernel.work(target))) for step in steps}

    def strip(self, draft: _Draft) -> Dim:
        last = draft.stages[-1]
        streams = sum(self.weights[id(stage)] for stage in draft.stages) > self.target.l2 // 2
        pixels = STREAMING_STRIP_PIXELS if streams else STRIP_PIXELS
        if any(isinstance(s, Gemm) and s.skipping and s.skipping.channels > WORD for s in draft.stages):
            pixels = SKIPPING_STRIP_PIXELS
        least = ceil_div(pixels, last.output.shape[2] * last.rows_per_unit)
        row = sum(d.scale * d.view.strides[1] * d.view.dtype.itemsize for d in draft.inner.values())
        if row == 0 or not any(isinstance(stage, Depthwise) for stage in draft.stages):
            return least
        return maximum(least, minimum(self.target.l2 // 3 // maximum(row, 1), BAND))

    def gain(self, draft: _Draft) -> float | None:
        """Cycles saved, or None if something outside the chain touches a buffer inside it."""
        if any(self.touches[buffer] != demand.touches for buffer, demand in draft.inner.items()):
            return None
        typical, l2 = self.typical, self.target.l2
        strip, units = self.typical(self.strip(draft)), self.work[id(draft.stages[-1])][0]
        weights = sum(self.weights[id(stage)] for stage in draft.stages)
        rings = sum(
            typical(d.rows(strip) * d.view.strides[1]) * d.view.dtype.itemsize for d in draft.inner.values()
        )
        gain = BARRIER * self.threads * (len(draft.links) - 1.0)
        for buffer in draft.inner:
            size = typical(buffer.size)
            gain += size * (SPILLED_BYTE if size > self.threads * l2 // 4 and rings < l2 else CACHED_BYTE)
        if weights + rings > l2 * 3 // 4:
            gain -= weights * STREAMED_BYTE * units / strip
        uneven = -(-units // self.threads) * self.threads / units - 1
        for link in draft.links:
            own_units, cycles, parts, _ = self.work[id(link.stage)]
            gain -= cycles * ((self.threads - 1) * max(link.back + link.ahead, 0) / own_units + uneven)
            if parts > 1:
                gain -= self.weights[id(link.stage)] * SPILLED_BYTE * (self.threads - 1)
        return gain

    def streams(self, step: Step) -> bool:
        """Whether a product gains from running strip by strip on its own, to fetch its pixels in good time."""
        kernel = step.kernel
        if not isinstance(kernel, Gemm) or kernel.output.shape[2] == 1 or kernel.weights.strides[1] != 0:
            return False
        pixels = self.typical(product(kernel.output.shape[1:3]))
        return (
            pixels >= STREAMED_PIXELS
            and self.weights[id(kernel)] <= self.target.l2 // 4
            and self.work[id(kernel)][2] == 1
        )

    def built(self, steps: Sequence[Step]) -> Step:
        draft = _Draft()
        for step in reversed(steps):
            assert isinstance(step.kernel, Stage)
            draft.prepend(step.kernel)
        strip = self.strip(draft)
        rings = {
            buffer: Buffer(
                demand.rows(strip) * demand.view.strides[1] * demand.view.dtype.itemsize, Home.SCRATCH
            )
            for buffer, demand in draft.inner.items()
        }

        def in_ring(view: View) -> View:
            if (buffer := buffer_of(view)) not in rings:
                return view
            rows = draft.inner[buffer].rows(strip)
            return replace(view, buffer=rings[buffer], strides=(0, *view.strides[1:]), ring=rows)

        links, room, images = list(draft.links), Errands.new(), draft.stages[-1].output.shape[0]
        cycles: Dim = 0
        for index, (link, stage) in enumerate(zip(links, draft.stages, strict=True)):
            if isinstance(stage, Gemm | Winograd):
                links[index] = link._replace(stage=replace(stage, errands=room))
                work = stage.work(self.target)
                cycles += work.cycles // work.units * link.scale
        streams = tuple(_streams(draft))
        chain = Chain(with_views(tuple(links), in_ring), images, strip, streams, room, cycles)
        origins = tuple(dict.fromkeys(origin for step in steps for origin in step.origins))
        return Step(chain, origins, sum(step.flops for step in steps))


def chained(steps: Sequence[Step], target: Target, typical: Typical, threads: int) -> list[Step]:
    """Cuts the steps into chains with the greatest total gain, by dynamic programming."""
    chooser = _Chooser(steps, target, typical, threads)
    best: list[tuple[float, int]] = [(0.0, 0)]  # For each prefix: the gain, and where its last chain starts.
    for end in range(1, len(steps) + 1):
        options, draft = [(best[-1][0], end - 1)], _Draft()
        for start in range(end - 1, max(end - MAX_STAGES, 0) - 1, -1):
            kernel = steps[start].kernel
            if not isinstance(kernel, Stage) or not draft.prepend(kernel):
                break
            if len(draft.links) > 1 and (gain := chooser.gain(draft)) is not None:
                options.append((best[start][0] + gain, start))
        best.append(max(options))
    result, end = [], len(steps)
    while end:
        start = best[end][1]
        is_plain = end - start == 1 and not chooser.streams(steps[start])
        result.append(steps[start] if is_plain else chooser.built(steps[start:end]))
        end = start
    return result[::-1]
