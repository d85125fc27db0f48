"""`paddle.regularizer`: penalties on a parameter's size, which an optimiser adds to its gradient."""

from __future__ import annotations

from typing import Any

from oarlock.errors import AssertedError
from oarlock.ops.updates import penalty
from oarlock.paddle.missing import lazily
from oarlock.runtime.dispatch import apply


class WeightDecayRegularizer:
    def __call__(self, param: Any, grad: Any, block: Any = None) -> Any:
        """What is added to the gradient."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class _Decay(WeightDecayRegularizer):
    def __init__(self, coeff: float = 0.0) -> None:
        if coeff is None:
            raise AssertedError("coeff must be a number, got None")
        self._coeff = coeff

    def strengths(self) -> tuple[float, float]:
        """Of the L1 and the L2 penalty."""
        return (self._coeff, 0.0) if isinstance(self, L1Decay) else (0.0, self._coeff)

    def __call__(self, param: Any, grad: Any, block: Any = None) -> Any:
        return apply(penalty, (param, *self.strengths()))

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(_Decay):
    """Adds coeff * sign(parameter)."""


class L2Decay(_Decay):
    """Adds coeff * parameter."""


__getattr__ = lazily(__name__)
