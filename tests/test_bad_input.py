"""Bad input gets an error that names the file or operator, the rule and the value."""

import gzip
import json
import pickle
import random
import shutil

import numpy as np
import pytest

import oarlock
from benchmarks.workloads import paddle_files
from oarlock import InputError, ModelError, OperatorError, UnsupportedError
from oarlock.formats import files, legacy, proto
from oarlock.ir.graph import constant
from oarlock.ops import creation, indexing, movement, ranking
from oarlock.ops.conv import conv2d
from oarlock.ops.reshaping import expand, reshape
from tests.conftest import DIGITS
from tests.graphs import model, noise, weights

PLACES = pytest.mark.parametrize("place", ["cpu", "reference"])


@pytest.fixture(params=["pir", "legacy"])
def saved(request, tmp_path):
    """A copy of a model's program and weights, free to damage."""
    program = DIGITS.with_suffix(".json") if request.param == "pir" else paddle_files("ocr_cls")[0]
    sources = program, program.with_suffix(".pdiparams")
    return [shutil.copy(source, tmp_path / f"m{source.suffix}") for source in sources]


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (lambda data: b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (lambda data: b'<?xml version="1.0"?><Error><Code>NoSuchKey</Code></Error>', "web page"),
        (lambda data: bytes(len(data)), "unfinished download"),
        (gzip.compress, "archive"),
        (lambda data: pickle.dumps({"weight": np.ones(3)}, 4), "training checkpoint"),
    ],
)
def test_damaged_file(saved, which, damage, cause):
    saved[which].write_bytes(damage(saved[which].read_bytes()))
    with pytest.raises(ModelError, match=rf"^\S*{saved[which].name} cannot be read.*{cause}"):
        oarlock.load(saved[0])


def test_missing_files(saved, tmp_path):
    saved[1].unlink()
    with pytest.raises(FileNotFoundError, match=r"m\.pdiparams"):
        oarlock.load(saved[0])
    with pytest.raises(FileNotFoundError, match="nowhere: there is no model"):
        oarlock.load(tmp_path / "nowhere")


def test_swapped_files(saved):
    with pytest.raises(ModelError, match=r"m\.pdiparams cannot be read as a Paddle program.* swapped"):
        files.read_model(saved[1], saved[0])
    with pytest.raises(ModelError, match=rf"{saved[0].name} cannot be read as the weights.* swapped"):
        files.read_model(saved[0], saved[0])


def test_weights_of_another_model(saved):
    shutil.copy(paddle_files("ocr_det")[1], saved[1])
    with pytest.raises(ModelError, match="another model"):
        oarlock.load(saved[0])


def test_a_folder_of_several_models_is_ambiguous(saved, tmp_path):
    shutil.copy(saved[1], tmp_path / "other.pdiparams")
    with pytest.raises(ModelError, match=r"several models \(m, other\)"):
        oarlock.load(tmp_path)


def test_random_damage_gives_our_errors(saved):
    chooser, whole = random.Random(0), saved[0].read_bytes()
    for _ in range(150 if saved[0].suffix == ".json" else 25):
        data = bytearray(whole)
        for position in chooser.sample(range(len(data)), 3):
            data[position] = chooser.choice(b"0123456789-")
        saved[0].write_bytes(data)
        try:
            assert oarlock.load(saved[0], "reference").output_names
        except oarlock.OarlockError as error:
            assert saved[0].name in str(error)


def test_one_error_lists_every_unsupported_operator(saved):
    if saved[0].suffix == ".json":
        text = saved[0].read_text()
        saved[0].write_text(text.replace('"1.relu"', '"1.mystery"').replace('"1.softmax"', '"1.enigma"'))
    else:
        program = proto.parse("Program", saved[0].read_bytes())
        for op in program.blocks[0].ops:
            op.type = {"relu": "mystery", "softmax": "enigma"}.get(op.type, op.type)
        saved[0].write_bytes(program.SerializeToString())
    with pytest.raises(UnsupportedError, match=r"m\.\w+ uses operators .*: enigma, mystery$"):
        oarlock.load(saved[0])


def test_an_unknown_attribute_is_refused():
    document = json.loads(DIGITS.with_suffix(".json").read_text())
    op = next(op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if op["#"] == "1.relu")
    op["A"].append({"N": "leak", "AT": {"#": "0.a_f32", "D": 0.1}})
    with pytest.raises(UnsupportedError, match="relu with leak"):
        files.parse_program("m.json", json.dumps(document).encode())
    with pytest.raises(UnsupportedError, match="conv2d with ResidualData and fuse_activation"):
        legacy.instruction(
            "conv2d", {"ResidualData": ["r"]}, {}, {"fuse_activation": "relu", "fuse_alpha": 6.0}
        )


