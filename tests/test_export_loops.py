"""Python loops that a tensor ends are saved as loops, or refused."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import oarlock
from oarlock import paddle
from oarlock.paddle.static import InputSpec
from tests.graphs import assert_close

pytestmark = pytest.mark.interpreter

REQUESTS = [np.float32(rows) for rows in ([[0.1, 0.2]], [[3, 1], [2, 9], [40, 7]], [[-2, -3], [1, 1]])]


def halved(x):
    turns = 0
    while x.sum() > 1 and not turns >= 5:
        x = x / 2
        turns += 1
    return x + paddle.to_tensor(turns).astype("float32")


def summed_rows(x):
    total = paddle.zeros([2])
    for row in range(x.shape[0] - 1, -1, -1):
        doubled = x[row] * 2
        total = total / 2 + doubled
    while total.max() > 4:
        total -= 3
    return total


class Decoder(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = paddle.nn.Linear(2, 2, paddle.nn.initializer.Constant(0.3))

    def forward(self, x):
        states = paddle.zeros([x.shape[0], 40, 2])
        for step in range(40):
            x = self.cell(x)
            states[:, step, :] = x
            if (x.abs() < 0.01).all():
                break
        return states[:, : step + 1]


FUNCTIONS = {"halved": halved, "summed_rows": summed_rows, "decoder": Decoder()}


@pytest.fixture(scope="module")
def folder(oracle, tmp_path_factory):
    root = tmp_path_factory.mktemp("loops")
    for name, function in FUNCTIONS.items():
        for at, x in enumerate(REQUESTS):
            paddle.jit.save(function, root / f"{name}{at}" / "model", [InputSpec([None, 2])])
            (root / f"{name}{at}" / "feeds").write_bytes(pickle.dumps({"x": x}))
    oracle("tests.oracle.open_exports", root)
    return root


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_saved_loop_takes_as_many_turns_as_python_does(folder, name):
    for at, x in enumerate(REQUESTS):
        wanted, own = FUNCTIONS[name](paddle.to_tensor(x)).numpy(), folder / f"{name}{at}"
        theirs = pickle.loads((own / "answers").read_bytes())
        assert isinstance(theirs, list), theirs
        for got in (oarlock.load(own / "model", "reference")(x), *(y for (y,) in theirs)):
            assert got.shape == wanted.shape
            assert_close(got, wanted)


def collects(x):
    rows = []
    for row in range(x.shape[0]):
        rows.append(x[row])
    return paddle.stack(rows)


def notes(x):
    kept = SimpleNamespace(rows=[])
    for row in range(x.shape[0]):
        kept.rows.append(x[row])
    return paddle.stack(kept.rows)


def grows(x):
    line = paddle.ones([1])
    while line.sum() < x.sum():
        line = paddle.concat([line, line])
    return line


def starts_with_none(x):
    last = None
    for row in range(x.shape[0]):
        last = x[row] if last is None else last * x[row]
    return last


class Counter(paddle.nn.Layer):
    def forward(self, x):
        self.turns = 0
        while x.sum() > 1:
            x, self.turns = x / 2, self.turns + 1
        return x * self.turns


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (collects, "changes a list.*OARLOCK_EXPORT_BATCH"),
        (notes, "changes a list"),
        (grows, "'line' changes its shape"),
        (starts_with_none, "'last' is neither"),
        (Counter(), "or an attribute"),
    ],
)
def test_a_loop_that_one_turn_cannot_stand_for_is_refused(tmp_path, function, message):
    code = getattr(function, "forward", function).__code__
    with pytest.raises(oarlock.errors.UnsupportedError, match=message):
        paddle.jit.save(function, tmp_path / "model", [InputSpec([None, 2])])
    assert getattr(function, "forward", function).__code__ is code and not list(tmp_path.iterdir())


def test_a_short_loop_with_another_way_out_becomes_deeply_nested_branches(tmp_path):
    def capped(x):
        for _ in range(22):
            if x.sum() < 1:
                break
            x = x / 2
        return x

    paddle.jit.save(capped, tmp_path / "model", [InputSpec([None])])
    model = oarlock.load(tmp_path / "model", "reference")
    assert [model(np.float32([x])).item() for x in (6, 2**30)] == [0.75, 2**8]
