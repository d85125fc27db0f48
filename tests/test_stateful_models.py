"""Saved models that write persistable variables, and the training mode of a loaded layer."""

import copy
import json
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock
from benchmarks.workloads import paddle_files
from oarlock import backends, paddle
from oarlock.formats.files import find_program, read_model
from oarlock.paddle import inference
from oarlock.paddle.pir_utils import IrGuard
from oarlock.runtime.session import Session
from tests.conftest import DIGITS, need_place
from tests.oracle import stateful_models
from tests.oracle.stateful_models import (
    INPUTS,
    MODE_SCHEDULE,
    SEQUENCES,
    STATEFUL_MODELS,
    TRAINABLE_MODELS,
    create_config,
    create_predictor,
    predict,
    run_executor,
    save_stateful_model,
)
from tests.test_cli import command

ONES = np.ones((2, 4), np.float32)


def list_cases(models):
    return [
        f"{model_format}/{function.__name__}" for model_format in models for function in models[model_format]
    ]


@pytest.fixture(scope="module")
def model_root(oracle, tmp_path_factory):
    root = tmp_path_factory.mktemp("stateful")
    for model_format, flag in (("legacy", "0"), ("pir", "1")):
        (root / model_format).mkdir()
        oracle(
            "tests.oracle.stateful_models",
            "save",
            root / model_format,
            FLAGS_enable_pir_api=flag,
            FLAGS_pir_apply_inplace_pass="0",
        )
    return root


@pytest.fixture
def accumulator_path(model_root):
    """Adds its input to a variable that starts at 1, and returns that variable."""
    return model_root / "pir" / "return_state"


def assert_matches_paddle(outputs, path):
    expected_outputs = pickle.loads((path.parent / "expected.pickle").read_bytes())[path.name]
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def run_model(path, place="cpu"):
    """The caller overwrites each input and output afterwards, which must not affect the state."""
    model, outputs = oarlock.load(path, place), []
    for x in map(np.copy, INPUTS):
        output = model(x)
        outputs.append(output.copy())
        x[...] = output[...] = -99
    return outputs


def run_predictor(path):
    predictor = create_predictor(paddle, path)
    return [predict(predictor, x) for x in INPUTS]


def run_pickled_model(path):
    model, outputs = oarlock.load(path, "reference"), []
    for x in INPUTS:
        model = pickle.loads(pickle.dumps(model))
        outputs.append(model(x))
    return outputs


def run_layer(path, training=False):
    layer = paddle.jit.load(path)
    (layer.train if training else layer.eval)()
    outputs = [layer(paddle.to_tensor(x, stop_gradient=False)) for x in INPUTS]
    return [output.numpy() for output in outputs]


def run_training_layer(path):
    return run_layer(path, training=True)


def run_static_program(path):
    with IrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
        return run_executor(paddle, path)


@pytest.mark.filterwarnings("ignore::oarlock.errors.FallbackWarning")
@pytest.mark.parametrize(
    "run", [run_model, run_predictor, run_pickled_model, run_layer, run_training_layer, run_static_program]
)
@pytest.mark.parametrize("case", list_cases(STATEFUL_MODELS))
def test_state_matches_paddle(model_root, case, run):
    assert_matches_paddle(run(model_root / case), model_root / case)


@pytest.mark.filterwarnings("ignore::oarlock.errors.FallbackWarning")
@pytest.mark.parametrize("place", ["reference", "openvino", "xpu", "arm", "gpu"])
def test_state_matches_paddle_on_each_place(model_root, place):
    if place == "gpu" and (reason := backends.missing(place)):
        pytest.skip(reason)
    for case in ("pir/return_state", "legacy/assign_input", "pir/write_in_branch"):
        assert_matches_paddle(run_model(model_root / case, need_place(place)), model_root / case)


