"""Transforms as objects. Each draws from the generator that Paddle's does, and in its order, so seeds agree."""

from __future__ import annotations

import math
import numbers
import random
from collections.abc import Callable, Sequence
from types import GenericAlias
from typing import Any

import numpy as np

from oarlock import paddle as api
from oarlock.errors import AssertedError, InputError, OperandTypeError, UnsupportedError
from oarlock.paddle.checks import asserted, require, require_choice, require_type
from oarlock.paddle.vision.transforms import functional as F
from oarlock.runtime.static import StaticVariable

__all__ = [
    "BaseTransform", "BrightnessTransform", "CenterCrop", "ColorJitter", "Compose", "ContrastTransform", "Grayscale",
    "HueTransform", "Normalize", "Pad", "RandomAffine", "RandomCrop", "RandomErasing", "RandomHorizontalFlip",
    "RandomPerspective", "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip", "Resize",
    "SaturationTransform", "ToTensor", "Transpose",
]  # fmt: skip
paddle: Any = api
Keys = Sequence[str] | None
ATTEMPTS = 10
_WARPS = ("nearest", "bilinear", "bicubic")


def _pair(size: Any) -> Any:
    return (int(size),) * 2 if isinstance(size, int | float) else size


def _share(name: str, value: float) -> float:
    asserted(0 <= value <= 1, name, "lie in [0, 1]", value)
    return value


def _listed(name: str, value: Any, *lengths: int) -> Any:
    if value is not None:
        require_type(name, value, Sequence)
        require_choice(f"the length of {name}", len(value), lengths)
    return value


def _angles(name: str, value: Any, *lengths: int) -> Any:
    if not isinstance(value, int | float):
        return _listed(name, value, *lengths)
    require(value >= 0, name, "be at least 0", value)
    return -value, value


class Compose:
    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return "\n    ".join([f"{type(self).__name__}(", *map(str, self.transforms)]) + "\n)"


class BaseTransform:
    """Each part of a tuple goes to the `_apply_KEY` method of its key, after `_get_params` has seen them all."""

    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, keys: Keys = None) -> None:
        self.keys, self.params = ("image",) if keys is None else keys, None
        require_type("keys", self.keys, Sequence, error=InputError)
        for key in self.keys:
            require(hasattr(self, f"_apply_{key}"), "a key", "have an _apply_ method", key, UnsupportedError)

    def _get_params(self, inputs: Any) -> Any: ...

    def __call__(self, inputs: Any) -> Any:
        parts = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(parts)
        done = [getattr(self, f"_apply_{key}")(part) for key, part in zip(self.keys, parts, strict=False)]
        return done[0] if len(parts) == 1 else (*done, *parts[len(done) :])

    def _apply_image(self, img: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not transform this kind of data")

    _apply_boxes = _apply_mask = _apply_coords = _apply_image


class _Random(BaseTransform):
    def _get_params(self, inputs: Any) -> None:
        if isinstance(inputs[0], StaticVariable):
            raise UnsupportedError(
                f"{type(self).__name__} draws in Python, so a static program cannot hold it"
            )


class ToTensor(BaseTransform):
    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: Any) -> Any:
        return F.to_tensor(img, self.data_format)


