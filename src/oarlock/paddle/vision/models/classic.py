"""LeNet, AlexNet, VGG, SqueezeNet and DenseNet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.errors import AssertedError
from oarlock.paddle import nn
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.vision.models.parts import Classifier, Wired, dropout, uniform, variant


class LeNet(Classifier):
    def __init__(self, num_classes: int = 10) -> None:
        super().__init__(num_classes, with_pool=False)
        first, second = nn.Conv2D(1, 6, 3, padding=1), nn.Conv2D(6, 16, 5)
        self.features = nn.Sequential(
            first, nn.ReLU(), nn.MaxPool2D(2, 2), second, nn.ReLU(), nn.MaxPool2D(2, 2)
        )
        self.end_with(
            fc=lambda: nn.Sequential(nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, num_classes))
        )


class AlexNet(Classifier):
    def __init__(self, num_classes: int = 1000) -> None:
        super().__init__(num_classes, with_pool=False)

        def conv(given: int, out: int, window: int, stride: int = 1, padding: int = 1) -> Any:
            first = uniform(given * window**2)
            return nn.Conv2D(given, out, window, stride, padding, weight_attr=first, bias_attr=first)

        def pooled(*args: int) -> Layer:
            return Wired(_conv=conv(*args), relu=nn.ReLU(), _pool=nn.MaxPool2D(3, 2))

        def linear(given: int, out: int) -> Any:
            return lambda: nn.Linear(given, out, uniform(9216), uniform(9216))

        self._conv1, self._conv2 = pooled(3, 64, 11, 4, 2), pooled(64, 192, 5, 1, 2)
        self._conv3, self._relu3, self._conv4, self._relu4 = (
            conv(192, 384, 3),
            nn.ReLU(),
            conv(384, 256, 3),
            nn.ReLU(),
        )
        self._conv5 = pooled(256, 256, 3)
        first = {"_drop1": lambda: dropout(0.5), "_fc6": linear(9216, 4096), "_relu6": nn.ReLU}
        second = {"_drop2": lambda: dropout(0.5), "_fc7": linear(4096, 4096), "_relu7": nn.ReLU}
        self.end_with("", 1, **first, **second, _fc8=linear(4096, num_classes))


class VGG(Classifier):
    def __init__(self, features: Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.features = features

        def head() -> Any:
            hidden = (
                part for size in (512 * 49, 4096) for part in (nn.Linear(size, 4096), nn.ReLU(), nn.Dropout())
            )
            return nn.Sequential(*hidden, nn.Linear(4096, num_classes))

        self.end_with("avgpool", 7, classifier=head)


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> Layer:
    """VGG's features. A number is a convolution's width, and "M" a pooling."""
    layers, channels = [], 3
    for width in cfg:
        if width == "M":
            layers.append(nn.MaxPool2D(2, 2))
            continue
        layers.append(nn.Conv2D(channels, channels := int(width), 3, padding=1))
        layers += [nn.BatchNorm2D(channels), nn.ReLU()] if batch_norm else [nn.ReLU()]
    features: Layer = nn.Sequential(*layers)
    return features


def _vgg(counts: tuple[int, ...], batch_norm: bool = False, **kwargs: Any) -> Layer:
    stages = zip(counts, (64, 128, 256, 512, 512), strict=True)
    plan: list[Any] = [part for count, width in stages for part in (*[width] * count, "M")]
    return VGG(make_layers(plan, batch_norm), **kwargs)


class SqueezeNet(Layer):
    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        if version not in ("1.0", "1.1"):
            raise AssertedError(f"the version must be 1.0 or 1.1, got {version!r}")

        def conv(given: int, out: int, window: int = 1) -> Layer:
            return Wired(_conv=nn.Conv2D(given, out, window, padding=window // 2), relu=nn.ReLU())

        self.version, self.num_classes, self.with_pool = version, num_classes, with_pool
        self._conv = nn.Conv2D(3, 96, 7, 2) if version == "1.0" else nn.Conv2D(3, 64, 3, 2, 1)
        self._pool, channels = nn.MaxPool2D(3, 2), self._conv.weight.shape[0]
        for number, width in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 1):
            squeezed, channels = conv(channels, width), 8 * width
            paths = {"_conv_path1": conv(width, 4 * width), "_conv_path2": conv(width, 4 * width, 3)}
            self.add_sublayer(f"_conv{number}", Wired(["_conv", tuple(paths)], _conv=squeezed, **paths))
        self._drop, self._conv9 = dropout(0.5), nn.Conv2D(512, max(num_classes, 0), 1)

    def forward(self, inputs: Any) -> Any:
        x, pooled_before = (
            nn.functional.relu(self._conv(inputs)),
            (1, 4, 8) if self.version == "1.0" else (1, 3, 5),
        )
        for number in range(1, 9):
            x = getattr(self, f"_conv{number}")(self._pool(x) if number in pooled_before else x)
        if self.num_classes > 0:
            x = self._conv9(self._drop(x))
        return nn.functional.relu(x).mean([2, 3]) if self.with_pool else x


_DENSE_BLOCKS = {121: (24, 16), 161: (36, 24), 169: (32, 32), 201: (48, 32), 264: (64, 48)}
"""The layers in the last two blocks."""


class DenseNet(Classifier):
    def __init__(
        self,
        layers: int = 121,
        bn_size: int = 4,
        dropout: float = 0.0,
        num_classes: int = 1000,
        with_pool: bool = True,
    ) -> None:
        super().__init__(num_classes, with_pool)
        if layers not in _DENSE_BLOCKS:
            raise AssertedError(f"layers must be one of {list(_DENSE_BLOCKS)}, got {layers}")

        def conv(given: int, out: int, window: int = 1) -> Layer:
            norm = nn.BatchNorm(given, "relu")
            return Wired(
                _batch_norm=norm, _conv=nn.Conv2D(given, out, window, padding=window // 2, bias_attr=False)
            )

        growth = 48 if layers == 161 else 32
        stem = nn.Conv2D(3, channels := 2 * growth, 7, 2, 3, bias_attr=False)
        self.conv1_func, self.pool2d_max = (
            Wired(_conv=stem, _batch_norm=nn.BatchNorm(channels, "relu")),
            nn.MaxPool2D(3, 2, 1),
        )
        for stage, count in enumerate((6, 12, *_DENSE_BLOCKS[layers]), 2):
            block = self.add_sublayer(f"db_conv_{stage}", nn.Sequential())
            for number in range(1, count + 1):
                steps = {
                    "bn_ac_func1": conv(channels, bn_size * growth),
                    "bn_ac_func2": conv(bn_size * growth, growth, 3),
                }
                steps["dropout_func"] = nn.Dropout(dropout, mode="downscale_in_infer")
                block.add_sublayer(f"conv{stage}_{number}", Wired(([], list(steps)), **steps))
                channels += growth
            if stage < 5:
                narrowing = conv(channels, channels := channels // 2)
                self.add_sublayer(
                    f"tr_conv{stage}_blk", Wired(conv_ac_func=narrowing, pool2d_avg=nn.AvgPool2D(2))
                )
        self.batch_norm = nn.BatchNorm(channels, "relu")
        self.end_with("pool2d_avg", out=lambda: nn.Linear(channels, num_classes, uniform(channels)))


alexnet = variant(AlexNet)
vgg11, vgg13, vgg16, vgg19 = (
    variant(_vgg, (early, early, late, late, late)) for early, late in ((1, 2), (2, 2), (2, 3), (2, 4))
)
squeezenet1_0, squeezenet1_1 = variant(SqueezeNet, "1.0"), variant(SqueezeNet, "1.1")
densenet121, densenet161, densenet169, densenet201, densenet264 = (
    variant(DenseNet, n) for n in _DENSE_BLOCKS
)
