"""Checks of what is installed."""

from __future__ import annotations

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.errors import AssertedError
from oarlock.paddle.checks import asserted, require, require_choice, require_type
from oarlock.paddle.modes import mode_set
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.version import full_version
from oarlock.runtime.launch import always_on

_PACKAGES = {"cv2": "opencv-python", "PIL": "pillow"}


def try_import(module_name: str, err_msg: str | None = None) -> Any:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        top = module_name.partition(".")[0]
        raise ImportError(
            err_msg or f"{module_name} is needed: pip install {_PACKAGES.get(top, top)}"
        ) from error


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)), 0, 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Of Paddle, whose API this one follows."""
    bounds = [min_version] if max_version is None else [min_version, max_version]
    for bound in bounds:
        require_type("a version", bound, str)
        require(
            re.fullmatch(r"\d+(\.\d+){0,3}", bound), "a version", "be up to four numbers with dots", bound
        )
    within = _numbers(min_version) <= _numbers(full_version) <= _numbers(max_version or full_version)
    require(
        within,
        "Paddle's version",
        f"lie in {bounds}" if max_version else f"be {min_version} or later",
        full_version,
    )


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Any], Any]:
    """At level 0 only the docstring says so. At 1 a call warns, and at 2 it raises."""

    def mark(function: Any) -> Any:
        asserted(
            all(isinstance(x, str) for x in (update_to, since, reason)), "the notes", "be text", update_to
        )
        require_choice("level", level, (0, 1, 2), AssertedError)
        parts = {"since ": since, "- use ": update_to, "- ": reason}
        details = "".join(f" {lead}{text.strip()}" for lead, text in parts.items() if text)
        message = f"{function.__module__}.{function.__name__} is deprecated{details}"
        function.__doc__ = function.__doc__ and f"Warning: {message}\n\n{function.__doc__}"

        @functools.wraps(function)
        def marked(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(message)
            if _numbers(since) <= _numbers(full_version):
                warnings.warn(message, stacklevel=2)
            return function(*args, **kwargs)

        return marked if level else function

    return mark


def run_check() -> None:
    """Compiles a product and its gradient, and checks them."""
    x: Any = Tensor(np.ones((8, 8), "float32"))
    x.stop_gradient = False
    with mode_set(static=False), always_on("cpu"):
        (x @ x).sum().backward()
    require((x.grad.numpy() == 16).all(), "the check's gradient", "be 16 everywhere", x.grad, RuntimeError)
    print(f"Oarlock works on the CPU, with the API of PaddlePaddle {full_version}.")
