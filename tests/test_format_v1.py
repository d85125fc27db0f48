"""Files that commit 1952cf8 wrote keep opening."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import paddle
from tests.fixtures.format_v1 import generate

FIXTURE_DIRECTORY = Path(generate.__file__).parent
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())


def assert_expected_output(actual):
    np.testing.assert_allclose(actual, EXPECTED["output"], rtol=1e-5, atol=1e-6)


def test_state_dicts_open():
    network, optimizer, scheduler = generate.create_network_and_optimizer()
    network.set_state_dict(paddle.load(FIXTURE_DIRECTORY / "network.pdparams"))
    optimizer.set_state_dict(paddle.load(FIXTURE_DIRECTORY / "network.pdopt"))
    assert {key: value.tolist() for key, value in network.state_dict().items()} == EXPECTED["model"]
    assert (scheduler.last_epoch, optimizer.get_lr()) == (3, pytest.approx(0.005))


def test_checkpoint_resumes_training_and_random_sequence():
    checkpoint = paddle.load(FIXTURE_DIRECTORY / "checkpoint.pdparams")
    network, optimizer, scheduler = generate.create_network_and_optimizer()
    network.set_state_dict(checkpoint["model"])
    optimizer.set_state_dict(checkpoint["optimizer"])
    paddle.set_rng_state(checkpoint["rng"])
    assert (checkpoint["step"], checkpoint["rng"][0].current_seed()) == (3, 7)
    assert paddle.randint(0, 1 << 30, [4]).tolist() == EXPECTED["random_integers"]
    losses = generate.train_steps(network, optimizer, scheduler, 3)
    np.testing.assert_allclose(losses, EXPECTED["resumed_losses"], rtol=1e-5)


def test_metadata_opens():
    assert repr(paddle.load(FIXTURE_DIRECTORY / "metadata.pdparams")) == repr(generate.create_metadata())


def test_export_runs_as_model():
    assert_expected_output(oarlock.load(FIXTURE_DIRECTORY / "export")(image=generate.INPUT))


def test_export_runs_as_layer():
    layer = paddle.jit.load(str(FIXTURE_DIRECTORY / "export"))
    assert_expected_output(layer(paddle.to_tensor(generate.INPUT)).numpy())


def test_export_runs_as_predictor():
    config = paddle.inference.Config(
        str(FIXTURE_DIRECTORY / "export.json"), str(FIXTURE_DIRECTORY / "export.pdiparams")
    )
    (output,) = paddle.inference.create_predictor(config).run([paddle.to_tensor(generate.INPUT)])
    assert_expected_output(output.numpy())


def test_pickled_model_runs():
    model = pickle.loads((FIXTURE_DIRECTORY / "model.pickle").read_bytes())
    assert (model.input_names, model.place, model.threads) == (["image"], "cpu", 1)
    assert_expected_output(model(generate.INPUT))
