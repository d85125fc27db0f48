"""Places from other packages, and graphs that a place cannot run whole."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oarlock import backends
from oarlock.backends import Backend
from oarlock.backends.partition import declined, no_fallback
from oarlock.backends.reference import Interpreter
from oarlock.errors import FallbackWarning, UnsupportedError
from oarlock.ops.base import sizes
from oarlock.ops.elementwise import cast, exp, tanh
from oarlock.ops.movement import concat
from oarlock.ops.norms import standardize
from oarlock.ops.reshaping import reshape
from tests.conftest import DIGITS
from tests.graphs import assert_close, model, noise, program


class Picky(Backend):
    """Declines the operators that follow its name."""

    def __init__(self, option):
        self.refused = option.split(",")

    def declines(self, node):
        return f"no {node.op.name}" if node.op.name in self.refused else None

    def prepare(self, graph):
        assert not any(map(self.declines, graph.nodes))
        return Interpreter(graph)


@pytest.fixture(autouse=True, scope="module")
def picky():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(backends.BUILT_IN, "picky", f"{__name__}:Picky")
        yield


def tangle(x, y):
    joined = concat([tanh(x), x * 2], 0)
    flat = reshape(exp(joined) + 1, [-1])
    return flat * cast(sizes(y.shape, np.dtype("int64")), "float32"), joined, joined, x, tanh(y) - y


@given(st.sets(st.sampled_from(["tanh", "exp", "concat", "reshape", "add", "multiply", "subtract"])))
def test_any_division_gives_the_same_answers(refused):
    types = (None, 3), (None,)
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        divided = model(tangle, *types, results=5, place=f"picky:{','.join(sorted(refused))}")
        for rows, length in (4, 4), (9, 2), (0, 5):
            feeds = noise(rows, 3), noise(length)
            results = divided(*feeds)
            expected = model(tangle, *types, results=5, place="reference")(*feeds)
            for result, answer in zip(results, expected, strict=True):
                assert_close(result, answer)
            assert not np.shares_memory(results[1], results[2])
            assert not np.shares_memory(results[3], feeds[0])


def test_a_fallback_is_reported_or_refused():
    graph = program(lambda x: exp(tanh(x)), (None,)).trace()
    assert [(item.reason, item.place) for item in declined("picky:tanh", graph)] == [("no tanh", "cpu")]
    with pytest.warns(FallbackWarning, match=r"runs on cpu \(no tanh\)"):
        backends.compiler_for("picky:tanh")(graph)
    with no_fallback(), pytest.raises(UnsupportedError, match="no tanh"):
        backends.compiler_for("picky:tanh")(graph)


def test_a_declined_operator_is_decomposed_first():
    graph = program(lambda x: standardize(x, epsilon=1e-5), (None, 5)).trace()
    assert declined("picky:standardize", graph) == []
    assert [item.reason for item in declined("picky:standardize,sqrt", graph)] == ["no standardize"]


def test_inputs_with_batches_of_their_own():
    x, y = noise(8, 3000), noise(3, 3000)
    results = model(lambda x, y: (x * 2, y * 3), (None, 3000), (None, 3000), results=2)(x, y)
    assert_close(results[0], x * 2)
    assert_close(results[1], y * 3)


def test_another_package_adds_a_place(tmp_path):
    (tmp_path / "acme.py").write_text(
        "from oarlock.backends.reference import Reference\n"
        "class Card(Reference):\n"
        "    def __init__(self, option): print('card', option)\n"
    )
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[oarlock.places]\nacme = acme:Card\n")
    code = "import sys, oarlock; print(oarlock.load(sys.argv[1], place='acme:2').place)"
    done = subprocess.run([sys.executable, "-c", code, DIGITS], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "card 2\nacme:2\n", done.stderr