@pytest.mark.parametrize(
    ("image", "problem"),
    [
        (noise(1, 8, 8), r"shape \[1, 8, 8\]"),
        (noise(1, 3, 8, 8), r"shape \[1, 3, 8, 8\]"),
        (noise(1, 1, 8, 8, dtype="float64"), "type float64"),
    ],
)
def test_wrong_input(digits, image, problem):
    with pytest.raises(
        InputError, match=rf"digits.json: input 'image' must be float32\[\?, 1, 8, 8\], got {problem}"
    ):
        digits(image, np.int64([[1]]))


def test_wrong_arguments(digits):
    with pytest.raises(InputError, match=r"takes the inputs \['image', 'label'\], got \['image', 'lable'\]"):
        digits(noise(1, 1, 8, 8), lable=np.int64([[1]]))
    with pytest.raises(InputError, match="once each"):
        digits(1, 2, 3)
    with pytest.raises(OperatorError, match=r"accuracy .* one label for each of 2 rows, got shape \[1, 1\]"):
        digits(noise(2, 1, 8, 8), np.int64([[1]]))
    with pytest.raises(InputError, match="place must be one of cpu"):
        oarlock.load(DIGITS, "abacus")
    with pytest.raises(InputError, match="threads must be a positive integer"):
        oarlock.load(DIGITS, threads=0)


@PLACES
@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (lambda x: conv2d(x, weights(2, 3, 3, 3)), (1, 4, 5, 5), "must have 3 channels, got 4"),
        (
            lambda x: conv2d(x, weights(2, 3, 3, 3)),
            (1, 3, 2, 5),
            "window spans 3, more than the padded input's 2",
        ),
        (lambda x: reshape(x, [-1, 4]), (2, 3), r"shape \[2, 3\] does not divide into \[-1, 4\]"),
        (lambda x: movement.split(x, num=2)[0], (5,), "size 5, which does not divide by num 2"),
        (lambda x: movement.split(x, [4, 2, -1])[0], (5,), r"sections \[4, 2, -1\] .* add up to 5"),
        (lambda x: ranking.top_k(x, 6)[0], (5,), r"k must lie in \[0, 5\], the size of axis 0, got 6"),
        (lambda x: creation.iota(length=2.5), (5,), r"sizes must be integers, got \[2.5\]"),
        (lambda x: x + weights(4), (5,), r"shapes \[\[5\], \[4\]\] do not broadcast"),
        (lambda x: movement.strided_slice(x, 0, 7, 8, decrease_axis=0), (5,), "index 7 is out of range"),
        (lambda x: expand(x, [x.shape[0]] * 5), (1 << 16,), "too large"),
    ],
)
def test_a_broken_rule(place, function, shape, message):
    if "too large" in message and place == "reference":
        message = "too big|too large"
    with pytest.raises(ValueError, match=message):
        model(function, (None,) * len(shape), place=place)(noise(*shape))


@PLACES
@pytest.mark.parametrize("bad", [4, -5, 2**40, -(2**63)])
@pytest.mark.parametrize(
    "function",
    [
        lambda index: indexing.embedding(index, weights(4, 20)),
        lambda index: indexing.take(weights(4, 20), reshape(index, [-1])),
        lambda index: indexing.take_along_axis(weights(4, 3), index, 0),
    ],
)
def test_an_index_out_of_range(place, function, bad):
    gather, index = model(function, ((None, 3), "int64"), place=place), np.ones((3000, 3), np.int64)
    expected = gather(index)
    index[2500, 1] = bad
    with pytest.raises(
        IndexError, match=rf"test model: test \(operator 0\): index {bad} is out of range .* size 4"
    ):
        gather(index)
    np.testing.assert_array_equal(gather(np.ones_like(index)), expected)


@PLACES
def test_integer_division_by_zero(place):
    with pytest.raises(OperatorError, match="integer division by zero"):
        model(lambda x: constant(6) / x, ((None,), "int64"), place=place)(np.int64([3, 0, 1]))


def test_assign_value_checks_its_type_and_count():
    with pytest.raises(OperatorError, match="type code 99"):
        creation.assign_value([2], 99, [1, 2])
    with pytest.raises(OperatorError, match=r"shape \[2, 2\] holds 4 values, but 3 are given"):
        creation.assign_value([2, 2], 5, [1, 2, 3])
