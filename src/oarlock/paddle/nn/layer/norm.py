"""Normalisations as layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from oarlock.errors import AssertedError, InputError, UnsupportedError
from oarlock.ir.dtypes import as_dtype, working
from oarlock.ops.arguments import need_choice
from oarlock.paddle.api import public
from oarlock.paddle.distributed import get_world_size
from oarlock.paddle.dtypes import float_or
from oarlock.paddle.nn import functional
from oarlock.paddle.nn.functional import norm
from oarlock.paddle.nn.functional.geometry import layout_of
from oarlock.paddle.nn.initializer import Constant, Normal
from oarlock.paddle.nn.layer.applied import layer_of
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.parameters import ParamAttr


class _Affine(Layer):
    """It scales and shifts what it has normalised."""

    _ranks: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)

    def _affine(self, size: int, weight_attr: Any, bias_attr: Any, device: Any = None) -> tuple[Any, Any]:
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        weight = self.create_parameter([size], weight_attr, self._dtype, False, Constant(1.0), device)
        return weight, self.create_parameter([size], bias_attr, self._dtype, is_bias=True)

    def _check_input_dim(self, input: Any) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise InputError(f"{type(self).__name__} takes {ranks} axes, got shape {input.shape}")


class _Tracking(_Affine):
    """It keeps a running mean and variance, as parameters that are not trained."""

    def _track(self, size: int, names: tuple[str | None, str | None], averaged: bool = True) -> None:
        self._mean, self._variance = (
            self.create_parameter(
                [size],
                ParamAttr(name, Constant(first), trainable=False, do_model_average=averaged),
                self._dtype,
            )
            for name, first in zip(names, (0.0, 1.0), strict=True)
        )


class _BatchNormBase(_Tracking):
    _formats: ClassVar[tuple[str, ...]] = ("NCHW", "NHWC", "NC", "NCL", "NLC", "NCDHW", "NDHWC")

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=working(float_or(None)).name)
        self._num_features, self._momentum, self._epsilon, self._name = num_features, momentum, epsilon, name
        self._data_format, self._use_global_stats = data_format or self._formats[0], use_global_stats
        self.weight, self.bias = self._affine(num_features, weight_attr, bias_attr)
        self._track(num_features, (name and f"{name}_mean", name and f"{name}_variance"))

    def forward(self, input: Any) -> Any:
        need_choice(self._data_format, self._formats, "the data format")
        self._check_input_dim(input)
        options = self.training, self._momentum, self._epsilon, self._data_format, self._use_global_stats
        return norm.batch_norm(input, self._mean, self._variance, self.weight, self.bias, *options)

    def extra_repr(self) -> str:
        shown = f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"
        shown += "" if self._data_format == "NCHW" else f", data_format={self._data_format}"
        return shown + (f", name={self._name}" if self._name else "")


class BatchNorm1D(_BatchNormBase):
    _ranks, _formats = (2, 3), ("NCL", "NC", "NLC", "NCHW", "NHWC")


class BatchNorm2D(_BatchNormBase):
    _ranks, _formats = (4,), ("NCHW", "NHWC")


class BatchNorm3D(_BatchNormBase):
    _ranks, _formats = (5,), ("NCDHW", "NDHWC", "NCHW", "NHWC")


class SyncBatchNorm(_BatchNormBase):
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        attrs = (ParamAttr(trainable=False) if attr is False else attr for attr in (weight_attr, bias_attr))
        super().__init__(num_features, momentum, epsilon, next(attrs), next(attrs), data_format, None, name)

    def forward(self, x: Any) -> Any:
        if not self.training or get_world_size() == 1:
            return super().forward(x)
        from oarlock.paddle.distributed.parallel import synced_batch_norm

        return synced_batch_norm(self, x)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Any) -> Any:
        """The new layers hold the old ones' parameters."""
        for name, child in list(layer.named_children()):
            layer.add_sublayer(name, cls.convert_sync_batchnorm(child))
        if not isinstance(layer, _BatchNormBase):
            return layer
        synced = cls(layer._num_features, layer._momentum, layer._epsilon, False, False, layer._data_format)
        synced._parameters.update(layer.named_parameters(include_sublayers=False))
        synced._sub_layers.update(layer._sub_layers)
        return synced


