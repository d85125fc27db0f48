"""Gives tensors and variables their operators, their methods and the in-place forms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, GradientError, OperandTypeError
from oarlock.ir.dtypes import as_dtype
from oarlock.ir.guards import need
from oarlock.paddle.api import Function, insist
from oarlock.paddle.device import Place, set_device
from oarlock.paddle.dtypes import TYPE_NAMES
from oarlock.paddle.tensor import (
    creation,
    dlpack,
    linalg,
    logic,
    manipulation,
    math,
    search,
    storage,
    subscripts,
)
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.paddle.writing import overwrite, overwrite_data, rebind_data, replace
from oarlock.runtime.dispatch import Mode, is_tensor
from oarlock.runtime.eager import copied, recording, recording_set
from oarlock.runtime.inplace import move_saved_output, snapshot_for_write

_OPERATORS = {
    "add": math.plus,
    "sub": math.minus,
    "mul": math.times,
    "truediv": math.over,
    "floordiv": math.floor_divide,
    "mod": math.remainder,
    "pow": math.raised,
    "matmul": linalg.at,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
    "lshift": logic.bitwise_left_shift,
    "rshift": logic.bitwise_right_shift,
}
_OTHERS: dict[str, Function] = {
    "pow": math.to_the,
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less_than,
    "le": logic.less_equal,
    "gt": logic.greater_than,
    "ge": logic.greater_equal,
    "neg": math.neg,
    "pos": math.positive,
    "abs": math.absolute,
    "invert": logic.bitwise_not,
    "getitem": subscripts.read,
    "setitem": subscripts.write,
}
_IN_PLACE = """
    add subtract sub multiply mul divide div floor_divide remainder mod floor_mod pow scale clip clamp abs neg
    exp expm1 log log2 log10 log1p logit sqrt rsqrt reciprocal square floor ceil round trunc frac sigmoid erf erfinv
    sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sinc i0 lgamma gammaln digamma polygamma multigammaln
    gammainc gammaincc gcd lcm hypot ldexp copysign lerp nan_to_num renorm cumsum cumprod addmm baddbmm tril triu
    bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_invert bitwise_left_shift bitwise_right_shift
    put_along_axis scatter scatter_add index_add index_put index_fill masked_fill masked_scatter
    fill_diagonal fill_diagonal_tensor cast
    equal not_equal less less_than less_equal greater_than greater_equal logical_and logical_or logical_xor logical_not
