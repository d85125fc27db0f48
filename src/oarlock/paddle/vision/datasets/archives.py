"""MNIST and CIFAR, from the archives that their authors publish. Nothing is downloaded."""

from __future__ import annotations

import gzip
import os
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, MissingFileError
from oarlock.formats import checkpoints
from oarlock.ir.dtypes import Array
from oarlock.paddle.checks import asserted, require, require_choice
from oarlock.paddle.dtypes import get_default_dtype
from oarlock.paddle.io.datasets import Dataset
from oarlock.paddle.utils import try_import
from oarlock.paddle.vision.image import get_image_backend

DATA_HOME = "~/.cache/paddle/dataset"


def _found(given: Any, download: bool, *usual: str) -> Any:
    """Without a path, it looks where Paddle keeps what it has downloaded."""
    asserted(given is not None or download, "a path", "be given when download is False", given)
    path = given or Path(os.path.expanduser(DATA_HOME), *usual)
    if not os.path.isfile(path):
        raise MissingFileError(
            f"{path} is missing. Oarlock downloads no data sets: put the file there, or give its path"
        )
    return path


class _Images(Dataset):
    images: Array
    labels: Array

    def __init__(self, mode: str, transform: Any, backend: str | None) -> None:
        self.mode, self.transform, self.backend = mode.lower(), transform, backend or get_image_backend()
        require_choice("mode", self.mode, ("train", "test"), AssertedError)
        require_choice("backend", self.backend, ("pil", "cv2"))
        self.dtype = get_default_dtype()

    def _array(self, idx: int) -> Any:
        return self.images[idx]

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        pillow = self.backend == "pil"
        image = try_import("PIL.Image").fromarray(self.images[idx]) if pillow else self._array(idx)
        image = self.transform(image) if self.transform else image
        return image if pillow else image.astype(self.dtype), np.array(self.labels[idx], "int64")

    def __len__(self) -> int:
        return len(self.labels)


def _idx(path: Any, rank: int) -> Array:
    with gzip.open(path) as file:
        require(
            file.read(4) == bytes([0, 0, 8, rank]),
            "the file",
            f"be in IDX format, with {rank} axes",
            str(path),
        )
        shape = np.frombuffer(file.read(4 * rank), ">u4").tolist()
        return np.frombuffer(file.read(), "uint8").reshape(shape)


class MNIST(_Images):
    NAME = "mnist"

    def __init__(
        self, image_path: Any = None, label_path: Any = None, mode: str = "train", transform: Any = None,
        download: bool = True, backend: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(mode, transform, backend)
        part = "train" if self.mode == "train" else "t10k"
        self.image_path = _found(image_path, download, self.NAME, f"{part}-images-idx3-ubyte.gz")
        self.label_path = _found(label_path, download, self.NAME, f"{part}-labels-idx1-ubyte.gz")
        self.images, self.labels = _idx(self.image_path, 3), _idx(self.label_path, 1)[:, None]

    def _array(self, idx: int) -> Any:
        return self.images[idx].astype("float32")


class FashionMNIST(MNIST):
    NAME = "fashion-mnist"


class Cifar10(_Images):
    _archive, _labels, _train, _test = "cifar-10-python.tar.gz", "labels", "data_batch", "test_batch"

    def __init__(
        self, data_file: Any = None, mode: str = "train", transform: Any = None, download: bool = True,
        backend: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(mode, transform, backend)
        self.data_file = _found(data_file, download, "cifar", self._archive)
        part = self._train if self.mode == "train" else self._test
        with tarfile.open(self.data_file) as tar:
            files = [
                tar.extractfile(name) for name in sorted(tar.getnames()) if Path(name).name.startswith(part)
            ]
            read = [checkpoints.read(file) for file in files if file]
        require(read, str(self.data_file), f"hold {part}", "no such file")
        # Python 2 wrote the published archives, whose keys therefore read as text.
        batches = [{os.fsdecode(key): value for key, value in batch.items()} for batch in read]
        self.images = (
            np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        )
        self.labels = np.concatenate([batch[self._labels] for batch in batches])


class Cifar100(Cifar10):
    _archive, _labels, _train, _test = "cifar-100-python.tar.gz", "fine_labels", "train", "test"