def test_clones_and_pool_members_have_separate_state(accumulator_path):
    first = create_predictor(paddle, accumulator_path)
    assert predict(first, ONES)[0, 0] == 2
    pool = inference.PredictorPool(create_config(paddle, accumulator_path), 2)
    predictors = [first, first.clone(), pool.retrieve(0), pool.retrieve(1)]
    assert [predict(predictor, ONES)[0, 0] for predictor in predictors * 2] == [3, 2, 2, 2, 4, 3, 3, 3]


@pytest.mark.parametrize("load", [oarlock.load, paddle.jit.load])
def test_concurrent_runs_lose_no_update(accumulator_path, load):
    model = load(accumulator_path)
    with ThreadPoolExecutor(4) as executor:
        totals = list(executor.map(lambda _: float(model(ONES)[0, 0]), range(200)))
    assert sorted(totals) == list(range(2, 202))


@pytest.mark.interpreter
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_child_forked_during_run_continues_from_state(accumulator_path):
    model = oarlock.load(accumulator_path)
    model(ONES)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_array_equal(model(ONES), 3))
    with model._session.state.lock:
        forking_thread = threading.Thread(target=child.start)
        forking_thread.start()
        forking_thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("load", [oarlock.load, paddle.jit.load])
def test_failed_run_leaves_state_unchanged(model_root, load):
    model = load(model_root / "pir" / "look_up_after_write")
    assert float(model(ONES)[0]) == 2
    with pytest.raises(IndexError):
        model(ONES * 100)
    with pytest.raises(oarlock.InputError, match="input 'x' must be"):
        model(ONES.astype("float64"))
    assert float(model(ONES)[0]) == 3


def test_profile_leaves_state_unchanged(accumulator_path):
    model = oarlock.load(accumulator_path)
    model.profile({"x": ONES}, runs=2)
    assert_array_equal(model(ONES), 2)


@pytest.mark.parametrize("name", ["grow_state", "increment_counter", "write_cache_row"])
def test_changing_state_does_not_recompile(model_root, name):
    model = oarlock.load(model_root / "pir" / name)
    for x in INPUTS:
        model(x)
    executables = model._session.executables()
    for x in INPUTS * 3:
        model(x)
    assert model._session.executables() == executables


def test_stateless_models_have_no_state(model_root):
    paths = [
        DIGITS,
        paddle_files("ocr_cls")[0],
        *(model_root / case for case in list_cases(TRAINABLE_MODELS)),
    ]
    for path in paths:
        assert Session(read_model(find_program(path)), "cpu", strict=False).state is None


def test_set_parameter_writes_state(model_root, tmp_path):
    """Paddle's Executor cannot run this operator in a loaded program. It has the meaning of `shadow_output`."""
    source = model_root / "pir" / "set_persistable_value"
    program = source.with_suffix(".json").read_text()
    assert "0.shadow_output" in program
    program = program.replace("0.shadow_output", "0.set_parameter").replace("output_name", "parameter_name")
    (tmp_path / "model.json").write_text(program)
    (tmp_path / "model.pdiparams").write_bytes(source.with_suffix(".pdiparams").read_bytes())
    assert_matches_paddle(run_model(tmp_path / "model"), source)


def test_layer_state_is_in_state_dict(accumulator_path):
    layer = paddle.jit.load(accumulator_path)
    initial = {name: tensor.numpy().copy() for name, tensor in layer.state_dict().items()}
    layer(ONES)
    assert [tensor.numpy()[0, 0] for tensor in layer.state_dict().values()] == [2]
    assert_array_equal(copy.deepcopy(layer)(ONES), 3)
    assert_array_equal(layer(ONES), 3)
    layer.set_state_dict(initial)
    assert_array_equal(layer(ONES), 2)


def test_layer_keeps_state_under_to_static(accumulator_path):
    layer = paddle.jit.load(accumulator_path)
    function = paddle.jit.to_static(lambda x: layer(x) * 10)
    assert [float(function(paddle.ones([2, 4]))[0, 0]) for _ in range(3)] == [20, 30, 40]


