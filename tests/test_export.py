"""Saved models, both ways between Oarlock and real Paddle."""

import json
import pickle
import re

import numpy as np
import pytest

import oarlock
from oarlock import paddle
from oarlock.formats import weights
from oarlock.paddle import nn
from oarlock.paddle.static import InputSpec
from tests import export_models, exporting, parity
from tests.graphs import assert_close, noise

pytestmark = pytest.mark.interpreter

MODELS = ["segmenter", "reader", "moody"]
SNIPPETS = parity.snippets_in("""
    x = f(2, 3); x + f(3), x / 3, x ** 2.5, paddle.maximum(x, c(2, 1)), paddle.where(x > 0, x, c(3)), x.clip(-1, 1)
    x = i(2, 3, low=-5); x // 2, x % 3, x.clip(0), (x > 0) * (x < 4), x.astype("bool").all(1)
    x = f(2, 3, 4); x[:, 1:], x[..., ::-2], x[-1], x.flatten(1), x.transpose([2, 0, 1]), paddle.tile(x, [2, 1, 2])
    x = f(3, 4); x.sum(0), x.max(), x.prod(1), x.mean([0, 1]), x.argmax(1), x.topk(2), paddle.concat([x, x + 1])
    x, at = f(3, 4), i(3, 2, high=4); paddle.take_along_axis(x, at, 1, False), paddle.gather(x, i(5, high=3))
    x = f(2, 2); x * paddle.to_tensor([np.inf, -1.0]), x + paddle.to_tensor(arr(70, 1, 2)), i(1) + 2**60 + 1
    x = f(1, 2, 7, 6); nn.Conv2D(2, 4, 3, 2, "SAME", groups=2)(x), nn.Conv2D(2, 1, 2, padding=[1, 0, 0, 2])(x)
    x = f(1, 2, 7, 6); F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 2, 1, [1, 0])
    F.adaptive_max_pool2d(f(1, 2, 7, 6), 3), F.pad(f(2, 4, 3, 2), [1, 0, 1, 2], "reflect")
    x = f(2, 4, 3, 2); nn.GroupNorm(2, 4)(x), nn.LayerNorm(2)(x), F.pixel_shuffle(x, 2), nn.Conv3D(2, 2, 1)(x[None])
    x = f(1, 1, 3, 4); F.interpolate(x, scale_factor=2), F.interpolate(x, [5, 3], mode="bicubic")
    x = f(2, 5); F.leaky_relu(x), F.relu6(x), F.mish(x), F.log_softmax(x), F.cross_entropy(x, i(2, high=5))
    x = f(2, 3, 3); paddle.inverse(x), paddle.linalg.det(x), paddle.linalg.svdvals(x), x.cummax(1)  # tol=1e-4
    x = c(2, 6); x[0] = 2; paddle.fft.irfft(paddle.fft.rfft(x) * 2), x.logcumsumexp(1), x.abs().digamma(), x.sign()
    x, S = c(2, 3), paddle.static.nn; S.while_loop(
        lambda n, y: n < 3,
        lambda n, y: [n + 1, S.cond(n == 1, lambda: paddle.concat([y, x]), lambda: y * 2)],
        [paddle.zeros([], "int64"), x * 1],
    ), x + 1
    x = f(2, 3); x.max(1), x.amax(1), x + 1, 1 + x, x, x.flatten(1), paddle.ones([2]), paddle.ones([2]), x.numel()
    x = i(4, 9, high=4); x.mode(), x.nonzero(), x.argwhere()
    nn.GRU(3, 2)(f(2, 4, 3), None, t([4, 2]))
    corner = arr(9, 2); paddle.vision.ops.nms(t(np.concatenate([corner, corner + 2], 1)), 0.2, c(9)) * 2
""")


