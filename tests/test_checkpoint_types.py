"""`paddle.load` restores whatever `paddle.save` writes, and runs no code from the file."""

import argparse
import collections
import dataclasses
import datetime
import enum
import io
import json
import pathlib
import pickle
import random
import re
import struct
import sys
import threading
import time
import types
import zoneinfo

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from oarlock import paddle
from oarlock.errors import InputError, ModelError

pytestmark = pytest.mark.interpreter


class Color(enum.Enum):
    RED = "red"
    BLUE = (0, 0, 1)


class Permission(enum.IntFlag):
    READ = 1
    WRITE = 2


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Config:
    value: object


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenConfig:
    value: object


@dataclasses.dataclass
class CustomStateConfig:
    value: object

    def __setstate__(self, state):
        raise AssertionError("__setstate__ was called")


class Trainer:
    pass


def describe_value(value):
    """A form that compares equal only for the same types, values and order."""
    if isinstance(value, paddle.Tensor):
        return "tensor", value.name, value.dtype, describe_value(value.numpy())
    if isinstance(value, np.ndarray):
        return "array", value.shape, value.dtype.newbyteorder("="), repr(value.tolist())
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, dict):
        return type(value), getattr(value, "default_factory", None), describe_value(list(value.items()))
    if isinstance(value, list | tuple | collections.deque):
        return type(value), getattr(value, "maxlen", None), list(map(describe_value, value))
    if isinstance(value, Config | FrozenConfig | argparse.Namespace | types.SimpleNamespace):
        return type(value), describe_value(value.value)
    return type(value), repr(value)


def save_and_load(value, protocol=4):
    """The tensor and the integer make Paddle's rules leave arrays as arrays."""
    paddle.save({"value": value, "weight": paddle.ones([1]), "step": 1}, buffer := io.BytesIO(), protocol)
    buffer.seek(0)
    return paddle.load(buffer)["value"]


def load_pickle(value, protocol=4):
    """As written by plain `pickle`, which Paddle and earlier versions use for these types."""
    return paddle.load(io.BytesIO(pickle.dumps(value, protocol)), return_numpy=True)


ARRAYS = numpy_strategies.arrays(
    st.sampled_from(["?", "u1", "u4", ">i4", "f2", ">f8", "c8", "S2", ">U2", "M8[s]", "m8[2D]"]),
    numpy_strategies.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
).flatmap(lambda array: st.permutations(range(array.ndim)).map(array.transpose))
HASHABLE_VALUES = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(max_size=3), st.binary(max_size=3),
    st.complex_numbers(allow_nan=False), st.decimals(allow_nan=False), st.fractions(), st.uuids(), st.dates(),
    st.times(), st.timedeltas(), st.datetimes(timezones=st.sampled_from([None, datetime.UTC])),
    st.builds(range, st.integers(), st.integers()), st.sampled_from([*Color, *map(Permission, range(4))]),
    st.builds(lambda cls, text: cls(text), st.sampled_from([pathlib.Path, pathlib.PureWindowsPath]), st.text("a/é.")),
)  # fmt: skip
STANDARD_LEAVES = st.one_of(
    HASHABLE_VALUES,
    ARRAYS,
    ARRAYS.filter(np.size).map(lambda array: array.flat[0]),
    ARRAYS.map(lambda array: array.dtype),
    st.slices(5),
    st.binary(max_size=3).map(bytearray),
    st.sets(HASHABLE_VALUES, max_size=3),
    st.frozensets(HASHABLE_VALUES, max_size=3),
    st.text("abc").map(collections.Counter),
)
PADDLE_LEAVES = st.one_of(
    st.sampled_from(list(paddle.dtype)),
    st.sampled_from(list(paddle.dtype)).map(lambda dtype: paddle.to_tensor(np.eye(2, 3)).astype(dtype).T),
    st.sampled_from(
        [paddle.CPUPlace(), paddle.CUDAPlace(0), paddle.XPUPlace(2), paddle.CustomPlace("npu", 1)]
    ),
)


