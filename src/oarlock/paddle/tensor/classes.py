"""`Tensor`, with what it has of its own. `methods.py` adds what it shares with `Variable`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from oarlock.errors import AssertedError, GradientError, OperandTypeError
from oarlock.ir.dtypes import Array, float32
from oarlock.paddle.device import CPUPlace, set_device
from oarlock.paddle.dtypes import Count, Size, paddle_dtype, to_numpy, to_storable
from oarlock.paddle.dtypes import dtype as PaddleType
from oarlock.paddle.printing import text_of
from oarlock.paddle.tensor.variables import Variable as Variable
from oarlock.runtime import backward_pass, eager
from oarlock.runtime.eager import EagerTensor
from oarlock.runtime.hooks import HookHandle
from oarlock.runtime.static import Mode
from oarlock.runtime.tape import Record

_tensor_numbers = itertools.count()


class Tensor(EagerTensor):
    persistable = False

    def __init__(self, *args: Any, device: Any = None, **kwargs: Any) -> None:
        """Takes an array or a tensor, whose dtype it keeps, or else a list or sizes, which give float32."""
        set_device(device)
        if "data" in kwargs or (len(args) == 1 and isinstance(args[0], list | tuple)):
            self._initialize(np.array(kwargs.pop("data") if "data" in kwargs else args[0], float32), **kwargs)
        elif not kwargs and all(isinstance(size, int) for size in args):
            self._array = np.zeros(args or 0, float32)
        else:
            self._initialize(*args, **kwargs)

    def _initialize(
        self, value: Any, place: Any = None, persistable: bool = False, zero_copy: bool = False,
        name: str | None = None, stop_gradient: bool = True,
    ) -> None:  # fmt: skip
        set_device(place)
        if isinstance(source := value.tensor if isinstance(value, Elements) else value, EagerTensor):
            self._array, self._storage = source._array, source._storage
        else:
            self._array = to_storable(np.asarray(value) if zero_copy else np.array(value, order="C"))
        if name:
            self.name = name
        if persistable:
            self.persistable = True
        self.track(not stop_gradient)

    @cached_property
    def name(self) -> str:
        return f"generated_tensor_{next(_tensor_numbers)}"

    @property
    def shape(self) -> list[int]:
        return Size(self._held.shape)

    @property
    def ndim(self) -> int:
        return self._held.ndim

    @property
    def size(self) -> int:
        count = Count(self._held.size)
        count.shape = Size(self._held.shape)
        return count

    @property
    def dtype(self) -> PaddleType:
        return paddle_dtype(self._held.dtype)

    @property
    def place(self) -> CPUPlace:
        return CPUPlace()

    @property
    def strides(self) -> list[int]:
        return [stride // self._array.itemsize for stride in self._array.strides]

    @property
    def inplace_version(self) -> int:
        return self._storage.inplace_version

    def is_contiguous(self) -> bool:
        return not self._exposed or self._held.flags.c_contiguous

    def value(self) -> Tensor:
        """Paddle keeps a tensor's elements in a further object, which `value().get_tensor()` reaches."""
        return self

    def get_tensor(self) -> Elements:
        return Elements(self)

    def _elements(self) -> Array:
        """For Python to read. A trace then holds only while they stay the same."""
        if Mode.capturing:
            Mode.program.peek(self)
        return self._held

    def numpy(self, set_to_1d: bool = False) -> Array:
        return to_numpy(np.array(self._elements(), order="C", ndmin=int(set_to_1d)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self._elements().astype(dtype, order="C")

    def tolist(self) -> Any:
        return self._elements().tolist()

    def item(self, *index: int) -> Any:
        return self._elements().item(*index)

    def _only(self) -> Any:
        if self._held.size != 1:
            raise AssertedError(f"only a tensor of one element is a number, got shape {list(self.shape)}")
        return self.item()

    def __bool__(self) -> bool:
        return bool(self._only())

    def __complex__(self) -> complex:
        return complex(self._only())

    def __format__(self, spec: str) -> str:
        return format(self._only(), spec) if spec or self.ndim == 0 else str(self)

    def __int__(self) -> int:
        return int(self._only())

    def __float__(self) -> float:
        return float(self._only())

    def __index__(self) -> int:
        if self._held.dtype.kind not in "iu" or self.size != 1:
            raise OperandTypeError(
                f"only one integer can be an index, got {self.dtype} of shape {self.shape}"
            )
        return int(self)

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))  # type: ignore[index]

    def __repr__(self) -> str:
        elements = text_of(self._array, indent=7)
        return (
            f"Tensor(shape={list(self.shape)}, dtype={self.dtype.name}, place={self.place}, "
            f"stop_gradient={self.stop_gradient},\n       {elements})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._array,), self.stop_gradient

    def __setstate__(self, stop_gradient: bool) -> None:
        self.stop_gradient = stop_gradient

    @property
    def stop_gradient(self) -> bool:
        return self.port() is None

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self.track(not stop)

    @property
    def is_leaf(self) -> bool:
        return (port := self._port or self._stopped_port) is None or eager.is_leaf_port(port)

    @property
    def grad(self) -> EagerTensor | None:
        return self._grad

    @grad.setter
    def grad(self, gradient: EagerTensor | None) -> None:
        if Mode.capturing:
            Mode.program.refuse("the function assigns to Tensor.grad")
        if not self.is_leaf:
            raise GradientError(f"grad can be assigned only on a leaf tensor, and {self.name} is not a leaf")
        if gradient is None:
            self._grad = None
        elif isinstance(gradient, EagerTensor):
            backward_pass.assign_gradient(self, gradient)
        else:
            raise OperandTypeError(f"grad must be a Tensor or None, got {type(gradient).__name__}")

    def gradient(self) -> Array | None:
        return None if self._grad is None else to_numpy(self._grad._held.copy())

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        backward_pass.clear_gradient(self, set_to_zero)

    clear_grad = clear_gradient

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        backward_pass.backward([self], [grad_tensor], retain_graph)

    def retain_grads(self) -> None:
        backward_pass.retain(self)

    def detach(self) -> Any:
        """Shares the elements, and no gradient."""
        return EagerTensor.of(self._array.view(), self._storage)

    def detach_(self) -> Tensor:
        self.reset_autograd_state()
        return self

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, source: Tensor) -> None:
        self._array, self._storage, self._base = source._array, source._storage, None

    def register_hook(self, hook: Callable[[Any], Any]) -> HookHandle:
        return HookHandle(self, hook)

    @property
    def grad_fn(self) -> GradNode | None:
        return GradNode(port.record) if (port := self.port()) else None


class Elements(NamedTuple):
    tensor: Any

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def set(self, array: Array, place: Any = None) -> None:
        """Unlike `set_value`, it takes the shape and the dtype of `array`."""
        source = Tensor(np.asarray(array))
        if (source.shape, source.dtype) == (self.tensor.shape, self.tensor.dtype):
            self.tensor.set_value(source)
        else:
            self.tensor.data = source

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.tensor, dtype)


class GradNode(NamedTuple):
    """A step of the backward pass, to be looked at."""

    record: Record

    def name(self) -> str:
        return "GradNodeAccumulation" if self.record.call is None else f"{self.record.call.name}_grad"

    @property
    def next_functions(self) -> list[GradNode]:
        return [GradNode(port.record) for port in self.record.sources() if port]


EagerTensor.public = Tensor
