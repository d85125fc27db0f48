"""Shares memory among buffers whose lifetimes do not overlap."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

B = TypeVar("B", bound=Hashable)


@dataclass(eq=False)
class Region(Generic[B]):
    """Memory that its buffers use one after another. At run time it is as large as the largest."""

    buffers: list[B] = field(default_factory=list)
    typical: int = 0


def share(steps: Sequence[Iterable[B]], typical_size: Callable[[B], int]) -> list[Region[B]]:
    """`steps` lists the buffers that each step touches. Typical sizes guide the choice and any size is safe."""
    last = {buffer: index for index, touched in enumerate(steps) for buffer in touched}
    regions: list[Region[B]] = []
    free: list[Region[B]] = []
    held: dict[B, Region[B]] = {}
    for index, touched in enumerate(map(list, steps)):
        for buffer in touched:
            if buffer not in held:
                size = typical_size(buffer)
                # The least growth, then the least waste. A small buffer leaves a large region for a large one.
                fitting = [region for region in free if size // 8 <= region.typical <= size * 64]
                if fitting:
                    region = min(fitting, key=lambda r: (max(size - r.typical, 0), r.typical))
                    free.remove(region)
                else:
                    regions.append(region := Region())
                region.buffers.append(buffer)
                region.typical = max(region.typical, size)
                held[buffer] = region
        free += [held.pop(buffer) for buffer in dict.fromkeys(touched) if last[buffer] == index]
    return regions
