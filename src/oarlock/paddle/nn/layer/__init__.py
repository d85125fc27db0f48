"""`paddle.nn.layer`: the layers, by family."""

from typing import Any

from oarlock.paddle import nn
from oarlock.paddle.missing import lazily

_find = lazily(__name__)


def __getattr__(name: str) -> Any:
    return getattr(nn, name) if name in nn.__all__ else _find(name)
