"""Images in folders."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.paddle.checks import require
from oarlock.paddle.io.datasets import Dataset
from oarlock.paddle.vision.image import get_image_backend, image_load

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
Function = Callable[[Any], Any] | None


def default_loader(path: str) -> Any:
    """In RGB order."""
    if get_image_backend() == "cv2":
        require((array := image_load(path)) is not None, "a sample", "be an image that OpenCV can read", path)
        return array[..., ::-1].copy()
    with image_load(path, "pil") as image:
        return image.convert("RGB")


class _Folder(Dataset):
    def __init__(
        self, root: Any, loader: Function = None, extensions: Sequence[str] | None = None, transform: Function = None,
        is_valid_file: Function = None,
    ) -> None:  # fmt: skip
        """`is_valid_file` decides where no extensions are given."""
        self.root, self.loader, self.transform = root, loader or default_loader, transform
        self.extensions = IMG_EXTENSIONS if extensions is None else extensions
        self._is_valid_file = is_valid_file if extensions is None else None
        self.samples = self._samples(os.path.expanduser(root))
        require(
            self.samples, f"the folder {root}", "hold files of these kinds", self.extensions, RuntimeError
        )

    def _wanted(self, path: str) -> Any:
        endings = tuple(ending.lower() for ending in self.extensions)
        return self._is_valid_file(path) if self._is_valid_file else path.lower().endswith(endings)

    def _samples(self, folder: str) -> list[Any]:
        walk = sorted(os.walk(folder, followlinks=True))
        return list(
            filter(self._wanted, (os.path.join(at, name) for at, _, names in walk for name in sorted(names)))
        )

    def _loaded(self, path: str) -> Any:
        return self.transform(self.loader(path)) if self.transform else self.loader(path)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    def __getitem__(self, index: int) -> list[Any]:
        return [self._loaded(self.samples[index])]


class DatasetFolder(_Folder):
    """Each folder under the root is a class."""

    def _samples(self, folder: str) -> list[Any]:
        self.classes = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        files = super()._samples
        samples = [
            (path, at) for name, at in self.class_to_idx.items() for path in files(os.path.join(folder, name))
        ]
        self.targets = [label for _, label in samples]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return self._loaded(path), label
