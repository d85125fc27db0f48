"""Changes to Pillow images."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from oarlock.ir.dtypes import Array
from oarlock.paddle.checks import require_choice
from oarlock.paddle.vision.transforms.geometry import undo_affine, undo_perspective


def _resampling(name: str) -> Image.Resampling:
    require_choice("interpolation", name, [member.name.lower() for member in Image.Resampling], KeyError)
    return Image.Resampling[name.upper()]


def _in_each_band(img: Any, fill: Any) -> Any:
    bands = len(img.getbands())
    return (fill,) * bands if isinstance(fill, int) and bands > 1 else fill


def like(img: Any, array: Array) -> Any:
    made = Image.fromarray(array)
    if img.mode == "P":
        made.putpalette(img.getpalette())
    return made


def resize(img: Any, height: int, width: int, interpolation: str) -> Any:
    return img.resize((width, height), _resampling(interpolation))


def pad(img: Any, left: int, top: int, right: int, bottom: int, fill: Any, mode: Any) -> Any:
    if mode == "constant":
        return ImageOps.expand(img, (left, top, right, bottom), fill)
    array = np.asarray(img)
    return like(img, np.pad(array, [(top, bottom), (left, right), (0, 0)][: array.ndim], mode))


def adjust_brightness(img: Any, factor: float) -> Any:
    return ImageEnhance.Brightness(img).enhance(factor)


def adjust_contrast(img: Any, factor: float) -> Any:
    return ImageEnhance.Contrast(img).enhance(factor)


def adjust_saturation(img: Any, factor: float) -> Any:
    return ImageEnhance.Color(img).enhance(factor)


def adjust_hue(img: Any, turn: float) -> Any:
    if img.mode in ("1", "L", "I", "F"):
        return img
    hue, *rest = img.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda level: (level + int(turn * 255)) % 256), *rest]).convert(
        img.mode
    )


def to_grayscale(img: Any, channels: int) -> Any:
    return img.convert("L").convert("L" if channels == 1 else "RGB")


def rotate(img: Any, angle: float, interpolation: str, expand: bool, center: Any, fill: Any) -> Any:
    return img.rotate(angle, _resampling(interpolation), expand, center, fillcolor=_in_each_band(img, fill))


def _warped(img: Any, method: Image.Transform, numbers: Array, interpolation: str, fill: Any) -> Any:
    colour = _in_each_band(img, fill)
    return img.transform(img.size, method, numbers.tolist(), _resampling(interpolation), fillcolor=colour)


def affine(img: Any, angle: float, translate: Any, scale: float, shear: Any, center: Any, *look: Any) -> Any:
    back = undo_affine(center or np.divide(img.size, 2), angle, translate, scale, shear)
    return _warped(img, Image.Transform.AFFINE, back.ravel()[:6], *look)


def perspective(img: Any, startpoints: Any, endpoints: Any, *look: Any) -> Any:
    return _warped(
        img, Image.Transform.PERSPECTIVE, undo_perspective(startpoints, endpoints).ravel()[:8], *look
    )
