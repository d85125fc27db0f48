"""Linear maps, tables, dropout, padding and resizing as layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.errors import AssertedError, InputError
from oarlock.ir.graph import Value
from oarlock.ops.arguments import dims, wrap_axis
from oarlock.ops.reshaping import reshape
from oarlock.paddle.api import api, public
from oarlock.paddle.dtypes import get_default_dtype
from oarlock.paddle.nn.functional import common, distance, dropping, vision
from oarlock.paddle.nn.layer.applied import REQUIRED, Applied, layer_of
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.tensor.classes import Tensor


class Identity(Layer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Any) -> Any:
        return common.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = "in_features={}, out_features={}".format(*self.weight.shape)
        return f"{sizes}, dtype={self._dtype}" + (f", name={self.name}" if self.name else "")


class Bilinear(Layer):
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Any, x2: Any) -> Any:
        return common.bilinear(x1, x2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = "in1_features={1}, in2_features={2}, out_features={0}".format(*self.weight.shape)
        return f"{sizes}, dtype={self._dtype}"


class Embedding(Layer):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Any = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype() if dtype is None else dtype)
        shape = [num_embeddings, embedding_dim]
        if min(shape) <= 0 or not -num_embeddings <= (padding_idx or 0) < num_embeddings:
            raise InputError(
                f"the table must not be empty and must hold row {padding_idx}, got shape {shape}"
            )
        if _weight is not None and _weight.shape != shape:
            raise AssertedError(f"the weight must have shape {shape}, got {_weight.shape}")
        self._num_embeddings, self._embedding_dim, self._size = num_embeddings, embedding_dim, shape
        self.padding_idx, self._max_norm, self._norm_type = padding_idx, max_norm, norm_type
        self._sparse, self._scale_grad_by_freq = sparse, scale_grad_by_freq
        self.weight = (
            self.create_parameter(shape, weight_attr, dtype, device=device) if _weight is None else _weight
        )
        self.weight.has_sparse_gradient = sparse
        if _weight is not None or weight_attr is None:
            self.weight.stop_gradient = _freeze
        if padding_idx is not None and isinstance(self.weight, Tensor):
            self.weight.detach()[padding_idx] = 0

    @property
    def _padding_idx(self) -> int | None:
        return self.padding_idx

    @public
    def forward(self, x: Any) -> Any:
        options = self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq
        return common.embedding(x, self.weight, self.padding_idx, *options)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        options = f"sparse={self._sparse}, scale_grad_by_freq={self._scale_grad_by_freq}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}, {options}"


def _flatten(input: Any, start_axis: int = 1, stop_axis: int = -1) -> Any:
    return input.flatten(start_axis, stop_axis)


@api
def _unflatten(input: Value, axis: int, shape: Any) -> Value:
    at = wrap_axis(axis, input.ndim)
    return reshape(input, (*input.shape[:at], *dims(shape), *input.shape[at + 1 :]))


@public
def _pad(x: Any, padding: Any, mode: str = "constant", value: float = 0.0, data_format: str = "NCL") -> Any:
    sizes = [padding] * (2 * len(data_format) - 4) if isinstance(padding, int) else padding
    return common.pad(x, sizes, mode, value, data_format)


def _pads(kind: str, options: str, **changed: Any) -> Sequence[type[Layer]]:
    changed = {"mode": "constant", "value": 0.0} | changed
    return [
        layer_of(
            f"{kind}Pad{rank}D",
            _pad,
            f"padding {options} data_format",
            "padding mode value data_format",
            data_format=data_format,
            **changed,
        )
        for rank, data_format in enumerate(("NCL", "NCHW", "NCDHW"), 1)
    ]


Flatten = layer_of("Flatten", _flatten, "start_axis stop_axis", "")
Unflatten = layer_of("Unflatten", _unflatten, "axis shape")

Pad1D, Pad2D, Pad3D = _pads("", "mode value")
ZeroPad1D, ZeroPad2D, ZeroPad3D = _pads("Zero", "")
ConstantPad1D, ConstantPad2D, ConstantPad3D = _pads("Constant", "value", value=REQUIRED)
ReplicationPad1D, ReplicationPad2D, ReplicationPad3D = _pads("Replication", "", mode="replicate")
ReflectionPad1D, ReflectionPad2D, ReflectionPad3D = _pads("Reflection", "", mode="reflect")
CircularPad1D, CircularPad2D, CircularPad3D = _pads("Circular", "", mode="circular")

Dropout = layer_of("Dropout", dropping.dropout, "p inplace axis mode", "p axis mode inplace")
Dropout2D = layer_of("Dropout2D", dropping.dropout2d, "p data_format")
Dropout3D = layer_of("Dropout3D", dropping.dropout3d, "p data_format")
AlphaDropout = layer_of("AlphaDropout", dropping.alpha_dropout, "p")
FeatureAlphaDropout = layer_of("FeatureAlphaDropout", dropping.feature_alpha_dropout, "p")

CosineSimilarity = layer_of("CosineSimilarity", distance.cosine_similarity, "axis eps")
PairwiseDistance = layer_of("PairwiseDistance", distance.pairwise_distance, "p epsilon keepdim", "p")

_PATCHES = "kernel_sizes dilations paddings strides"
_SHOWN_PATCHES = " ".join(f"{name[:-1]}={name}" for name in _PATCHES.split())
Unfold = layer_of("Unfold", vision.unfold, _PATCHES, _SHOWN_PATCHES)
Fold = layer_of("Fold", vision.fold, f"output_sizes {_PATCHES}", _SHOWN_PATCHES)
PixelShuffle = layer_of("PixelShuffle", vision.pixel_shuffle, "upscale_factor data_format", "upscale_factor")
PixelUnshuffle = layer_of(
    "PixelUnshuffle", vision.pixel_unshuffle, "downscale_factor data_format", "downscale_factor"
)
ChannelShuffle = layer_of("ChannelShuffle", vision.channel_shuffle, "groups data_format", "groups")


def _resizing(name: str, options: str, more: str = "", **changed: Any) -> type[Layer]:
    def extra_repr(self: Applied) -> str:
        target = "size" if self.scale_factor is None else "scale_factor"
        return f"{target}={getattr(self, target)}, {Applied.extra_repr(self)}"

    layer = layer_of(name, vision.interpolate, f"size scale_factor {options} {more}", options, **changed)
    layer.extra_repr = extra_repr  # type: ignore[method-assign]
    return layer


Upsample = _resizing("Upsample", "mode align_corners align_mode data_format", "recompute_scale_factor")
UpsamplingNearest2D = _resizing("UpsamplingNearest2D", "data_format", data_format="NCHW")
UpsamplingBilinear2D = _resizing(
    "UpsamplingBilinear2D", "data_format", data_format="NCHW", mode="bilinear", align_corners=True
)
