"""Which library opens images."""

from __future__ import annotations

from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle.checks import require, require_choice
from oarlock.paddle.utils import try_import

_BACKENDS = ("pil", "cv2", "tensor")


class _Chosen:
    backend = "pil"


def set_image_backend(backend: str) -> None:
    require_choice("the backend", backend, _BACKENDS)
    _Chosen.backend = backend


def get_image_backend() -> str:
    return _Chosen.backend


def image_load(path: Any, backend: str | None = None) -> Any:
    """A Pillow image, or with `cv2` an array in BGR order."""
    require_choice("the backend", backend := backend or get_image_backend(), _BACKENDS)
    require(backend != "tensor", "the backend that opens a file", "be pil or cv2", backend, UnsupportedError)
    return try_import("PIL.Image").open(path) if backend == "pil" else try_import("cv2").imread(str(path))