class BatchNorm(_Tracking):
    """The older form, which can end in an activation."""

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__(dtype=working(as_dtype(dtype)).name)
        self._act, self._momentum, self._epsilon, self._data_layout = act, momentum, epsilon, data_layout
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics
        self.weight, self.bias = self._affine(num_channels, param_attr, bias_attr)
        self._track(num_channels, (moving_mean_name, moving_variance_name), do_model_average_for_mean_and_var)
        self.training = not is_test

    def forward(self, input: Any) -> Any:
        use_global_stats = self._use_global_stats or (False if self._trainable_statistics else None)
        options = self.training, self._momentum, self._epsilon, self._data_layout, use_global_stats
        y = norm.batch_norm(input, self._mean, self._variance, self.weight, self.bias, *options)
        return y if self._act is None else _activation(self._act)(y)


def _activation(name: str) -> Any:
    """By its operator's name, and with that operator's defaults."""
    older = {
        "hard_swish": functional.hardswish,
        "hard_sigmoid": lambda x: functional.hardsigmoid(x, 0.2),
        "leaky_relu": lambda x: functional.leaky_relu(x, 0.02),
    }
    if name not in older and not hasattr(functional, name):
        raise UnsupportedError(f"Oarlock does not have the activation {name!r}")
    return older.get(name) or getattr(functional, name)


class LayerNorm(_Affine):
    @public
    def __init__(
        self,
        normalized_shape: Any,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=float_or(dtype).name)
        self._normalized_shape = (
            list(normalized_shape) if hasattr(normalized_shape, "__len__") else [normalized_shape]
        )
        self._epsilon = epsilon
        attrs: tuple[Any, Any] = (weight_attr, bias and bias_attr) if elementwise_affine else (False, False)
        self.weight, self.bias = self._affine(math.prod(self._normalized_shape), *attrs, device)

    def forward(self, input: Any) -> Any:
        return norm.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class GroupNorm(_Affine):
    @public
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
        *,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=float_or(dtype).name)
        self._num_groups, self._num_channels, self._epsilon = num_groups, num_channels, epsilon
        self._data_format = layout_of(data_format)
        attrs: tuple[Any, Any] = (weight_attr, bias_attr) if affine else (False, False)
        self.weight, self.bias = self._affine(num_channels, *attrs, device)
        for parameter in self.parameters():
            parameter.stop_gradient = parameter.optimize_attr["learning_rate"] == 0

    def forward(self, input: Any) -> Any:
        return norm.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}, epsilon={self._epsilon}"


class _InstanceNormBase(_Affine):
    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=float_or(None).name)
        if (weight_attr is False) != (bias_attr is False):
            raise AssertedError("weight_attr and bias_attr must both be False, or neither")
        self._num_features, self._epsilon, self._data_format = num_features, epsilon, data_format
        self.scale, self.bias = self._affine(num_features, weight_attr, bias_attr)

    def forward(self, input: Any) -> Any:
        self._check_input_dim(input)
        return norm.instance_norm(
            input, weight=self.scale, bias=self.bias, eps=self._epsilon, data_format=self._data_format
        )

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNormBase):
    _ranks = (2, 3)


class InstanceNorm2D(_InstanceNormBase):
    _ranks = (4,)


class InstanceNorm3D(_InstanceNormBase):
    _ranks = (5,)


class SpectralNorm(Layer):
    def __init__(
        self,
        weight_shape: Any,
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        size = math.prod(weight_shape)
        if size <= 0 or dim >= len(weight_shape):
            raise AssertedError(f"the shape must not be empty and must have axis {dim}, got {weight_shape}")
        self._dim, self._power_iters, self._eps = dim, power_iters, eps
        self.weight_u, self.weight_v = (
            self.create_parameter([length], ParamAttr(trainable=False), dtype, default_initializer=Normal())
            for length in (weight_shape[dim], size // weight_shape[dim])
        )

    def forward(self, x: Any) -> Any:
        return norm.spectral_norm(x, self.weight_u, self.weight_v, self._dim, self._power_iters, self._eps)


LocalResponseNorm = layer_of("LocalResponseNorm", norm.local_response_norm, "size alpha beta k data_format")
