"""Empty and 0-D tensors, bad axes and indices, NaN, infinity, zeros and 16-bit floats, across the operators."""

import math

import numpy as np
import pytest

from oarlock import OperatorError
from tests import edges, parity
from tests.test_conformance import OPERATORS

nan, inf = math.nan, math.inf


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda op: op.name)
def test_an_answer_or_a_clear_error(operator):
    """The part of `python -m tests.edges` that compiles little."""
    assert list(edges.failures(operator, ["eager"], lambda edge: ["forward"] * edge.keeps_code)) == []


def each(names, *calls):
    return [f"{name}({call})" for name in names.split() for call in calls]


SPECIAL = "t([[np.nan, 1, 2], [np.inf, 1, -1], [-np.inf, 0.5, 3]])"
ZEROS = "t([[0.0, 0, 0], [0, 1, -1]], grad=True)"
PAIRS = "t([[np.nan], [np.inf], [-np.inf], [0], [-2]]), t([np.nan, np.inf, -np.inf, 0, 3])"

test_as_paddle = parity.test_of(
    each(
        "paddle.abs paddle.sign paddle.exp paddle.log paddle.log1p paddle.rsqrt paddle.tanh paddle.erf "
        "paddle.floor paddle.reciprocal paddle.square F.sigmoid F.softplus F.leaky_relu F.elu F.hardsigmoid",
        *(SPECIAL, ZEROS, "f(0, 3)", "f()"),
    )
    + each(
        "paddle.sum paddle.mean paddle.cumsum paddle.norm paddle.var paddle.sort F.softmax F.normalize",
        *(f"{x}, axis=1" for x in (SPECIAL, ZEROS, "f(0, 3)")),
    )
    + each("paddle.max paddle.min paddle.amax", f"{SPECIAL}, axis=1", f"{ZEROS}, axis=1", "f(), axis=0")
    + each("paddle.sum paddle.mean paddle.prod paddle.logsumexp F.softmax F.log_softmax", "f(0, 3), axis=0")
    + each(
        "paddle.divide paddle.pow paddle.maximum paddle.minimum paddle.fmax paddle.atan2 paddle.less_than",
        *(PAIRS, "f(0, 3), f(3)", "f(), f()"),
    )
    + each("paddle.pow paddle.maximum", "t([0.0, 0, 1], grad=True), t([0.0, 2, 0], grad=True)")
    + each("paddle.reshape", "f(0, 4, 6), [0, -1, 3]", "f(2, 0, 6), [2, 0, -1]", "f(0, 4, 6), [-1, 24]")
)


@pytest.mark.parametrize(
    ("snippet", "result", "gradient"),
    [
        ("F.relu(t([np.nan, -np.inf]))", [nan, 0], None),
        ("F.log_sigmoid(t([-np.inf, np.inf]))", [-inf, 0], None),
        ("F.softshrink(t([-np.inf, np.inf]))", [-inf, inf], None),
        ("paddle.logaddexp(t([np.inf, -np.inf]), t([np.inf, -np.inf]))", [inf, -inf], None),
        ("paddle.logsumexp(t([np.inf, 1]))", inf, None),
        ("paddle.hypot(t([np.inf]), t([1.0]))", [inf], None),
        ("paddle.isclose(t([np.inf, 0]), t([-np.inf, np.inf]))", [False, False], None),
        ("paddle.argmax(t([1, np.nan, 3]))", 1, None),
        ("paddle.prod(t([0.0, 2, 3], grad=True))", 0, [6, 0, 0]),
        ("F.silu(t([-1e30], grad=True))", [0], [0]),
        ("F.celu(t([1e30], grad=True))", [1e30], [1]),
        ("F.binary_cross_entropy_with_logits(t([0.0], grad=True), t([1.0]))", math.log(2), [-0.5]),
        ("paddle.mean(t(np.full(70000, 2000), 'float16'))", 2000, None),
        ("paddle.sum(t(np.ones(4096), 'bfloat16'))", 4096, None),
        ("paddle.norm(t([3000, 4000], 'float16'))", 5000, None),
        ("paddle.std(t([0, 1000, 2000], 'float16'))", 1000, None),
        ("F.mish(t([300], 'float16'))", [300], None),
        ("F.cosine_similarity(t([[300, 0]], 'float16'), t([[300, 400]], 'float16'))", [0.6], None),
        ("paddle.linalg.corrcoef(t([[0, 500], [500, 0]], 'float16'))", [[1, -1], [-1, 1]], None),
        ("F.normalize(t([[3000, 4000]], 'float16')) * 5", [[3, 4]], None),
        ("F.softmax(t([60000, 60000], 'float16'))", [0.5, 0.5], None),
    ],
)
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_the_maths_where_paddle_strays(snippet, result, gradient, mode):
    ours = parity.ours(snippet, mode)
    np.testing.assert_allclose(
        ours["result"].array, result, rtol=1e-3 if "16" in snippet else 1e-6, atol=1e-30
    )
    if gradient:
        np.testing.assert_allclose(ours["gradient"][0].array, gradient, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize(
    "snippet",
    [
        *each("paddle.max paddle.amin paddle.argmax paddle.argmin", "c(0, 3), axis=0"),
        *each("paddle.floor_divide paddle.remainder", "t([1, 0]), t([0, 0])"),
        *each("F.conv2d", "c(1, 2, 3, 9), c(2, 2, 3, 1), dilation=2", "c(1, 2, 0, 9), c(2, 2, 1, 1)"),
        "F.conv1d(c(1, 2, 3), c(2, 2, 5), stride=3)",
        "F.unfold(c(1, 1, 2, 2), 3)",
        "paddle.diff(c(2, 3), axis=-3)",
        "paddle.trapezoid(c())",
        "paddle.gather(c(3, 2), t([3]))",
        "paddle.index_select(c(3, 2), t([-4]))",
        "F.embedding(t([3]), c(3, 2))",
        "F.one_hot(t([3]), 3)",
        "F.cross_entropy(c(1, 3), t([3]))",
    ],
)
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_a_mistake_is_refused(snippet, mode):
    with pytest.raises(OperatorError):
        parity.ours(snippet, mode)
