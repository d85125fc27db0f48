"""Jacobians and Hessians, computed when they are first read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from oarlock.errors import InputError
from oarlock.paddle.autograd.gradients import grad
from oarlock.paddle.tensor import FUNCTIONS


class Jacobian:
    """It is indexed and computed with like a tensor of its `shape`."""

    def __init__(self, ys: Any, xs: Any, is_batched: bool = False) -> None:
        self._ys, self._xs, self._batch = ys, xs, list(xs.shape[: int(is_batched)])
        for name, tensor in (("xs", xs), ("ys", ys)):
            if not is_batched <= len(tensor.shape) <= is_batched + 1:
                low = int(is_batched)
                raise InputError(f"{name} must have {low} or {low + 1} axes, got shape {list(tensor.shape)}")
        self.shape = [*self._batch, *ys.shape[int(is_batched) :], *xs.shape[int(is_batched) :]]

    @cached_property
    def _matrix(self) -> Any:
        ys, xs = self._ys[...], self._xs
        ys = ys.reshape([*self._batch, math.prod(ys.shape[len(self._batch) :])])
        rows = []
        for row in range(ys.shape[-1]):
            (found,) = grad(ys[..., row], xs, create_graph=True, allow_unused=True)
            rows.append(FUNCTIONS["zeros_like"](xs) if found is None else found)
        return FUNCTIONS["stack"](rows, len(self._batch)).reshape(self.shape)

    def __getitem__(self, index: Any) -> Any:
        return self._matrix[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._matrix, name)


class Hessian(Jacobian): ...


def _forwarded(name: str) -> Any:
    def operate(self: Jacobian, other: Any) -> Any:
        return getattr(self._matrix, name)(other._matrix if isinstance(other, Jacobian) else other)

    return operate


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "pow",
    "mod",
    "floordiv",
    "matmul",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
):
    setattr(Jacobian, f"__{_name}__", _forwarded(f"__{_name}__"))


def _each(kind: type[Jacobian], ys: Any, xs: Any, batch_axis: int | None) -> Any:
    if batch_axis not in (None, 0):
        raise InputError(f"batch_axis must be None or 0, got {batch_axis!r}")
    if isinstance(ys, Sequence):
        return tuple(_each(kind, y, xs, batch_axis) for y in ys)
    if isinstance(xs, Sequence):
        return tuple(kind(ys, x, batch_axis == 0) for x in xs)
    return kind(ys, xs, batch_axis == 0)


def jacobian(ys: Any, xs: Any, batch_axis: int | None = None) -> Any:
    return _each(Jacobian, ys, xs, batch_axis)


def hessian(ys: Any, xs: Any, batch_axis: int | None = None) -> Any:
    batch = [] if batch_axis is None else ys.shape[:1]
    if math.prod(ys.shape[len(batch) :]) != 1:
        raise InputError(f"ys must have one element for each item, got shape {list(ys.shape)}")
    return _each(Hessian, jacobian(ys.reshape(batch), xs, batch_axis), xs, batch_axis)
