"""Linear maps, tables, masks and padding."""

from __future__ import annotations

from typing import Any

from oarlock.errors import AssertedError
from oarlock.ir.dtypes import int64
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops import indexing, losses, sampling, selection
from oarlock.ops.arguments import Ints, Number, dims, ints, need_rank, one_dim
from oarlock.ops.creation import full, full_like, iota
from oarlock.ops.elementwise import cast, maximum, where
from oarlock.ops.linalg import matmul
from oarlock.ops.reductions import reduce_max, reduce_sum, vector_norm
from oarlock.ops.reshaping import reshape, transpose, unsqueeze
from oarlock.ops.steering import with_slope
from oarlock.paddle.api import api, public
from oarlock.paddle.nn.functional.geometry import FORMATS
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import overwrite
from oarlock.runtime.dispatch import apply

label_smooth = api(losses.label_smooth)


@api
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = matmul(x, weight)
    return product if bias is None else product + bias


@api
def bilinear(x1: Value, x2: Value, weight: Value, bias: Value | None = None) -> Value:
    for value, rank, what in ((x1, 2, "x1"), (x2, 2, "x2"), (weight, 3, "the weight")):
        need_rank(value, rank, what)
    y = transpose(reduce_sum(matmul(x1, weight) * x2, 2), (1, 0))
    return y if bias is None else y + bias


def _uses(x: Value, weight: Value) -> Value:
    """How often each row is named, as a column."""
    rows = reshape.to(x, (x.size, 1))
    counts = full((weight.shape[0], 1), 0, weight.dtype)
    return indexing.put_along_axis(counts, rows, full_like(rows, 1, weight.dtype), 0, "add")


def _renormed(x: Value, weight: Value, limit: float, p: float) -> Value:
    norms = vector_norm(weight, p, 1, True)
    return where((norms > limit) * (_uses(x, weight) > 0), weight * (limit / (norms + 1e-7)), weight)


@api
def _embedding(x: Value, weight: Value, padding_idx: int | None, by_frequency: bool) -> Value:
    if by_frequency:
        weight = with_slope(weight, weight, 1 / maximum(_uses(x, weight), 1))
    if padding_idx is None:
        return indexing.embedding(x, weight)
    (rows,) = ints(weight.shape[0])
    need(-rows <= padding_idx < rows, "padding_idx must lie in [{}, {}), got {}", -rows, rows, padding_idx)
    return indexing.embedding(x, weight, padding_idx % rows)


@public
def embedding(
    x: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Any:
    """`max_norm` shortens rows of the table itself. A sparse gradient is stored densely."""
    if sparse and scale_grad_by_freq:
        raise AttributeError("scale_grad_by_freq does not go with a sparse gradient")
    if max_norm:
        table = weight.detach() if isinstance(weight, Tensor) else weight
        overwrite(table, apply(_renormed, (x, table, max_norm, norm_type)))
    return _embedding(x, weight, padding_idx, scale_grad_by_freq, name=name)


@api
def one_hot(x: Value, num_classes: Ints = -1) -> Value:
    return selection.one_hot(x, reduce_max(x) + 1 if num_classes == -1 else num_classes)


@api
def sequence_mask(x: Value, maxlen: Ints | None = None, dtype: object = "int64") -> Value:
    lengths = cast(x, int64)
    longest = one_dim(reduce_max(lengths) if maxlen in (None, -1) else maxlen or 0, "maxlen")
    return cast(iota(length=longest) < unsqueeze(lengths, -1), dtype)


@api
def pad(
    x: Value,
    pad: Ints,
    mode: str = "constant",
    value: Number = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Value:
    """Pairs run from the last image axis back. Constant padding also takes pairs for any last axes, or for all."""
    modes, amounts = ("constant", "reflect", "replicate", "circular"), dims(pad)
    need(mode in modes, "the mode must be one of {}, got {}", modes, mode, error=AssertedError)
    pairs = list(zip(amounts[::2], amounts[1::2], strict=False))
    need(
        len(amounts) == 2 * len(pairs) <= 2 * x.ndim,
        "{} are not pairs for axes of shape {}",
        amounts,
        x.shape,
    )
    if mode == "constant" and len(pairs) != x.ndim - 2:
        axes = range(x.ndim)[:: 1 if len(pairs) == x.ndim and pad_from_left_axis else -1]
    else:
        formats = FORMATS.get(x.ndim - 2, ())
        data_format = (data_format or next(iter(formats), "")).upper()
        need(
            data_format in formats,
            "shape {} does not have format {}",
            x.shape,
            data_format,
            error=AssertedError,
        )
        need(len(pairs) == x.ndim - 2, "shape {} needs {} paddings, got {}", x.shape, 2 * x.ndim - 4, amounts)
        axes = range(x.ndim - 1 - data_format.endswith("C"), 0, -1)
    for axis, (before, after) in zip(axes, pairs, strict=False):
        x = sampling.extended(x, axis, before, after, mode, value)
    return x


def zeropad2d(x: Any, padding: Any, data_format: str = "NCHW", name: str | None = None) -> Any:
    return pad(x, padding, data_format=data_format, name=name)
