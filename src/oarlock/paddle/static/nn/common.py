"""Layers as functions that make their parameters in the current program."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.ops.reshaping import flatten
from oarlock.paddle import nn
from oarlock.paddle.autograd import as_list
from oarlock.paddle.base import unique_name
from oarlock.paddle.checks import require, require_type
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.initializer import Constant, Normal
from oarlock.paddle.parameters import ParamAttr, new_parameter
from oarlock.paddle.static.programs import need_static_mode
from oarlock.paddle.tensor.classes import Variable
from oarlock.runtime.dispatch import apply


def _owner(kind: str, name: str | None, *inputs: Any) -> str:
    """What the parameters are named after."""
    need_static_mode(f"static.nn.{kind}")
    for x in inputs:
        require_type(f"{kind}'s input", x, Variable)
    return name or unique_name.generate(kind)


def _activated(y: Any, activation: str | None) -> Any:
    return y if activation is None else getattr(F, activation)(y)


def fc(
    x: Any, size: int, num_flatten_dims: int = 1, weight_attr: Any = None, bias_attr: Any = None,
    activation: str | None = None, name: str | None = None,
) -> Any:  # fmt: skip
    """The axes from `num_flatten_dims` on are the features. Several inputs each get a weight, and are added."""
    owner, products = _owner("fc", name, *as_list(x)), []
    attrs = weight_attr if isinstance(weight_attr, list | tuple) else [weight_attr] * len(as_list(x))
    for each, attr in zip(as_list(x), attrs, strict=True):
        first = each.ndim - 1 if num_flatten_dims == -1 else num_flatten_dims
        require(-1 not in each.shape[first:], "fc's features", "have fixed sizes", each.shape)
        weight = new_parameter(owner, [math.prod(each.shape[first:]), size], attr, each.dtype, False, None)
        products.append(
            (apply(flatten, (each, first, -1)) if first < each.ndim else each[..., None]) @ weight
        )
    y = sum(products[1:], products[0])
    bias = new_parameter(owner, [size], bias_attr, y.dtype, True, None)
    return _activated(y if bias is None else y + bias, activation)


def embedding(
    input: Any, size: Sequence[int], is_sparse: bool = False, is_distributed: bool = False,
    padding_idx: int | None = None, param_attr: Any = None, dtype: Any = "float32",
) -> Any:  # fmt: skip
    table = new_parameter(_owner("embedding", None, input), size, param_attr, dtype, False, None)
    return F.embedding(input, table, padding_idx)


def conv2d(
    input: Any, num_filters: int, filter_size: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int | None = None, param_attr: Any = None, bias_attr: Any = None, use_cudnn: bool = True,
    act: str | None = None, name: str | None = None, data_format: str = "NCHW",
) -> Any:  # fmt: skip
    owner, channels = _owner("conv2d", name, input), input.shape[-1 if data_format == "NHWC" else 1]
    window = [filter_size] * 2 if isinstance(filter_size, int) else list(filter_size)
    shape, first = (
        [num_filters, channels // (groups or 1), *window],
        Normal(0, (2 / channels / math.prod(window)) ** 0.5),
    )
    weight = new_parameter(owner, shape, param_attr, input.dtype, False, first)
    bias = new_parameter(owner, [num_filters], bias_attr, input.dtype, True, None)
    return _activated(F.conv2d(input, weight, bias, stride, padding, dilation, groups or 1, data_format), act)


def batch_norm(
    input: Any, act: str | None = None, is_test: bool = False, momentum: float = 0.9, epsilon: float = 1e-5,
    param_attr: Any = None, bias_attr: Any = None, data_layout: str = "NCHW", in_place: bool = False,
    name: str | None = None, moving_mean_name: str | None = None, moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True, use_global_stats: bool = False,
) -> Any:  # fmt: skip
    owner, shape = _owner("batch_norm", name, input), [input.shape[-1 if data_layout == "NHWC" else 1]]
    scale = new_parameter(owner, shape, param_attr, input.dtype, False, Constant(1))
    bias = new_parameter(owner, shape, bias_attr, input.dtype, True, None)
    mean, variance = (
        new_parameter(
            owner, shape, ParamAttr(own, Constant(first), trainable=False), input.dtype, False, None
        )
        for own, first in ((moving_mean_name, 0), (moving_variance_name, 1))
    )
    training = not (is_test or use_global_stats)
    return _activated(
        F.batch_norm(input, mean, variance, scale, bias, training, momentum, epsilon, data_layout), act
    )


def layer_norm(
    input: Any, scale: bool = True, shift: bool = True, begin_norm_axis: int = 1, epsilon: float = 1e-5,
    param_attr: Any = None, bias_attr: Any = None, act: str | None = None, name: str | None = None,
) -> Any:  # fmt: skip
    owner, shape = _owner("layer_norm", name, input), input.shape[begin_norm_axis:]
    weight = new_parameter(
        owner, [math.prod(shape)], bool(scale) and param_attr, input.dtype, False, Constant(1)
    )
    bias = new_parameter(owner, [math.prod(shape)], bool(shift) and bias_attr, input.dtype, True, None)
    return _activated(F.layer_norm(input, shape, weight, bias, epsilon), act)


def spectral_norm(
    weight: Any, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Any:
    _owner("spectral_norm", name, weight)
    return nn.SpectralNorm(weight.shape, dim, power_iters, eps, weight.dtype)(weight)
