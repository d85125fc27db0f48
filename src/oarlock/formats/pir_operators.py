"""How the writer spells each primitive in PIR.

A spelling gives a value that stands for the result: one that it has written, or one made of other operators.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.ir.dims import Dim, Shape, maximum, product, unknown
from oarlock.ir.dtypes import COMPLEX, FLOATS, INDICES, DType, bool_, float32, float64, int32, int64
from oarlock.ir.graph import TensorType, Value, constant
from oarlock.ops import elementwise
from oarlock.ops.base import Op, listed
from oarlock.ops.complexes import imag, join, real
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import Binary, Unary, cast
from oarlock.ops.maths import Derived
from oarlock.ops.movement import OPEN_END, pad, stack, unbind, without
from oarlock.ops.movement import narrow as narrow
from oarlock.ops.pool import pool2d
from oarlock.ops.reshaping import expand, reshape, transpose, with_rank
from oarlock.ops.spelling import PIR
from oarlock.ops.windows import Pads, Pair, resolve_pads

if TYPE_CHECKING:
    from oarlock.formats.pir_writer import Writer

INLINE_ELEMENTS = 64
"""A larger constant goes among the weights."""
ANY_PLACE = "place", "any"
Spelling = Callable[..., Any]
Pairs = Iterable[tuple[Value, Value]]

_PRIMITIVES: dict[str, Spelling] = {}


def spelling(w: Writer, value: Value) -> tuple[Sequence[Value], Callable[[], Pairs]]:
    """What must be written before a value, and a function that then pairs results with their stand-ins."""
    if (node := value.node) is None:
        return (), partial(_paired, [value], partial(_constant, w, value))
    op = node.op
    assert isinstance(op, Op)
    y = value if len(node.outputs) == 1 else node.outputs
    if op.name in _PRIMITIVES:
        spell = partial(_PRIMITIVES[op.name], w, y)
    elif isinstance(op, Unary | Binary | Derived) and op.name in PIR:
        spell = partial(_plain, op.name, w, value)
    elif type(op).decompose is not Op.decompose:
        spell = partial(op.decompose)
    else:
        raise UnsupportedError(
            f"{op.name} cannot be exported: Oarlock has no spelling of it for Paddle's files"
        )
    return [x for x in node.inputs if x.node], partial(
        _paired, node.outputs, partial(spell, *node.inputs, **node.attrs)
    )


def _paired(results: Sequence[Value], write: Callable[[], Any]) -> Pairs:
    return zip(results, listed(write()), strict=True)


def spells(*names: str) -> Callable[[Spelling], Spelling]:
    def register(function: Spelling) -> Spelling:
        _PRIMITIVES.update(dict.fromkeys(names, function))
        return function

    return register


def _constant(w: Writer, value: Value) -> Any:
    array = value.data
    assert array is not None
    if array.dtype in COMPLEX:
        parts = (constant(part.copy()) for part in (array.real, array.imag))
        return w.op(join.name, list(parts), value.type)
    flat = array.ravel()
    if (
        array.dtype == int64
        and flat.size <= INLINE_ELEMENTS
        and (array.ndim == 1 or (abs(flat) > 2**53).any())
    ):
        return reshape.to(w.vector(flat.tolist()), array.shape)
    numbers = flat.astype(float64)
    # Paddle cannot read an attribute that is NaN.
    if np.isnan(numbers).any():
        return w.parameter("constant", array)
    if flat[:1].tobytes() * flat.size == flat.tobytes():
        first = "f64", float(numbers[0]) if flat.size else 0.0
        shape = "intarray", list(array.shape)
        return w.op("full", [], value.type, shape=shape, value=first, dtype=array.dtype, place=ANY_PLACE)
    if flat.size > INLINE_ELEMENTS:
        return w.parameter("constant", array)
    held = array.dtype if array.dtype in (bool_, int32, int64, float32) else float64
    attrs = {
        "shape": list(array.shape),
        "dtype": held,
        "values": ("f64", numbers.tolist()),
        "place": ANY_PLACE,
    }
    return cast(w.op("assign_value", [], TensorType(array.shape, held), **attrs), array.dtype)


def scalar(w: Writer, number: float, dtype: DType) -> Any:
    """An operand that Paddle reads as an attribute."""
    attrs = {
        "shape": ("intarray", [1]),
        "value": ("f64", float(number)),
        "dtype": dtype,
        "place": ("place", "host"),
    }
    return w.op("full", [], TensorType((1,), dtype), **attrs)


def _widened(w: Writer, name: str, y: Value, inputs: Sequence[Any], count: int = 1, **attrs: Any) -> Value:
    """Paddle lacks many kernels for narrow integers and booleans, so the first `count` inputs go through int32."""
    if inputs[0].dtype.kind not in "biu" or inputs[0].dtype in INDICES:
        return w.op(name, inputs, y.type, **attrs)  # type: ignore[no-any-return]
    wide = [*(cast(x, int32) for x in inputs[:count]), *inputs[count:]]
    return cast(w.op(name, wide, TensorType(y.shape, int32), **attrs), y.dtype)


def _plain(name: str, w: Writer, y: Value, *inputs: Value) -> Any:
    if inputs[0].dtype == y.dtype == bool_ and name in ("add", "multiply"):
        return w.op({"add": "logical_or", "multiply": "logical_and"}[name], inputs, y.type)
    if y.dtype == bool_:
        return w.op(name, inputs, y.type)
    return _widened(w, name, y, inputs, len(inputs))


def _with(name: str, **fixed: Any) -> Spelling:
    """For an operator whose attributes are the primitive's own, and some that never change."""
    return lambda w, y, *inputs, **attrs: w.op(name, inputs, y.type, **attrs, **fixed)


