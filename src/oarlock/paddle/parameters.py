"""Parameters, and the options that they are made with."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, InputError, OperandTypeError
from oarlock.formats.program import TensorSpec
from oarlock.ir.dtypes import FLOATS, Array, int8
from oarlock.paddle import naming
from oarlock.paddle.dtypes import float_or
from oarlock.paddle.nn.initializer import Constant, Initializer, XavierUniform, global_initializer
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.runtime.dispatch import Mode
from oarlock.runtime.eager import EagerTensor

_OPTIONS = ("optimize_attr", "regularizer", "do_model_average", "need_clip", "is_distributed")
"""What an optimiser reads from a parameter."""


@dataclass(eq=False)
class ParamAttr:
    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True

    def __post_init__(self) -> None:
        kinds: dict[str, Any] = {
            "name": str | None,
            "initializer": Initializer | None,
            "learning_rate": float | int | np.number,
        }
        for field, kind in (
            kinds | dict.fromkeys(("trainable", "do_model_average", "need_clip"), int | np.bool_)
        ).items():
            if not isinstance(getattr(self, field), kind):
                raise OperandTypeError(f"ParamAttr's {field} must be {kind}, got {getattr(self, field)!r}")
        self.trainable = bool(self.trainable)
        if self.name == "":
            raise InputError("a parameter's name must not be empty")

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """A name, an initialiser or a regulariser stands for a ParamAttr with just that. False means no parameter."""
        if arg is False or isinstance(arg, ParamAttr):
            return arg
        if arg is None or arg is True or isinstance(arg, str):
            return ParamAttr(name=arg if isinstance(arg, str) and arg else None)
        if isinstance(arg, list | tuple):
            return list(map(ParamAttr._to_attr, arg))
        if isinstance(arg, Initializer):
            return ParamAttr(initializer=arg)
        if hasattr(arg, "_coeff"):
            return ParamAttr(regularizer=arg)
        raise OperandTypeError(f"{type(arg).__name__} cannot describe a parameter; give a ParamAttr")

    def options(self) -> dict[str, Any]:
        given = (
            {"learning_rate": self.learning_rate},
            self.regularizer,
            self.do_model_average,
            self.need_clip,
            False,
        )
        return dict(zip(_OPTIONS, given, strict=True))


class Parameter(Tensor):
    """A tensor that a layer keeps and an optimiser changes. It shares the elements of `data`."""

    persistable = True
    optimize_attr: dict[str, float]
    regularizer: Any
    need_clip: bool

    def __init__(self, data: Any = None, requires_grad: Any = True, **options: Any) -> None:
        if isinstance(data, list) or "shape" in options:
            shape, dtype = options.pop("shape", data), options.pop("dtype", requires_grad)
            data, requires_grad = Tensor.of(np.zeros(shape, float_or(dtype))), True
        data = Tensor() if data is None else data
        if not isinstance(data, Tensor):
            raise OperandTypeError(f"a parameter is made from a tensor, got {type(data).__name__}")
        EagerTensor.__init__(self, data._array)
        self._storage = data._storage
        self.name = options.pop("name", None) or naming.generate("_eager_param_base")
        self.stop_gradient = not options.pop("trainable", requires_grad)
        vars(self).update(ParamAttr().options(), **options)

    @classmethod
    def from_tensor(cls, tensor: Tensor, **options: Any) -> Parameter:
        return cls(tensor, **options)

    def initialize(self) -> None:
        if "_waiting" not in vars(self):
            raise AssertedError(f"{self.name} was not made under LazyGuard, or has been initialized already")
        vars(self).pop("_waiting")(self, None)

    @property
    def block(self) -> Any:
        """Libraries pass it to an initialiser."""
        return Mode.program

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if not isinstance(trainable, bool):
            raise InputError(f"trainable must be a bool, got {trainable!r}")
        self.stop_gradient = not trainable

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._array, self.name, self.trainable, {key: vars(self)[key] for key in _OPTIONS})

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        options = copy.deepcopy(self.__reduce__()[1][-1], memo)
        return _restored(self._array, self.name + naming.generate("_deepcopy"), self.trainable, options)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


EagerParamBase = Parameter


def _restored(array: Array, name: str, trainable: bool, options: dict[str, Any]) -> Parameter:
    return Parameter(Tensor.of(np.array(array, order="C")), trainable, name=name, **options)


def is_parameter(item: object) -> bool:
    return isinstance(item, Parameter) or (isinstance(item, Variable) and hasattr(item, "optimize_attr"))


def retype(tensor: Tensor, dtype: object) -> None:
    """Changes a tensor's type in place, so that an optimiser that holds it still does."""
    rebind(tensor, tensor.detach().astype(dtype))
    if isinstance(tensor.grad, Tensor):
        retype(tensor.grad, dtype)


def rebind(tensor: Tensor, source: Tensor) -> None:
    """The tensor shares the source's elements from here on, whatever their shape and type."""
    tensor._array, tensor._storage = source._array, source._storage


class LazyGuard:
    """A parameter that is made inside the block holds zeros, which take no memory, until its `initialize()`."""

    active = False

    def __enter__(self) -> None:
        LazyGuard.active = True

    def __exit__(self, *details: object) -> None:
        LazyGuard.active = False


def new_parameter(
    owner: str, shape: Sequence[int], attr: Any, dtype: object, is_bias: bool, default: Initializer | None
) -> Any:
    """A parameter named after its owner. In static mode it gets its first value when the startup program runs."""
    attr, element = ParamAttr._to_attr(attr), float_or(dtype)
    if attr is False:
        return None
    sizes = tuple(map(int, shape))
    if min(sizes, default=0) < 0:
        raise InputError(f"a parameter's sizes must not be negative, got {list(sizes)}")
    initializer = attr.initializer or global_initializer(is_bias) or default
    if initializer is None and element not in FLOATS and element != int8:
        raise OperandTypeError(f"a parameter of {element} needs an initializer")
    if attr.name and not Mode.static and not naming.claim(attr.name):
        raise InputError(f"there is already a parameter named {attr.name!r}")
    name = attr.name or naming.generate(f"{owner}.{'b' if is_bias else 'w'}")
    if Mode.static:
        parameter = Variable.supplied(TensorSpec.of(name, sizes, element), stops=not attr.trainable)
        vars(parameter).update(attr.options(), persistable=True, trainable=attr.trainable)
    else:
        parameter = Parameter(
            Tensor.of(np.zeros(sizes, element)), attr.trainable, name=name, **attr.options()
        )
    initializer = initializer or (Constant() if is_bias else XavierUniform())
    if LazyGuard.active and not Mode.static:
        parameter._waiting = initializer
    else:
        initializer(parameter, None)
    return parameter


def create_parameter(
    shape: Sequence[int],
    dtype: object,
    name: str | None = None,
    attr: ParamAttr | None = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Any:
    if not isinstance(shape, list | tuple | np.ndarray) or not all(
        isinstance(n, int | np.integer) for n in shape
    ):
        raise OperandTypeError(f"a parameter's shape must be a list of integers, got {shape!r}")
    if not isinstance(attr, ParamAttr | None) or not isinstance(default_initializer, Initializer | None):
        raise OperandTypeError(
            f"give a ParamAttr and an Initializer, got {attr!r} and {default_initializer!r}"
        )
    owner = name or naming.generate("create_parameter")
    return new_parameter(owner, shape, attr or name, dtype, is_bias, default_initializer)