def nest_values(children):
    dicts, lists = st.dictionaries(HASHABLE_VALUES, children, max_size=3), st.lists(children, max_size=3)
    return st.one_of(
        dicts,
        dicts.map(collections.OrderedDict),
        st.builds(
            collections.defaultdict, st.sampled_from([None, list, int, dict, collections.Counter]), dicts
        ),
        lists,
        # Paddle reads the pair (str, array) as a tensor.
        lists.map(lambda items: (0, *items)),
        st.builds(collections.deque, lists, st.sampled_from([None, 5])),
        st.builds(Point, children, children),
        *(
            st.builds(cls, value=children)
            for cls in (Config, FrozenConfig, argparse.Namespace, types.SimpleNamespace)
        ),
    )


@settings(max_examples=150)
@given(st.recursive(STANDARD_LEAVES | PADDLE_LEAVES, nest_values, max_leaves=6), st.integers(2, 4))
def test_saved_value_round_trips(value, protocol):
    assert describe_value(save_and_load(value, protocol)) == describe_value(value)


@settings(max_examples=150)
@given(st.recursive(STANDARD_LEAVES, nest_values, max_leaves=6), st.integers(2, 5))
def test_plain_pickle_loads(value, protocol):
    assume(protocol >= 4 or "fold=1" not in repr(value))  # Lower protocols do not store it.
    assert describe_value(load_pickle(value, protocol)) == describe_value(value)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("numpy_core", ["numpy.core", "numpy._core"])
def test_array_loads_in_every_layout_and_protocol(protocol, numpy_core):
    base = np.arange(24, dtype="float32").reshape(2, 3, 4)
    arrays = [base, base.T, base.transpose(1, 2, 0), base[::-1, ::2], np.broadcast_to(base, (2, 2, 3, 4))]
    arrays += [
        array.astype(dtype) for array in arrays for dtype in (ml_dtypes.bfloat16, ">i2", object, "i1,>f4")
    ]
    content = pickle.dumps(arrays, protocol)
    if protocol < 4:
        content = content.replace(b"numpy._core", numpy_core.encode())
    else:
        # The frame is dropped, since the module's name changes its length.
        content = content[:2] + re.sub(
            rb"\x8c.numpy\._core(\.[a-z]+)",
            lambda match: b"\x8c" + bytes([len(numpy_core) + len(match[1])]) + numpy_core.encode() + match[1],
            content[11:],
        )
    assert describe_value(paddle.load(io.BytesIO(content), return_numpy=True)) == describe_value(arrays)


@pytest.mark.parametrize("round_trip", [save_and_load, load_pickle])
def test_uncommon_values_round_trip(round_trip):
    values = [
        np.zeros(2, [("a", "f4", (2,)), (("title", "b"), "M8[ms]")]).dtype, np.str_(""), np.datetime64("2020-01-02"),
        np.array([{"a": 1}, [2]], object), ml_dtypes.bfloat16(1.5), np.float32, float, ..., time.gmtime(0),
        datetime.datetime(2020, 1, 2, tzinfo=zoneinfo.ZoneInfo("UTC")), np.random.SeedSequence(3).spawn(1)[0],
        datetime.timezone(datetime.timedelta(hours=8), "CST"), paddle.float16, paddle.CUDAPlace(1),
    ]  # fmt: skip
    assert describe_value(round_trip(values)) == describe_value(values)


@pytest.mark.parametrize("protocol", [2, 4])
def test_random_generators_continue_their_sequences(protocol):
    bit_generators = [
        getattr(np.random, name)(1) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
    ]
    generators = [random.Random(1), np.random.RandomState(1), *map(np.random.Generator, bit_generators)]
    for generator in generators:
        generator.random()
    restored = save_and_load(generators, protocol)
    assert [generator.random() for generator in restored] == [generator.random() for generator in generators]
    assert restored[-1].spawn(1)[0].random() == generators[-1].spawn(1)[0].random()


def test_random_states_load_from_file_without_tensors(tmp_path):
    def draw_numbers():
        return random.random(), np.random.rand(), float(paddle.rand([]))

    paddle.save([random.getstate(), np.random.get_state(), paddle.get_rng_state()], tmp_path / "states")
    expected = draw_numbers()
    states = paddle.load(tmp_path / "states")
    for set_state, state in zip(
        [random.setstate, np.random.set_state, paddle.set_rng_state], states, strict=True
    ):
        set_state(state)
    assert draw_numbers() == expected


