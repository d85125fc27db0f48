"""`InputSpec`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from oarlock.errors import InputError, OperandTypeError
from oarlock.formats.program import TensorSpec
from oarlock.paddle.dtypes import float_or, paddle_dtype
from oarlock.paddle.static.programs import data
from oarlock.runtime.dispatch import is_tensor


class InputSpec:
    """An input's type. None or -1 is a size that may vary."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: object = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, list | tuple):
            raise OperandTypeError(f"the shape must be a list or a tuple, got {type(shape).__name__}")
        if not all(isinstance(size, int | None) for size in shape):
            raise InputError(f"each size must be an int or None, got {list(shape)}")
        self.shape = tuple(-1 if size is None else max(size, -1) for size in shape)
        self.dtype = None if dtype is None else paddle_dtype(dtype)
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> Self:
        if not is_tensor(tensor):
            raise InputError(f"from_tensor takes a tensor, got {type(tensor).__name__}")
        return cls(list(tensor.shape), tensor.dtype, name or getattr(tensor, "name", None))

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray[Any, Any], name: str | None = None) -> Self:
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | Sequence[int]) -> Self:
        if isinstance(batch_size, list | tuple):
            if len(batch_size) != 1:
                raise InputError(f"the batch size must be one number, got {batch_size}")
            batch_size = batch_size[0]
        if not isinstance(batch_size, int):
            raise OperandTypeError(f"the batch size must be an int, got {type(batch_size).__name__}")
        self.shape = (batch_size, *self.shape)
        return self

    def unbatch(self) -> Self:
        if not self.shape:
            raise InputError("a shape with no axes has no batch to drop")
        self.shape = self.shape[1:]
        return self

    def _declared(self, name: str) -> TensorSpec:
        return TensorSpec.of(self.name or name, self.shape, float_or(self.dtype))

    def _create_feed_layer(self) -> Any:
        return data(self.name or "x", self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"InputSpec({', '.join(f'{key}={item}' for key, item in vars(self).items())})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype, self.stop_gradient))
