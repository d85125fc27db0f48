"""What the image classifiers share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle import nn
from oarlock.paddle.nn.initializer import Uniform
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.tensor.manipulation import concat


class Wired(Layer):
    """Named layers, which run in order unless `wiring` says otherwise.

    In it, a list runs its parts one after another, and a tuple side by side, joining their channels.
    """

    def __init__(self, wiring: Any = None, /, **layers: Layer | None) -> None:
        super().__init__()
        self._sub_layers.update({name: layer for name, layer in layers.items() if layer is not None})
        self._wiring = wiring or list(self._sub_layers)

    def forward(self, x: Any) -> Any:
        return _run(self, self._wiring, x)


def _run(owner: Layer, wiring: Any, x: Any) -> Any:
    if isinstance(wiring, str):
        return getattr(owner, wiring)(x)
    if isinstance(wiring, tuple):
        return concat([_run(owner, branch, x) for branch in wiring], 1)
    for step in wiring:
        x = _run(owner, step, x)
    return x


class Classifier(Layer):
    """Its layers in order, then a pool if `with_pool`, then a head if there are classes."""

    def __init__(self, num_classes: int, with_pool: bool) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool

    def end_with(self, pool: str = "", size: int = 1, **head: Callable[[], Layer]) -> None:
        """The names are those that Paddle's checkpoints use."""
        if self.with_pool:
            self.add_sublayer(pool, nn.AdaptiveAvgPool2D(size))
        self._body, self._head = list(self._sub_layers), list(head) if self.num_classes > 0 else []
        for name in self._head:
            self.add_sublayer(name, head[name]())

    def forward(self, x: Any) -> Any:
        x = _run(self, self._body, x)
        return _run(self, self._head, x.flatten(1)) if self._head else x


def dropout(p: float) -> Any:
    return nn.Dropout(p, mode="downscale_in_infer")


def uniform(fan: float) -> Uniform:
    return Uniform(-(fan**-0.5), fan**-0.5)


def variant(model: Callable[..., Layer], *args: Any, **fixed: Any) -> Callable[..., Any]:
    def build(pretrained: bool = False, *more: Any, **kwargs: Any) -> Layer:
        if pretrained:
            raise UnsupportedError(
                "Oarlock downloads no weights; load Paddle's file with model.set_state_dict(paddle.load(path))"
            )
        return model(*args, *more, **fixed, **kwargs)

    return build
