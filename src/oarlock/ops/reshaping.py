"""Operators that keep every element and change only how they are indexed."""

from __future__ import annotations

from functools import reduce

import numpy as np

from oarlock.ir.dims import Dim, Expr, Shape, maximum, product
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import assume, at_least, expect, need, premises, same
from oarlock.ops.arguments import Ints, dims, ints, need_choice, need_rank, with_dim, wrap_axes, wrap_axis
from oarlock.ops.base import Op
from oarlock.ops.samples import ANY, IMAGE, case, data
from oarlock.ops.spelling import Legacy, Pir, spelled

MAX_RANK = 16


class Reshape(Op):
    name = "reshape"
    spellings = (
        Legacy("reshape2 reshape", x="X", shape="*ShapeTensor Shape shape"),
        Pir("reshape", "x shape"),
    )
    moves_only = True
    samples = (case(IMAGE, [0, -1, 3]),)

    def __call__(self, x: Value, shape: Ints) -> Value:
        """0 copies the input's size on that axis, and -1 takes what is left."""
        asked = dims(shape)
        need(asked.count(-1) <= 1, "only one size may be -1, got {}", asked)
        wanted = list(asked)
        for axis, size in enumerate(asked):
            if size == 0 and x.size != 0:
                need(axis < x.ndim, "size 0 copies axis {}, which shape {} lacks", axis, x.shape)
                wanted[axis] = x.shape[axis]
        if -1 in wanted and x.size == 0 and 0 in wanted:
            # Any size would do, and Paddle takes the one that fits were the empty axes not there.
            have, rest = (product(size for size in sizes if size != 0) for sizes in (x.shape, wanted))
            need(same(have // -rest * -rest, have), "shape {} does not divide into {}", x.shape, asked)
            wanted[wanted.index(-1)] = have // -rest
        elif -1 in wanted:
            rest = -product(wanted)
            need(rest != 0, "-1 is ambiguous beside a size of 0 in {}", asked)
            need(same(x.size // rest * rest, x.size), "shape {} does not divide into {}", x.shape, asked)
            wanted[wanted.index(-1)] = x.size // rest
        return self.to(x, tuple(wanted))

    def to(self, x: Value, shape: Shape) -> Value:
        """Takes every size literally."""
        if inner := x.made_by(self):
            x = inner.inputs[0]
        return x if shape == x.shape else self.bind(x, shape=shape)

    def infer(self, x: Value, *, shape: Shape) -> TensorType:
        need_sizes(shape)
        need(same(product(shape), x.size), "shape {} has not as many elements as {}", shape, x.shape)
        return TensorType(shape, x.dtype)

    def ref(self, x: Array, *, shape: tuple[int, ...]) -> Array:
        return x.reshape(shape)

    def grad(self, g: Value, y: Value, x: Value, *, shape: Shape) -> Value:
        return self.to(g, x.shape)


class Transpose(Op):
    name = "transpose"
    spellings = (Legacy("transpose2 transpose", x="X", perm="axis"), Pir("transpose"))
    moves_only = True
    samples = (case(IMAGE, [2, 0, 3, 1]),)

    def __call__(self, x: Value, perm: Ints) -> Value:
        """A `perm` shorter than the rank permutes the leading axes and leaves the others unchanged."""
        order = wrap_axes(perm, x.ndim)
        if len(order) < x.ndim:
            message = "perm {} must be a permutation of all axes, or of the first {} axes, of shape {}"
            need(all(axis < len(order) for axis in order), message, order, len(order), x.shape)
            order += tuple(range(len(order), x.ndim))
        if inner := x.made_by(self):
            x, order = inner.inputs[0], tuple(inner.attrs["perm"][axis] for axis in order)
        return x if order == tuple(range(x.ndim)) else self.bind(x, perm=order)

    def infer(self, x: Value, *, perm: tuple[int, ...]) -> TensorType:
        return TensorType(tuple(x.shape[axis] for axis in perm), x.dtype)

    def ref(self, x: Array, *, perm: tuple[int, ...]) -> Array:
        return x.transpose(perm)

    def grad(self, g: Value, y: Value, x: Value, *, perm: tuple[int, ...]) -> Value:
        return self(g, [perm.index(axis) for axis in range(x.ndim)])


class Expand(Op):
    """Repeats the axes whose size is the number 1."""

    name = "expand"
    spellings = (
        Legacy("expand_v2", x="X", shape="Shape *expand_shapes_tensor shape"),
        Pir("expand", "x shape"),
    )
    moves_only = True
    samples = (case(data(3, 1), [2, -1, 5]),)

    def __call__(self, x: Value, shape: Ints) -> Value:
        asked = dims(shape)
        need(len(asked) >= x.ndim, "shape {} has fewer axes than the input's {}", asked, x.shape)
        need(-1 not in asked[: len(asked) - x.ndim], "a new axis cannot have size -1, got {}", asked)
        x = with_rank(x, len(asked))
        wanted = tuple(own if size == -1 else size for own, size in zip(x.shape, asked, strict=True))
        for axis, (own, size) in enumerate(zip(x.shape, wanted, strict=True)):
            if _may_stretch(own) or expect(same(own, size)):
                continue
            need(same(own, 1), "shape {} cannot be expanded to {}", x.shape, asked)
            x = reshape.to(x, with_dim(x.shape, axis, 1))
        wanted = tuple(size if _may_stretch(own) else own for own, size in zip(x.shape, wanted, strict=True))
        return x if wanted == x.shape else self.bind(x, shape=wanted)

    def infer(self, x: Value, *, shape: Shape) -> TensorType:
        need_sizes(shape)
        return TensorType(shape, x.dtype)

    def ref(self, x: Array, *, shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(x, shape)

    def grad(self, g: Value, y: Value, x: Value, *, shape: Shape) -> Value:
        return g


class DepthToSpace(Op):
    """Spreads the channels of [N, rows * columns * C, H, W] over blocks of pixels."""

    name = "depth_to_space"
    moves_only = True

    def infer(self, x: Value, *, block: tuple[int, int]) -> TensorType:
        n, c, h, w = x.shape
        return TensorType((n, c // (block[0] * block[1]), h * block[0], w * block[1]), x.dtype)

    def ref(self, x: Array, *, block: tuple[int, int]) -> Array:
        n, c, h, w = x.shape
        c //= block[0] * block[1]
        blocks = x.reshape(n, *block, c, h, w).transpose(0, 3, 4, 1, 5, 2)
        return blocks.reshape(n, c, h * block[0], w * block[1])

    def grad(self, g: Value, y: Value, x: Value, *, block: tuple[int, int]) -> Value:
        blocks = reshape.to(g, (*y.shape[:2], x.shape[2], block[0], x.shape[3], block[1]))
        return reshape.to(transpose(blocks, (0, 3, 5, 1, 2, 4)), x.shape)


reshape, transpose, expand, depth_to_space = Reshape(), Transpose(), Expand(), DepthToSpace()


def need_sizes(shape: Shape) -> None:
    need(len(shape) <= MAX_RANK, "a tensor may have at most {} axes, got {}", MAX_RANK, len(shape))
    for size in shape:
        need(at_least(size, 0), "sizes must not be negative, got {}", shape)


def with_rank(x: Value, rank: int) -> Value:
    return reshape.to(x, (1,) * (rank - x.ndim) + x.shape)


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shapes a vector to broadcast along one axis."""
    return reshape.to(vector, with_dim((1,) * rank, axis, vector.size))


def broadcast(*values: Value) -> list[Value]:
    return list(map(reshape.to, values, broadcast_shapes(*(value.shape for value in values))))


def _may_stretch(size: Dim) -> bool:
    """In an exported graph Paddle's operators find out, in each run, whether a size that varies is 1."""
    return size == 1 or (isinstance(size, Expr) and premises().final)


def broadcast_shapes(*shapes: Shape) -> list[Shape]:
    """Gives the shapes one rank. Each size then may stretch, or is guarded to be its axis's common size."""
    rank = max(map(len, shapes))
    aligned: list[list[Dim]] = [[*[1] * (rank - len(shape)), *shape] for shape in shapes]
    for axis in range(rank):
        sized = [shape for shape in aligned if not _may_stretch(shape[axis])]
        if all(assume(same(shape[axis], sized[0][axis])) for shape in sized):
            continue
        for shape in sized:
            if assume(same(shape[axis], 1), likely=False):
                shape[axis] = 1
        rest = [shape[axis] for shape in sized if shape[axis] != 1]
        for size in rest:
            need(same(size, rest[0]), "shapes {} do not broadcast together", shapes)
    return [tuple(shape) for shape in aligned]


def common_shape(*shapes: Shape) -> Shape:
    """The shape of a result whose operands went through `broadcast`. A number is preferred to a symbol."""
    return tuple(_common([size for size in sizes if size != 1]) for sizes in zip(*shapes, strict=True))


def _common(sizes: list[Dim]) -> Dim:
    first = min(sizes, key=lambda size: isinstance(size, Expr), default=1)
    return reduce(maximum, sizes) if isinstance(first, Expr) and premises().final else first


def channels_first(x: Value, data_format: str) -> Value:
    """Image operators are defined on NCHW. A back end lays the elements out as it likes."""
    need_rank(x, 4, "the input")
    need_choice(data_format, ("NCHW", "NHWC", "AnyLayout"), "the data format")
    return transpose(x, (0, 3, 1, 2)) if data_format == "NHWC" else x


def in_format(x: Value, data_format: str) -> Value:
    return transpose(x, (0, 2, 3, 1)) if data_format == "NHWC" else x


@spelled(Legacy("assign share_data", x="X"), Pir("assign share_data"), samples=ANY)
def assign(x: Value) -> Value:
    return x


@spelled(Legacy("flatten_contiguous_range", x="X"), Pir("flatten"), samples=[case(IMAGE, 1, 2)])
def flatten(x: Value, start_axis: int = 1, stop_axis: int = 1) -> Value:
    start, stop = wrap_axis(start_axis, x.ndim), wrap_axis(stop_axis, x.ndim) + 1
    need(start < stop, "start_axis {} must not come after stop_axis {}", start_axis, stop_axis)
    return reshape.to(x, (*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]))


@spelled(Legacy("flatten2 flatten", x="X"), samples=[case(IMAGE, 2)])
def flatten_to_matrix(x: Value, axis: int = 1) -> Value:
    need(0 <= axis <= x.ndim, "the axis must lie in [0, {}], got {}", x.ndim, axis)
    return reshape.to(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@spelled(
    Legacy("squeeze2 squeeze", x="X", axis="axes"),
    Pir("squeeze", "x axis"),
    samples=[case(data(1, 3, 1), [0, 1])],
)
def squeeze(x: Value, axis: Ints = ()) -> Value:
    """A named axis whose size is not 1 stays."""
    named = {wrap_axis(index, x.ndim) for index in ints(axis)}
    dropped = [
        (index in named or not named) and assume(same(size, 1), likely=bool(named))
        for index, size in enumerate(x.shape)
    ]
    return reshape.to(x, tuple(size for size, drop in zip(x.shape, dropped, strict=True) if not drop))


@spelled(
    Legacy("unsqueeze2 unsqueeze", x="X", axis="*AxesTensorList AxesTensor axes"),
    Pir("unsqueeze", "x axis"),
    samples=[case(data(3, 2), [0, -1])],
)
def unsqueeze(x: Value, axis: Ints) -> Value:
    """The axes go in one after another, each counted in the shape so far."""
    shape = list(x.shape)
    for index in ints(axis):
        shape.insert(wrap_axis(index, len(shape) + 1), 1)
    return reshape.to(x, tuple(shape))


@spelled(
    Legacy("expand_as_v2", x="X", y="Y"),
    Pir("expand_as", "x y"),
    samples=[case(data(3, 1), target_shape=[2, 3, 4])],
)
def expand_as(x: Value, y: Value | None = None, target_shape: Ints = ()) -> Value:
    return expand(x, target_shape if y is None else y.shape)


@spelled(
    Legacy("tile", x="X", repeat_times="RepeatTimes *repeat_times_tensor repeat_times"),
    Pir("tile", "x repeat_times"),
    samples=[case(data(3, 2), [2, 1, 3])],
)
def tile(x: Value, repeat_times: Ints) -> Value:
    times = dims(repeat_times)
    x = with_rank(x, len(times))
    for axis, count in enumerate(times, x.ndim - len(times)):
        if count != 1:
            spread = unsqueeze(x, axis)
            need(at_least(count, 0), "repeat_times must not be negative, got {}", times)
            repeated = expand(spread, with_dim(spread.shape, axis, count))
            x = reshape.to(repeated, with_dim(x.shape, axis, x.shape[axis] * count))
    return x


@spelled(Legacy("pixel_shuffle", x="X"), Pir("pixel_shuffle"), samples=[case(IMAGE, 2)])
def pixel_shuffle(x: Value, upscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    need(upscale_factor > 0, "upscale_factor must be positive, got {}", upscale_factor)
    x, area = channels_first(x, data_format), upscale_factor**2
    n, c, h, w = x.shape
    need(same(c % area, 0), "the {} channels must divide by upscale_factor squared, {}", c, area)
    by_position = transpose(reshape.to(x, (n, c // area, area, h, w)), (0, 2, 1, 3, 4))
    return in_format(
        depth_to_space(reshape.to(by_position, x.shape), block=(upscale_factor,) * 2), data_format
    )
