"""A saved model is right at sizes that its trace did not expect, or it fails."""

import pickle

import numpy as np
import pytest

import oarlock
from oarlock import paddle
from oarlock.paddle.static import InputSpec
from tests.graphs import assert_close, noise

pytestmark = pytest.mark.interpreter

F = paddle.nn.functional
UNEVEN = [[(3, 4), (3, 4)], [(1, 4), (3, 1)], [(3, 1), (1, 4)]]
HONOURED = {
    "(x + y).reshape([-1]), x.shape[0] + 0 * x, (x * y).mean(0), paddle.ones((x - y).shape)": UNEVEN,
    "paddle.where(x > 0, x, y), *paddle.broadcast_tensors([x, y]), paddle.einsum('ij,ij->j', x, y)": UNEVEN,
    "x.expand([3, 4]), (x[:, None, :1] @ y[:, :1, None]).flatten()": UNEVEN,
    "x[:, : y.shape[1] - 3], x[y.shape[0] - 2], x[:, y.shape[1] - 3 :]": [[(3, 4), (3, 5)], [(3, 4), (1, 1)]],
    "x[(y.sum() * 0).astype('int64') - 1], x[:, (y.sum() * 0).astype('int64') - 2 :]": UNEVEN[:1],
    "F.pad(x[None], [0, y.shape[1] - x.shape[1]], data_format='NCL')": [[(2, 3), (2, 5)], [(2, 5), (2, 3)]],
    "F.max_pool2d(x[None, None], 3, 2).flatten(), y": [[(7, 6), (1, 1)], [(2, 5), (1, 1)]],
    "paddle.arange(0.5, x.shape[1] * 2, 1.5), paddle.arange(0, y.sum() * 0 + 3)": UNEVEN[1:],
    "paddle.fft.rfft(x, 4).abs(), y": [[(2, 6), (1, 1)], [(2, 3), (1, 1)]],
    "paddle.searchsorted(paddle.arange(x.shape[1]).astype('float32'), y + 70000)": [[(1, 70010), (2, 2)]],
}
CHECKED = {
    "x.squeeze(0) + y.sum()": [[(1, 4), (1, 1)], [(2, 4), (1, 1)]],
    "x.squeeze() + y.sum()": [[(2, 4), (1, 1)], [(1, 4), (1, 1)]],
}
"""The second request is not the usual case."""
REQUESTS = [(text, shapes) for text, requests in (HONOURED | CHECKED).items() for shapes in requests]


def feeds(shapes):
    return {name: noise(*shape, seed=at) for at, (name, shape) in enumerate(zip("xy", shapes, strict=True))}


@pytest.fixture(scope="module")
def folders(oracle, tmp_path_factory):
    root = tmp_path_factory.mktemp("sizes")
    for at, (text, shapes) in enumerate(REQUESTS):
        function, specs = eval(f"lambda x, y: ({text})"), [InputSpec([None, None])] * 2
        if text in CHECKED:
            with pytest.warns(UserWarning, match="squeeze: .* fails an assertion"):
                paddle.jit.save(function, root / str(at) / "model", specs)
        else:
            paddle.jit.save(function, root / str(at) / "model", specs)
        (root / str(at) / "feeds").write_bytes(pickle.dumps(feeds(shapes)))
    oracle("tests.oracle.open_exports", root)
    return [root / str(at) for at in range(len(REQUESTS))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("at", range(len(REQUESTS)))
def test_a_saved_model_gives_the_eager_answer_or_fails(folders, at):
    (text, shapes), folder = REQUESTS[at], folders[at]
    theirs, model = (
        pickle.loads((folder / "answers").read_bytes()),
        oarlock.load(folder / "model", "reference"),
    )
    if text in CHECKED and shapes == CHECKED[text][1]:
        assert "AssertOp must be true" in theirs
        with pytest.raises(oarlock.errors.OarlockError, match="assertion fails"):
            model.run(feeds(shapes))
        return
    wanted = eval(f"[{text}]", {**globals(), **{k: paddle.to_tensor(x) for k, x in feeds(shapes).items()}})
    assert isinstance(theirs, list), theirs
    for answers in (*theirs, model.run(feeds(shapes)).values()):
        for got, expected in zip(answers, wanted, strict=True):
            assert got.shape == tuple(expected.shape)
            assert_close(got, expected.numpy())


def test_a_reshape_that_does_not_fit_is_not_made_to(tmp_path):
    paddle.jit.save(lambda x, y: x.reshape([y.shape[0], 2]), tmp_path / "model", [InputSpec([None])] * 2)
    with pytest.raises(oarlock.errors.OarlockError, match="not as many elements"):
        oarlock.load(tmp_path / "model")(np.ones(6, "float32"), np.ones(2, "float32"))
