"""`paddle.static.amp`. As `paddle.amp` does, it warns and leaves the computation in its own types."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.paddle.checks import require
from oarlock.paddle.missing import lazily


class AutoMixedPrecisionLists:
    def __init__(
        self, custom_white_list: Collection[str] | None = None, custom_black_list: Collection[str] | None = None,
        custom_black_varnames: Collection[str] | None = None, dtype: str = "float16",
    ) -> None:  # fmt: skip
        self.white_list, self.black_list = set(custom_white_list or ()), set(custom_black_list or ())
        both = self.white_list & self.black_list
        require(not both, "the white and black lists", "share no operator", both)


CustomOpLists = AutoMixedPrecisionLists


@contextmanager
def fp16_guard() -> Iterator[None]:
    """It marks what `decorate` may compute in 16 bits."""
    yield


class _Decorated:
    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)

    def amp_init(
        self, place: Any, scope: Any = None, test_program: Any = None, use_fp16_test: bool = False
    ) -> None:
        """No parameter changes its type."""


def decorate(optimizer: Any, *settings: Any, **named: Any) -> Any:
    warnings.warn("static.amp.decorate has no effect: Oarlock trains in full precision", stacklevel=2)
    return _Decorated(optimizer)


__getattr__ = lazily(__name__)
