"""Classifies the code and the objects that a traced function can reach."""

from __future__ import annotations

import datetime
import decimal
import re
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from oarlock.paddle.tensor.classes import Tensor, Variable

VALUE_TYPES = (int, float, complex, str, bytes, range, np.generic, np.dtype, types.NoneType)
"""Immutable types whose instances are interchangeable if their `repr` is equal."""
_TRANSPARENT_TYPES = frozenset((
    object, type, bool, int, float, complex, str, bytes, range, slice, tuple, frozenset, list, set, dict, bytearray,
    deque, OrderedDict, defaultdict, partial, property, staticmethod, classmethod, weakref.ref, np.ndarray,
    re.Pattern, decimal.Decimal, datetime.timedelta, types.SimpleNamespace, types.MappingProxyType, types.NoneType,
    types.EllipsisType, types.NotImplementedType, types.CodeType, types.FunctionType, types.MethodType,
    types.ModuleType, types.BuiltinFunctionType, types.MethodWrapperType, types.GenericAlias, types.UnionType,
    types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType,
    types.WrapperDescriptorType, types.ClassMethodDescriptorType, type(vars(namedtuple("Pair", "first"))["first"]),
))  # fmt: skip
"""Native types that are immutable, or whose state `StateSnapshot` can read."""

_TRUSTED_MODULES = (
    "_abc", "_collections_abc", "_py_abc", "_typing", "abc", "collections.abc", "contextlib", "enum", "inspect",
    "ml_dtypes", "numbers", "numpy", "re", "typing", "typing_extensions",
)  # fmt: skip
_PURE_NATIVE_MODULES = (
    *_TRUSTED_MODULES, "_bisect", "_collections", "_functools", "_heapq", "_math_integer", "_operator", "_struct",
    "_weakref", "builtins", "cmath", "collections", "decimal", "functools", "itertools", "math", "operator",
    "types", "weakref",
)  # fmt: skip
_IMPURE_NAMES = {
    "builtins": "__import__ breakpoint eval exec globals id input open print",
    "numpy": "fromfile genfromtxt load loadtxt memmap save savetxt savez savez_compressed set_printoptions seterr",
    "operator": "attrgetter methodcaller",
}
_IMPURE_LIBRARY_MODULES = (
    "oarlock.runtime.generator", "oarlock.runtime.model",
    *(
        f"oarlock.paddle.{name}"
        for name in (
            "callbacks", "distributed.communication", "distributed.launch", "framework", "hapi",
            "incubate.optimizer", "inference", "io", "metric", "optimizer", "profiler", "reader", "saving",
            "settings", "static.executor", "static.state", "utils.download", "vision.datasets", "vision.image",
            "vision.transforms",
        )
    ),
)  # fmt: skip
_IMPURE_LIBRARY_FUNCTIONS = frozenset((
    "backward", "disable_static", "enable_static", "enable_to_static", "grad", "new_parameter", "save",
    "set_default_dtype", "set_global_initializer", "set_printoptions",
))  # fmt: skip
_EAGER_ONLY_MEMBERS = (
    "__dlpack__", "__reduce__", "__repr__", "_is_shared_buffer_with", "backward", "clear_gradient", "data_ptr",
    "detach_", "grad", "grad_fn", "gradient", "inplace_version", "is_leaf", "register_hook", "retain_grads", "strides",
)  # fmt: skip


def is_in_packages(module_name: str, packages: tuple[str, ...]) -> bool:
    return module_name in packages or module_name.startswith(tuple(f"{name}." for name in packages))


def get_module_name(item: Any) -> str:
    """The name of the module that defines a function or a class."""
    name = item.__globals__.get("__name__") if type(item) is types.FunctionType else item.__module__
    return name if isinstance(name, str) else ""


def is_library_module(module_name: str) -> bool:
    return module_name.partition(".")[0] == "oarlock"


def is_api_module(module_name: str) -> bool:
    """Whether it is a module of Oarlock whose objects hold a model's state, as layers and hooks do."""
    return module_name.startswith("oarlock.paddle.") and not is_in_packages(
        module_name, ("oarlock.paddle.api", "oarlock.paddle.dtypes", "oarlock.paddle.tensor")
    )


def is_standard_module(module_name: str) -> bool:
    return module_name.partition(".")[0] in sys.stdlib_module_names


@cache
def is_trusted_module(module_name: str) -> bool:
    """Whether the module's own globals and classes cannot change a function's result."""
    return is_in_packages(module_name, _TRUSTED_MODULES) and not module_name.startswith("numpy.random")


def _is_native_type(cls: type) -> bool:
    return any(
        type(member) in (types.MethodDescriptorType, types.WrapperDescriptorType)
        and member.__objclass__ is cls
        for member in vars(cls).values()
    )


def _is_pure_definition(item: Any, is_native: bool) -> bool:
    module_name = get_module_name(item)
    if item.__name__ in _IMPURE_NAMES.get(module_name.partition(".")[0], "").split():
        return False
    return (
        not is_native
        or is_trusted_module(module_name)
        or (is_in_packages(module_name, _PURE_NATIVE_MODULES) and not module_name.startswith("numpy."))
    )


def has_hidden_state(cls: type) -> bool:
    """Whether instances keep state in native memory, as files, iterators and random generators do."""
    return any(
        base not in _TRANSPARENT_TYPES
        and _is_native_type(base)
        and not is_trusted_module(get_module_name(base))
        for base in cls.__mro__
    ) or issubclass(cls, np.flatiter | np.nditer | np.memmap)


def describe_impurity(item: Any) -> str | None:
    """The name of a module, class or function that has side effects or reads state that cannot be guarded."""
    cls = type(item)
    if issubclass(cls, types.ModuleType):
        name: str = vars(item).get("__name__", "")
        return name if name in ("numpy.random", "random", "time") else None
    if cls is types.BuiltinFunctionType and not isinstance(item.__self__, types.ModuleType | None):
        return None  # A bound method is as pure as its `__self__`.
    if cls in (types.FunctionType, types.BuiltinFunctionType) or issubclass(cls, type):
        is_native = _is_native_type(item) if issubclass(cls, type) else cls is types.BuiltinFunctionType
        if not _is_pure_definition(item, is_native):
            return f"{get_module_name(item)}.{item.__name__}".removeprefix("builtins.")
    return None


def _iterate_eager_only_functions() -> Iterator[Any]:
    yield Variable.__repr__
    for name, member in vars(Tensor).items():
        if isinstance(member, property) and member.fset:
            yield member.fset
        if name in _EAGER_ONLY_MEMBERS:
            yield member.fget if isinstance(member, property) else member


@cache
def _get_eager_only_code() -> frozenset[types.CodeType]:
    """`requires_grad` is shared with `Variable`, and its setter calls that of `stop_gradient`."""
    shared = {vars(Variable)["requires_grad"].fset}
    return frozenset(
        function.__code__ for function in _iterate_eager_only_functions() if function not in shared
    )


def is_impure_library_code(module_name: str, code: types.CodeType) -> bool:
    """Whether a function of Oarlock reads or writes state that a trace neither guards nor replays."""
    if is_in_packages(module_name, _IMPURE_LIBRARY_MODULES):
        return module_name != "oarlock.paddle.optimizer.lr"
    return module_name.startswith("oarlock.paddle.") and (
        code.co_qualname in _IMPURE_LIBRARY_FUNCTIONS or code in _get_eager_only_code()
    )
