"""Samples stacked into a batch."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.errors import OperandTypeError
from oarlock.paddle.checks import require
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.manipulation import stack


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stacks each field of the samples. Text stays a list."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, np.ndarray):
        return np.stack(batch)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, numbers.Number | np.bool_):
        return np.array(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise OperandTypeError(
            f"samples must hold arrays, tensors, numbers, text, lists or dicts, got {type(first)}"
        )
    counts = set(map(len, batch))
    require(len(counts) == 1, "a batch's samples", "have the same number of fields", counts, RuntimeError)
    return [default_collate_fn(field) for field in zip(*batch, strict=True)]