@pytest.mark.parametrize("training", [False, True])
def test_backward_runs_after_state_update(model_root, training):
    layer, x = (
        paddle.jit.load(model_root / "pir" / "increment_counter"),
        paddle.to_tensor(ONES, stop_gradient=False),
    )
    (layer.train if training else layer.eval)()
    (layer(x) + layer(x)).sum().backward()
    assert_array_equal(x.grad, 1 + 2)
    assert_array_equal(layer(x), 3)


def test_static_state_is_in_scope_and_survives_clone_for_test(accumulator_path):
    with IrGuard(), paddle.static.scope_guard(scope := paddle.static.Scope()):
        executor = paddle.static.Executor()
        program, _, outputs = paddle.static.load_inference_model(accumulator_path, executor)
        for runnable in (program, program.clone(for_test=True)):
            executor.run(runnable, {"x": ONES}, outputs)[0][...] = -99
        (variable,) = program.persistables()
        assert_array_equal(np.array(scope.find_var(variable.name).get_tensor()), 3)


@pytest.mark.parametrize(
    "create_layer",
    [
        lambda: paddle.nn.BatchNorm1D(4, use_global_stats=False),
        lambda: paddle.nn.BatchNorm(4, trainable_statistics=True),
    ],
)
def test_export_keeps_batch_statistics_when_requested(tmp_path, create_layer):
    paddle.jit.save(create_layer(), tmp_path / "model", [paddle.static.InputSpec([2, 4])])
    x = INPUTS[0]
    assert_allclose(
        oarlock.load(tmp_path / "model")(x), (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5), rtol=1e-4
    )


EXPORTED_MODELS = [
    *("assign_sum", "assign_input", "return_state", "assign_constant", "increment_counter"),
    *("write_in_branch", "write_in_loop"),
]


@pytest.fixture(scope="module")
def export_root(model_root, oracle, tmp_path_factory):
    """Oarlock's export of each model: from a static program, and from a loaded layer."""
    root = tmp_path_factory.mktemp("exported")
    for name in EXPORTED_MODELS:
        with IrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
            save_stateful_model(paddle, root / f"static_{name}", getattr(stateful_models, name))
        if not name.startswith("write_in"):
            paddle.jit.save(paddle.jit.load(model_root / "pir" / name), root / f"layer_{name}")
    oracle("tests.oracle.stateful_models", "run", root)
    return root


@pytest.mark.parametrize("name", EXPORTED_MODELS)
def test_export_is_stateful_in_paddle_and_oarlock(model_root, export_root, name):
    results = pickle.loads((export_root / "results.pickle").read_bytes())
    for prefix in ("static",) if name.startswith("write_in") else ("static", "layer"):
        for outputs in (*results[f"{prefix}_{name}"], run_model(export_root / f"{prefix}_{name}")):
            assert_matches_paddle(outputs, model_root / "pir" / name)


@pytest.mark.parametrize(("reads_after_write", "expected"), [(True, [2, 3]), (False, [1, 1])])
def test_static_export_prunes_writes_that_outputs_do_not_need(tmp_path, reads_after_write, expected):
    with IrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
        x, total = paddle.static.data("x", [2, 4]), stateful_models.create_variable(paddle, [2, 4])
        before = total * x
        paddle.assign(total + x, total)
        output = total * x if reads_after_write else before
        paddle.assign(total * 100, total)
        (executor := paddle.static.Executor()).run(paddle.static.default_startup_program())
        paddle.static.save_inference_model(tmp_path / "model", [x], [output], executor)
    model = oarlock.load(tmp_path / "model")
    assert [model(ONES)[0, 0] for _ in expected] == expected


def test_static_export_refuses_growing_state(tmp_path):
    with IrGuard(), pytest.raises(oarlock.UnsupportedError, match="must keep its dtype and shape"):
        save_stateful_model(paddle, tmp_path / "model", stateful_models.grow_state)


