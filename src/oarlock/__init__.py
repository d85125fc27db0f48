"""Oarlock runs PaddlePaddle models on compiled code, without PaddlePaddle."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.alias import as_paddle
from oarlock.errors import InputError, ModelError, OarlockError, OperatorError, UnsupportedError

if TYPE_CHECKING:
    from oarlock.ops.samples import Sample
    from oarlock.runtime.custom import CustomOperator
    from oarlock.runtime.model import Model

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "ModelError",
    "OarlockError",
    "OperatorError",
    "UnsupportedError",
    "as_paddle",
    "load",
    "operator",
]


def load(path: str | os.PathLike[str], place: str = "cpu", threads: int | None = None) -> Model:
    """Opens a saved Paddle model (folder, prefix or file) as a callable on NumPy arrays.

    `threads` is a ceiling. By default a run uses every core that the process may use.
    """
    # Imported here so that `import oarlock` and `as_paddle()` load neither NumPy nor LLVM.
    from oarlock.runtime.model import Model

    return Model.open(path, place, threads)


def operator(
    name: str, /, samples: Sequence[Sample] = (), **slots: str
) -> Callable[[Callable[..., Any]], CustomOperator]:
    """Registers the decorated function as an operator. Each keyword gives a tensor parameter's input slot."""
    from oarlock.runtime.custom import CustomOperator

    return lambda function: CustomOperator(name, function, slots, samples)
