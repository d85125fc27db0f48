"""Pooling as layers."""

from typing import Any

from oarlock.paddle.api import public
from oarlock.paddle.nn.functional import pooling as F
from oarlock.paddle.nn.layer.applied import Applied, layer_of

_WINDOW = "kernel_size stride padding"
_AVERAGE = f"{_WINDOW} ceil_mode exclusive divisor_override data_format"
_FRACTIONAL = "output_size kernel_size random_u return_mask"


def _unpooling(rank: int) -> type[Applied]:
    def forward(self: Applied, x: Any, indices: Any, output_size: Any = None) -> Any:
        return Applied.forward(
            self, x, indices, **({} if output_size is None else {"output_size": output_size})
        )

    function = getattr(F, f"max_unpool{rank}d")
    layer = layer_of(f"MaxUnPool{rank}D", function, f"{_WINDOW} data_format output_size", "output_size")
    layer.forward = public(forward)  # type: ignore[method-assign]
    return layer


AvgPool1D = layer_of("AvgPool1D", F.avg_pool1d, f"{_WINDOW} exclusive ceil_mode", _WINDOW)
AvgPool2D = layer_of("AvgPool2D", F.avg_pool2d, _AVERAGE, _WINDOW)
AvgPool3D = layer_of("AvgPool3D", F.avg_pool3d, _AVERAGE, _WINDOW)
MaxPool1D = layer_of("MaxPool1D", F.max_pool1d, f"{_WINDOW} return_mask ceil_mode", _WINDOW)
MaxPool2D = layer_of("MaxPool2D", F.max_pool2d, f"{_WINDOW} return_mask ceil_mode data_format", _WINDOW)
MaxPool3D = layer_of("MaxPool3D", F.max_pool3d, f"{_WINDOW} return_mask ceil_mode data_format", _WINDOW)
LPPool1D = layer_of(
    "LPPool1D", F.lp_pool1d, f"norm_type {_WINDOW} ceil_mode data_format", f"norm_type {_WINDOW}"
)
LPPool2D = layer_of(
    "LPPool2D", F.lp_pool2d, f"norm_type {_WINDOW} ceil_mode data_format", f"norm_type {_WINDOW}"
)
AdaptiveAvgPool1D = layer_of("AdaptiveAvgPool1D", F.adaptive_avg_pool1d, "output_size")
AdaptiveAvgPool2D = layer_of(
    "AdaptiveAvgPool2D", F.adaptive_avg_pool2d, "output_size data_format", "output_size"
)
AdaptiveAvgPool3D = layer_of(
    "AdaptiveAvgPool3D", F.adaptive_avg_pool3d, "output_size data_format", "output_size"
)
AdaptiveMaxPool1D = layer_of("AdaptiveMaxPool1D", F.adaptive_max_pool1d, "output_size return_mask")
AdaptiveMaxPool2D = layer_of("AdaptiveMaxPool2D", F.adaptive_max_pool2d, "output_size return_mask")
AdaptiveMaxPool3D = layer_of("AdaptiveMaxPool3D", F.adaptive_max_pool3d, "output_size return_mask")
MaxUnPool1D, MaxUnPool2D, MaxUnPool3D = map(_unpooling, (1, 2, 3))
FractionalMaxPool2D = layer_of(
    "FractionalMaxPool2D", F.fractional_max_pool2d, _FRACTIONAL, "output_size return_mask"
)
FractionalMaxPool3D = layer_of(
    "FractionalMaxPool3D", F.fractional_max_pool3d, _FRACTIONAL, "output_size return_mask"
)
