"""Every kernel is run between guard pages, here or beside the tests of its family."""

import numpy as np
import pytest

from oarlock.backends.common.kernels.base import Kernel
from oarlock.ops import indexing
from oarlock.ops.alignment import paths
from oarlock.ops.cells import CELLS
from oarlock.ops.conv import conv2d
from oarlock.ops.recurrent import recur
from oarlock.ops.scans import scan
from tests.conftest import ROOT
from tests.graphs import check, noise, weights

WIDTHS = [0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33]


def descendants(kind):
    return {found for child in kind.__subclasses__() for found in (child, *descendants(child))}


def test_no_kernel_is_left_out():
    """A test of a new kernel asserts that its name is among those that `check` returns."""
    texts = [file.read_text() for file in (ROOT / "tests").glob("test_*.py")]
    fenced = "".join(text for text in texts if " check(" in text)
    names = {
        kind.__name__
        for kind in descendants(Kernel)
        if kind.__module__.startswith("oarlock")
        and "device" not in kind.__module__
        and kind.emit is not Kernel.emit
    }
    assert {name for name in names if f'"{name}"' not in fenced and name[0] != "_"} == set()


def test_scans(target):
    def function(x):
        return scan(x, "sum", 1), scan(x, "max", 2), scan(x, "logsumexp", 0)

    feeds = [[noise(2, length, width)] for length in (0, 1, 3) for width in WIDTHS]
    assert "Scan" in check(function, [(None, None, None)], feeds, target, results=3)


@pytest.mark.parametrize(("mode", "hidden"), [("LSTM", 3), ("LSTM", 16), ("GRU", 17), ("RNN_TANH", 65)])
def test_recurrences(target, mode, hidden):
    gates, blocks = CELLS[mode].gates * hidden, CELLS[mode].blocks * hidden

    def function(x, first):
        return recur(
            x, weights(2, hidden, gates), weights(2, gates), first, mode=mode, backwards=(False, True)
        )

    feeds = [
        [noise(steps, n, 2, gates), noise(n, 2, blocks)] for steps in (0, 1, 3) for n in (0, 1, 2, 3, 4, 5)
    ]
    assert "Recurrence" in check(function, [(None, None, 2, gates), (None, 2, blocks)], feeds, target)


def test_alignments(target):
    feeds = [
        [noise(steps, states, n), noise(states, n)] for steps, states in ((1, 2), (4, 5)) for n in WIDTHS
    ]
    assert "Paths" in check(paths, [(None, None, None), (None, None)], feeds, target)


@pytest.mark.parametrize("axis", [0, 1])
def test_scatters(target, axis):
    def function(x, index, values):
        return indexing.put_along_axis(x, index, values, axis, "add")

    random = np.random.default_rng(0)
    feeds = [[noise(n, n), random.integers(-n, n, (n, n)), noise(n, n, seed=1)] for n in WIDTHS[2:]]
    inputs = [(None, None), ((None, None), "int64"), (None, None)]
    assert "Scatter" in check(function, inputs, feeds, target)


@pytest.mark.parametrize("channels", [16, 19, 32])
def test_formulas_by_rows(target, channels):
    def function(x):
        y = conv2d(x, weights(channels, 5, 1, 1))
        return y, conv2d(y * y, weights(3, channels, 1, 1))

    feeds = [[noise(2, 5, 3, width)] for width in WIDTHS[1:]]
    assert "RowMap" in check(function, [(None, 5, None, None)], feeds, target, results=2)
