"""GoogLeNet and Inception V3 (Szegedy et al., 2014 and 2015)."""

from __future__ import annotations

from typing import Any

from oarlock.paddle import nn
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.vision.models.parts import Classifier, Wired, dropout, uniform, variant
from oarlock.paddle.vision.ops import ConvNormActivation


def _conv(given: int, out: int, window: int = 1, stride: int = 1) -> Layer:
    return Wired(_conv=nn.Conv2D(given, out, window, stride, window // 2, bias_attr=False))


def _inception(
    given: int, one: int, to_three: int, three: int, to_five: int, five: int, pooled: int
) -> Layer:
    return Wired(
        [("_conv1", ["_conv3r", "_conv3"], ["_conv5r", "_conv5"], ["_pool", "_convprj"]), "relu"],
        _conv1=_conv(given, one),
        _conv3r=_conv(given, to_three),
        _conv3=_conv(to_three, three, 3),
        _conv5r=_conv(given, to_five),
        _conv5=_conv(to_five, five, 5),
        _pool=nn.MaxPool2D(3, 1, 1),
        _convprj=_conv(given, pooled),
        relu=nn.ReLU(),
    )


_INCEPTIONS = {
    "3a": (192, 64, 96, 128, 16, 32, 32),
    "3b": (256, 128, 128, 192, 32, 96, 64),
    "4a": (480, 192, 96, 208, 16, 48, 64),
    "4b": (512, 160, 112, 224, 24, 64, 64),
    "4c": (512, 128, 128, 256, 24, 64, 64),
    "4d": (512, 112, 144, 288, 32, 64, 64),
    "4e": (528, 256, 160, 320, 32, 128, 128),
    "5a": (832, 256, 160, 320, 32, 128, 128),
    "5b": (832, 384, 192, 384, 48, 128, 128),
}


class GoogLeNet(Layer):
    """It gives its result, and those of two heads on the way."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._conv, self._pool = _conv(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2 = _conv(64, 64), _conv(64, 192, 3)
        for name, sizes in _INCEPTIONS.items():
            self.add_sublayer(f"_ince{name}", _inception(*sizes))
        if num_classes > 0:
            self._drop, self._fc_out = dropout(0.4), nn.Linear(1024, num_classes, uniform(1024 / 3))
            for number, channels in ((1, 512), (2, 528)):
                self.add_sublayer(f"_conv_o{number}", _conv(channels, 128))
                self.add_sublayer(f"_fc_o{number}", nn.Linear(1152, 1024, uniform(2048 / 3)))
                self.add_sublayer(f"_drop_o{number}", dropout(0.7))
                self.add_sublayer(f"_out{number}", nn.Linear(1024, num_classes, uniform(1024 / 3)))

    def forward(self, inputs: Any) -> tuple[Any, Any, Any]:
        x, seen = self._conv_2(self._conv_1(self._pool(self._conv(inputs)))), {}
        for name in _INCEPTIONS:
            seen[name] = x = getattr(self, f"_ince{name}")(self._pool(x) if name.endswith("a") else x)
        first, second = seen["4a"], seen["4d"]
        if self.with_pool:
            x, first, second = (
                x.mean([2, 3], keepdim=True),
                *(nn.functional.avg_pool2d(y, 5, 3) for y in (first, second)),
            )
        if self.num_classes <= 0:
            return x, first, second
        x = self._fc_out(self._drop(x).flatten(1))
        first = self._out1(self._drop_o1(nn.functional.relu(self._fc_o1(self._conv_o1(first).flatten(1)))))
        return x, first, self._out2(self._drop_o2(self._fc_o2(self._conv_o2(second).flatten(1))))


HALVING = "halving"
"""In place of a window: one of 3, with a stride of 2. Any other keeps the image's size."""


def _unit(given: int, out: int, window: Any) -> Layer:
    if window == HALVING:
        return ConvNormActivation(given, out, 3, 2, 0)
    sides = (window, window) if isinstance(window, int) else window
    return ConvNormActivation(given, out, sides, padding=[side // 2 for side in sides])


def _block(given: int, pooled: int, **branches: list[Any]) -> Layer:
    """A step is its filters and its window, or a list of two, side by side.

    With no `pooled` channels, the pool halves the image.
    """
    layers: dict[str, Layer] = {}
    wiring: list[Any] = []
    for branch, steps in branches.items():
        wiring.append(names := [])
        channels = given
        for number, step in enumerate(steps, 1):
            name = f"branch{branch[1:]}" + (f"_{number}" if len(steps) > 1 else "")
            forks = (
                dict(zip((f"{name}a", f"{name}b"), step, strict=True))
                if isinstance(step, list)
                else {name: step}
            )
            layers |= {key: _unit(channels, *fork) for key, fork in forks.items()}
            names.append(tuple(forks) if len(forks) > 1 else name)
            channels = step[0]
    pool = {"branch_pool": nn.AvgPool2D(3, 1, 1, exclusive=False) if pooled else nn.MaxPool2D(3, 2)}
    pool |= {"branch_pool_conv": _unit(given, pooled, 1)} if pooled else {}
    return Wired((*wiring, list(pool)), **layers, **pool)


class InceptionV3(Classifier):
    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.inception_stem = Wired(
            conv_1a_3x3=_unit(3, 32, HALVING),
            conv_2a_3x3=ConvNormActivation(32, 32, padding=0),
            conv_2b_3x3=_unit(32, 64, 3),
            max_pool=nn.MaxPool2D(3, 2),
            conv_3b_1x1=_unit(64, 80, 1),
            conv_4a_3x3=ConvNormActivation(80, 192, padding=0),
            last_pool=nn.MaxPool2D(3, 2),
        )
        self.inception_block_list = blocks = nn.Sequential()
        wide, tall, fork = (1, 7), (7, 1), [(384, (1, 3)), (384, (3, 1))]
        for given, pooled in ((192, 32), (256, 64), (288, 64)):
            blocks.append(
                _block(
                    given,
                    pooled,
                    _1x1=[(64, 1)],
                    _5x5=[(48, 1), (64, 5)],
                    _3x3dbl=[(64, 1), (96, 3), (96, 3)],
                )
            )
        blocks.append(_block(288, 0, _3x3=[(384, HALVING)], _3x3dbl=[(64, 1), (96, 3), (96, HALVING)]))
        for n in (128, 160, 160, 192):
            once, twice = (
                [(n, 1), (n, wide), (192, tall)],
                [(n, 1), (n, tall), (n, wide), (n, tall), (192, wide)],
            )
            blocks.append(_block(768, 192, _1x1=[(192, 1)], _7x7=once, _7x7dbl=twice))
        long = [(192, window) for window in (1, wide, tall, HALVING)]
        blocks.append(_block(768, 0, _3x3=[(192, 1), (320, HALVING)], _7x7x3=long))
        for given in (1280, 2048):
            blocks.append(
                _block(given, 192, _1x1=[(320, 1)], _3x3=[(384, 1), fork], _3x3dbl=[(448, 1), (384, 3), fork])
            )
        self.end_with(
            "avg_pool", dropout=lambda: dropout(0.2), fc=lambda: nn.Linear(2048, num_classes, uniform(2048))
        )


googlenet, inception_v3 = variant(GoogLeNet), variant(InceptionV3)
