"""`Variable`: a tensor of a static program, or of a function that is being traced."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from oarlock.errors import AssertedError, OperandTypeError, UnsupportedError
from oarlock.ir.dtypes import Array, int64
from oarlock.ir.graph import Value
from oarlock.ops.base import sizes
from oarlock.ops.maths import detach
from oarlock.ops.reshaping import reshape
from oarlock.paddle.device import CPUPlace
from oarlock.paddle.dtypes import Count, Size, paddle_dtype, to_numpy
from oarlock.paddle.dtypes import dtype as PaddleType
from oarlock.runtime.dispatch import apply
from oarlock.runtime.eager import EagerTensor
from oarlock.runtime.static import Mode, StaticVariable


def _asked_by_user(depth: int = 2) -> bool:
    asker = sys._getframe(depth).f_globals.get("__name__", "")
    return not asker.startswith("oarlock.") or ".vision.models." in asker


def _asked_by_traced_code() -> bool:
    """Code that was written for eager tensors must not see the difference. Oarlock's own functions must."""
    return Mode.capturing and _asked_by_user(depth=3)


def size_of(x: Value, axis: int | None) -> Value:
    return sizes(x.size if axis is None else x.shape[axis], int64)


class Variable(StaticVariable):
    has_name = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(x, paddle.Tensor)` asks this."""
        return EagerTensor.public if _asked_by_traced_code() else type(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """`hasattr` must not tell traced code that a tensor lacks a member."""
            if _asked_by_traced_code() and not name.startswith("_") and hasattr(EagerTensor.public, name):
                raise UnsupportedError(f"Tensor.{name} is available only in eager mode")
            return object.__getattribute__(self, name)

    @property
    def shape(self) -> list[Any]:
        """A size that may vary is -1, or in a traced function a 0-D tensor."""
        traced = _asked_by_traced_code()
        return Size(
            size if isinstance(size, int) else apply(size_of, (self, axis)) if traced else -1
            for axis, size in enumerate(self._slot.sketch.shape)
        )

    @property
    def ndim(self) -> int:
        return self._slot.sketch.ndim

    @property
    def size(self) -> Any:
        """In a static program it is a 0-D tensor, as in Paddle. A traced function gets a number if there is one."""
        known = -1 not in self.shape
        if _asked_by_user() and not (known and Mode.capturing):
            return apply(size_of, (self, None))
        count = Count(math.prod(self.shape) if known else -1)
        count.shape = Size(self.shape)
        return count

    @property
    def dtype(self) -> PaddleType:
        return paddle_dtype(self._slot.sketch.dtype)

    @property
    def place(self) -> CPUPlace:
        return CPUPlace()

    @property
    def stop_gradient(self) -> bool:
        return not self._needs_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if not Mode.capturing:
            self._slot.stops, self._slot.tracked = stop, not stop
        elif stop and self._needs_gradient:
            # As in eager mode, what was computed from it so far keeps its gradient.
            self._slot = self.detach()._slot
        elif not stop and not self._needs_gradient:
            Mode.program.refuse("it creates a leaf tensor that needs a gradient")
        self._needs_gradient = not stop

    def detach(self) -> Any:
        detached = apply(detach, (self,), views=True)
        detached._slot.stops, detached._slot.tracked, detached._needs_gradient = True, False, False
        return detached

    def contiguous(self) -> Variable:
        return self

    def is_contiguous(self) -> bool:
        return True

    @property
    def desc(self) -> Variable:
        return self

    def set_need_check_feed(self, check: bool) -> None:
        """As in Paddle 3, a feed's shape is never checked against the declared one."""

    def is_same(self, other: Variable) -> bool:
        return self._slot is other._slot

    def is_dense_tensor_type(self) -> bool:
        return True

    def _elements(self) -> Array:
        """A tensor made from constants and fixed sizes alone is known while it is traced."""
        if not Mode.capturing or (known := Mode.program.current(self).sketch.data) is None:
            advice = ". It is a size that may vary; give a number for it in the input_spec, or set OARLOCK_EXPORT_BATCH"
            raise OperandTypeError(
                f"variable {self.name!r} has no value until the program runs, so Python cannot read it"
                + advice * self.name.startswith(size_of.__name__)
            )
        return known

    def numpy(self) -> Array:
        if not Mode.capturing:
            raise AssertedError(f"variable {self.name!r} has no value until the program runs; fetch it")
        return to_numpy(self._elements().copy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self._elements().astype(dtype)

    def tolist(self) -> Any:
        return self._elements().tolist()

    def item(self, *index: int) -> Any:
        """In a static program it is a 0-D tensor, as in Paddle."""
        return self._elements().item(*index) if Mode.capturing or index else apply(reshape, (self, []))

    def __bool__(self) -> bool:
        return Mode.program.decide(self)

    def __int__(self) -> int:
        return int(self._elements().item())

    def __float__(self) -> float:
        return float(self._elements().item())

    def __index__(self) -> int:
        if self._slot.sketch.dtype.kind not in "iu":
            raise OperandTypeError(f"only an integer can be an index, got {self.dtype}")
        return int(self)

    def __len__(self) -> int:
        if self.shape[:1] in ([], [-1]):
            raise OperandTypeError(f"variable {self.name!r} of shape {self.shape} has no known length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Variable]:
        return (self[row] for row in range(len(self)))  # type: ignore[index]

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, shape={self.shape}, dtype={self.dtype.name})"


StaticVariable.public = Variable


class _OfEitherMode(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Variable) or (not Mode.static and isinstance(instance, EagerTensor))


class AnyVariable(metaclass=_OfEitherMode):
    """What users know as `Variable`. As in Paddle, a tensor counts as one in eager mode."""