class Resize(BaseTransform):
    def __init__(self, size: Any, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        asserted(isinstance(size, int) or np.shape(size) == (2,), "size", "be one or two integers", size)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    def __init__(self, size: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = _pair(size)

    def _apply_image(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class Normalize(BaseTransform):
    def __init__(
        self,
        mean: Any = 0.0,
        std: Any = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Keys = None,
    ) -> None:
        """As in Paddle, one number stands for three channels."""
        super().__init__(keys)
        self.mean, self.std = ([x] * 3 if isinstance(x, numbers.Number) else x for x in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, img: Any) -> Any:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


class Transpose(BaseTransform):
    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: Any) -> Any:
        return (img if paddle.is_tensor(img) else np.atleast_3d(img)).transpose(self.order)


class Pad(BaseTransform):
    def __init__(
        self, padding: Any, fill: Any = 0, padding_mode: str = "constant", keys: Keys = None
    ) -> None:
        super().__init__(keys)
        require_type("padding", padding, numbers.Number, list, tuple, error=AssertedError)
        require_type("fill", fill, numbers.Number, str, list, tuple, error=AssertedError)
        require_choice("padding_mode", padding_mode, F.PADDING_MODES, AssertedError)
        self.padding = padding if isinstance(padding, numbers.Number) else _listed("padding", padding, 2, 4)
        self.fill, self.padding_mode = fill, padding_mode

    def _apply_image(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Any) -> Any:
        return F.to_grayscale(img, self.num_output_channels)


class _Flip(_Random):
    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = _share("prob", prob)


class RandomHorizontalFlip(_Flip):
    def _apply_image(self, img: Any) -> Any:
        return F.hflip(img) if random.random() < self.prob else img


class RandomVerticalFlip(_Flip):
    def _apply_image(self, img: Any) -> Any:
        return F.vflip(img) if random.random() < self.prob else img


def _sides(area: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """Of a random rectangle. The first over the second lies within `ratio`."""
    drawn, aspect = np.random.uniform(scale[0], scale[1]) * area, math.exp(np.random.uniform(*np.log(ratio)))
    return round(math.sqrt(drawn * aspect)), round(math.sqrt(drawn / aspect))


class RandomResizedCrop(_Random):
    def __init__(
        self, size: Any, scale: Sequence[float] = (0.08, 1.0), ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear", keys: Keys = None,
    ) -> None:  # fmt: skip
        super().__init__(keys)
        asserted(
            scale[0] <= scale[1] and ratio[0] <= ratio[1], "scale and ratio", "each rise", (scale, ratio)
        )
        self.size, self.scale, self.ratio, self.interpolation = _pair(size), scale, ratio, interpolation

    def _dynamic_get_param(self, image: Any, attempts: int = ATTEMPTS) -> tuple[int, int, int, int]:
        rows, columns = F.size_of(image)
        for _ in range(attempts):
            width, height = _sides(rows * columns, self.scale, self.ratio)
            if 0 < width <= columns and 0 < height <= rows:
                return random.randint(0, rows - height), random.randint(0, columns - width), height, width
        height, width = min(rows, round(columns / self.ratio[0])), min(columns, round(rows * self.ratio[1]))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def _apply_image(self, img: Any) -> Any:
        return F.resize(F.crop(img, *self._dynamic_get_param(img)), self.size, self.interpolation)


class RandomCrop(_Random):
    def __init__(
        self, size: Any, padding: Any = None, pad_if_needed: bool = False, fill: Any = 0,
        padding_mode: str = "constant", keys: Keys = None,
    ) -> None:  # fmt: skip
        super().__init__(keys)
        self.size, self.padding, self.pad_if_needed = _pair(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _apply_image(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        lacking = np.maximum(np.subtract(self.size, F.size_of(img)), 0)
        if lacking.any():
            require(
                self.pad_if_needed,
                "the image",
                f"be at least {self.size} without pad_if_needed",
                F.size_of(img),
            )
            img = F.pad(img, lacking[::-1].tolist(), self.fill, self.padding_mode)
        spare = np.subtract(F.size_of(img), self.size).tolist()
        top, left = [random.randint(0, most) for most in spare] if any(spare) else spare
        return F.crop(img, top, left, *self.size)


class _Adjustment(_Random):
    """A number is a spread about the factor that changes nothing, and a pair is a range."""

    _what, _neutral, _limits = "", 1.0, (0.0, math.inf)

    def __init__(self, value: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        if isinstance(value, int | float):
            require(value >= 0, self._what, "be at least 0", value)
            value = [max(self._neutral - value, 0) if self._neutral else -value, self._neutral + value]
        else:
            require(np.shape(value) == (2,), self._what, "be one number or two", value, OperandTypeError)
            low, high = self._limits
            require(low <= value[0] <= value[1] <= high, self._what, f"rise within [{low}, {high}]", value)
        self.value = None if value[0] == value[1] == self._neutral else value

    def _apply_image(self, img: Any) -> Any:
        return getattr(F, f"adjust_{self._what}")(img, random.uniform(*self.value)) if self.value else img


class BrightnessTransform(_Adjustment):
    _what = "brightness"


class ContrastTransform(_Adjustment):
    _what = "contrast"


class SaturationTransform(_Adjustment):
    _what = "saturation"


class HueTransform(_Adjustment):
    _what, _neutral, _limits = "hue", 0.0, (-0.5, 0.5)


class ColorJitter(_Random):
    def __init__(
        self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast, self.saturation, self.hue = brightness, contrast, saturation, hue

    def _apply_image(self, img: Any) -> Any:
        kinds = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        steps = [kind(value) for kind in kinds if (value := getattr(self, kind._what)) is not None]
        random.shuffle(steps)
        return Compose(steps)(img)


class RandomRotation(_Random):
    def __init__(
        self, degrees: Any, interpolation: str = "nearest", expand: bool = False, center: Any = None, fill: Any = 0,
        keys: Keys = None,
    ) -> None:  # fmt: skip
        super().__init__(keys)
        self.degrees, self.interpolation, self.expand = _angles("degrees", degrees, 2), interpolation, expand
        self.center, self.fill = center, fill

    def _apply_image(self, img: Any) -> Any:
        return F.rotate(
            img, random.uniform(*self.degrees), self.interpolation, self.expand, self.center, self.fill
        )


class RandomAffine(_Random):
    def __init__(
        self, degrees: Any, translate: Any = None, scale: Any = None, shear: Any = None,
        interpolation: str = "nearest", fill: Any = 0, center: Any = None, keys: Keys = None,
    ) -> None:  # fmt: skip
        super().__init__(keys)
        self.degrees, self.shear = _angles("degrees", degrees, 2), _angles("shear", shear, 2, 4)
        self.translate, self.scale = _listed("translate", translate, 2), _listed("scale", scale, 2)
        require_choice("interpolation", interpolation, _WARPS, AssertedError)
        require(all(0 <= share <= 1 for share in translate or ()), "translate", "lie in [0, 1]", translate)
        require(all(factor > 0 for factor in scale or ()), "scale", "be positive", scale)
        require_type("fill", fill, Sequence, numbers.Number, type(None))
        self.interpolation, self.fill, self.center = interpolation, fill or 0, _listed("center", center, 2)

    def _apply_image(self, img: Any) -> Any:
        angle, reach = random.uniform(*self.degrees), np.multiply(self.translate or 0, F.size_of(img)[::-1])
        translate = [int(random.uniform(-most, most)) if self.translate else 0 for most in reach]
        scale = random.uniform(*self.scale) if self.scale else 1.0
        shear = [
            random.uniform(*limits) if (limits := (self.shear or ())[at : at + 2]) else 0 for at in (0, 2)
        ]
        return F.affine(img, angle, translate, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(_Random):
    def __init__(
        self, prob: float = 0.5, distortion_scale: float = 0.5, interpolation: str = "nearest", fill: Any = 0,
        keys: Keys = None,
    ) -> None:  # fmt: skip
        super().__init__(keys)
        require_choice("interpolation", interpolation, _WARPS, AssertedError)
        require_type("fill", fill, numbers.Number, str, list, tuple, error=AssertedError)
        self.prob, self.distortion_scale = _share("prob", prob), _share("distortion_scale", distortion_scale)
        self.interpolation, self.fill = interpolation, fill

    def get_params(self, width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The corners, clockwise from the top left, and where they move to."""

        def moved(side: int, far: int) -> int:
            reach = int(distortion_scale * (side // 2)) + 1
            return int(random.uniform(side - reach, side) if far else random.uniform(0, reach))

        corners = (0, 0), (1, 0), (1, 1), (0, 1)
        starts = [[right * (width - 1), low * (height - 1)] for right, low in corners]
        return starts, [[moved(width, right), moved(height, low)] for right, low in corners]

    def _apply_image(self, img: Any) -> Any:
        height, width = F.size_of(img)
        if random.random() >= self.prob:
            return img
        return F.perspective(
            img, *self.get_params(width, height, self.distortion_scale), self.interpolation, self.fill
        )


class RandomErasing(_Random):
    def __init__(
        self, prob: float = 0.5, scale: Sequence[float] = (0.02, 0.33), ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0, inplace: bool = False, keys: Keys = None,
    ) -> None:  # fmt: skip
        super().__init__(keys)
        asserted(np.ndim(scale) and 0 <= scale[0] <= scale[1] <= 1, "scale", "rise within [0, 1]", scale)
        asserted(np.ndim(ratio) and 0 <= ratio[0] <= ratio[1], "ratio", "rise from at least 0", ratio)
        require_type("value", value, numbers.Number, str, tuple, list, error=AssertedError)
        require(not isinstance(value, str) or value == "random", "value", "be numbers or 'random'", value)
        self.prob, self.scale, self.ratio, self.value, self.inplace = (
            _share("prob", prob),
            scale,
            ratio,
            value,
            inplace,
        )

    def _patch(self, img: Any, height: int, width: int) -> Any:
        if not paddle.is_tensor(img):
            noisy = self.value == "random"
            return (
                np.random.normal(size=(height, width, *np.shape(img)[2:])) * 255
                if noisy
                else np.array(self.value)
            )
        if self.value == "random":
            return paddle.normal(shape=[img.shape[-3], height, width]).astype(img.dtype)
        return paddle.to_tensor(np.reshape(self.value, (-1, 1, 1)), img.dtype)

    def _apply_image(self, img: Any) -> Any:
        require(np.size(self.value) in (1, 3), "value", "be one number or three", self.value)
        rows, columns = F.size_of(img)
        for _ in range(ATTEMPTS if random.random() < self.prob else 0):
            height, width = _sides(rows * columns, self.scale, self.ratio)
            if height < rows and width < columns:
                patch = self._patch(img, height, width)
                top, left = np.random.randint(rows - height + 1), np.random.randint(columns - width + 1)
                return F.erase(img, top, left, height, width, patch, self.inplace)
        return img