def test_shared_and_cyclic_references_survive():
    items = [paddle.ones([1])]
    items += [items, Config(items), items[0]]
    restored = save_and_load(items)
    assert restored[1] is restored[2].value is restored and restored[3] is restored[0]


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        (Trainer(), r" of type tests.test_checkpoint_types.Trainer"),
        (Trainer, r" of type builtins.type"),
        ({Trainer(): 1}, r"\.keys\(\)\[0\] of type .*Trainer"),
        (CustomStateConfig(1), r" of type .*CustomStateConfig"),
        (dataclasses.make_dataclass("Local", [])(), r" of type .*Local"),
        (argparse.Namespace(run=print), r"\.run of type builtins.builtin_function"),
        (collections.defaultdict(lambda: 0), r" of type collections.defaultdict"),
        (collections.deque([1, FrozenConfig(threading.Lock())]), r"\[1\]\.value of type _thread.lock"),
        (np.array([1, Trainer()]), r"\.flat\[1\] of type .*Trainer"),
        (np.ma.masked_array([1]), r" of type numpy.ma"),
        (paddle.optimizer.lr.LambdaDecay(0.1, float), r" of type .*LambdaDecay: save its state_dict"),
    ],
    ids=lambda parameter: type(parameter).__name__,
)
def test_save_rejects_unreadable_value_and_keeps_old_file(tmp_path, value, expected_message):
    paddle.save(1, path := tmp_path / "state")
    for save in (paddle.save, paddle.async_save):
        with pytest.raises(InputError, match=r"obj\['extra'\]\[0\]" + expected_message):
            save({"weight": paddle.ones([1]), "extra": [value]}, path)
    assert paddle.load(path) == 1 and list(tmp_path.iterdir()) == [path]


def test_save_rejects_nesting_that_load_cannot_follow():
    nested = []
    for _ in range(190):
        nested = [nested]
    assert save_and_load(nested) == nested
    for _ in range(1000):
        nested = [nested]
    with pytest.raises(InputError, match="levels deep"):
        save_and_load(nested)


def test_data_of_undefined_classes_loads_without_import(monkeypatch):
    values = [Color.RED, Point(1, 2), FrozenConfig(3)]
    paddle.save(values, buffer := io.BytesIO())
    foreign_content = pickle.dumps(values[2])
    monkeypatch.delitem(sys.modules, __name__)
    with pytest.warns(UserWarning, match="is not defined in this process"):
        assert paddle.load(io.BytesIO(buffer.getvalue())) == ["RED", (1, 2), types.SimpleNamespace(value=3)]
    with pytest.raises(ModelError, match=r"FrozenConfig.*import or define it"):
        paddle.load(io.BytesIO(foreign_content))
    assert __name__ not in sys.modules


def test_load_calls_no_constructor_of_user_class(monkeypatch):
    contents = [pickle.dumps(value) for value in (Config(1), CustomStateConfig(1), Trainer())]
    monkeypatch.setattr(Config, "__init__", None)
    assert paddle.load(io.BytesIO(contents[0])).value == 1
    for content in contents[1:]:
        with pytest.raises(ModelError, match="not a type that a checkpoint may hold"):
            paddle.load(io.BytesIO(content))


@pytest.mark.filterwarnings("ignore:.*is not defined in this process")
@settings(max_examples=300)
@given(st.integers(0), st.integers(0, 255), st.integers(2, 5))
def test_corrupted_objects_load_or_raise_model_error(offset, byte, protocol):
    values = [
        Point(Color.RED, Config(range(3))),
        collections.deque([np.ones(1, "i1,M8[s]")]),
        np.random.default_rng(0),
    ]
    content = bytearray(pickle.dumps([*values, datetime.date.min, pathlib.Path("a"), paddle.int8], protocol))
    content[offset * 7919 % len(content)] = byte
    try:
        paddle.load(io.BytesIO(content))
    except ModelError as error:
        assert "the buffer cannot be read as a checkpoint" in str(error)


