"""`paddle.save` and `paddle.load`."""

import collections
import io
import os
import pathlib
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from oarlock import paddle
from oarlock.errors import MissingFileError, ModelError
from tests import parity
from tests.conftest import DIGITS

SAVED = {
    "layer": "nn.Sequential(nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2)).state_dict()",
    "optimizer": "(o := paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2), parameters=[w := "
    "nn.Linear(2, 2).weight]), (w * w).sum().backward(), o.step(), o.state_dict())[-1]",
    "nest": "{'model': nn.Linear(2, 3).state_dict(), 'epoch': 3, 'best': np.float32(0.5), 'tags': ['a', (1, None)]}",
    "tensor": "c(2, 3).T",
    "types": "{'h': c(3, dtype='bfloat16'), 'd': c(dtype='float64'), 'e': c(0, 2), 'b': b(2)}",
    "arrays": "[arr(2, 3).T, {'x': arr(2)}, 1j]",
    "old": "{'w': c(2, 2), 'e': c(0)}, protocol=2",
    "binary": "c(2, 3), use_binary_format=True",
    "safe": "{'w': c(2, 3), 'n': i(2)}, safetensors=True",
}


def test_each_side_opens_what_the_other_saves(oracle_python, tmp_path):
    def saving(side):
        return [
            f"paddle.utils.unique_name.switch(); (lambda x, **k: paddle.save(x, '{tmp_path}/{side}/{name}', **k))({x})"
            for name, x in SAVED.items()
        ]

    def loading(side):
        return [
            f"paddle.load('{tmp_path}/{side}/{name}', safetensors={name == 'safe'}, {option})"
            for name in SAVED
            for option in ("", "return_numpy=True", f"keep_name_table={name == 'layer'}")
        ] + [f"[x.name for x in paddle.load('{tmp_path}/{side}/layer').values()]"]

    for snippet in saving("ours"):
        parity.ours(snippet, "eager")
    answers = parity.theirs((*saving("theirs"), *loading("theirs"), *loading("ours")))
    for theirs, ours in zip(loading("theirs"), loading("ours"), strict=True):
        parity.check(theirs, "eager", answers[theirs])
        parity.check(ours, "eager", answers[theirs])
        parity.check(theirs, "eager", answers[ours])


def test_objects_follow_each_other_in_a_buffer():
    paddle.save({"w": paddle.ones([2])}, buffer := io.BytesIO())
    paddle.save(paddle.zeros([1]), buffer)
    buffer.seek(0)
    assert [paddle.load(buffer)["w"].tolist(), paddle.load(buffer).tolist()] == [[1, 1], [0]]


@given(
    arrays.arrays(
        st.sampled_from(["?", "u1", ">i4", "i8", "f2", ">f4", "f8", "c8"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    st.integers(2, 5),
)
def test_any_pickled_array_comes_back(array, protocol):
    found = paddle.load(io.BytesIO(pickle.dumps({"x": [array.T]}, protocol)), return_numpy=True)["x"][0]
    assert found.dtype == array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(found, array.T)


def test_the_forms_that_only_large_or_static_checkpoints_have():
    class Static:
        def __reduce__(self):
            return eval, ("data", {"data": np.arange(2)})

    cut = {"w@@.0": np.arange(4), "w@@.1": np.arange(2), "static": Static()}
    cut["UnpackBigParamInfor@@"] = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    found = paddle.load(io.BytesIO(pickle.dumps(cut, 2)))
    assert {key: x.tolist() for key, x in found.items()} == {"w": [[0, 1, 2], [3, 0, 1]], "static": [0, 1]}


def test_an_exported_model_gives_its_weights(digits):
    found = paddle.load(DIGITS)
    assert sum(x.nbytes for x in found.values()) > 0.9 * DIGITS.with_suffix(".pdiparams").stat().st_size


@pytest.mark.parametrize(
    "call",
    [
        lambda marker: (os.mkdir, (marker,)),
        lambda marker: (eval, (f"__import__('os').mkdir({marker!r})", {})),
        lambda marker: (np.save, (marker, 1)),
        lambda marker: (collections.defaultdict, (os.mkdir,)),
        lambda marker: (getattr, (pathlib.Path, "mkdir")),
        lambda marker: (np.memmap, (marker, "u1", "w+", 0, (1,))),
        lambda marker: (list, (), None, iter([eval])),
    ],
)
def test_a_file_calls_nothing_outside_the_list(tmp_path, call):
    class Planted:
        def __reduce__(self):
            return call(str(tmp_path / "marker"))

    (path := tmp_path / "w.pdparams").write_bytes(pickle.dumps({"w": Planted()}))
    with pytest.raises(ModelError, match=r"w\.pdparams cannot be read as a checkpoint: it asks to"):
        paddle.load(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
        (b"<!DOCTYPE html>", "web page"),
        (pickle.dumps({"w": np.ones(99)})[:-50], "cut short"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 1 << 60), "damaged"),
        (b"]" * 5000 + b"a" * 4999 + b".", "nested too deeply"),
        (b"\x80\x05\x96" + struct.pack("<Q", 1 << 33), "cut short"),
        (b"Nr\xff\xff\xff\x3f", "cut short"),
        (b"cnumpy\ndtype\n}b.", "change a function"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_bad_file_is_named_with_its_likely_cause(tmp_path, content, cause):
    (path := tmp_path / "w.pdparams").write_bytes(content)
    with pytest.raises(ModelError, match=f"w.pdparams cannot be read .*{cause}"):
        paddle.load(path)
    with pytest.raises(MissingFileError, match="give the whole name"):
        paddle.load(tmp_path / "w")


@given(st.data())
def test_a_damaged_file_loads_or_is_refused(data):
    paddle.save(
        {"w": paddle.ones([2]), "n": {"x": np.float32(2)}},
        buffer := io.BytesIO(),
        data.draw(st.integers(2, 4)),
    )
    content = bytearray(buffer.getvalue())
    content[data.draw(st.integers(0, 999)) % len(content)] = data.draw(st.integers(0, 255))
    try:
        paddle.load(io.BytesIO(content))
    except ModelError as error:
        assert "the buffer cannot be read" in str(error)


def test_shared_parts_are_visited_once():
    nest = [np.ones(1)]
    for _ in range(60):
        nest = [nest, nest]
    found = paddle.load(io.BytesIO(pickle.dumps(nest)))
    assert found[0] is found[1]


def test_a_failed_save_leaves_the_old_file(tmp_path):
    paddle.save({"w": paddle.ones([2])}, path := tmp_path / "new folder" / "模型.pdparams")
    path.chmod(0o640)
    with pytest.raises(ValueError, match="state_dict"):
        paddle.save([paddle.zeros([1 << 16]), paddle.nn.ReLU()], path)
    assert paddle.load(path)["w"].tolist() == [1, 1] and list(path.parent.iterdir()) == [path]
    (link := tmp_path / "latest").symlink_to(path)
    paddle.save(2, link)
    assert paddle.load(path) == 2 and link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
