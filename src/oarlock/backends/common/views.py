"""Where a tensor's elements lie. Transposing, slicing, broadcasting and upsampling only make a new view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from oarlock.ir.dims import Dim, Shape, exact_div, product
from oarlock.ir.dtypes import Array, DType
from oarlock.ops.arguments import with_dim


class Home(IntEnum):
    """The blocks of memory of a run, by their place in a thread's table of base addresses."""

    WEIGHTS = 0
    ARENA = 1
    SCRATCH = 2
    """The thread's own, and valid for one task."""
    STATUS = 3
    ARRAYS = 4
    """The first of the caller's arrays: the inputs, then the outputs."""


@dataclass(eq=False)
class Buffer:
    size: Dim
    """In bytes."""
    home: int = Home.ARENA
    data: Array | None = None


class Located(NamedTuple):
    """Stands for a buffer in a compiled kernel: the arguments that hold its home and its offset in bytes."""

    home: Dim
    offset: Dim


@dataclass(frozen=True)
class View:
    buffer: Buffer | Located
    dtype: DType
    shape: Shape
    strides: Shape
    """In elements. An axis whose size is the number 1 has stride 0."""
    offset: Dim = 0
    repeats: tuple[int, ...] = ()
    """Where given, each element shows this many times in a row along each axis."""
    ring: Dim = 0
    """Unless 0, only this many rows (axis 1) are held, and row y lies at y % ring."""

    @classmethod
    def dense(cls, buffer: Buffer, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        """`order` names the axes from the outermost in memory to the innermost."""
        strides: list[Dim] = [0] * len(shape)
        step: Dim = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = 0 if shape[axis] == 1 else step
            step = step * shape[axis]
        return cls(buffer, dtype, shape, tuple(strides))

    @classmethod
    def new(
        cls, dtype: DType, shape: Shape, order: Sequence[int] | None = None, home: int = Home.ARENA
    ) -> View:
        return cls.dense(Buffer(product(shape) * dtype.itemsize, home), dtype, shape, order)

    @classmethod
    def of(cls, data: Array) -> View:
        return cls.dense(Buffer(data.nbytes, Home.WEIGHTS, data), data.dtype, data.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def repeat(self, axis: int) -> int:
        return self.repeats[axis] if self.repeats else 1

    def is_contiguous(self, axis: int) -> bool:
        return self.shape[axis] == 1 or (self.strides[axis] == 1 and self.repeat(axis) == 1)

    def joins(self, outer: int, inner: int) -> bool:
        """Whether stepping off the end of one axis lands on the next element of the other."""
        plain = self.repeat(outer) == self.repeat(inner) == 1
        return plain and self.strides[outer] == self.strides[inner] * self.shape[inner]

    def picked(self, axes: Sequence[int | None]) -> View:
        """These axes in this order. None is a new axis of size 1, and an axis left out stays at index 0."""
        return replace(
            self,
            shape=tuple(1 if axis is None else self.shape[axis] for axis in axes),
            strides=tuple(0 if axis is None else self.strides[axis] for axis in axes),
            repeats=tuple(1 if axis is None else self.repeats[axis] for axis in axes) if self.repeats else (),
        )

    def narrowed(self, axis: int, start: Dim, length: Dim, step: int = 1) -> View:
        assert self.repeat(axis) == 1
        return replace(
            self,
            shape=with_dim(self.shape, axis, length),
            strides=with_dim(self.strides, axis, 0 if length == 1 else self.strides[axis] * step),
            offset=self.offset + start * self.strides[axis],
        )

    def expanded(self, shape: Shape) -> View:
        """Other axes keep their own spelling of the size, which their neighbours' strides are written in."""
        return replace(
            self, shape=tuple(new if own == 1 else own for own, new in zip(self.shape, shape, strict=True))
        )

    def reshaped(self, shape: Shape) -> View | None:
        """None where the elements would have to move."""
        if self.repeats:
            return None
        (flat,) = merged([self], range(self.ndim))
        runs = list(zip(flat.shape, flat.strides, strict=True))
        left, step = runs.pop() if runs else (1, 0)
        strides: list[Dim] = []
        for size in reversed(shape):
            if left == 1 and runs:
                left, step = runs.pop()
            strides.append(0 if size == 1 else step)
            # The outermost run needs no proof, since a guard makes the two shapes equally large.
            if runs and (rest := exact_div(left, size)) is not None:
                left = rest
            elif runs:
                return None
            step = step * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))


def merged(views: Sequence[View], axes: Sequence[int], keep: Sequence[int] = ()) -> list[View]:
    """The views over `axes`, in as few axes as all of them allow, followed by the axes in `keep`."""
    groups: list[list[int]] = []
    for axis in axes:
        if views[0].shape[axis] == 1:
            continue
        if groups and all(view.joins(groups[-1][-1], axis) for view in views):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    sizes = tuple(product(views[0].shape[axis] for axis in group) for group in groups)
    picked = [view.picked([*(group[-1] for group in groups), *keep]) for view in views]
    return [replace(view, shape=sizes + view.shape[len(sizes) :]) for view in picked]


def with_rank(view: View, rank: int) -> View:
    return view.picked([*[None] * (rank - view.ndim), *range(view.ndim)])