@pytest.fixture(scope="module")
def snippet_folders(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("snippets")
    for at, snippet in enumerate(SNIPPETS):
        exporting.export(snippet, folder / str(at))
    oracle("tests.oracle.open_exports", folder)
    return {snippet: folder / str(at) for at, snippet in enumerate(SNIPPETS)}


@pytest.mark.parametrize("snippet", SNIPPETS, ids=range(len(SNIPPETS)))
def test_a_saved_snippet_gives_what_paddle_makes_of_the_snippet(snippet_folders, snippet):
    for check in (exporting.check_in_paddle, exporting.check_in_oarlock):
        check(snippet, snippet_folders[snippet], parity.theirs(SNIPPETS)[snippet])


@pytest.fixture(scope="module")
def exchanged(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("模型 and more")
    export_models.save(paddle, folder / "ours")
    oracle("tests.export_models", folder)
    return folder, pickle.loads((folder / "answers").read_bytes())


def assert_same(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            assert_close(a, b)


@pytest.mark.parametrize("way", ["jit.load", "predictor", "static"])
@pytest.mark.parametrize("name", MODELS)
def test_paddle_opens_what_we_save(exchanged, name, way):
    _, found = exchanged
    assert_same(found[way][name], found["eager"][name])


@pytest.mark.parametrize("whose", ["ours", "theirs"])
@pytest.mark.parametrize("name", MODELS)
def test_we_open_what_either_saves(exchanged, name, whose):
    folder, found = exchanged
    layer = paddle.jit.load(folder / whose / name)
    assert_same(export_models.answers(paddle, name, layer), found["eager"][name])
    with paddle.static.scope_guard(paddle.static.Scope()):
        assert_same(export_models.static_answers(paddle, name, folder / whose / name), found["eager"][name])


@pytest.mark.parametrize("whose", ["ours", "theirs"])
@pytest.mark.filterwarnings("error::oarlock.errors.FallbackWarning")
def test_fine_tuning_follows_paddle(exchanged, whose):
    folder, found = exchanged
    losses = export_models.fine_tuned(paddle, folder / whose / "segmenter")
    assert losses == pytest.approx(found["losses"], rel=1e-4) and losses[-1] < losses[0]


def test_a_loaded_layer_passes_gradients_and_is_saved_again(tmp_path):
    inner = nn.Linear(3, 2)
    paddle.jit.save(inner, tmp_path / "inner", [InputSpec([None, 3])])
    loaded, x = paddle.jit.load(tmp_path / "inner"), paddle.to_tensor(noise(4, 3), stop_gradient=False)
    loaded(x).sum().backward()
    assert_close(x.grad.numpy(), np.tile(inner.weight.numpy().sum(1), (4, 1)))
    for weight in loaded.parameters():
        weight.set_value(weight * 2)
    doubled = 2 * (noise(4, 3) @ inner.weight.numpy() + inner.bias.numpy())
    assert_close(loaded(noise(4, 3)).numpy(), doubled)
    paddle.jit.save(nn.Sequential(loaded, nn.Tanh()), tmp_path / "outer", [x])
    assert_close(oarlock.load(tmp_path / "outer")(noise(4, 3)), np.tanh(doubled))


def test_methods_outputs_and_plain_arguments(tmp_path):
    class Both(nn.Layer):
        @paddle.jit.to_static(input_spec=[InputSpec([None]), 3])
        def forward(self, x, times):
            return x * times

        @paddle.jit.to_static(input_spec=[{"a": InputSpec([2]), "b": InputSpec([2])}])
        def gap(self, pair):
            return pair["a"] - pair["b"]

    paddle.jit.save(Both(), tmp_path / "both")
    loaded, x = paddle.jit.load(tmp_path / "both"), np.float32([1, 2])
    assert loaded(x).tolist() == [3, 6] and loaded.gap(x, x * 3).tolist() == [-2, -4]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["both.gap.json", "both.json"]
    paddle.jit.save(lambda x: (x + 1, x + 2, x + 3), tmp_path / "one", [InputSpec([2])], output_spec=[1])
    assert paddle.jit.load(tmp_path / "one")(x).tolist() == [3, 4]


def test_the_file_names_the_operators_that_paddle_fuses(tmp_path):
    layers = nn.Sequential(nn.Conv2D(2, 2, 1, bias_attr=False), nn.BatchNorm2D(2), nn.ReLU(), nn.Dropout())
    paddle.jit.save(layers, tmp_path / "model", [InputSpec([None, 2, None, None])])
    ops = json.loads((tmp_path / "model.json").read_text())["program"]["regions"][0]["blocks"][0]["ops"]
    assert [op["#"][2:] for op in ops if op["#"] != "p"] == ["data", "conv2d", "batch_norm", "relu", "fetch"]


def halved_until_small(x):
    while x.sum() > 1:
        x = x / 2
        if x.max() > 9:
            return x
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            halved_until_small,
            "cannot be exported: .* on tensors .*more than",
        ),
        (lambda x: x * float(x.sum()), "Python cannot read it"),
        (lambda x: [x[row] for row in range(x.shape[0])], "give a number for it in the input_spec"),
        (lambda x: x if x.sum() > 0 else (x, x), "different kinds of result"),
        (lambda x, y: x + y, "needs an input_spec for each argument"),
        (
            lambda x: paddle.conv2d(*[x.reshape([1, -1, 1, 1])] * 2, groups=x.shape[0]),
            "groups must be a number",
        ),
        (lambda x: 3, "nothing to export"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, function, message):
    with pytest.raises(oarlock.errors.OarlockError, match=message):
        paddle.jit.save(function, tmp_path / "model", [InputSpec([None])])
    assert not list(tmp_path.iterdir()) and paddle.in_dynamic_mode()


def test_a_failed_save_leaves_the_old_model(tmp_path, monkeypatch):
    paddle.jit.save(nn.Linear(2, 2), tmp_path / "model", [InputSpec([1, 2])])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def full_disk(file, arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(weights, "write", full_disk)
    with pytest.raises(OSError, match="No space"):
        paddle.jit.save(nn.Linear(2, 3), tmp_path / "model", [InputSpec([1, 2])])
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_the_manuals_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (parity.ROOT / "docs" / "exporting.md").read_text(), re.S)
    with paddle.static.scope_guard(paddle.static.Scope()):
        exec("\n".join(blocks), {})
    assert {"model.json", "line.pdiparams", "state.pdopt"} < {
        file.name for file in tmp_path.glob("exported/*")
    }


@pytest.mark.parametrize("seed", range(12))
def test_a_random_chain_on_varying_sizes_is_read_back(tmp_path, seed):
    """Each move is written so that NumPy takes it too."""
    random = np.random.default_rng(seed)
    start, stop, step = random.integers(-4, 2), random.integers(2, 9), random.choice([1, 2, 3])
    moves = [
        lambda x, lib: x[int(start) :: int(step)],
        lambda x, lib: x[:, : int(stop)][:, :: -int(step)],
        lambda x, lib: lib.tile(x, [2, 1]),
        lambda x, lib: x.T,
        lambda x, lib: x.reshape([x.shape[1], -1]),
        lambda x, lib: lib.concatenate([x, x[:, x.shape[1] // 2 :]], 1),
        lambda x, lib: x + lib.arange(x.shape[1]).astype("float32"),
    ]
    chosen = [moves[at] for at in random.integers(0, len(moves), 5)]

    def chain(x, lib=paddle):
        for move in chosen:
            x = move(x, lib)
        return x

    paddle.jit.save(chain, tmp_path / "model", [InputSpec([None, None])])
    model = oarlock.load(tmp_path / "model", "reference")
    for x in (noise(5, 7), noise(8, 3)):
        np.testing.assert_array_equal(model(x), chain(x, np))


def test_an_activation_that_a_layer_keeps_may_have_had_another_shape(tmp_path):
    class Keeper(nn.Layer):
        def forward(self, x):
            self.kept = x * 2
            return self.kept + 1

    (layer := Keeper())(paddle.ones([2]))
    paddle.jit.save(layer, tmp_path / "model", [InputSpec([None])])
    assert oarlock.load(tmp_path / "model")(np.float32([1, 2, 3])).tolist() == [3, 5, 7]
    assert layer.kept.tolist() == [2, 2]


def test_a_loop_over_the_batch_is_saved_once_that_is_fixed(tmp_path, monkeypatch):
    def save():
        rows = lambda x: [x[row].sum() for row in range(x.shape[0])]  # noqa: E731
        paddle.jit.save(rows, tmp_path / "model", [InputSpec([None, None])])

    monkeypatch.setenv("OARLOCK_EXPORT_BATCH", "2")
    save()
    assert oarlock.load(tmp_path / "model")(np.float32([[1, 2, 3], [4, 5, 6]])) == [6, 15]
    monkeypatch.setenv("OARLOCK_EXPORT_BATCH", "0")
    with pytest.raises(oarlock.InputError, match="OARLOCK_EXPORT_BATCH must be a positive integer, got '0'"):
        save()


def test_unused_inputs_are_left_out_as_paddledetection_asks(tmp_path):
    spec = [{name: InputSpec([None, 2], name=name) for name in ("size", "scale", "image")}]
    net = paddle.jit.to_static(lambda given: given["image"] * given["scale"], input_spec=spec)
    assert [y.shape for y in net.outputs] == [[-1, 2]] and len(net.inputs) == 3
    assert net.main_program.clone()._prune(targets=net.outputs).global_block().ops == []
    paddle.jit.save(net, tmp_path / "model", [{}])
    model = oarlock.load(tmp_path / "model")
    assert list(model.input_names) == ["image", "scale"]
    assert model(np.float32([[1, 2]]), np.float32([[3, 4]])).tolist() == [[3, 8]]
