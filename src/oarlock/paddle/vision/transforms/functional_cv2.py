"""Changes to arrays, through OpenCV."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.ir.dtypes import Array
from oarlock.paddle.checks import require_choice
from oarlock.paddle.utils import try_import
from oarlock.paddle.vision.transforms.geometry import covering

cv2 = try_import("cv2")

MIDDLE_GREY = 74
"""The level that Paddle stretches an array's contrast about."""
_INTERPOLATIONS = {
    "nearest": "NEAREST",
    "bilinear": "LINEAR",
    "area": "AREA",
    "bicubic": "CUBIC",
    "lanczos": "LANCZOS4",
}
_BORDERS = {"constant": "CONSTANT", "edge": "REPLICATE", "reflect": "REFLECT_101", "symmetric": "REFLECT"}


def _flag(interpolation: str) -> Any:
    require_choice("interpolation", interpolation, _INTERPOLATIONS, KeyError)
    return getattr(cv2, f"INTER_{_INTERPOLATIONS[interpolation]}")


def _like(img: Array, result: Any) -> Any:
    """OpenCV drops an axis of one channel."""
    return result.reshape(result.shape[:2] + img.shape[2:])


def resize(img: Array, height: int, width: int, interpolation: str) -> Any:
    return _like(img, cv2.resize(img, (width, height), interpolation=_flag(interpolation)))


def pad(img: Array, left: int, top: int, right: int, bottom: int, fill: Any, mode: str) -> Any:
    border = getattr(cv2, f"BORDER_{_BORDERS[mode]}")
    return _like(img, cv2.copyMakeBorder(img, top, bottom, left, right, border, value=fill))


def _stretched(img: Array, factor: float, about: int) -> Any:
    levels = ((np.arange(256) - about) * factor + about).clip(0, 255).astype("uint8")
    return _like(img, cv2.LUT(img.astype("uint8", copy=False), levels))


def adjust_brightness(img: Array, factor: float) -> Any:
    return _stretched(img, factor, 0)


def adjust_contrast(img: Array, factor: float) -> Any:
    return _stretched(img, factor, MIDDLE_GREY)


def adjust_saturation(img: Array, factor: float) -> Any:
    """As in Paddle, an array's factor is the spread of a random one about 1."""
    drawn, wide = np.random.uniform(max(0, 1 - factor), 1 + factor), img.astype("float32")
    grey = cv2.cvtColor(wide, cv2.COLOR_BGR2GRAY)[..., None]
    return (wide * drawn + grey * (1 - drawn)).clip(0, 255).astype(img.dtype)


def adjust_hue(img: Array, turn: float) -> Any:
    hsv = cv2.cvtColor(img.astype("uint8"), cv2.COLOR_BGR2HSV_FULL)
    hsv[..., 0] += np.uint8(int(turn * 255) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL).astype(img.dtype)


def to_grayscale(img: Array, channels: int) -> Any:
    return cv2.cvtColor(img, cv2.COLOR_RGB2GRAY)[..., None].repeat(channels, 2)


def _warped(warp: Any, img: Array, matrix: Array, size: Any, interpolation: str, fill: Any) -> Any:
    return _like(img, warp(img, matrix, size, flags=_flag(interpolation), borderValue=fill))


def rotate(img: Array, angle: float, interpolation: str, expand: bool, center: Any, fill: Any) -> Any:
    height, width = img.shape[:2]
    matrix = cv2.getRotationMatrix2D(center or (width / 2, height / 2), angle, 1)
    size = covering(cv2.invertAffineTransform(matrix), width, height) if expand else (width, height)
    matrix[:, 2] += np.subtract(size, (width, height)) / 2
    return _warped(cv2.warpAffine, img, matrix, size, interpolation, fill)


def affine(
    img: Array,
    angle: float,
    translate: Any,
    scale: float,
    shear: Any,
    center: Any,
    interpolation: str,
    fill: Any,
) -> Any:
    """As in Paddle, an array turns against the clock about its first pixel, whatever the centre."""
    along_x, along_y = np.tan(np.radians(shear))
    matrix = [[1, along_y], [along_x, 1]] @ cv2.getRotationMatrix2D((0, 0), angle, scale)
    matrix[:, 2] = translate
    colour = (fill,) * 3 if isinstance(fill, int) else fill
    return _warped(cv2.warpAffine, img, matrix, img.shape[1::-1], interpolation, colour)


def perspective(img: Array, startpoints: Any, endpoints: Any, *look: Any) -> Any:
    matrix = cv2.getPerspectiveTransform(np.float32(startpoints), np.float32(endpoints))
    return _warped(cv2.warpPerspective, img, matrix, img.shape[1::-1], *look)
