"""`paddle.base.data_feeder`: Paddle's checks of arguments, which other libraries call too, and `DataFeeder`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import as_dtype
from oarlock.paddle.checks import require, require_type
from oarlock.paddle.static.executor import program_of
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.runtime.static import Mode


def convert_dtype(dtype: Any) -> str:
    """NumPy's name, which for bfloat16 is uint16."""
    return as_dtype(dtype).name.replace("bfloat16", "uint16")


def check_type(
    input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = ""
) -> None:
    """As in Paddle, these check only in static mode."""
    if Mode.static:
        kinds = expected_type if isinstance(expected_type, tuple) else (expected_type,)
        require_type(f"{op_name}'s {input_name}", input, *kinds)


def check_dtype(
    input_dtype: Any, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    fits = not Mode.static or convert_dtype(input_dtype) in expected_dtype
    require(fits, f"{op_name}'s {input_name}", f"be one of {expected_dtype}", input_dtype, OperandTypeError)


def check_variable_and_dtype(
    input: Any, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    check_type(input, input_name, (Variable, Tensor), op_name)
    check_dtype(input.dtype, input_name, expected_dtype, op_name)


class DataFeeder:
    """Makes a feed from a batch of samples, each with a value for every variable."""

    def __init__(self, feed_list: Sequence[Any], place: Any, program: Any = None) -> None:
        self._variables = [program_of(program).var(x) if isinstance(x, str) else x for x in feed_list]
        for x in self._variables:
            require_type("what is fed", x, Variable)

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, Any]:
        feed = {}
        for x, column in zip(self._variables, zip(*iterable, strict=True), strict=True):
            array = np.array(column, as_dtype(x.dtype))
            feed[x.name] = array.reshape(x.shape) if array.ndim != x.ndim else array
        return feed