_PRIMITIVES |= {
    name: partial(_plain, name) for name in ("complex", "lgamma", "i0e", "i1e", "gammaincc", "nextafter")
}
_PRIMITIVES |= {
    "whole": lambda w, y, *inputs, write: write(),
    "cast": _with("cast"),
    "solve": _with("solve"),
    "det": _with("det"),
    "svd": lambda w, y, x, full: w.op("svd", [x], [part.type for part in y], full_matrices=bool(full)),
    "eigh": lambda w, y, x, side: w.op("eigh", [x], [part.type for part in y], UPLO=side),
    "softmax": _with("softmax"),
    "polygamma": lambda w, y, x, n: (
        w.op("polygamma", [x], y.type, n=n) if n else w.op("digamma", [x], y.type)
    ),
    "atan2": lambda w, y, *inputs: w.op("atan2", [expand(x, y.shape) for x in inputs], y.type),
    "gelu": _with("gelu", approximate=False),
    "detach": lambda w, y, x: x if w.stops(x) else w.op("assign", [x], y.type, stops=True),
    "bitwise_left_shift": _with("bitwise_left_shift", is_arithmetic=True),
    "bitwise_right_shift": lambda w, y, *xs, arithmetic: w.op(
        "bitwise_right_shift", xs, y.type, is_arithmetic=arithmetic
    ),
    "part": lambda w, y, x, imaginary: w.op("imag" if imaginary else "real", [x], y.type),
    "transpose": lambda w, y, x, perm: w.op("transpose", [x], y.type, perm=list(perm)),
    "concat": lambda w, y, *parts, axis: w.op("concat", [list(parts), scalar(w, axis, int32)], y.type),
    "take_along_axis": lambda w, y, x, index, axis: _widened(w, "take_along_axis", y, [x, index], axis=axis),
}


@spells("sizes")
def _sizes(w: Writer, y: Value, *, elements: Shape, shape: Shape, dtype: DType) -> Value:
    return cast(reshape.to(w.vector(elements), shape), dtype)


@spells("iota")
def _iota(w: Writer, y: Value, *, length: Dim) -> Any:
    return w.op("arange", [w.vector([n]) for n in (0, length, 1)], y.type, dtype=int64, place=ANY_PLACE)


