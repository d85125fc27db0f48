"""Random eager programs against real Paddle. `python -m tests.eager_programs` runs more of them."""

import numpy as np
import pytest

from oarlock import paddle
from tests.eager_programs import compare_programs, find_difference


def test_random_programs_match_paddle(oracle_python):
    differences, counts = compare_programs(first_seed=0, program_count=100)
    assert not differences, "\n\n".join(differences)
    assert counts["statements compared"] > 1500


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ({"t0.grad": None}, {"t0.grad": np.zeros(2)}),
        ({"t0": np.ones(2)}, {"t0": np.full(2, 1.001)}),
        ({"calls of h0": []}, {"calls of h0": [np.ones(2)]}),
        ({"t0.stop_gradient": True}, {"t0.stop_gradient": False}),
        ({"error": "ValueError"}, {"t0": np.ones(2)}),
        ({"t0": np.ones(2)}, {"error": "ValueError"}),
    ],
)
def test_comparison_detects_difference(actual, expected):
    assert find_difference(actual, expected)


def run_view_program(x, seed):
    """Writes through random views of one base, and returns a weighted sum of all of them."""
    random, tensors = np.random.default_rng(seed), [x * 1]
    for _ in range(8):
        tensor = tensors[random.integers(len(tensors))]
        start = int(random.integers(tensor.shape[0]))
        source = x[: tensor.shape[0], : tensor.shape[1]].sin()
        match random.integers(5):
            case 0 | 1:
                tensors.append(tensor[start:] if start else tensor.T)
            case 2:
                tensor.multiply_(source)
            case 3:
                tensor[start] = source[start]
            case 4:
                tensor[start:].fill_(0.5)
    return sum((tensor * paddle.to_tensor(random.normal(size=tensor.shape))).sum() for tensor in tensors)


@pytest.mark.parametrize("seed", range(40))
def test_gradient_through_aliased_writes_matches_finite_difference(seed):
    """The comparison with Paddle excludes these programs, because Paddle's gradient ignores the writes."""
    point, direction = np.random.default_rng(seed).normal(size=(2, 3, 3))
    x = paddle.to_tensor(point, stop_gradient=False)
    run_view_program(x, seed).backward()
    low, high = (
        run_view_program(paddle.to_tensor(point + step * direction), seed).item() for step in (-1e-6, 1e-6)
    )
    assert (x.grad.numpy() * direction).sum() == pytest.approx((high - low) / 2e-6, abs=1e-6)
