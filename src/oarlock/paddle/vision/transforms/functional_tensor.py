"""Changes to tensors, whose last axes are channels, height and width. Gradients pass through them."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock import paddle as api
from oarlock.errors import AssertedError
from oarlock.ir.dtypes import Array
from oarlock.paddle.checks import asserted, require, require_choice
from oarlock.paddle.vision.transforms.geometry import covering, shift, undo_affine, undo_perspective

paddle: Any = api
F = paddle.nn.functional


def _batch(img: Any) -> Any:
    return img.unsqueeze(0) if img.ndim == 3 else img


def _like(img: Any, batch: Any) -> Any:
    return batch.squeeze(0) if img.ndim == 3 else batch


def _floats(img: Any) -> Any:
    return img if paddle.is_floating_point(img) else img.astype("float32")


def resize(img: Any, height: int, width: int, interpolation: str) -> Any:
    return _like(img, F.interpolate(_batch(img), (height, width), mode=interpolation.lower()))


def pad(img: Any, left: int, top: int, right: int, bottom: int, fill: Any, mode: str) -> Any:
    require(mode != "symmetric", "a tensor's padding_mode", "be constant, edge or reflect", mode)
    return _like(
        img, F.pad(_batch(img), [left, right, top, bottom], mode.replace("edge", "replicate"), float(fill))
    )


def _coloured(img: Any) -> bool:
    require_choice("the number of channels", img.shape[-3], (1, 3), AssertedError)
    return bool(img.shape[-3] == 3)


def to_grayscale(img: Any, channels: int = 1) -> Any:
    wide = _floats(img)
    grey = (wide * paddle.to_tensor([[[0.2989]], [[0.587]], [[0.114]]], wide.dtype)).sum(-3, keepdim=True)
    return grey.astype(img.dtype).expand([*img.shape[:-3], channels, *img.shape[-2:]])


def _stretched(img: Any, factor: float, about: Any) -> Any:
    asserted(factor >= 0, "the factor", "be at least 0", factor)
    brightest = 1 if paddle.is_floating_point(img) else 255
    return ((_floats(img) - about) * factor + about).clip(0, brightest).astype(img.dtype)


def _grey(img: Any) -> Any:
    return _floats(to_grayscale(img) if _coloured(img) else img)


def adjust_brightness(img: Any, factor: float) -> Any:
    _coloured(img)
    return _stretched(img, factor, 0.0)


def adjust_contrast(img: Any, factor: float) -> Any:
    return _stretched(img, factor, _grey(img).mean([-3, -2, -1], keepdim=True))


def adjust_saturation(img: Any, factor: float) -> Any:
    return _stretched(img, factor, _grey(img)) if _coloured(img) else img


def adjust_hue(img: Any, turn: float) -> Any:
    """The hue is counted in sixths of a turn. The brightest and darkest levels of a pixel stay as they are."""
    if not _coloured(img):
        return img
    wide = _floats(img)
    (red, green, blue), top = wide.split(3, -3), wide.max(-3, keepdim=True)
    span = top - wide.min(-3, keepdim=True)
    other = paddle.where(green == top, blue - red + 2 * span, red - green + 4 * span)
    hue = paddle.where(red == top, green - blue, other) / paddle.where(span > 0, span, paddle.ones_like(span))
    place = (hue + 6 * turn + paddle.to_tensor([[[5.0]], [[3.0]], [[1.0]]], wide.dtype)) % 6
    return (top - span * paddle.minimum(place, 4 - place).clip(0, 1)).astype(img.dtype)


def _warped(img: Any, back: Array, size: Any, interpolation: str, fill: Any) -> Any:
    """Sampling an image of ones tells how much of each new pixel lies inside."""
    batch, (width, height) = _batch(_floats(img)), size
    points = np.stack(
        [*np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), np.ones((height, width))], -1
    )
    sources = points @ back.T
    grid = paddle.to_tensor(2 * sources[..., :2] / sources[..., 2:] / img.shape[:-3:-1] - 1, batch.dtype)
    grid = grid.expand([batch.shape[0], height, width, 2])
    sampled, inside = (
        F.grid_sample(x, grid, interpolation, "zeros", False) for x in (batch, paddle.ones_like(batch))
    )
    if fill is not None:
        sampled = sampled * inside + (1 - inside) * paddle.to_tensor(
            np.reshape(fill, (-1, 1, 1)), batch.dtype
        )
    return _like(img, sampled.astype(img.dtype))


def rotate(img: Any, angle: float, interpolation: str, expand: bool, center: Any, fill: Any) -> Any:
    size = img.shape[:-3:-1]
    middle = np.divide(size, 2)
    back = undo_affine(center or middle, -angle)
    grown = covering(shift(*-middle) @ back, *size) if expand else size
    return _warped(img, back @ shift(*middle - np.divide(grown, 2)), grown, interpolation, fill)


def affine(img: Any, angle: float, translate: Any, scale: float, shear: Any, center: Any, *look: Any) -> Any:
    """As in Paddle, a given centre is measured as if height and width were swapped."""
    size = img.shape[:-3:-1]
    about = np.divide(size, 2) + (np.subtract(center, np.divide(size[::-1], 2)) if center else 0)
    return _warped(img, undo_affine(about, angle, translate, scale, shear), size, *look)


def perspective(img: Any, startpoints: Any, endpoints: Any, *look: Any) -> Any:
    return _warped(img, undo_perspective(startpoints, endpoints), img.shape[:-3:-1], *look)