def test_export_of_rrelu_in_training_mode_uses_mean_slope(tmp_path):
    paddle.jit.save(paddle.nn.RReLU(0.25, 0.75), tmp_path / "model", [paddle.static.InputSpec([2, 4])])
    assert_array_equal(oarlock.load(tmp_path / "model")(-ONES), -0.5)


@pytest.mark.parametrize("method", ["set_value", "copy_"])
def test_export_keeps_state_written_by_method(tmp_path, method):
    total, specs = paddle.zeros([2, 4]), [paddle.static.InputSpec([2, 4])]

    def accumulate(x):
        getattr(total, method)(total + x)
        return total * 2

    paddle.jit.save(accumulate, tmp_path / "model", specs)
    model = oarlock.load(tmp_path / "model")
    assert [model(ONES)[0, 0] for _ in range(3)] == [2, 4, 6]
    total.stop_gradient = False
    with pytest.raises(oarlock.UnsupportedError, match="cannot be exported"):
        paddle.jit.save(accumulate, tmp_path / "model", specs)


def test_build_refuses_stateful_model(accumulator_path, tmp_path):
    result = command("build", accumulator_path, "--target", "native", "-o", tmp_path / "library")
    assert result.exit_code == 1 and "keeps no state between runs" in result.output
    assert not (tmp_path / "library").exists()


def test_check_and_inspect_accept_stateful_model(accumulator_path):
    report = command("check", accumulator_path, "--shape", "2,4", "--against", "reference", "--json")
    assert json.loads(report.stdout)["agrees"]
    assert len(json.loads(command("inspect", accumulator_path, "--json").stdout)["outputs"]) == 1


@pytest.mark.parametrize("case", list_cases(TRAINABLE_MODELS))
def test_train_and_eval_match_paddle(model_root, case):
    layer, outputs = paddle.jit.load(model_root / case), []
    paddle.seed(3)
    for mode, array in zip(MODE_SCHEDULE, SEQUENCES, strict=True):
        (layer.eval if mode == "eval" else layer.train)()
        with paddle.set_grad_enabled(mode != "no_grad"):
            outputs.append(layer(array).numpy())
    assert_matches_paddle(outputs, model_root / case)


@pytest.mark.parametrize("name", ["apply_dropout", "apply_batch_norm", "apply_rnn"])
def test_training_gradient_matches_finite_difference(model_root, name):
    """Paddle 3.3 computes no gradient through a loaded legacy program, so it cannot be the reference."""
    layer = paddle.jit.load(model_root / "legacy" / name)
    layer.train()

    def compute_loss(x):
        paddle.seed(1)
        output = layer(x).flatten()
        return (output * paddle.arange(output.shape[0], dtype="float32").sin()).sum()

    x, step = paddle.to_tensor(SEQUENCES[0], stop_gradient=False), paddle.to_tensor(SEQUENCES[1] / 100)
    compute_loss(x).backward()
    expected = (compute_loss(x + step) - compute_loss(x - step)) / 2
    assert_allclose((x.grad * step).sum(), expected.numpy(), rtol=1e-2)


@pytest.mark.parametrize("name", ["apply_dropout", "apply_batch_norm"])
def test_training_layer_is_traced_in_training_mode_and_exported_in_eval_mode(model_root, name, tmp_path):
    layer, reference = (paddle.jit.load(model_root / "legacy" / name) for _ in range(2))
    outputs = []
    for function in (paddle.jit.to_static(lambda x: layer(x)), reference):
        layer.train()
        reference.train()
        paddle.seed(1)
        outputs.append(function(paddle.to_tensor(SEQUENCES[0])).numpy())
    assert_allclose(*outputs, rtol=1e-4, atol=1e-5)
    paddle.jit.save(layer, tmp_path / "model")
    reference.eval()
    model = oarlock.load(tmp_path / "model")
    for x in SEQUENCES[:2]:
        assert_allclose(model(x), reference(x).numpy(), rtol=1e-4, atol=1e-5)
