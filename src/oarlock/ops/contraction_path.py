"""Chooses the order in which the operands of a tensor contraction are multiplied."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from oarlock.ir.dims import Dim

TYPICAL_SIZE = 128
"""The assumed value of a dynamic dimension."""
UNBOUNDED_SIZE = 1 << 64
"""A value for dynamic dimensions that dominates any product of static dimensions."""

ContractionPath = list[tuple[int, ...]]
"""Each step removes the operands at its indices from the operand list and appends their product."""


def find_contraction_path(
    inputs: Sequence[Collection[str]], output: Collection[str], sizes: Mapping[str, Dim]
) -> ContractionPath:
    """`inputs` and `output` hold axis labels, and `sizes` maps each label to its dimension.

    One graph serves all values of the dynamic dimensions. The path is optimized for `TYPICAL_SIZE`, unless its
    intermediates would grow with a higher power of those dimensions than necessary.
    """
    if len(inputs) < 3:
        return [(0, 1)] * (len(inputs) - 1)
    # Sets of integers, unlike sets of strings, iterate in the same order in every process.
    label_ids = {label: index for index, label in enumerate(sizes)}
    *input_ids, output_ids = (frozenset(map(label_ids.__getitem__, labels)) for labels in (*inputs, output))
    typical_sizes, unbounded_sizes = (
        dict(enumerate(max(size, 1) if isinstance(size, int) else assumed_size for size in sizes.values()))
        for assumed_size in (TYPICAL_SIZE, UNBOUNDED_SIZE)
    )
    typical_path = _optimize_path(input_ids, output_ids, typical_sizes)
    if typical_sizes == unbounded_sizes:
        return typical_path
    unbounded_path = _optimize_path(input_ids, output_ids, unbounded_sizes)
    typical_peak, unbounded_peak = (
        _compute_peak_size(path, input_ids, output_ids, unbounded_sizes)
        for path in (typical_path, unbounded_path)
    )
    return unbounded_path if typical_peak > unbounded_peak * math.isqrt(UNBOUNDED_SIZE) else typical_path


def _optimize_path(
    inputs: list[frozenset[int]], output: frozenset[int], sizes: dict[int, int]
) -> ContractionPath:
    from opt_einsum import paths  # type: ignore[import-untyped]

    return list(paths.auto(inputs, output, sizes))


def _compute_peak_size(
    path: ContractionPath, inputs: list[frozenset[int]], output: frozenset[int], sizes: dict[int, int]
) -> int:
    """The element count of the largest product along `path`."""
    operands, peak_size = list(inputs), 0
    for step in path:
        labels = frozenset[int]().union(*(operands.pop(index) for index in sorted(step, reverse=True)))
        operands.append(labels & output.union(*operands))
        peak_size = max(peak_size, math.prod(sizes[label] for label in operands[-1]))
    return peak_size
