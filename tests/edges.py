"""Pushes every operator's samples to the edges where Paddle's users have met crashes and garbage.

At each edge an operator must give a clear error or an answer, and compiled code must do as the reference does,
forward and backward. `python -m tests.edges [OPERATOR...]` also compiles for each edge's fixed sizes, which is slow.
"""

import copy
import itertools
import sys
from typing import NamedTuple

import numpy as np

from oarlock import OarlockError
from oarlock.ir.dtypes import FLOATS, INDICES, float32, int64
from oarlock.ops.samples import Sample
from oarlock.testing import conformance
from oarlock.testing.conformance import Trial

AXES = {"axis", "axes", "dim", "dims", "perm", "axis1", "axis2", "start_axis", "stop_axis", "begin_norm_axis"}
DIRECTIONS = ("forward", "backward")
# Edges where a place may differ from the reference, by the end of their names. Clear errors are still required.
NOT_FINITE = ("nan", "inf")
DIFFERENT = {
    # The fused kernel gives the limit, 0, where the formula gives NaN.
    "gelu": "-inf",
    # The kernel samples nothing of such a box.
    "roi_align": NOT_FINITE,
    # A window whose maximum is NaN may or may not pass a gradient.
    "pool3d": "nan",
    # Such a weight spoils the padding's zeros only where they are multiplied.
    **dict.fromkeys(("conv2d", "conv3d", "conv3d_transpose"), NOT_FINITE),
    # A result that is always empty is not computed, so its indices may go unchecked.
    **dict.fromkeys(("index_put", "put_along_axis", "scatter_nd_add"), "cut to 0"),
}


class Edge(NamedTuple):
    name: str
    trial: Trial
    is_mistake: bool = False
    keeps_code: bool = False
    """It runs the same compiled code as its sample."""


def _fed(trial, change, *arguments):
    changed = copy.copy(trial)
    changed.feeds = {
        name: np.array(change(x, *arguments), x.dtype, order="C") for name, x in trial.feeds.items()
    }
    return changed


def _with_first(x, value, types):
    x = x.copy()
    if x.dtype in types:
        x.flat[:1] = value
    return x


def _cut(x, size, to):
    return x[tuple(slice(to if own == size else own) for own in x.shape)]


def edges(entry, sample):
    trial = Trial(entry, sample, float32)
    for size in sorted({size for x in trial.feeds.values() for size in x.shape}):
        for to in {0, 1} - {size}:
            yield Edge(f"sizes of {size} cut to {to}", _fed(trial, _cut, size, to), keeps_code=to == 0)
    if trial.feeds:
        yield Edge("no axes", _fed(trial, lambda x: x.flat[0] if x.size else 0))
        yield Edge("zeros", _fed(trial, np.zeros_like), keeps_code=True)
        yield Edge("integer zeros", _fed(Trial(entry, sample, int64), np.zeros_like))
    for types, values in ((FLOATS, (np.nan, np.inf, -np.inf)), (INDICES, (1000, -1000))):
        for value in values if any(x.dtype in types for x in trial.feeds.values()) else ():
            yield Edge(str(value), _fed(trial, _with_first, value, types), keeps_code=True)
    arguments = entry.signature.bind(*sample.args, **sample.kwargs).arguments
    for name in sorted(AXES & arguments.keys()):
        for value in (9, -9):
            if type(axis := arguments[name]) is int or (axis and type(axis) in (list, tuple)):
                moved = {**arguments, name: value if type(axis) is int else [value, *axis[1:]]}
                yield Edge(f"{name} {value}", Trial(entry, Sample((), moved), float32), is_mistake=True)


def outcome(trial, mode, place, upstream=None):
    try:
        return trial.run(mode, place, upstream)
    except OarlockError as error:
        return error


def _real(arrays):
    """Which part of a complex number an infinity spoils is of no interest."""
    return {
        name: np.where(np.isfinite(x), x.real + 2 * x.imag, np.nan) if x.dtype.kind == "c" else x
        for name, x in arrays.items()
    }


def check(edge, mode, compiled):
    """`compiled` lists the directions that also run on the cpu place."""
    trial, upstream = edge.trial, None
    for direction in DIRECTIONS:
        expected = outcome(trial, mode, "reference", upstream)
        results = outcome(trial, mode, "cpu", upstream) if direction in compiled else expected
        refused = isinstance(expected, OarlockError)
        assert refused or not edge.is_mistake, "it is accepted"
        assert isinstance(results, OarlockError) == refused, f"{direction}: {results!r}, not {expected!r}"
        if refused:
            return
        conformance._compare(direction, _real(results), _real(expected), float32)
        if not trial.floats or not (upstream := trial.upstream(expected)):
            return


def failures(operator, modes, compiled=lambda edge: DIRECTIONS):
    for number, sample in enumerate(operator.entry.samples):
        for edge, mode in itertools.product(edges(operator.entry, sample), modes):
            try:
                check(
                    edge, mode, () if edge.name.endswith(DIFFERENT.get(operator.name, ())) else compiled(edge)
                )
            except Exception as error:
                yield f"{operator.name}, sample {number}, {edge.name}, {mode}: {error!r:.200}"


if __name__ == "__main__":
    found = 0
    for operator in conformance.operators():
        if operator.name.split()[0] in sys.argv[1:] or not sys.argv[1:]:
            for failure in failures(operator, conformance.MODES):
                print(failure, flush=True)
                found += 1
    sys.exit(found > 0)
