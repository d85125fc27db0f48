"""`transpose` with a permutation of only the leading axes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock import paddle
from tests import parity

ARRAY = np.arange(120, dtype="float32").reshape(2, 3, 4, 5)

test_partial_permutation_matches_paddle = parity.test_of(
    """
    x = c(2, 3, 4, 5); x.transpose([0, 2, 1]), x.transpose([2, 0, 1]), x.permute([1, 0]), x.transpose([-3, -4])
    x = c(2, 3, 4); x.transpose([0]), x.transpose([])
    x = c(2, 3, 4); x.transpose_([1, 0]); x  # eager
    x = c(2, 3, 4); y = x.transpose([1, 0]); y[2] = 7.0; x  # eager
    c(2, 3).transpose([0, 2, 1])  # raises
    c(2, 3, 4).transpose([1, 1])  # raises
    """,
    "eager static compiled",
)


def test_partial_permutation_gradient_is_inverse_permutation():
    x = paddle.to_tensor(ARRAY, stop_gradient=False)
    (x.transpose([2, 0, 1]) * paddle.to_tensor(ARRAY.transpose(2, 0, 1, 3))).sum().backward()
    assert_array_equal(x.grad.numpy(), ARRAY)


def test_partial_permutation_is_exported(tmp_path):
    input_specs = [paddle.static.InputSpec([None, 3, None, 5])]
    function = paddle.jit.to_static(lambda x: x.transpose([2, 0, 1]), input_specs)
    paddle.jit.save(function, str(tmp_path / "model"))
    assert_array_equal(oarlock.load(tmp_path / "model", "reference")(ARRAY), ARRAY.transpose(2, 0, 1, 3))


@pytest.mark.parametrize("perm", [[0, 2], [3], [0, -1]])
def test_partial_permutation_rejects_trailing_axis(perm):
    """Paddle returns a view that repeats an axis and can read outside the tensor."""
    with pytest.raises(ValueError, match=f"permutation of all axes, or of the first {len(perm)} axes"):
        paddle.to_tensor(ARRAY).transpose(perm)
