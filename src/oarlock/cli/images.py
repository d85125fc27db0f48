"""Turns an image file into a classifier's input, as the model's `inference.yml` says."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from PIL import Image

from oarlock.errors import InputError, ModelError, UnsupportedError
from oarlock.formats.program import MALFORMED
from oarlock.ir.dtypes import Array

Step = Callable[[Array], Array]
Size = int | Sequence[int]

_FILTERS: dict[str, dict[str, int]] = {
    "cv2": {
        "nearest": cv2.INTER_NEAREST,
        "bilinear": cv2.INTER_LINEAR,
        "linear": cv2.INTER_LINEAR,
        "area": cv2.INTER_AREA,
        "bicubic": cv2.INTER_CUBIC,
        "lanczos": cv2.INTER_LANCZOS4,
    },
    "pil": {"linear": Image.Resampling.BILINEAR, **{each.name.lower(): each for each in Image.Resampling}},
}


def _width_and_height(size: Size) -> tuple[int, int]:
    width, height = (size, size) if isinstance(size, int) else size
    if min(width, height) < 1:
        raise ValueError(f"a size must be positive, got {size}")
    return width, height


def _decoding(to_rgb: bool = True, channel_first: bool = False, to_np: bool = True) -> Step:
    """Images arrive decoded, in RGB."""
    if channel_first:
        raise ValueError("channel_first must be false")
    return lambda image: image if to_rgb else np.ascontiguousarray(image[..., ::-1])


def _resizing(
    size: Size | None = None,
    resize_short: int | None = None,
    interpolation: str | None = None,
    backend: str = "cv2",
    return_numpy: bool = True,
) -> Step:
    method = _FILTERS[backend.lower()][(interpolation or "bilinear").lower()]
    wanted = _width_and_height(resize_short or size or 0)

    def resize(image: Array) -> Array:
        height, width = image.shape[:2]
        factor = wanted[0] / min(height, width)
        target = (round(width * factor), round(height * factor)) if resize_short else wanted
        if backend.lower() == "pil":
            return np.asarray(Image.fromarray(image).resize(target, method))
        return np.asarray(cv2.resize(image, target, interpolation=method))

    return resize


def _cropping(size: Size) -> Step:
    width, height = _width_and_height(size)

    def crop(image: Array) -> Array:
        top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
        if min(top, left) < 0:
            raise InputError(f"it is smaller than the crop of {width}x{height}")
        return image[top : top + height, left : left + width]

    return crop


def _normalizing(
    scale: float | str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    order: str | None = "",
    channel_num: int = 3,
) -> Step:
    if channel_num != 3:
        raise ValueError(f"channel_num must be 3, got {channel_num}")
    # Training configurations spell it "1.0/255.0".
    top, _, bottom = str("1/255" if scale is None else scale).partition("/")
    factor, shape = np.float32(float(top) / float(bottom or 1)), (3, 1, 1) if order == "chw" else (3,)
    centre = np.array(mean or (0.485, 0.456, 0.406), np.float32).reshape(shape)
    spread = np.array(std or (0.229, 0.224, 0.225), np.float32).reshape(shape)
    return lambda image: (image.astype(np.float32) * factor - centre) / spread


def _to_planes() -> Step:
    return lambda image: image.transpose(2, 0, 1)


_STEPS: dict[str, Callable[..., Step]] = {
    "DecodeImage": _decoding,
    "ResizeImage": _resizing,
    "CropImage": _cropping,
    "NormalizeImage": _normalizing,
    "ToCHWImage": _to_planes,
}


class Preprocessing:
    def __init__(self, file: Path) -> None:
        try:
            # Without the base loader's strings, labels such as `no` or `007` would change.
            text = file.read_bytes()
            settings, spelled = yaml.safe_load(text), yaml.load(text, yaml.BaseLoader)
            steps = [item for step in settings["PreProcess"]["transform_ops"] for item in step.items()]
            decoders = [
                each for each in (spelled.get("PostProcess") or {}).values() if isinstance(each, dict)
            ]
            labels: object = next((each["label_list"] for each in decoders if "label_list" in each), [])
        except OSError as error:
            raise ModelError(f"{file} cannot be read: {error.strerror}; name one with --config") from None
        except (yaml.YAMLError, RecursionError, *MALFORMED) as error:
            cause = " ".join(str(error).split())
            raise ModelError(
                f"{file} must be YAML with a list at PreProcess.transform_ops ({cause})"
            ) from None
        self.labels = _parse_labels(file, labels)
        self._steps = [_step(file, name, arguments or {}) for name, arguments in steps]

    def __call__(self, file: Path) -> Array:
        try:
            data = np.fromfile(file, np.uint8)
            if not data.size or (decoded := cv2.imdecode(data, cv2.IMREAD_COLOR)) is None:
                raise InputError("it is not an image, or is damaged")
            image: Array = cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)
            for step in self._steps:
                image = step(image)
        except (OSError, cv2.error, MemoryError, *MALFORMED) as error:
            raise InputError(getattr(error, "strerror", None) or " ".join(str(error).split())) from None
        return image


def _parse_labels(file: Path, label_list: object) -> list[str]:
    """`label_list` is a list or a mapping from class indices. The base loader reads a null as a string."""
    if label_list in ("", "~", "null", "Null", "NULL"):
        return []
    if isinstance(label_list, dict):
        label_list = [label_list.get(str(index)) for index in range(len(label_list))]
    if not isinstance(label_list, list) or not all(isinstance(label, str) for label in label_list):
        raise ModelError(f"{file}: label_list must be a list with one name for each class index")
    return label_list


def _step(file: Path, name: str, arguments: Any) -> Step:
    if name not in _STEPS:
        raise UnsupportedError(f"{file} asks for {name}; the known steps are {', '.join(_STEPS)}")
    try:
        inspect.signature(_STEPS[name]).bind(**arguments)
        return _STEPS[name](**arguments)
    except MALFORMED as error:
        raise ModelError(f"{file}: {name} cannot take {arguments} ({error})") from None
