"""The contraction order of `einsum` and `multi_dot`."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock import paddle
from oarlock.ops.contraction import einsum, multiply_matrix_chain
from tests import graphs, parity

TUCKER = "ia,jb,kc,abc->ijk"

test_contraction_matches_paddle = parity.test_of(
    """
    paddle.einsum('ia,jb,kc,abc->ijk', f(4, 2), f(5, 3), f(6, 2), f(2, 3, 2))
    paddle.einsum('...ia,...jb,...ab->...ij', f(3, 4, 2), f(3, 5, 3), f(3, 2, 3))
    paddle.einsum('ab,cd,bc,de,ea->', f(2, 3), f(4, 5), f(3, 4), f(5, 6), f(6, 2))
    paddle.einsum('bij,bjk->bik', f(1, 2, 3), f(4, 3, 2))
    paddle.linalg.multi_dot([f(9, 2), f(2, 9), f(9, 2), f(2)]), paddle.linalg.multi_dot([f(3), f(3, 7), f(7, 2)])
    paddle.linalg.multi_dot([f(3), f(3, 1), f(1, 4), f(4)]), paddle.linalg.multi_dot([f(3), f(3)])
    paddle.linalg.multi_dot([c(2, 1), c(3, 2), c(2, 2)])  # raises
    """,
    "eager static",
)


def get_peak_size(function, declared_shapes, actual_shapes):
    """The element count of the largest product that `function` computes."""
    graph = graphs.program(lambda *operands: function(operands), *declared_shapes).trace()
    evaluate = graph.evaluator_for(actual_shapes)
    products = [node for node in graph.nodes if node.op.name in ("matmul", "multiply")]
    return max(evaluate(node.outputs[0].size) for node in products)


@pytest.mark.parametrize("dynamic_sizes", [(), (60,), (30, 60)])
@pytest.mark.parametrize(
    ("equation", "shapes", "expected"),
    [
        (TUCKER, [(60, 30)] * 3 + [(30, 30, 30)], 60**3),
        ("...ia,...jb,...kc,...abc->...ijk", [(2, 60, 30)] * 3 + [(1, 30, 30, 30)], 2 * 60**3),
        ("a,b,c,d,e,f,ab,cd,ef->", [(60,)] * 6 + [(60, 60)] * 3, 60**2),
        (",".join("abcdefghijklmnop" * 2) + "->", [(60,)] * 32, 60),
    ],
)
def test_einsum_intermediates_do_not_exceed_inputs_and_output(equation, shapes, expected, dynamic_sizes):
    declared_shapes = [tuple(None if size in dynamic_sizes else size for size in shape) for shape in shapes]
    assert get_peak_size(lambda operands: einsum(operands, equation), declared_shapes, shapes) <= expected


def test_matrix_chain_intermediates_are_linear_in_dynamic_dimension():
    declared_shapes, shapes = [(None, 512), (512, None), (None, 512)], [(9999, 512), (512, 9999), (9999, 512)]
    assert get_peak_size(multiply_matrix_chain, declared_shapes, shapes) == 9999 * 512


def test_matrix_chain_starts_at_vector():
    shapes = [(100,), (100, 200), (200, 100)]
    assert get_peak_size(multiply_matrix_chain, shapes, shapes) == 200


def test_einsum_gradient_of_large_tucker_product():
    """Left-to-right contraction has an intermediate of 21 GiB."""
    factor, core = paddle.ones([60, 30]), paddle.ones([30, 30, 30])
    factor.stop_gradient = core.stop_gradient = False
    paddle.einsum(TUCKER, factor, factor, factor, core).sum().backward()
    np.testing.assert_allclose(core.grad.numpy(), 60**3, rtol=1e-5)
    np.testing.assert_allclose(factor.grad.numpy(), 3 * 60**2 * 30**2, rtol=1e-5)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_einsum_matches_numpy(data):
    sizes = {label: data.draw(st.sampled_from([0, 1, 2, 2, 3, 3, 3])) for label in "abcdef"}
    terms = data.draw(st.lists(st.text("abcdef", max_size=3), min_size=1, max_size=16))
    labels = data.draw(st.permutations(sorted(set("".join(terms)))))
    equation = f"{','.join(terms)}->{''.join(labels[: data.draw(st.integers(0, 3))])}"
    broadcast_labels = [data.draw(st.text("abcdef", max_size=1)) for _ in terms]
    shapes = [
        tuple(1 if label == broadcast_label else sizes[label] for label in term)
        for term, broadcast_label in zip(terms, broadcast_labels, strict=True)
    ]
    arrays = [
        np.cos(np.arange(math.prod(shape)) + index).reshape(shape) for index, shape in enumerate(shapes)
    ]
    declared_types = [
        ((None,) * len(shape) if data.draw(st.booleans()) else shape, "float64") for shape in shapes
    ]
    model = graphs.model(lambda *operands: einsum(operands, equation), *declared_types, place="reference")
    np.testing.assert_allclose(model(*arrays), np.einsum(equation, *arrays), atol=1e-12, strict=True)


def test_two_operand_einsum_does_not_import_opt_einsum():
    script = (
        "import sys; from oarlock import paddle; x = paddle.ones([2]); paddle.einsum('i,i', x, x);"
        "assert 'opt_einsum' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
