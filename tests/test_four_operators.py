"""`accuracy`, `split`, `assign_value` and `take_along_axis`, with `put_along_axis`, against NumPy in each mode."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock import paddle
from oarlock.ir.dtypes import every_type
from oarlock.testing.running import Runner, legacy_subject
from tests.conftest import need_place
from tests.graphs import noise

HOST = [("eager", None), ("eager", "cpu"), ("static", "cpu")]
WAYS = pytest.mark.parametrize("way", HOST, ids=str)


def also_on(*places):
    return pytest.mark.parametrize("way", HOST + [("static", place) for place in places], ids=str)


@pytest.fixture(autouse=True)
def the_place_exists(request):
    if "way" in request.fixturenames:
        need_place(request.getfixturevalue("way")[1] or "cpu")


def run(way, function, *arrays):
    def subject(tensors):
        results = function(*tensors.values())
        return dict(enumerate(results if isinstance(results, list) else [results]))

    return list(Runner(subject, *way)({f"x{index}": array for index, array in enumerate(arrays)}).values())


@also_on("xpu", "arm", "openvino")
def test_accuracy_counts_a_row_once(way):
    slots = {"Out": ["scores"], "Indices": ["indices"], "Label": ["label"]}
    subject = legacy_subject(
        "accuracy", slots, {name: [name] for name in ("Accuracy", "Correct", "Total")}, {}
    )
    indices, label = np.int64([[1, 1], [0, 2], [2, 0], [0, 0]]), np.int32([[1], [1], [0], [3]])
    found = Runner(subject, *way)({"scores": noise(4, 2), "indices": indices, "label": label})
    assert [(y.item(), y.dtype.name) for y in found.values()] == [
        (0.5, "float32"),
        (2, "int32"),
        (4, "int32"),
    ]


@also_on("xpu", "arm", "openvino")
@pytest.mark.parametrize("k", [1, 5])
def test_top_k_accuracy(way, k):
    scores, label = noise(300, 20), np.random.default_rng(0).integers(0, 20, (300, 1))
    expected = ((scores > np.take_along_axis(scores, label, 1)).sum(1) < k).mean()
    assert run(way, lambda x, y: paddle.static.accuracy(x, y, k), scores, label)[0] == np.float32(expected)


def test_accuracy_gives_its_counts():
    correct, total = paddle.zeros([1], "int32"), paddle.zeros([1], "int32")
    paddle.metric.accuracy(
        paddle.to_tensor([[1.0, 0], [1, 0]]), paddle.to_tensor([[0], [1]]), 1, correct, total
    )
    assert (correct.item(), total.item()) == (1, 2)


def test_streaming_accuracy():
    metric, scores = paddle.metric.Accuracy((1, 2)), paddle.to_tensor([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]])
    assert metric.update(metric.compute(scores, paddle.to_tensor([[1], [2]]))) == [0.5, 1]
    assert metric.update(metric.compute(scores, paddle.to_tensor([2, 0]))) == [0, 0]
    assert metric.update(metric.compute(scores, paddle.to_tensor([[1.0, 0, 0], [0, 0, 1]]))) == [1, 1]
    assert (metric.accumulate(), metric.name()) == ([3 / 6, 4 / 6], ["acc_top1", "acc_top2"])
    metric.reset()
    assert metric.accumulate() == [0, 0]


@also_on("xpu")
@pytest.mark.parametrize("dtype", every_type(), ids=str)
def test_split_keeps_every_bit_of_every_type(way, dtype):
    bits = np.random.default_rng(0).integers(
        0, 2 if dtype == "bool" else 256, (4, 5, 70 * dtype.itemsize), np.uint8
    )
    x = bits.view(dtype)
    parts = run(way, lambda x: paddle.split(x, [2, 0, -1, 1], -2), x)
    assert [(p.shape, p.dtype, p.tobytes()) for p in parts] == [
        (p.shape, dtype, p.tobytes()) for p in np.split(x, [2, 2, 4], 1)
    ]


@also_on("xpu", "arm", "openvino")
def test_split_by_tensors(way):
    parts = run(
        way, lambda x, n, axis: paddle.split(x, [n, -1], axis), noise(4, 6), np.int32([5]), np.int64([-1])
    )
    for part, expected in zip(parts, np.split(noise(4, 6), [5], 1), strict=True):
        np.testing.assert_array_equal(part, expected)


def test_sections_win_over_num():
    subject = legacy_subject(
        "split", {"X": ["x"]}, {"Out": ["a", "b"]}, {"num": 2, "sections": [1, 3], "axis": 0}
    )
    assert [len(part) for part in Runner(subject, "static", "cpu")({"x": noise(4)}).values()] == [1, 3]


@WAYS
@pytest.mark.parametrize(
    ("code", "attribute", "expected"),
    [
        (0, "bool_values", np.array([True, False])),
        (2, "int32_values", np.int32([-1, 2**31 - 1])),
        (3, "int64_values", np.int64([2**60 + 1, 3])),
        (5, "fp32_values", np.float32([0.1, -np.inf])),
        (6, "values", np.float64([0.1, 1e100])),
        (4, "values", np.float16([0.1, 3])),
    ],
)
def test_assign_value(way, code, attribute, expected):
    attrs = {"shape": [2], "dtype": code, "fp32_values": [], "values": [], attribute: expected.tolist()}
    (made,) = Runner(legacy_subject("assign_value", {}, {"Out": ["y"]}, attrs), *way)({}).values()
    np.testing.assert_array_equal(made, expected, strict=True)


@WAYS
@settings(max_examples=12)
@given(
    st.integers(-3, 2),
    st.tuples(*[st.booleans()] * 3),
    st.sampled_from(["int32", "int64"]),
    st.integers(0, 9),
)
def test_take_along_axis_and_its_gradient(way, axis, broadcast, dtype, count):
    x = noise(3, 4, 5)
    shape = [1 if one else size for one, size in zip(broadcast, x.shape, strict=True)]
    shape[axis] = count
    index = np.random.default_rng(0).integers(-x.shape[axis], x.shape[axis], shape).astype(dtype)
    expected = np.take_along_axis(x, index, axis)

    def subject(tensors):
        return {"y": paddle.take_along_axis(tensors["x"], tensors["index"], axis)}

    np.testing.assert_array_equal(Runner(subject, *way)({"x": x, "index": index})["y"], expected)
    gradient = Runner(subject, *way, {"y": np.ones(expected.shape)}, ["x"])({"x": x, "index": index})["x"]
    places = np.take_along_axis(np.arange(60).reshape(x.shape), index, axis)
    np.testing.assert_array_equal(gradient.ravel(), np.bincount(places.ravel(), minlength=60))


@WAYS
@pytest.mark.parametrize(
    ("reduce", "include_self", "expected", "for_x", "for_values"),
    [  # As real Paddle gives them.
        ("assign", True, [5, 3, 4], [0, 2, 0], [0, 1, 3]),
        ("add", False, [7, 3, 4], [0, 2, 0], [1, 1, 3]),
        ("mul", True, [20, 3, 16], [10, 2, 12], [10, 4, 12]),
        ("mean", False, [3.5, 3, 4], [0, 2, 0], [0.5, 0.5, 3]),
        ("amin", True, [2, 3, 4], [0.5, 2, 1.5], [0.5, 0, 1.5]),
        ("amax", True, [5, 3, 4], [0, 2, 1.5], [0, 1, 1.5]),
    ],
)
def test_put_along_axis(way, reduce, include_self, expected, for_x, for_values):
    def subject(tensors):
        return {"y": paddle.put_along_axis(*tensors.values(), 0, reduce, include_self)}

    feeds = {"x": np.float32([2, 3, 4]), "index": np.int64([0, 0, -1]), "values": np.float32([2, 5, 4])}
    assert Runner(subject, *way)(feeds)["y"].tolist() == expected
    gradients = Runner(subject, *way, {"y": np.float32([1, 2, 3])}, ["x", "values"])(feeds)
    assert [g.tolist() for g in gradients.values()] == [for_x, for_values]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_scatter_loses_no_update(axis):
    index = np.random.default_rng(0).integers(0, 7, (700, 700))
    counts = paddle.put_along_axis(
        paddle.zeros([700, 700]), paddle.to_tensor(index), 1.0, axis, "add"
    ).numpy()
    np.testing.assert_array_equal(counts.take(3, axis), (index == 3).sum(axis))


@also_on("xpu", "arm", "openvino")
@pytest.mark.parametrize(
    "function", [paddle.take_along_axis, lambda x, i, axis: paddle.put_along_axis(x, i, 1.0, axis)]
)
def test_out_of_range(way, function):
    with pytest.raises(IndexError, match="_along_axis: index 3 is out of range for an axis of size 3"):
        run(way, lambda x, index: function(x, index, 1), noise(2, 3), np.int64([[0], [3]]))
