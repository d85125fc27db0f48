"""Convolutions as layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from oarlock.errors import AssertedError, InputError, OperandTypeError
from oarlock.ops.arguments import need_choice
from oarlock.paddle.api import public
from oarlock.paddle.nn.functional import conv
from oarlock.paddle.nn.functional.common import pad
from oarlock.paddle.nn.functional.geometry import FORMATS, each_axis, padded
from oarlock.paddle.nn.initializer import Normal
from oarlock.paddle.nn.layer.layers import Layer


class _ConvNd(Layer):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        weight_attr: Any,
        bias_attr: Any,
        data_format: str | None,
    ) -> None:
        super().__init__()
        if weight_attr is False:
            raise AssertedError("a convolution needs its weight, so weight_attr cannot be False")
        if groups < 1 or in_channels % groups:
            raise InputError(f"in_channels {in_channels} must divide by groups {groups}")
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._param_attr, self._bias_attr, self._padding = weight_attr, bias_attr, padding
        self._kernel_size = each_axis(kernel_size, self._rank, "kernel_size")
        self._stride = each_axis(stride, self._rank, "stride")
        self._dilation = each_axis(dilation, self._rank, "dilation")
        self._data_format = data_format or FORMATS[self._rank][0]
        self._padding_mode, self.output_padding = "zeros", 0
        padded(padding, self._rank, self._data_format)

    def _options(self) -> dict[str, Any]:
        geometry = {"stride": self._stride, "padding": self._padding, "dilation": self._dilation}
        return {**geometry, "groups": self._groups, "data_format": self._data_format}

    def extra_repr(self) -> str:
        ones = [1] * self._rank
        usual = {
            "stride": ones,
            "padding": 0,
            "padding_mode": "zeros",
            "output_padding": 0,
            "dilation": ones,
            "groups": 1,
        }
        own = self._options() | {"padding_mode": self._padding_mode, "output_padding": self.output_padding}
        unusual = "".join(f", {name}={own[name]}" for name in usual if own[name] != usual[name])
        sizes = f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}"
        return f"{sizes}{unusual}, data_format={self._data_format}"


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        *,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation, groups
        super().__init__(in_channels, out_channels, *geometry, weight_attr, bias and bias_attr, data_format)
        need_choice(padding_mode, ("zeros", "reflect", "replicate", "circular"), "padding_mode")
        if padding_mode != "zeros" and not isinstance(padding, int):
            raise OperandTypeError(
                f"padding_mode {padding_mode!r} takes one integer as padding, got {padding!r}"
            )
        self._padding_mode = padding_mode
        first_value = Normal(0.0, math.sqrt(2 / max(math.prod(self._kernel_size) * in_channels, 1)))
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, dtype, False, first_value, device)
        self.bias = self.create_parameter([out_channels], self._bias_attr, dtype, is_bias=True)

    @public
    def forward(self, x: Any) -> Any:
        options = self._options()
        if self._padding_mode != "zeros":
            x = pad(
                x,
                [options.pop("padding")] * 2 * self._rank,
                self._padding_mode,
                data_format=self._data_format,
            )
        return (conv.conv1d, conv.conv2d, conv.conv3d)[self._rank - 1](x, self.weight, self.bias, **options)


class _ConvTranspose(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation, groups
        super().__init__(in_channels, out_channels, *geometry, weight_attr, bias_attr, data_format)
        self.output_padding = output_padding
        self.weight = self.create_parameter(
            [in_channels, out_channels // groups, *self._kernel_size], weight_attr
        )
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Any, output_size: Any = None) -> Any:
        size = (
            {"output_padding": self.output_padding} if output_size is None else {"output_size": output_size}
        )
        function = (conv.conv1d_transpose, conv.conv2d_transpose, conv.conv3d_transpose)[self._rank - 1]
        return function(x, self.weight, self.bias, **size, **self._options())


class Conv1D(_Conv):
    _rank = 1


class Conv2D(_Conv):
    _rank = 2


class Conv3D(_Conv):
    _rank = 3


class Conv1DTranspose(_ConvTranspose):
    _rank = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """This one takes `groups` before `dilation`."""
        later = zip(("groups", "dilation", "weight_attr", "bias_attr", "data_format"), args[6:], strict=False)
        args, kwargs = args[:6], dict(later, **kwargs)
        super().__init__(*args, **kwargs)


class Conv2DTranspose(_ConvTranspose):
    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    _rank = 3
