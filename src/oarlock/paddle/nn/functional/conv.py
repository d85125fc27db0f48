"""Convolutions in one, two and three dimensions."""

from __future__ import annotations

from typing import Any

from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops import conv, volumes
from oarlock.ops.arguments import dims, need_rank
from oarlock.ops.reshaping import along, squeeze, unsqueeze
from oarlock.paddle.api import Function, api
from oarlock.paddle.nn.functional.geometry import FORMATS, as_planar, padded, planar


def _convolved(
    operator: Function,
    rank: int,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    data_format: str,
    **options: Any,
) -> Value:
    need_rank(weight, rank + 2, "the filter")
    y = operator(
        as_planar(x, rank, data_format),
        unsqueeze(weight, 2) if rank == 1 else weight,
        strides=planar(stride, rank, "stride"),
        dilations=planar(dilation, rank, "dilation"),
        **padded(padding, rank, data_format),
        **options,
    )
    if bias is not None:
        y = y + along(bias, 1, y.ndim)
    return volumes.as_format(squeeze(y, 2) if rank == 1 else y, data_format)


def _forward(rank: int) -> Function:
    def convolve(
        x: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = FORMATS[rank][0],
    ) -> Value:
        operator = volumes.conv3d if rank == 3 else conv.conv2d
        return _convolved(
            operator, rank, x, weight, bias, stride, padding, dilation, data_format, groups=groups
        )

    convolve.__name__ = f"conv{rank}d"
    return api(convolve)


def _transposed(rank: int, *common: Any, output_padding: Any, output_size: Any, groups: int) -> Value:
    extra, size = (
        planar(output_padding, rank, "output_padding", 0),
        dims(() if output_size is None else output_size),
    )
    need(not (size and any(extra)), "give output_padding or output_size, not both")
    size = (1,) * (rank == 1) + size * (rank // len(size)) if size else ()
    operator = volumes.conv3d_transpose if rank == 3 else conv.conv2d_transpose
    return _convolved(operator, rank, *common, groups=groups, output_padding=extra, output_size=size)


def _backward(rank: int) -> Function:
    def convolve(
        x: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        output_size: Any = None,
        data_format: str = FORMATS[rank][0],
    ) -> Value:
        common = x, weight, bias, stride, padding, dilation, data_format
        return _transposed(
            rank, *common, output_padding=output_padding, output_size=output_size, groups=groups
        )

    convolve.__name__ = f"conv{rank}d_transpose"
    return api(convolve)


conv1d, conv2d, conv3d = map(_forward, (1, 2, 3))
conv1d_transpose, conv3d_transpose = map(_backward, (1, 3))


@api
def conv2d_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
) -> Value:
    """Unlike the other two, it takes `dilation` before `groups`."""
    common = x, weight, bias, stride, padding, dilation, data_format
    return _transposed(2, *common, output_padding=output_padding, output_size=output_size, groups=groups)
