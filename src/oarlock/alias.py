"""Makes `import paddle` mean `oarlock.paddle`, and the modules of Paddle's test kit mean ours."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from oarlock.errors import OarlockError

ALIASES = {
    "paddle": "oarlock.paddle",
    "op_test": "oarlock.testing.op_test",
    "op_test_xpu": "oarlock.testing.op_test_xpu",
    "get_test_cover_info": "oarlock.testing.get_test_cover_info",
}
RENAMED = {"oarlock.paddle.fluid": "oarlock.paddle.base"}
"""Packages that Paddle has had under two names."""


def _real_name(name: str) -> str | None:
    top, dot, rest = name.partition(".")
    real = ALIASES[top] + dot + rest if top in ALIASES else name
    for old, new in RENAMED.items():
        if f"{real}.".startswith(f"{old}."):
            return new + real.removeprefix(old)
    return real if top in ALIASES else None


class _Alias:
    """Both names give one module object, so classes and state are the same under either."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        real_name = _real_name(name)
        real = importlib.util.find_spec(real_name) if real_name else None
        if real is None:
            return None
        spec = ModuleSpec(name, self, origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        real: Any = importlib.util.find_spec(str(_real_name(name)))
        code: CodeType = real.loader.get_code(real.name)
        return code

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(str(_real_name(module.__name__)))


_finder = _Alias()


def as_paddle() -> None:
    """From now on, `import paddle` and its submodules give Oarlock's. This call imports none of them."""
    if _finder in sys.meta_path:
        return
    if "paddle" in sys.modules:
        raise OarlockError(
            "PaddlePaddle is already imported; call oarlock.as_paddle() before importing paddle"
        )
    sys.meta_path.insert(0, _finder)
