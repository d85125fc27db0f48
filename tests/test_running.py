"""`oarlock.load`, and what a run promises: new shapes, threads and memory."""

import gc
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from oarlock.backends.cpu import executable, pool
from oarlock.codegen import jit
from oarlock.ops import movement
from oarlock.ops.activations import relu
from oarlock.ops.conv import conv2d
from tests.conftest import DIGITS
from tests.graphs import assert_close, model, noise, weights

pytestmark = pytest.mark.interpreter


def small_net(x):
    x = relu(conv2d(x, weights(32, 3, 3, 3), paddings=(1, 1)))
    return conv2d(relu(conv2d(x, weights(32, 32, 3, 3), paddings=(1, 1))), weights(8, 32, 1, 1))


def net(**options):
    return model(small_net, (None, 3, None, None), **options)


def batch(size=4):
    return noise(size, 1, 8, 8), np.zeros((size, 1), np.int64)


@pytest.mark.parametrize("path", [DIGITS, DIGITS.parent, f"{DIGITS}.json", f"{DIGITS}.pdiparams"])
def test_a_folder_a_prefix_or_a_file(digits, path):
    np.testing.assert_array_equal(oarlock.load(path)(*batch())[0], digits(*batch())[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_model_as_people_keep_it(digits, tmp_path, encoding):
    folder = shutil.copytree(DIGITS.parent, tmp_path / "我的 模型 v1.2")
    (folder / "config.json").write_text("{}")
    text = (folder / "digits.json").read_text().replace(',"', ',\r\n"')
    (folder / "digits.json").write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(oarlock.load(folder)(*batch())[0], digits(*batch())[0])


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, 3)[..., ::2],
        lambda x: x[::-1][::-1],
    ],
)
def test_any_arrangement_of_an_array(digits, arrange):
    image, label = batch()
    arranged = arrange(image)
    arranged.flags.writeable = False
    np.testing.assert_array_equal(digits(arranged, label)[0], digits(image, label)[0])


def test_a_new_shape_compiles_nothing(monkeypatch):
    compiled, reference = net(), net(place="reference")
    compiled(noise(1, 3, 5, 5))
    monkeypatch.delattr(executable, "Library")
    for size in range(1, 50):
        x = noise(size % 7, 3, size, 51 - size)
        assert_close(compiled(x), reference(x))


def test_a_size_of_one_may_still_broadcast():
    total = model(lambda x, y: x + y, (None, None), (None, None))
    for left, right in [((2, 3), (2, 3)), ((2, 3), (1, 3)), ((4, 1), (1, 5)), ((6, 7), (6, 7))]:
        np.testing.assert_array_equal(total(noise(*left), noise(*right)), noise(*left) + noise(*right))


def test_an_axis_given_as_an_input_is_followed():
    half = model(lambda x, axis: movement.split(x, num=2, axis=axis)[1], (None, None), ((1,), "int32"))
    for axis in (0, 1, -2):
        np.testing.assert_array_equal(half(noise(4, 6), np.int32([axis])), np.split(noise(4, 6), 2, axis)[1])


def test_results_belong_to_the_caller():
    same, x = model(lambda x: (x, x), (None,), results=2), noise(5)
    first, second = same(x)
    assert not np.shares_memory(first, second) and not np.shares_memory(first, x)
    same(x + 1)
    np.testing.assert_array_equal(first, x)


@pytest.mark.parametrize("cores", [1, 3, 8])
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, cores):
    compiled, inputs = net(), [noise(n, 3, 40, 33) for n in (1, 2, 7, 19)]
    expected = list(map(compiled, inputs))
    monkeypatch.setattr(pool, "usable_cores", lambda: cores)
    for x, answer in zip(inputs, expected, strict=True):
        np.testing.assert_array_equal(compiled(x), answer)


def test_threads_may_share_a_model():
    compiled, inputs = (
        net(),
        [noise(1 + index % 3, 3, 20 + index % 11, 30, seed=index) for index in range(400)],
    )
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(compiled, inputs))
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result, compiled(x))


def test_the_callers_denormals_survive_a_run():
    net()(noise(1, 3, 9, 9))
    assert np.float32(1e-38) / np.float32(16) > 0


def test_dropping_a_model_frees_its_weights_and_code():
    compiled = net()
    compiled(noise(1, 3, 9, 9))
    inner = compiled._session.executables()[0]
    parts = [weakref.ref(part) for part in (inner._library, inner.weights, inner.workspaces)]
    del compiled, inner
    gc.collect()
    assert [part() for part in parts] == [None] * 3


def test_a_retired_engine_goes_with_its_last_model(monkeypatch):
    monkeypatch.setattr(jit, "LIBRARIES_PER_ENGINE", 1)
    engines, create, x = [], jit.llvm.create_lljit_compiler, noise(1, 3, 9, 9)
    expected = net()(x)

    def watched(*arguments, **options):
        engines.append(weakref.ref(engine := create(*arguments, **options)))
        return engine

    monkeypatch.setattr(jit.llvm, "create_lljit_compiler", watched)
    first, second, third = net(), net(), net()
    del second, third
    gc.collect()
    assert [engine() is not None for engine in engines] == [True, False, True]
    np.testing.assert_array_equal(first(x), expected)


def test_the_target_can_be_forced(monkeypatch):
    monkeypatch.setenv("OARLOCK_TARGET", "z80")
    with pytest.raises(oarlock.InputError, match=r"OARLOCK_TARGET must be native or one of .* got 'z80'"):
        net()
