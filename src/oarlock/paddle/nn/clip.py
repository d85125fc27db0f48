"""Limits on gradients, which an optimiser takes as `grad_clip`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.ops import elementwise, updates
from oarlock.paddle.autograd import no_grad
from oarlock.paddle.checks import asserted
from oarlock.runtime import eager, inplace
from oarlock.runtime.dispatch import apply

Pairs = Sequence[tuple[Any, Any]]


class ClipGradBase:
    """Takes pairs of a parameter and its gradient, and gives those that have a gradient, limited."""

    def __call__(self, params_grads: Pairs) -> Pairs:
        with no_grad():
            return self._dygraph_clip(params_grads)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        pairs = [(p, g) for p, g in params_grads if g is not None]
        limited = iter(self._limited([g for p, g in pairs if getattr(p, "need_clip", True)]))
        return [(p, next(limited) if getattr(p, "need_clip", True) else g) for p, g in pairs]

    def _limited(self, gradients: list[Any]) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define _dygraph_clip")


GradientClipBase = ClipGradBase


class ClipGradByValue(ClipGradBase):
    def __init__(self, max: float, min: float | None = None) -> None:
        asserted(min is not None or max > 0, "max", "be positive where there is no min", max)
        self.max, self.min = float(max), float(-max if min is None else min)

    def _limited(self, gradients: list[Any]) -> list[Any]:
        return [apply(elementwise.clip, (g, self.min, self.max)) for g in gradients]

    def __str__(self) -> str:
        return f"Clip Gradient By Value, min = {self.min:f}, max={self.max:f}"


def _shrinkage(gradients: list[Any], limit: float) -> Any:
    return apply(updates.shrinkage, ([apply(updates.squared_norm, (g,)) for g in gradients], limit))


def clip_by_norm(x: Any, max_norm: float, name: str | None = None) -> Any:
    return apply(updates.scaled, (x, _shrinkage([x], max_norm)))


class ClipGradByNorm(ClipGradBase):
    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = float(clip_norm)

    def _limited(self, gradients: list[Any]) -> list[Any]:
        return [clip_by_norm(g, self.clip_norm) for g in gradients]

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"


class ClipGradByGlobalNorm(ClipGradBase):
    """As in Paddle, it changes eager gradients in place. `group_name` and `auto_skip_clip` change no result."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        asserted(isinstance(auto_skip_clip, bool), "auto_skip_clip", "be a bool", auto_skip_clip)
        self.clip_norm, self.group_name, self.auto_skip_clip = float(clip_norm), group_name, auto_skip_clip

    def _limited(self, gradients: list[Any]) -> list[Any]:
        if not gradients:
            return []
        factor = _shrinkage(gradients, self.clip_norm)
        if not isinstance(factor, eager.EagerTensor):
            return [apply(updates.scaled, (g, factor)) for g in gradients]
        for g in gradients if factor._array != 1 else ():
            inplace.write(g, apply(updates.scaled, (g, factor)))
        return gradients

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"


GradientClipByValue, GradientClipByNorm, GradientClipByGlobalNorm = (
    ClipGradByValue,
    ClipGradByNorm,
    ClipGradByGlobalNorm,
)
