"""`paddle.incubate.nn`."""

from __future__ import annotations

from typing import Any

from oarlock.paddle.missing import lazily
from oarlock.paddle.nn.functional import linear
from oarlock.paddle.nn.layer.layers import Layer

__getattr__ = lazily(__name__)


class FusedLinear(Layer):
    """Every linear layer is fused here, so this one differs only in how it may hold its weight."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.transpose_weight, self.name = transpose_weight, name
        shape = [out_features, in_features] if transpose_weight else [in_features, out_features]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Any) -> Any:
        return linear(input, self.weight.T if self.transpose_weight else self.weight, self.bias)
