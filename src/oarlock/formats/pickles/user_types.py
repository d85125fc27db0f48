"""A program's own enums, namedtuples and dataclasses.

A class is looked up among the modules that are already imported. Its instances are created without a call to its
`__new__`, `__init__`, `__setattr__` or `__setstate__`.
"""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import functools
import inspect
import sys
import types
import warnings
from typing import Any

from oarlock.errors import ModelError
from oarlock.formats.pickles.unpickler import Global, Mutable, check_type, raise_forbidden_global

_PICKLE_METHODS = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_UNDEFINED = object()
"""The `target` of a name that is not defined in this process."""


def _is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and not hasattr(cls, "__del__")


def _is_plain_dataclass(cls: type) -> bool:
    """Whether the attributes are the whole state. A frozen dataclass with slots gets methods from `dataclasses`."""
    if not dataclasses.is_dataclass(cls) or hasattr(cls, "__del__"):
        return False
    methods = {name: getattr(cls, name, None) for name in _PICKLE_METHODS}
    return all(
        method is getattr(object, name, None) or getattr(method, "__module__", None) == "dataclasses"
        for name, method in methods.items()
    )


def set_attributes(instance: Any, state: Any) -> None:
    """`state` is a dict, a pair of dicts for `__dict__` and `__slots__`, or a list of a dataclass's field values."""
    if type(state) is list:
        state = dict(zip((field.name for field in dataclasses.fields(instance)), state, strict=True))
    for attributes in state if type(state) is tuple else [state]:
        for name, value in check_type(attributes or {}, dict).items():
            slot = inspect.getattr_static(type(instance), check_type(name, str), None)
            if isinstance(slot, types.MemberDescriptorType):
                slot.__set__(instance, value)
            else:
                vars(instance)[name] = value


def create_empty_instance(cls: type) -> Mutable:
    return Mutable(object.__new__(cls), set_attributes)


def _create_namedtuple(cls: Any, *values: Any) -> Mutable:
    if len(values) != len(cls._fields):
        raise ModelError(f"it holds a {cls.__name__} with {len(values)} values for the fields {cls._fields}")
    return Mutable(tuple.__new__(cls, values), set_attributes)


def _find_enum_member(cls: Any, value: Any) -> Any:
    for member in cls.__members__.values():
        if member._value_ == value:
            return member
    if issubclass(cls, enum.Flag):
        return cls(check_type(value, int))
    raise ModelError(f"it holds the value {value!r:.80}, which is not a member of {cls.__name__}")


def create_class_global(name: str, cls: type) -> Global:
    if issubclass(cls, enum.Enum):
        return Global(name, functools.partial(_find_enum_member, cls), cls)
    if _is_namedtuple(cls):
        return Global(name, functools.partial(_create_namedtuple, cls), cls)
    if _is_plain_dataclass(cls):
        return Global(name, functools.partial(create_empty_instance, cls), cls)
    raise_forbidden_global(name)


def resolve_user_class(module: str, qualified_name: str) -> Global:
    name = f"{module}.{qualified_name}"
    value: Any = sys.modules.get(module)
    for attribute in qualified_name.split("."):
        # Not `getattr`: a module's `__getattr__` can import.
        value = vars(value).get(attribute) if issubclass(type(value), type | types.ModuleType) else None

    def raise_undefined_class(*arguments: Any) -> None:
        raise ModelError(
            f"it asks to call {name!r:.160}, which is not defined in this process; if that is an enum, a "
            "namedtuple or a dataclass, import or define it before paddle.load, which imports nothing"
        )

    if value is None:
        return Global(name, raise_undefined_class, _UNDEFINED)
    return create_class_global(name, value) if issubclass(type(value), type) else raise_forbidden_global(name)


def _warn_undefined_class(reference: Global, replacement: str) -> None:
    warnings.warn(
        f"the class {reference.name!r:.160} is not defined in this process, so paddle.load returns {replacement}; "
        "import or define the class first to get its instances",
        stacklevel=2,
    )


def get_enum_member(reference: Global, name: str) -> Any:
    """Implements `getattr(cls, name)`."""
    if check_type(reference, Global).target is _UNDEFINED:
        _warn_undefined_class(reference, "the name of each member")
        return check_type(name, str)
    if not isinstance(reference.target, enum.EnumType):
        raise_forbidden_global(f"{reference.name}.{name}")
    members: Any = reference.target.__members__
    return members[name]


def combine_flags(left: Any, right: Any) -> Any:
    """Python 3.11 pickles a combination of flags as `operator.or_(left, right)`."""
    if not isinstance(left, enum.Flag):
        raise_forbidden_global("operator.or_")
    return left | check_type(right, type(left), int)


def reconstruct_instance(reference: Global, base: Any, values: Any) -> Any:
    """Implements `copyreg._reconstructor`, for the bases `tuple` and `object`."""
    if check_type(reference, Global).target is None or (base is not tuple and base is not object):
        raise_forbidden_global(reference.name)
    arguments = check_type(values, tuple) if base is tuple else ()
    if reference.target is not _UNDEFINED and reference.construct:
        return reference.construct(*arguments)
    _warn_undefined_class(reference, "a tuple" if base is tuple else "a SimpleNamespace")
    return arguments if base is tuple else Mutable(types.SimpleNamespace(), set_attributes)


def reduce_user_instance(value: Any) -> Any:
    """Standard pickle forms that state the kind of class, so that the data loads even where it is undefined."""
    cls, reconstructor = type(value), vars(copyreg)["_reconstructor"]
    if isinstance(value, enum.Enum):
        return (getattr, (cls, value._name_)) if value._name_ in cls.__members__ else (cls, (value._value_,))
    if _is_namedtuple(cls):
        return reconstructor, (cls, tuple, tuple(value)), getattr(value, "__dict__", None) or None
    if _is_plain_dataclass(cls):
        return reconstructor, (cls, object, None), object.__getstate__(value)
    return NotImplemented
