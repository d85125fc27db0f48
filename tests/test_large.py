"""Tensors of more than 2**31 elements. Untouched zeros take no memory, and the results are small."""

import mmap

import numpy as np
import pytest

from oarlock import OperatorError
from oarlock.backends.cpu import quotas
from oarlock.ir.graph import constant
from oarlock.ops import creation, elementwise, indexing, movement, ranking, reductions
from oarlock.ops.conv import conv2d
from oarlock.ops.linalg import matmul
from oarlock.ops.pool import pool2d
from oarlock.ops.reshaping import expand, reshape, transpose
from tests.graphs import model

SIZE = 2**31 + 2**26
LAST = SIZE - 1
NO_RESERVE = 0x4000


@pytest.fixture(autouse=True)
def zeros_are_free(monkeypatch):
    monkeypatch.setattr(quotas, "memory", lambda: 1 << 40)


def ending_in_seven(dtype):
    memory = mmap.mmap(-1, SIZE * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE | NO_RESERVE)
    x = np.frombuffer(memory, dtype)
    x[LAST] = 7
    return x


@pytest.fixture(scope="module")
def line():
    return ending_in_seven("uint8")


def rows(x):
    return reshape(x, [-1, 1 << 13])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (creation.numel, SIZE),
        (reductions.reduce_max, 7),
        (lambda x: reductions.reduce_max(reductions.reduce_max(rows(x), axis=0)), 7),
        (ranking.argmax, LAST),
        (lambda x: indexing.take(x, constant([LAST, -1, 0])), [7, 7, 0]),
        (lambda x: movement.strided_slice(x, [0], [-2], [2**40]) + 1, [1, 8]),
        (lambda x: movement.strided_slice(movement.flip(x, 0), [0], [0], [2]), [7, 0]),
        (
            lambda x: movement.strided_slice(transpose(rows(x), (1, 0)), [0, 1], [-1, -2], [2**40] * 2),
            [[0, 7]],
        ),
    ],
)
def test_a_long_line(line, function, expected):
    assert model(function, ((None,), "uint8"))(line).tolist() == expected


@pytest.mark.parametrize("function", [creation.shape, lambda x: ranking.argmax(x, dtype="int32")])
def test_what_does_not_fit_in_int32_is_refused(line, function):
    with pytest.raises(OperatorError, match=rf"(?=.*{SIZE}).*fit in int32"):
        model(function, ((None,), "uint8"))(line)


def test_counting_past_int32():
    def count(x):
        return reductions.reduce_sum(expand(elementwise.cast(x, "int64"), [SIZE]))

    assert model(count, (1,))(np.float32([1])) == SIZE


def pixels(x):
    """An image of 16 channels that lie last in memory, so that no kernel wants a copy."""
    return transpose(reshape(x, [1, -1, 1 << 13, 16]), (0, 3, 1, 2))


FAR = (SIZE // (16 << 13) - 1, (1 << 13) - 1)
"""Strides from the first pixel to the last."""


@pytest.mark.parametrize(
    "function",
    [
        lambda x: conv2d(pixels(x), constant(np.ones((3, 16, 1, 1), "float32")), strides=FAR),
        lambda x: pool2d(pixels(x), 1, FAR),
        lambda x: matmul(
            movement.strided_slice(rows(x), [0], [0], [2**40], [(SIZE >> 13) - 1]),
            constant(np.ones((1 << 13, 2), "float32")),
        ),
    ],
)
def test_layers_reach_the_far_end(function):
    result = model(function, (None,))(ending_in_seven("float32"))
    assert (result.flat[0], result.flat[-1]) == (0, 7)
