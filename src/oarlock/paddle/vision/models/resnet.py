"""Residual networks (He et al., 2015), with their grouped and wide forms."""

from __future__ import annotations

from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle import nn
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.vision.models.parts import Classifier, variant

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class _Block(Layer):
    expansion: int

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: Any = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        steps = self._steps(planes, stride, int(planes * base_width / 64) * groups, groups, dilation)
        for number, (channels, window, options) in enumerate(steps, 1):
            self.add_sublayer(
                f"conv{number}", nn.Conv2D(inplanes, channels, window, bias_attr=False, **options)
            )
            self.add_sublayer(f"bn{number}", (norm_layer or nn.BatchNorm2D)(channels))
            inplanes = channels
        self.relu, self.downsample, self.stride, self._depth = nn.ReLU(), downsample, stride, len(steps)

    def _steps(self, planes: int, stride: int, width: int, groups: int, dilation: int) -> list[Any]:
        """Each convolution's filters, window and options."""
        raise NotImplementedError

    def forward(self, x: Any) -> Any:
        y = x
        for number in range(1, self._depth + 1):
            y = getattr(self, f"bn{number}")(
                getattr(self, f"conv{number}")(y if number == 1 else self.relu(y))
            )
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    expansion = 1

    def _steps(self, planes: int, stride: int, width: int, groups: int, dilation: int) -> list[Any]:
        if dilation > 1:
            raise UnsupportedError(f"BasicBlock has no dilation, got {dilation}")
        return [(planes, 3, {"padding": 1, "stride": stride}), (planes, 3, {"padding": 1})]


class BottleneckBlock(_Block):
    expansion = 4

    def _steps(self, planes: int, stride: int, width: int, groups: int, dilation: int) -> list[Any]:
        middle = {"padding": dilation, "stride": stride, "groups": groups, "dilation": dilation}
        return [(width, 1, {}), (width, 3, middle), (planes * self.expansion, 1, {})]


class ResNet(Classifier):
    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__(num_classes, with_pool)
        self.groups, self.base_width, self.inplanes = groups, width, 64
        self.conv1 = nn.Conv2D(3, 64, 7, stride=2, padding=3, bias_attr=False)
        self.bn1, self.relu, self.maxpool = nn.BatchNorm2D(64), nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        for index, count in enumerate(_BLOCKS[depth]):
            self.add_sublayer(
                f"layer{index + 1}", self._make_layer(block, 64 << index, count, 2 if index else 1)
            )
        self.end_with("avgpool", fc=lambda: nn.Linear(self.inplanes, num_classes))

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1) -> Any:
        given, self.inplanes, shortcut = self.inplanes, planes * block.expansion, None
        if stride != 1 or given != self.inplanes:
            projection = nn.Conv2D(given, self.inplanes, 1, stride=stride, bias_attr=False)
            shortcut = nn.Sequential(projection, nn.BatchNorm2D(self.inplanes))
        shared = {"groups": self.groups, "base_width": self.base_width}
        first = block(given, planes, stride, shortcut, **shared)
        return nn.Sequential(first, *(block(self.inplanes, planes, **shared) for _ in range(blocks - 1)))


resnet18, resnet34 = (variant(ResNet, BasicBlock, depth) for depth in (18, 34))
resnet50, resnet101, resnet152 = (variant(ResNet, BottleneckBlock, depth) for depth in (50, 101, 152))
wide_resnet50_2, wide_resnet101_2 = (variant(ResNet, BottleneckBlock, depth, 128) for depth in (50, 101))
resnext50_32x4d, resnext101_32x4d, resnext152_32x4d, resnext50_64x4d, resnext101_64x4d, resnext152_64x4d = (
    variant(ResNet, BottleneckBlock, depth, 4, groups=groups)
    for groups in (32, 64)
    for depth in (50, 101, 152)
)