"""
_RESHAPING_IN_PLACE = "reshape flatten squeeze unsqueeze transpose t"
_CASTS = {**TYPE_NAMES, "byte": "uint8", "char": "int8"}


def _first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    if args:
        return args[0], args[1:]
    if name := next((name for name in ("x", "input", "arr") if name in kwargs), None):
        return kwargs.pop(name), ()
    raise OperandTypeError("an in-place function needs a tensor to change")


def in_place(function: Function) -> Function:
    """As in Paddle, on a static variable it only returns the result. A result of another type replaces the tensor."""

    def applied(*given: Any, **kwargs: Any) -> Any:
        x, args = _first(given, kwargs)
        if Mode.capturing:
            return overwrite(x, function(x, *args, **kwargs))
        if not isinstance(x, Tensor):
            return function(x, *args, **kwargs)
        old = x
        for item in (x, *args, *kwargs.values()):
            if isinstance(item, Tensor) and item.port():
                old = snapshot_for_write(x)
                args = tuple(old if arg is x else arg for arg in args)
                break
        result = function(old, *args, **kwargs)
        if result._held.dtype == x._held.dtype:
            overwrite(x, result)
            if result._port:
                move_saved_output(result, x)
            return x
        need(
            result.shape == x.shape,
            "a result of shape {} cannot be written in place to {}",
            result.shape,
            x.shape,
        )
        x.become(result)
        return x

    return applied


def reshaping_in_place(function: Function) -> Function:
    """The tensor itself becomes the result."""

    def applied(*given: Any, **kwargs: Any) -> Any:
        x, args = _first(given, kwargs)
        if Mode.capturing:
            return overwrite(x, function(x, *args, **kwargs))
        if not isinstance(x, Tensor):
            return function(x, *args, **kwargs)
        # Under `no_grad`, an intermediate result stays in its graph, whose gradient has the previous shape.
        with recording_set(recording.get() or not (x.is_leaf or x.stop_gradient)):
            view = function(x, *args, **kwargs)
        if view is not x:
            x.become(view)
            x._storage.begin_write()
            x._storage.inplace_version += 1
        return x

    return applied


def _where_(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    need(is_tensor(x) and is_tensor(y), "where_ takes two tensors")
    return in_place(lambda x, y: search.where(condition, x, y))(x, y)


def in_place_forms(functions: Mapping[str, Function]) -> dict[str, Function]:
    forms = {f"{name}_": in_place(functions[name]) for name in _IN_PLACE.split()}
    forms |= {f"{name}_": reshaping_in_place(functions[name]) for name in _RESHAPING_IN_PLACE.split()}
    return forms | {"where_": _where_}


def _astype(x: Any, dtype: object) -> Any:
    """An eager or traced tensor that already has `dtype` is not copied."""
    if Mode.capturing:
        is_unchanged = as_dtype(x.dtype) == as_dtype(dtype)
    else:
        is_unchanged = isinstance(x, Tensor) and x._held.dtype == as_dtype(dtype)
    return x if is_unchanged else manipulation.cast(x, dtype)


def _to(x: Any, *args: Any, **kwargs: Any) -> Any:
    """It takes a place, a type or another tensor, in any order. Nothing waits, so `blocking` changes nothing."""
    copy = kwargs.pop("copy", False)
    if unknown := kwargs.keys() - {"device", "dtype", "other", "blocking", "non_blocking"}:
        raise OperandTypeError(f"to() does not take {', '.join(unknown)}")
    if not args and not kwargs:
        raise OperandTypeError("to() needs a place, a type or a tensor")
    for item in (*args, *kwargs.values()):
        if isinstance(item, Place) or (isinstance(item, str) and item not in _CASTS and item != "uint16"):
            set_device(item)
        elif not isinstance(item, bool | None):
            x = _astype(x, item.dtype if is_tensor(item) else item)
    return creation.clone(x) if copy else x


def _new(make: Function) -> Function:
    def new(x: Any, *args: Any, dtype: object = None, **kwargs: Any) -> Any:
        return make(*args, dtype=x.dtype if dtype is None else dtype, **kwargs)

    return new


def _fill(x: Any, value: float) -> Any:
    return overwrite(x, creation.full_like(x, value))


def _get_write_target(x: Any) -> Any:
    """An export identifies a state variable by its tensor object, so a trace detaches only where it must."""
    return x if Mode.capturing and x.stop_gradient else x.detach()


def _set_value(x: Tensor, value: Any) -> None:
    if not is_tensor(value) and not isinstance(value, np.ndarray):
        raise AssertedError(f"set_value takes a tensor or an array, got {type(value).__name__}")
    source = value.detach() if Mode.capturing and is_tensor(value) else Tensor.of(creation.as_array(value))
    for own, given in ((x.shape, source.shape), (x.dtype, source.dtype)):
        insist(own == given, "set_value needs {}, like the tensor, got {}", own, given)
    overwrite_data(_get_write_target(x), source)


def _copy(x: Any, other: Any, blocking: bool = True, *, non_blocking: bool = False) -> Any:
    """No gradient follows the elements."""
    source = _astype(other.detach(), x.dtype)
    if x.size == 0:
        return replace(x, creation.clone(source))
    overwrite_data(
        _get_write_target(x), source if source.shape == x.shape else manipulation.expand(source, x.shape)
    )
    return x


def _make_contiguous(x: Any) -> Any:
    """As in Paddle, `x` itself moves to a storage of its own, and is returned."""
    if isinstance(x, Tensor) and not x.is_contiguous():
        if Mode.capturing:
            return creation.clone(x)
        x.data = copied(x)
    return x


def _set_requires_grad(x: Any, requires_grad: bool = True) -> Any:
    if not isinstance(requires_grad, bool):
        raise OperandTypeError(f"requires_grad must be True or False, got {requires_grad!r}")
    x.stop_gradient = not requires_grad
    return x


def _apply(x: Any, func: Function) -> Any:
    if not x.stop_gradient:
        raise GradientError("apply cannot be used on a tensor that needs a gradient")
    return func(x)


def _swapped(function: Function) -> Function:
    return lambda x, y: function(y, x)


def _ignoring_none(compare: Function) -> Function:
    return lambda x, y: NotImplemented if y is None or isinstance(y, str) else compare(x, y)


def _casting(dtype: str) -> Function:
    return lambda x: _astype(x, dtype)


def _element_size(x: Any) -> int:
    return as_dtype(x.dtype).itemsize


_SHARED: dict[str, Any] = {
    **{name: _casting(dtype) for name, dtype in _CASTS.items()},
    **{f"__{name}__": function for name, function in (_OPERATORS | _OTHERS).items()},
    **{f"__r{name}__": _swapped(function) for name, function in _OPERATORS.items()},
    **{f"__{name}__": _ignoring_none(_OTHERS[name]) for name in ("eq", "ne")},
    **{f"new_{name}": _new(getattr(creation, name)) for name in ("zeros", "ones", "empty", "full")},
    **dict.fromkeys(("dim", "ndimension"), lambda x: x.ndim),
    "astype": _astype,
    "type_as": lambda x, other: _astype(x, other.dtype),
    "to": _to,
    "cpu": lambda x: x,
    "cuda": lambda x, device_id=None, blocking=True: _to(x, "gpu"),
    "apply": _apply,
    "element_size": _element_size,
    "itemsize": property(_element_size),
    "requires_grad": property(lambda x: not x.stop_gradient, _set_requires_grad),
    "requires_grad_": _set_requires_grad,
    "T": property(lambda x: manipulation.permute(x, range(x.ndim)[::-1])),
    "mT": property(manipulation.matrix_transpose),
    "fill_": _fill,
    "zero_": lambda x: _fill(x, 0),
    "contiguous": _make_contiguous,
    "is_dense": lambda x: True,
    **dict.fromkeys(("is_sparse", "is_sparse_coo", "is_sparse_csr", "is_dist"), lambda x: False),
    "is_cuda": False,
    "device": property(lambda x: x.place.name),
    "get_device": lambda x: -1,
    # NumPy then leaves `array + tensor` to the tensor.
    "__array_priority__": 100,
}
_EAGER: dict[str, Any] = {
    "set_value": _set_value,
    "copy_": _copy,
    "apply_": lambda x, func: rebind_data(x, creation.clone(_apply(x, func).detach())),
    "set_": storage.set_,
    "resize_": storage.resize_,
    "data_ptr": lambda x: x._array.ctypes.data,
    "get_strides": lambda x: x.strides,
    "stride": lambda x, dim=None: x.strides if dim is None else x.strides[dim],
    "_is_shared_buffer_with": lambda x, y: x._storage is y._storage,
    "is_same_shape": lambda x, y: x.shape == y.shape,
    "__dlpack__": dlpack.export_capsule,
    "__dlpack_device__": dlpack.get_device,
}


def attach(functions: Mapping[str, Function]) -> None:
    """`functions` are those whose first argument is a tensor, by their public names. A class's own methods stay."""
    for owner, methods in (
        (Tensor, {**functions, **_SHARED, **_EAGER}),
        (Variable, {**functions, **_SHARED}),
    ):
        for name in methods.keys() - vars(owner).keys():
            setattr(owner, name, methods[name])
