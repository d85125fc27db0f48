"""Constructors for the standard library's value types. Each restricts its arguments, so none does unbounded work."""

from __future__ import annotations

import builtins
import os
import pkgutil
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import NoneType
from typing import Any

from oarlock.formats.pickles import user_types
from oarlock.formats.pickles.unpickler import Deferred, Global, Mutable, check_type

Constructor = Callable[..., Any]


def _make_constructor(class_name: str, *argument_types: type) -> Constructor:
    """Calls the class on arguments of `argument_types`. Its module is imported on first use."""
    return lambda *arguments: pkgutil.resolve_name(class_name)(
        *(check_type(argument, *argument_types) for argument in arguments)
    )


def _make_mutable_constructor(construct: Constructor) -> Constructor:
    return lambda *arguments: Mutable(construct(*arguments), user_types.set_attributes)


def _create_bytes(data: Any = b"", encoding: Any = None) -> bytes:
    """Protocols 0 to 2 write bytes as Latin-1 text."""
    return data.encode("latin1") if type(data) is str else bytes(check_type(data, bytes, bytearray))


def _make_time_constructor(class_name: str) -> Constructor:
    return lambda data, *timezone: pkgutil.resolve_name(class_name)(_create_bytes(data), *timezone)


def _create_fraction(*arguments: Any) -> Any:
    """Before Python 3.11 the argument is text. It is split here, since `Fraction` would expand any exponent."""
    terms = map(int, arguments[0].split("/")) if type(arguments[0]) is str else arguments
    return _make_constructor("fractions:Fraction", int)(*terms)


def _create_random() -> Mutable:
    return Mutable(pkgutil.resolve_name("random:Random")(), lambda value, state: value.setstate(state))


def _get_attribute(reference: Global, name: str) -> Any:
    if (check_type(reference, Global).name, name) == ("zoneinfo.ZoneInfo", "_unpickle"):
        return Global(reference.name, lambda key, is_cached: _make_constructor("zoneinfo:ZoneInfo", str)(key))
    return user_types.get_enum_member(reference, name)


CONSTANTS: dict[str, Any] = {
    **{
        f"{cls.__module__}.{cls.__name__}": cls
        for cls in (
            bool, bytes, complex, dict, float, frozenset, int, list, object, set, str, tuple, Counter, OrderedDict,
            deque,
        )
    },
    "builtins.long": int,
    "builtins.unicode": str,
    "builtins.Ellipsis": ...,
}  # fmt: skip
"""Names that load as themselves, such as the factory of a `defaultdict`."""

CLASS_CONSTRUCTORS: dict[type, Constructor] = {
    bytes: _create_bytes,
    complex: _make_constructor("builtins:complex", float, int),
    frozenset: _make_constructor("builtins:frozenset", list),
    set: _make_constructor("builtins:set", list),
    tuple: _make_constructor("builtins:tuple", tuple, list),
    Counter: _make_constructor("collections:Counter", dict),
    OrderedDict: _make_mutable_constructor(_make_constructor("collections:OrderedDict", list)),
    deque: _make_constructor("collections:deque", tuple, list, int, NoneType),
}

_PATH_CLASSES = {
    "Path": "Path",
    "PurePosixPath": "PurePosixPath",
    "PureWindowsPath": "PureWindowsPath",
    # A concrete path of another operating system cannot be instantiated.
    "PosixPath": "PurePosixPath" if os.name == "nt" else "PosixPath",
    "WindowsPath": "WindowsPath" if os.name == "nt" else "PureWindowsPath",
}
CONSTRUCTORS: dict[str, Constructor] = {
    "_codecs.encode": _create_bytes,
    "_operator.or_": user_types.combine_flags,
    "argparse.Namespace": _make_mutable_constructor(_make_constructor("argparse:Namespace")),
    "builtins.bytearray": lambda *arguments: bytearray(_create_bytes(*arguments)),
    "builtins.frozendict": lambda items=None: getattr(builtins, "frozendict", dict)(
        check_type(items or {}, dict)
    ),
    "builtins.getattr": _get_attribute,
    "builtins.range": range,
    "builtins.slice": slice,
    "builtins.xrange": range,
    "collections.defaultdict": lambda factory=None: defaultdict(check_type(factory, type, NoneType)),
    "copyreg._reconstructor": user_types.reconstruct_instance,
    "datetime.date": _make_time_constructor("datetime:date"),
    "datetime.datetime": _make_time_constructor("datetime:datetime"),
    "datetime.time": _make_time_constructor("datetime:time"),
    "datetime.timedelta": _make_constructor("datetime:timedelta", int),
    "datetime.timezone": lambda *arguments: pkgutil.resolve_name("datetime:timezone")(*arguments),
    "decimal.Decimal": _make_constructor("decimal:Decimal", str),
    "fractions.Fraction": _create_fraction,
    "random.Random": _create_random,
    "time.struct_time": _make_constructor("time:struct_time", tuple, dict),
    "types.SimpleNamespace": _make_mutable_constructor(_make_constructor("types:SimpleNamespace")),
    "uuid.UUID": lambda: Deferred(
        lambda state: pkgutil.resolve_name("uuid:UUID")(int=check_type(state["int"], int))
    ),
    "zoneinfo.ZoneInfo": _make_constructor("zoneinfo:ZoneInfo", str),
    **{f"pathlib.{name}": _make_constructor(f"pathlib:{cls}", str) for name, cls in _PATH_CLASSES.items()},
}

MODULE_ALIASES = {"__builtin__": "builtins", "copy_reg": "copyreg", "pathlib._local": "pathlib"}
"""From the module names in protocols 0 to 2 and in Python 3.13."""
