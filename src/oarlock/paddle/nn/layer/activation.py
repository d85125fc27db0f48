"""Activations as layers."""

from __future__ import annotations

from typing import Any

from oarlock.errors import AssertedError
from oarlock.paddle.nn.functional import activation as F
from oarlock.paddle.nn.initializer import Constant
from oarlock.paddle.nn.layer.applied import layer_of
from oarlock.paddle.nn.layer.layers import Layer

CELU = layer_of("CELU", F.celu, "alpha")
ELU = layer_of("ELU", F.elu, "alpha")
GELU = layer_of("GELU", F.gelu, "approximate")
GLU = layer_of("GLU", F.glu, "axis")
Hardshrink = layer_of("Hardshrink", F.hardshrink, "threshold")
Hardsigmoid = layer_of("Hardsigmoid", F.hardsigmoid)
Hardswish = layer_of("Hardswish", F.hardswish)
Hardtanh = layer_of("Hardtanh", F.hardtanh, "min max")
LeakyReLU = layer_of("LeakyReLU", F.leaky_relu, "negative_slope")
LogSigmoid = layer_of("LogSigmoid", F.log_sigmoid)
LogSoftmax = layer_of("LogSoftmax", F.log_softmax, "axis")
Maxout = layer_of("Maxout", F.maxout, "groups axis")
Mish = layer_of("Mish", F.mish)
RReLU = layer_of("RReLU", F.rrelu, "lower upper", "lower upper training dtype")
ReLU = layer_of("ReLU", F.relu)
ReLU6 = layer_of("ReLU6", F.relu6)
SELU = layer_of("SELU", F.selu, "scale alpha", "scale:.16f alpha:.16f")
Sigmoid = layer_of("Sigmoid", F.sigmoid)
Silu = SiLU = layer_of("Silu", F.silu, "inplace", "")
Softmax = layer_of("Softmax", F.softmax, "axis")
Softplus = layer_of("Softplus", F.softplus, "beta threshold")
Softshrink = layer_of("Softshrink", F.softshrink, "threshold")
Softsign = layer_of("Softsign", F.softsign)
Swish = layer_of("Swish", F.swish)
Tanh = layer_of("Tanh", F.tanh)
Tanhshrink = layer_of("Tanhshrink", F.tanhshrink)
ThresholdedReLU = layer_of("ThresholdedReLU", F.thresholded_relu, "threshold value")


class Softmax2D(Layer):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Any) -> Any:
        if x.ndim not in (3, 4):
            raise AssertedError(f"Softmax2D takes 3 or 4 axes, got shape {x.shape}")
        return F.softmax(x, -3)


class PReLU(Layer):
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_parameters, self._data_format, self._init = num_parameters, data_format, init
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Any) -> Any:
        return F.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        shown = f"num_parameters={self._num_parameters}, data_format={self._data_format}"
        return f"{shown}, init={self._init}, dtype={self._dtype}"
