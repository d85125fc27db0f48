"""The layouts that models are kept in, and the limits on what their files may hold."""

import json
import os
import shutil
import struct

import numpy as np
import pytest

import oarlock
from benchmarks.workloads import paddle_files
from oarlock import ModelError
from oarlock.formats import files, limits, proto
from oarlock.paddle import inference
from tests.conftest import DIGITS
from tests.graphs import noise

PROGRAM, WEIGHTS = paddle_files("ocr_cls")
NAME = min(files.read_model(PROGRAM).weights)
IMAGE = noise(1, 3, 48, 64)


@pytest.fixture(scope="module")
def expected():
    return oarlock.load(PROGRAM, "reference")(IMAGE)


def stored(weight):
    """A float32 tensor as Paddle writes it."""
    header = b"\x08\x05" + b"".join(b"\x10" + varint(size) for size in weight.shape)
    return struct.pack("<IQII", 0, 0, 0, len(header)) + header + weight.tobytes()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


@pytest.fixture
def separate(tmp_path):
    """A folder with each weight in a file of its own."""
    (folder := tmp_path / "旧 model").mkdir()
    shutil.copy(PROGRAM, folder / "__model__")
    for name, weight in files.read_model(PROGRAM).weights.items():
        (folder / name).write_bytes(stored(weight))
    assert (folder / NAME).read_bytes() in WEIGHTS.read_bytes()
    return folder


@pytest.mark.parametrize("names", [("__model__", "__params__"), ("__model__", "params"), ("model", "params")])
def test_an_old_folder(tmp_path, expected, names):
    program, weights = map(shutil.copy, (PROGRAM, WEIGHTS), (tmp_path / name for name in names))
    (tmp_path / "labels.json").write_text("[]")
    np.testing.assert_array_equal(oarlock.load(tmp_path, "reference")(IMAGE), expected)
    assert inference.Config(program, weights).read_program().weights


def test_a_file_for_each_weight(separate, expected):
    np.testing.assert_array_equal(oarlock.load(separate, "reference")(IMAGE), expected)
    assert inference.Config(str(separate)).read_program().weights
    (separate / NAME).write_bytes(stored(noise(2, 2)))
    with pytest.raises(ModelError, match=rf"{NAME} cannot be read .* another model"):
        oarlock.load(separate)
    (separate / NAME).unlink()
    with pytest.raises(FileNotFoundError, match=f"no file for weight '{NAME}'"):
        oarlock.load(separate)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_weights_name_is_no_path(separate, absolute):
    outside = (separate / NAME).rename(separate.parent / "outside")
    program = proto.parse("Program", PROGRAM.read_bytes())
    variable = next(var for var in program.blocks[0].vars if var.name == NAME)
    variable.name = str(outside) if absolute else "../outside"
    (separate / "__model__").write_bytes(program.SerializeToString())
    with pytest.raises(FileNotFoundError, match=r"no file for weight '.*/outside'"):
        oarlock.load(separate)


def test_a_name_is_no_code(digits, tmp_path):
    name, folder = '"}\n@x = {0} %s\0\\', shutil.copytree(DIGITS.parent, tmp_path / "m")
    text = (folder / "digits.json").read_text()
    (folder / "digits.json").write_text(text.replace('"image"', json.dumps(name)))
    image, label = noise(2, 1, 8, 8), np.zeros((2, 1), np.int64)
    result = oarlock.load(folder)(**{name: image, "label": label})
    np.testing.assert_array_equal(result[0], digits(image, label)[0])


def test_a_marked_json_in_memory():
    text = DIGITS.with_suffix(".json").read_text().encode("utf-8-sig")
    assert [spec.name for spec in files.parse_program("memory", text).inputs] == ["image", "label"]


@pytest.mark.parametrize(
    ("suffix", "problem"), [(".json", "bytes, and the limit is 268,435,456"), (".pdiparams", "bytes follow")]
)
def test_a_vast_file_is_refused_unread(tmp_path, suffix, problem):
    folder = shutil.copytree(DIGITS.parent, tmp_path / "m")
    os.truncate(folder / f"digits{suffix}", 1 << 38)
    with pytest.raises(ModelError, match=rf"digits{suffix} cannot be read.* {problem}"):
        oarlock.load(folder)


def test_weights_that_are_no_plain_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ModelError, match="pipe cannot be read: it is not a plain file"):
        files.read_model(PROGRAM, tmp_path / "pipe")


@pytest.mark.parametrize(
    ("sizes", "problem"),
    [([1] * 17, "17 axes in 'image'"), ([-1, 1 << 20, 1 << 21, 8], "elements in 'image'")],
)
def test_a_tensor_past_the_limits(sizes, problem):
    text = DIGITS.with_suffix(".json").read_text().replace("[-1,1,8,8]", json.dumps(sizes))
    with pytest.raises(ModelError, match=rf"m.json .*{problem}, and the limit is"):
        files.parse_program("m.json", text.encode())


def test_deep_nesting():
    with pytest.raises(ModelError, match=r"m.json .* nested too deeply"):
        files.parse_program("m.json", b"[" * 1_000_000)


def test_too_many_operators(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPERATORS", 3)
    with pytest.raises(ModelError, match=r"digits.json .* operators, and the limit is 3"):
        oarlock.load(DIGITS)