@spells("reshape")
def _reshape(w: Writer, y: Value, x: Value, *, shape: Shape) -> Any:
    """0 and -1 spare the arithmetic on sizes, but mean something else for an empty tensor."""
    asked = list(shape)
    if not any(size == 0 or w.depends_on_data(size) for size in (*shape, *x.shape)):
        asked = [
            0 if not isinstance(n, int) and x.shape[at : at + 1] == (n,) else n for at, n in enumerate(shape)
        ]
    varying = [at for at, size in enumerate(asked) if not isinstance(size, int)]
    # Only a size that is what the others leave may be -1, or an input that does not fit would be made to.
    if (
        0 not in shape
        and len(varying) == 1
        and shape[varying[0]] == x.size // product(without(shape, varying))
    ):
        asked[varying[0]] = -1
    return w.op("reshape", [x, w.vector(asked)], y.type)


@spells("expand")
def _expand(w: Writer, y: Value, x: Value, *, shape: Shape) -> Any:
    asked = [-1 if own == size != 1 else size for own, size in zip(x.shape, shape, strict=True)]
    return _widened(w, "expand", y, [x, w.vector(asked)])


@spells("narrow")
def _narrow(w: Writer, y: Value, x: Value, *, axis: int, start: Dim, length: Dim, step: int) -> Any:
    if step < 0:
        flipped = w.op("flip", [x], x.type, axis=[axis])
        return narrow(flipped, axis, maximum(x.shape[axis] - 1, 0) - start, length, -step)
    end = start + length * step
    bounds = [w.vector([start]), w.vector([OPEN_END if end == x.shape[axis] else end])]
    if step > 1:
        return w.op("strided_slice", [x, *bounds, w.vector([step])], y.type, axes=[axis])
    return _slice(w, y, x, axis, bounds)


def _slice(w: Writer, y: Value, x: Value, axis: int, bounds: list[Value]) -> Any:
    attrs = {"axes": ("i64", [axis]), "infer_flags": ("i64", [1]), "decrease_axis": ("i64", [])}
    return w.op("slice", [x, *bounds], y.type, **attrs)


def distinct_copy(w: Writer, x: Value, number: int) -> Value:
    """Paddle's predictor merges operators that are alike, and loses an output where two then share a tensor.

    So this is a slice of everything, with an end that only copies of this number have.
    """
    whole = with_rank(x, 1) if not x.ndim else x
    return reshape.to(_slice(w, whole, whole, 0, [w.vector([0]), w.vector([OPEN_END + number])]), x.shape)


@spells("depth_to_space")
def _depth_to_space(w: Writer, y: Value, x: Value, *, block: Pair) -> Value:
    blocks = reshape.to(x, (x.shape[0], *block, y.shape[1], *x.shape[2:]))
    return reshape.to(transpose(blocks, (0, 3, 4, 1, 5, 2)), y.shape)


@spells("upsample")
def _upsample(w: Writer, y: Value, x: Value, *, factors: Pair) -> Value:
    n, c, height, width = x.shape
    spread = expand(reshape.to(x, (n * c * height, 1, width, 1)), (-1, factors[0], -1, factors[1]))
    return reshape.to(spread, y.shape)


@spells("where")
def _where(w: Writer, y: Value, condition: Value, *choices: Value) -> Value:
    """Paddle's kernel does not broadcast."""
    element = y.dtype if y.dtype.kind not in "biu" or y.dtype in INDICES else int32
    operands = [expand(x, y.shape) for x in (condition, *(cast(x, element) for x in choices))]
    return cast(w.op("where", operands, TensorType(y.shape, element)), y.dtype)


@spells("clip")
def _clip(w: Writer, y: Value, x: Value, *, low: float, high: float, closed: bool) -> Any:
    if not closed and low == 0 and high in (6, math.inf):
        return w.op("relu6" if high == 6 else "relu", [x], y.type)
    if x.dtype in FLOATS and math.isfinite(high - low):
        return w.op("clip", [x, *(scalar(w, limit, float64) for limit in (low, high))], y.type)
    x = elementwise.maximum(x, low) if low > -math.inf else x
    return elementwise.minimum(x, high) if high < math.inf else x


