"""MobileNets (Howard et al., 2017 and 2019; Sandler et al., 2018) and ShuffleNet V2 (Ma et al., 2018)."""

from __future__ import annotations

from functools import partial
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.ops.arguments import need_choice
from oarlock.paddle import nn
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.tensor.manipulation import concat
from oarlock.paddle.vision.models.parts import Classifier, Wired, variant
from oarlock.paddle.vision.ops import ConvNormActivation as Unit


def _make_divisible(channels: float) -> int:
    """The nearest multiple of 8 that is not a tenth smaller."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * channels)


class _Residual(Wired):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


class MobileNetV1(Classifier):
    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.scale, channels = scale, int(32 * scale)
        self.conv1 = Unit(3, channels, stride=2)
        names = ["2_1", "2_2", "3_1", "3_2", "4_1", "4_2", *(f"5_{n}" for n in range(1, 7)), "6"]
        for name, width in zip(names, (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024), strict=True):
            depthwise = Unit(
                channels, channels, stride=2 if name in ("2_2", "3_2", "4_2", "5_6") else 1, groups=channels
            )
            pointwise = Unit(channels, channels := int(width * scale), 1)
            self.add_sublayer(f"conv{name}", Wired(_depthwise_conv=depthwise, _pointwise_conv=pointwise))
        self.end_with("pool2d_avg", fc=lambda: nn.Linear(channels, num_classes))


class MobileNetV2(Classifier):
    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        unit = partial(Unit, activation_layer=nn.ReLU6)
        channels, self.last_channel = _make_divisible(32 * scale), _make_divisible(1280 * max(1.0, scale))
        features: list[Layer] = [unit(3, channels, stride=2)]
        for width, count, first in (
            (16, 1, 1),
            (24, 2, 2),
            (32, 3, 2),
            (64, 4, 2),
            (96, 3, 1),
            (160, 3, 2),
            (320, 1, 1),
        ):
            for stride in (first, *[1] * (count - 1)):
                inner, out = channels * (1 if width == 16 else 6), _make_divisible(width * scale)
                steps = [unit(channels, inner, 1)] if inner != channels else []
                steps += [
                    unit(inner, inner, stride=stride, groups=inner),
                    nn.Conv2D(inner, out, 1, bias_attr=False),
                ]
                block = _Residual if (stride, out) == (1, channels) else Wired
                features.append(block(conv=nn.Sequential(*steps, nn.BatchNorm2D(channels := out))))
        self.features = nn.Sequential(*features, unit(channels, self.last_channel, 1))
        self.end_with(
            "pool2d_avg",
            classifier=lambda: nn.Sequential(nn.Dropout(0.2), nn.Linear(self.last_channel, num_classes)),
        )


class SqueezeExcitation(Wired):
    def __init__(self, channels: int) -> None:
        squeezed = _make_divisible(channels // 4)
        first, second = nn.Conv2D(channels, squeezed, 1), nn.Conv2D(squeezed, channels, 1)
        pool = nn.AdaptiveAvgPool2D(1)
        super().__init__(
            avgpool=pool, fc1=first, activation=nn.ReLU(), fc2=second, scale_activation=nn.Hardsigmoid()
        )

    def forward(self, x: Any) -> Any:
        return super().forward(x) * x


class _MobileNetV3(Classifier):
    _blocks: str
    """For each: the window, the inner and the outer channels, and s to halve, e to excite, h for hardswish."""
    _hidden: int

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        unit = partial(Unit, norm_layer=partial(nn.BatchNorm2D, epsilon=0.001, momentum=0.99))
        self.scale, self.last_channel = scale, _make_divisible(self._hidden * scale)
        self.conv = unit(3, channels := _make_divisible(16 * scale), stride=2, activation_layer=nn.Hardswish)
        self.blocks = nn.Sequential()
        for window, *widths, flags in (block.split(",") for block in self._blocks.split()):
            (inner, out), stride = (
                (_make_divisible(int(width) * scale) for width in widths),
                1 + ("s" in flags),
            )
            active = partial(unit, activation_layer=nn.Hardswish if "h" in flags else nn.ReLU)
            self.blocks.append(
                (_Residual if (stride, out) == (1, channels) else Wired)(
                    expand_conv=active(channels, inner, 1) if inner != channels else None,
                    bottleneck_conv=active(inner, inner, int(window), stride, groups=inner),
                    mid_se=SqueezeExcitation(inner) if "e" in flags else None,
                    linear_conv=unit(inner, channels := out, 1, activation_layer=None),
                )
            )
        self.lastconv = unit(channels, channels * 6, 1, activation_layer=nn.Hardswish)

        def head() -> Any:
            hidden = nn.Linear(channels * 6, self.last_channel)
            return nn.Sequential(
                hidden, nn.Hardswish(), nn.Dropout(0.2), nn.Linear(self.last_channel, num_classes)
            )

        self.end_with("avgpool", classifier=head)


class MobileNetV3Small(_MobileNetV3):
    _hidden = 1024
    _blocks = """3,16,16,se 3,72,24,s 3,88,24, 5,96,40,seh 5,240,40,eh 5,240,40,eh 5,120,48,eh 5,144,48,eh
        5,288,96,seh 5,576,96,eh 5,576,96,eh"""


class MobileNetV3Large(_MobileNetV3):
    _hidden = 1280
    _blocks = """3,16,16, 3,64,24,s 3,72,24, 5,72,40,se 5,120,40,e 5,120,40,e 3,240,80,sh 3,200,80,h 3,184,80,h
        3,184,80,h 3,480,112,eh 3,672,112,eh 5,672,160,seh 5,960,160,eh 5,960,160,eh"""


class _Shuffled(Wired):
    """With one branch, half of the channels pass it by."""

    def forward(self, x: Any) -> Any:
        if isinstance(self._wiring, tuple):
            return nn.functional.channel_shuffle(super().forward(x), 2)
        passing, changed = x.chunk(2, 1)
        return nn.functional.channel_shuffle(concat([passing, super().forward(changed)], 1), 2)


_SHUFFLED_WIDTHS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}


class ShuffleNetV2(Classifier):
    def __init__(
        self, scale: float = 1.0, act: str | None = "relu", num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__(num_classes, with_pool)
        if scale not in _SHUFFLED_WIDTHS:
            raise UnsupportedError(f"the scale must be one of {list(_SHUFFLED_WIDTHS)}, got {scale}")
        need_choice(act or "relu", ("relu", "swish"), "act")
        unit = partial(Unit, activation_layer=act and (nn.ReLU if act == "relu" else nn.Swish))

        def depthwise(channels: int, stride: int) -> Layer:
            return Unit(channels, channels, stride=stride, groups=channels, activation_layer=None)

        def branch(given: int, half: int, stride: int, suffix: str) -> dict[str, Layer]:
            steps = unit(given, half, 1), depthwise(half, stride), unit(half, half, 1)
            return {
                f"_conv_{name}{suffix}": step
                for name, step in zip(("pw", "dw", "linear"), steps, strict=True)
            }

        self.scale, (*widths, last), channels = scale, _SHUFFLED_WIDTHS[scale], 24
        self._conv1, self._max_pool = unit(3, channels, stride=2), nn.MaxPool2D(3, 2, 1)
        for stage, (width, count) in enumerate(zip(widths, (4, 8, 4), strict=True), 2):
            short = {"_conv_dw_1": depthwise(channels, 2), "_conv_linear_1": unit(channels, width // 2, 1)}
            long, channels = branch(channels, width // 2, 2, "_2"), width
            self.add_sublayer(f"{stage}_1", _Shuffled((list(short), list(long)), **short, **long))
            for number in range(2, count + 1):
                self.add_sublayer(f"{stage}_{number}", _Shuffled(**branch(width // 2, width // 2, 1, "")))
        self._last_conv = unit(channels, last, 1)
        self.end_with("_pool2d_avg", _fc=lambda: nn.Linear(last, num_classes))


mobilenet_v1, mobilenet_v2 = variant(MobileNetV1), variant(MobileNetV2)
mobilenet_v3_small, mobilenet_v3_large = variant(MobileNetV3Small), variant(MobileNetV3Large)
(
    shufflenet_v2_x0_25,
    shufflenet_v2_x0_33,
    shufflenet_v2_x0_5,
    shufflenet_v2_x1_0,
    shufflenet_v2_x1_5,
    shufflenet_v2_x2_0,
) = (variant(ShuffleNetV2, scale) for scale in _SHUFFLED_WIDTHS)
shufflenet_v2_swish = variant(ShuffleNetV2, 1.0, "swish")
