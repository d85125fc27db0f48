"""Names that are imported on first use, and the error for a name that Oarlock lacks."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def lazily(module: str, **homes: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. It finds submodules, and the names that `homes` lists for each of them.

    So a program that only runs a model never pays for importing the rest of the API.
    """
    owners = {name: home for home, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name in owners:
            found = getattr(importlib.import_module(f"oarlock.paddle.{owners[name]}"), name)
        elif name.isidentifier() and "__path__" in vars(sys.modules[module]):
            found = importlib.util.find_spec(f"{module}.{name}") and importlib.import_module(
                f"{module}.{name}"
            )
        else:
            found = None
        if found is None:
            raise AttributeError(f"Oarlock does not have {module.removeprefix('oarlock.')}.{name}")
        setattr(sys.modules[module], name, found)
        return found

    return find


def also_named(module: str, parts: str) -> None:
    """Paddle spreads the module's names over these submodules, and programs import from them."""
    whole = sys.modules[module]
    vars(whole).setdefault("__path__", [])
    for part in parts.split():
        sys.modules[f"{module}.{part}"] = whole
        vars(whole).setdefault(part, whole)