@spells("reduce")
def _reduce(w: Writer, y: Value, x: Value, *, kind: str, axes: tuple[int, ...], shares: bool = True) -> Value:
    summed = x.dtype if x.dtype.kind not in "iu" or x.dtype in INDICES else int32
    more: Any = {"sum": {"dtype": summed}, "prod": {"reduce_all": False}}.get(kind, {})
    return _widened(w, kind, y, [x, w.vector(axes)], keepdim=True, **more)


@spells("scan")
def _scan(w: Writer, y: Value, x: Value, *, kind: str, axis: int) -> Any:
    plain: dict[str, Any] = {"exclusive": False, "reverse": False}
    if kind == "sum":
        return _widened(w, "cumsum", y, [x, scalar(w, axis, int32)], flatten=False, **plain)
    if kind == "prod":
        return _widened(w, "cumprod", y, [x], dim=axis, **plain)
    if kind == "logsumexp":
        return w.op("logcumsumexp", [x], y.type, axis=axis, flatten=False, **plain)
    return w.op(f"cum{kind}", [x], [y.type, TensorType(y.shape, int64)], axis=axis, dtype=int64)[0]


@spells("dft")
def _dft(w: Writer, y: Value, x: Value, *, forward: bool) -> Value:
    points = join(*unbind(x, -1))
    unscaled = "backward" if forward else "forward"
    axes = "i64", [points.ndim - 1]
    spectrum = w.op("fft_c2c", [points], points.type, axes=axes, normalization=unscaled, forward=forward)
    return stack([real(spectrum), imag(spectrum)], -1)


@spells("matmul")
def _matmul(w: Writer, z: Value, x: Value, y: Value) -> Any:
    return w.op("matmul", [x, y], z.type, transpose_x=False, transpose_y=False)


@spells("take")
def _take(w: Writer, y: Value, x: Value, index: Value, *, axis: int, wraps: bool) -> Value:
    flat = Value((*x.shape[:axis], index.size, *x.shape[axis + 1 :]), x.dtype)
    return reshape.to(
        _widened(w, "index_select", flat, [x, reshape.to(index, (index.size,))], axis=axis), y.shape
    )


@spells("put_along_axis")
def _put(w: Writer, y: Value, x: Value, index: Value, values: Value, *, axis: int, kind: str) -> Value:
    element = y.dtype if y.dtype.kind not in "biu" or y.dtype in INDICES else int32
    operands = [cast(x, element), index, cast(values, element)]
    put = w.op(
        "put_along_axis", operands, TensorType(y.shape, element), axis=axis, reduce=kind, include_self=True
    )
    return cast(put, y.dtype)


@spells("top_k")
def _top_k(w: Writer, y: Sequence[Value], x: Value, *, k: Dim, axis: int, largest: bool) -> Any:
    types = [result.type for result in y]
    if k == x.shape[axis]:
        return w.op("argsort", [x], types, axis=axis, descending=largest, stable=True)
    return w.op("topk", [x, w.vector([k])], types, axis=axis, largest=largest, sorted=True)


@spells("positions")
def _positions(w: Writer, y: Sequence[Value], mask: Value) -> list[Value]:
    """Only the counted rows of the first result are ever read, so it needs no others."""
    found = w.op("nonzero", [mask], TensorType((count := unknown(), 1), int64))
    return [
        w.op("reshape", [found, w.vector([-1])], TensorType((count,), int64)),
        reshape.to(w.vector([count]), ()),
    ]


@spells("standardize")
def _standardize(w: Writer, y: Value, x: Value, *, epsilon: float) -> Any:
    moments = [TensorType(x.shape[:-1], x.dtype)] * 2
    return w.op(
        "layer_norm", [x, None, None], [y.type, *moments], epsilon=epsilon, begin_norm_axis=x.ndim - 1
    )[0]


def _paddings(pads: Pads) -> list[Dim]:
    return (
        [pads[0][0], pads[1][0]] if all(before == after for before, after in pads) else [*pads[0], *pads[1]]
    )


