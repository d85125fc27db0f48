"""Settings of the whole process."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.errors import InputError, OperandTypeError, UnsupportedError
from oarlock.paddle.device import set_device

_FIXED = {"FLAGS_check_nan_inf": False, "FLAGS_enable_pir_api": True}
"""Flags that would change what a program does, with the only value that Oarlock follows."""
_flags: dict[str, Any] = {
    **_FIXED,
    **dict.fromkeys(
        ("FLAGS_use_mkldnn", "FLAGS_use_onednn", "FLAGS_use_cinn", "FLAGS_cudnn_deterministic"), False
    ),
    "FLAGS_use_stride_kernel": True,
    "FLAGS_eager_delete_tensor_gb": 0.0,
}


def set_flags(flags: Mapping[str, Any]) -> None:
    """The other flags tune Paddle's allocators and GPU libraries, so they are only remembered."""
    if not isinstance(flags, Mapping):
        raise OperandTypeError(f"flags must be a dict, got {type(flags).__name__}")
    for name, value in flags.items():
        if not str(name).startswith("FLAGS_"):
            raise InputError(f"a flag's name starts with FLAGS_, got {name!r}")
        if name in _FIXED and bool(value) != _FIXED[name]:
            raise UnsupportedError(f"Oarlock has only {name}={_FIXED[name]}")
    _flags.update(flags)


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    if not isinstance(flags, str | list | tuple):
        raise OperandTypeError(f"flags must be a name or a list of names, got {type(flags).__name__}")
    names = [flags] if isinstance(flags, str) else flags
    if unknown := [name for name in names if name not in _flags]:
        raise InputError(f"Oarlock has no value for {', '.join(unknown)}; set_flags gives one")
    return {name: _flags[name] for name in names}


def disable_signal_handler() -> None:
    """Oarlock installs none."""


def Generator(device: Any = None) -> Any:
    """As in Paddle, it gives the one that random functions draw from."""
    set_device(device)
    return importlib.import_module("oarlock.runtime.generator").default
