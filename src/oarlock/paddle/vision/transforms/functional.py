"""Changes to a Pillow image, an array (height, width, channels) or a tensor (channels, height, width).

This module checks the arguments. Each kind of image has a module that does the work with the library that Paddle
uses for it, since the three round differently.
"""

from __future__ import annotations

import importlib
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, OperandTypeError
from oarlock.paddle.checks import require, require_choice, require_type
from oarlock.paddle.tensor import creation
from oarlock.runtime.dispatch import is_tensor as _is_tensor_image

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "affine", "center_crop", "crop",
    "erase", "hflip", "normalize", "pad", "perspective", "resize", "rotate", "to_grayscale", "to_tensor", "vflip",
]  # fmt: skip
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def _is_pil_image(img: Any) -> bool:
    return "PIL.Image" in sys.modules and isinstance(img, sys.modules["PIL.Image"].Image)


def _is_numpy_image(img: Any) -> bool:
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def _kind(img: Any) -> str:
    if _is_tensor_image(img):
        require(img.ndim in (3, 4), "an image tensor", "have 3 or 4 axes", img.shape, RuntimeError)
        return "tensor"
    known = _is_pil_image(img) or _is_numpy_image(img)
    require(
        known,
        "an image",
        "be a Pillow image, a tensor, or an array of 2 or 3 axes",
        type(img),
        OperandTypeError,
    )
    return "pil" if _is_pil_image(img) else "cv2"


def _for(img: Any) -> Any:
    return importlib.import_module(f"{__name__}_{_kind(img)}")


def size_of(img: Any) -> tuple[int, int]:
    """Height and width."""
    kind = _kind(img)
    height, width = img.size[::-1] if kind == "pil" else img.shape[:2] if kind == "cv2" else img.shape[-2:]
    return height, width


def to_tensor(pic: Any, data_format: str = "CHW") -> Any:
    """Bytes become float32 in [0, 1]."""
    if _is_tensor_image(pic):
        return pic if data_format.upper() == "CHW" else pic.transpose([1, 2, 0])
    mode = pic.mode if _kind(pic) == "pil" else None
    require_choice("data_format", data_format, ("CHW", "HWC"))
    array = np.atleast_3d(
        np.asarray(pic.convert("L") if mode == "1" else pic, "int32" if mode == "I;16" else None)
    )
    array = array.transpose(2, 0, 1) if data_format == "CHW" else array
    return creation.to_tensor(array.astype("float32") / 255 if array.dtype == np.uint8 else array)


def normalize(img: Any, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False) -> Any:
    """As in Paddle, `to_rgb` reverses an array's last axis, and leaves a tensor alone."""
    shape = (-1, 1, 1) if data_format.upper() == "CHW" else (1, 1, -1)
    mean, std = (np.asarray(x, "float32").reshape(shape) for x in (mean, std))
    if _is_tensor_image(img) and _kind(img):
        return (img - creation.to_tensor(mean)) / creation.to_tensor(std)
    array = np.asarray(img, "float32" if _is_pil_image(img) else None)
    return ((array[..., ::-1] if to_rgb else array) - mean) / std


def resize(img: Any, size: Any, interpolation: str = "bilinear") -> Any:
    """One number is the length of the shorter side."""
    sides = size_of(img)
    if isinstance(size, int):
        if size == min(sides):
            return img
        size = [int(size * side / min(sides)) for side in sides]
    require(np.shape(size) == (2,), "size", "be an integer or a height and a width", size, OperandTypeError)
    return _for(img).resize(img, *size, interpolation)


def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """`padding` is one number, a pair for the sides and for the top and bottom, or left, top, right and bottom."""
    require_type("padding", padding, numbers.Number, list, tuple)
    require_type("fill", fill, numbers.Number, str, list, tuple)
    require_type("padding_mode", padding_mode, str)
    require(np.shape(padding) in ((), (2,), (4,)), "padding", "be 1, 2 or 4 numbers", padding)
    require_choice("padding_mode", padding_mode, PADDING_MODES, AssertedError)
    return _for(img).pad(img, *np.resize(padding, 4).tolist(), _colour(fill), padding_mode)


def _colour(fill: Any) -> Any:
    return tuple(fill) if isinstance(fill, list) else fill


def _window(img: Any, top: int, left: int, height: int, width: int) -> tuple[Any, ...]:
    window = slice(top, top + height), slice(left, left + width)
    return (..., *window) if _is_tensor_image(img) else window


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    if _kind(img) == "pil":
        return img.crop((left, top, left + width, top + height))
    return img[_window(img, top, left, height, width)]


def center_crop(img: Any, output_size: Any) -> Any:
    (height, width), (rows, columns) = map(int, np.resize(output_size, 2)), size_of(img)
    return crop(img, round((rows - height) / 2), round((columns - width) / 2), height, width)


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    if _kind(img) == "pil":
        return _for(img).like(img, erase(np.array(img), i, j, h, w, v, inplace=True))
    img = img if inplace else img.clone() if _is_tensor_image(img) else img.copy()
    img[_window(img, i, j, h, w)] = v
    return img


def _flipped(img: Any, axis: int) -> Any:
    if (kind := _kind(img)) == "pil":
        return img.transpose(1 - axis)
    return np.flip(img, axis).copy() if kind == "cv2" else img.flip([axis - 2])


def hflip(img: Any) -> Any:
    return _flipped(img, 1)


def vflip(img: Any) -> Any:
    return _flipped(img, 0)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    return _for(img).adjust_brightness(img, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    return _for(img).adjust_contrast(img, contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    return _for(img).adjust_saturation(img, saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    require(-0.5 <= hue_factor <= 0.5, "hue_factor", "lie in [-0.5, 0.5]", hue_factor, AssertedError)
    return _for(img).adjust_hue(img, hue_factor)


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    require_choice("num_output_channels", num_output_channels, (1, 3))
    return _for(img).to_grayscale(img, num_output_channels)


def rotate(
    img: Any,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Any = None,
    fill: Any = 0,
) -> Any:
    """Degrees, against the clock."""
    return _for(img).rotate(img, angle, interpolation, expand, center and tuple(center), _colour(fill))


def affine(
    img: Any, angle: float, translate: Sequence[float], scale: float, shear: Any, interpolation: str = "nearest",
    fill: Any = 0, center: Any = None,
) -> Any:  # fmt: skip
    require_type("angle", angle, int, float)
    require_type("translate", translate, list, tuple)
    require_type("shear", shear, numbers.Number, list, tuple)
    require_type("interpolation", interpolation, str)
    require_type("center", center, list, tuple, type(None))
    require(len(translate) == 2, "translate", "be two numbers", translate)
    require(scale > 0, "scale", "be positive", scale)
    require(np.size(shear) in (1, 2), "shear", "be one or two angles", shear)
    shear = np.resize(shear, 2) if np.ndim(shear) else (shear, 0)
    return _for(img).affine(img, angle, translate, scale, shear, center, interpolation, _colour(fill))


def perspective(
    img: Any, startpoints: Any, endpoints: Any, interpolation: str = "nearest", fill: Any = 0
) -> Any:
    """Moves four corners."""
    return _for(img).perspective(img, startpoints, endpoints, interpolation, _colour(fill))
