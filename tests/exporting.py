"""Exports a snippet of `parity`'s, so that the saved model can be compared with what Paddle makes of the snippet."""

import pickle

import numpy as np

import oarlock
from oarlock import paddle
from oarlock.paddle.pir_utils import IrGuard
from tests import parity


def leaves(item):
    parts = item.values() if isinstance(item, dict) else item if isinstance(item, list) else None
    return [item] if parts is None else [leaf for part in parts for leaf in leaves(part)]


def export(snippet, folder):
    """The first size of each input with several axes may vary, unless the snippet has the option `fixed`."""
    inputs = parity.Inputs(paddle, True, False, open_rows="fixed" not in parity.options_of(snippet))
    with IrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
        paddle.seed(0)
        results = leaves(parity._mapped(lambda item: item, parity.evaluated(snippet, inputs)))
        executor = paddle.static.Executor()
        executor.run(paddle.static.default_startup_program())
        outputs = list(filter(paddle.is_tensor, results))
        paddle.static.save_inference_model(folder / "model", inputs.variables, outputs, executor)
    (folder / "feeds").write_bytes(pickle.dumps(inputs.feeds))


def compare(snippet, arrays, expected):
    wanted = [leaf for leaf in leaves(expected["result"]) if isinstance(leaf, parity.Held)]
    got = [parity.Held(array.dtype.name, array) for array in arrays]
    parity.compare("result", got, wanted, parity.options_of(snippet))


def check_in_paddle(snippet, folder, expected):
    answers = pickle.loads((folder / "answers").read_bytes())
    assert isinstance(answers, list), answers
    for arrays in answers:
        compare(snippet, arrays, expected)


def check_in_oarlock(snippet, folder, expected):
    results = oarlock.load(folder / "model", "reference")(**pickle.loads((folder / "feeds").read_bytes()))
    compare(snippet, [results] if isinstance(results, np.ndarray) else results, expected)
