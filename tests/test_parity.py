"""The harness that compares snippets with real Paddle."""

import pytest

from tests import parity

test_agreement = parity.test_of(
    """
    paddle.tanh(f(3, 4)) * f(4)
    {"parts": paddle.split(f(4, 2), 2), "rank": c(2, 3).ndim}
    paddle.reshape(c(3, 4), [5])  # raises
    """,
    modes="eager static compiled",
)

DIFFERENT = {
    "c(3) * (1.001 if OURS else 1)": "Not equal",
    "c(3).astype('float64' if OURS else 'float32')": "float64",
    "c(3).reshape([1, 3] if OURS else [3])": r"\[1, 3\]",
    "x = f(3); x + (x - x.detach() if OURS else 0)": "gradient",
    "[][0] if OURS else 1 / 0  # raises": "IndexError",
    "paddle.tanh(c(3), no_such_argument=1)": "Paddle raises",
    "OURS or __import__('os').abort()": "crashed",
    "1 if OURS else 1.0": "1.0",
}


@pytest.mark.parametrize("text", DIFFERENT)
def test_a_difference_is_noticed(oracle_python, text):
    snippets = {text: text.replace("OURS", "('oarlock' in paddle.__name__)") for text in DIFFERENT}
    with pytest.raises(AssertionError, match=DIFFERENT[text]):
        parity.check(snippets[text], "eager", parity.theirs(tuple(snippets.values()))[snippets[text]])