@spells("conv2d")
def _conv2d(
    w: Writer, y: Value, x: Value, weight: Value, *, groups: int, strides: Pair, pads: Pads, dilations: Pair
) -> Any:
    paddings, algorithm = _paddings(pads), "EXPLICIT"
    if not all(isinstance(size, int) for size in paddings):
        if dilations != (1, 1) or pads != resolve_pads((), "SAME", x.shape[2:], weight.shape[2:], strides):
            padded = pad(x, [0, 0, 0, 0, *pads[0], *pads[1]])
            return conv2d(padded, weight, strides=strides, dilations=dilations, groups=groups)
        paddings, algorithm = [0, 0], "SAME"
    geometry = {
        "strides": list(strides),
        "paddings": paddings,
        "dilations": list(dilations),
        "groups": groups,
    }
    return w.op("conv2d", [x, weight], y.type, padding_algorithm=algorithm, data_format="NCHW", **geometry)


@spells("pool2d")
def _pool2d(w: Writer, y: Value, x: Value, **attrs: Any) -> Any:
    """The primitive holds the output's size, so this looks for settings of Paddle's that give it."""
    window, strides, before = attrs["window"] or attrs["out"], list(attrs["strides"]), attrs["before"]
    if not attrs["window"] and attrs["kind"] == "max":
        # Paddle's pool2d gives wrong maxima when it is adaptive.
        return pool2d.decompose(x, **attrs)
    choices: list[dict[str, Any]] = [{"padding_algorithm": "SAME"}]
    if all(isinstance(size, int) for size in before):
        afters = (
            [before, *np.ndindex(window[0] + strides[0], window[1] + strides[1])]
            if attrs["window"]
            else [before]
        )
        choices[:0] = [
            {"paddings": _paddings(tuple(zip(before, after, strict=True))), "ceil_mode": ceil_mode}
            for after in afters
            for ceil_mode in (False, True)
        ]
    for choice in choices:
        settings = {"paddings": [0, 0], "ceil_mode": False, "padding_algorithm": "EXPLICIT", **choice}
        settings |= {"strides": strides, "exclusive": attrs["exclusive"], "pooling_type": attrs["kind"]}
        settings |= {"adaptive": not attrs["window"], "global_pooling": False, "data_format": "NCHW"}
        if _pools_as(x, window, settings, attrs):
            settings |= {key: ("i64", settings[key]) for key in ("strides", "paddings")}
            return w.op("pool2d", [x, w.vector(window)], y.type, **settings)
    return pool2d.decompose(x, **attrs)


def _pools_as(x: Value, window: Pair, settings: dict[str, Any], attrs: dict[str, Any]) -> bool:
    try:
        node = pool2d(Value(*x.type, name="x"), window, **settings).made_by(pool2d)
    except ValueError:
        return False
    return node is not None and node.attrs == attrs


@spells("draw")
def _draw(
    w: Writer, y: Value, *, kind: str, shape: Shape, dtype: DType, seed: int, bound: Dim, turn: int
) -> Any:
    attrs = {"dtype": dtype, "place": ANY_PLACE}
    if kind == "normal":
        return w.op("gaussian", [w.vector(shape)], y.type, mean=0.0, std=1.0, seed=seed, **attrs)
    if kind == "below" and isinstance(bound, int) and bound <= OPEN_END:
        return w.op("randint", [w.vector(shape)], y.type, low=0, high=bound, **attrs)
    element = dtype if kind == "unit" else float64
    limits = [scalar(w, limit, float32) for limit in (0, 1)]
    unit = w.op(
        "uniform",
        [w.vector(shape), *limits],
        TensorType(shape, element),
        seed=seed,
        **attrs | {"dtype": element},
    )
    if kind == "permutation":
        return w.op("argsort", [unit], [unit.type, y.type], axis=0, descending=False, stable=True)[1]
    return unit if kind == "unit" else cast(unit * cast(w.vector([bound]), float64), dtype)
