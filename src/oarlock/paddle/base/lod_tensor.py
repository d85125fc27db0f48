"""`DenseTensor`: elements that can be fed to a program, with the lengths of the sequences in them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir.dtypes import Array
from oarlock.paddle.checks import asserted


class DenseTensor:
    """No operator reads the lengths."""

    def __init__(self) -> None:
        self._elements: Array = np.zeros(0, np.float32)
        self._lengths: list[list[int]] = []

    def set(self, array: Array, place: Any = None, zero_copy: bool = False) -> None:
        self._elements = np.array(array)

    def shape(self) -> list[int]:
        return list(self._elements.shape)

    def set_recursive_sequence_lengths(self, lengths: Sequence[Sequence[int]]) -> None:
        self._lengths = list(map(list, lengths))

    def recursive_sequence_lengths(self) -> list[list[int]]:
        return self._lengths

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._elements, dtype)


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: Any) -> DenseTensor:
    tensor = DenseTensor()
    tensor.set(np.concatenate(data).reshape(-1, 1) if isinstance(data, list) else data)
    tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    fits = not recursive_seq_lens or sum(recursive_seq_lens[-1]) == tensor.shape()[0]
    asserted(fits, "the lengths", f"add up to the {tensor.shape()[0]} rows", recursive_seq_lens)
    return tensor