@pytest.mark.parametrize(
    ("code", "dtype", "expected_dtype"),
    [
        ("BF16", ml_dtypes.bfloat16, paddle.bfloat16), ("F16", "f2", paddle.float16), ("F32", "f4", paddle.float32),
        ("F64", "f8", paddle.float64), ("C64", "c8", paddle.complex64), ("BOOL", "?", paddle.bool),
        ("I8", "i1", paddle.int8), ("I16", "i2", paddle.int16), ("I32", "i4", paddle.int32),
        ("I64", "i8", paddle.int64), ("U8", "u1", paddle.uint8), ("U32", "u4", None), ("U64", "u8", None),
        ("F8_E4M3", ml_dtypes.float8_e4m3fn, None), ("F8_E5M2", ml_dtypes.float8_e5m2, None),
        ("F8_E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, None), ("F8_E5M2FNUZ", ml_dtypes.float8_e5m2fnuz, None),
        ("F8_E8M0", ml_dtypes.float8_e8m0fnu, None),
    ],
)  # fmt: skip
def test_safetensors_dtype_round_trips(code, dtype, expected_dtype):
    array = np.array([[1, 2], [4, 8]]).astype(dtype)
    loaded = paddle.load(create_safetensors_file(code, [2, 2], array.tobytes()), safetensors=True)["w"]
    assert loaded.dtype == (expected_dtype or dtype) and loaded.tolist() == array.tolist()
    paddle.save({"w": loaded.T, "scalar": loaded[0, 0]}, buffer := io.BytesIO(), safetensors=True)
    buffer.seek(0)
    restored = paddle.load(buffer)
    assert restored["w"].dtype == loaded.dtype and restored["w"].tolist() == array.T.tolist()
    assert restored["scalar"].tolist() == 1


def create_safetensors_file(code, shape, data):
    header = json.dumps({"w": {"dtype": code, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return io.BytesIO(struct.pack("<Q", len(header)) + header + data)


def test_safetensors_float4_is_unpacked_low_nibble_first():
    assert paddle.load(create_safetensors_file("F4", [2], b"\x72"), safetensors=True)["w"].tolist() == [1, 6]


def test_safetensors_rejects_non_tensor_by_key():
    with pytest.raises(InputError, match="'LR_Scheduler'"):
        paddle.save({"LR_Scheduler": {"last_epoch": 1}}, io.BytesIO(), safetensors=True)


EXCHANGE_SOURCE = """
import argparse, datetime, fractions, pathlib, uuid

def create_values():
    return [
        [getattr(paddle, name) for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32".split()],
        [paddle.float64, paddle.complex64, paddle.complex128], argparse.Namespace(path=pathlib.Path("a/b")),
        datetime.date(2020, 1, 2), fractions.Fraction(1, 3), uuid.UUID(int=1), {1, 2}, paddle.ones([2, 3]).size,
    ]

def write_checkpoint(path):
    paddle.seed(5)
    paddle.rand([3])
    scheduler = paddle.optimizer.lr.LinearWarmup(paddle.optimizer.lr.StepDecay(0.5, 1, 0.5), 1, 0.0, 0.5)
    paddle.save({"rng": paddle.get_rng_state(), "scheduler": scheduler, "values": create_values()}, path)
    return paddle.rand([3]).tolist()

def resume_checkpoint(path):
    checkpoint = paddle.load(path)
    assert checkpoint["values"] == create_values()
    assert [checkpoint["scheduler"].step() or checkpoint["scheduler"]() for _ in range(2)] == [0.5, 0.25]
    paddle.seed(0)
    paddle.set_rng_state(checkpoint["rng"])
    return paddle.rand([3]).tolist()
"""


def test_objects_and_random_state_pass_to_and_from_paddle(oracle, tmp_path):
    exec(EXCHANGE_SOURCE, functions := {"paddle": paddle})
    expected = functions["write_checkpoint"](tmp_path / "ours")
    (tmp_path / "exchange.py").write_text(
        f"import paddle, sys\n{EXCHANGE_SOURCE}\nprint([resume_checkpoint(sys.argv[1]), write_checkpoint(sys.argv[2])])"
    )
    output = oracle("exchange", tmp_path / "ours", tmp_path / "theirs", PYTHONPATH=str(tmp_path))
    assert json.loads(output) == [expected, functions["resume_checkpoint"](tmp_path / "theirs")]
