"""`paddle.compat`: functions that take and give what PyTorch's of the same name do."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import as_dtype, promoted_type
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops import factorizations, norms, ranking
from oarlock.ops.elementwise import cast
from oarlock.paddle.api import Function, api
from oarlock.paddle.missing import lazily
from oarlock.paddle.tensor import logic, manipulation, math, random, search, stat
from oarlock.paddle.tensor.search import Ranked
from oarlock.paddle.writing import stored
from oarlock.runtime.dispatch import apply, is_tensor

__getattr__ = lazily(__name__)


def _given(result: Any, out: Any, pair: Any = Ranked) -> Any:
    if out is not None and isinstance(result, tuple) != isinstance(out, tuple | list):
        raise OperandTypeError(f"out must be {'two tensors' if isinstance(result, tuple) else 'one tensor'}")
    result = result if out is None else stored(result, out)
    return pair(*result) if isinstance(result, tuple) else result


def _extreme(whole: Function, position: Function, of_two: Function) -> Function:
    def extreme(
        input: Any, dim: Any = ..., keepdim: bool = False, *, other: Any = None, out: Any = None
    ) -> Any:
        if is_tensor(dim) or other is not None:
            return _given(of_two(input, dim if other is None else other), out)
        if dim is ... and not keepdim:
            return _given(whole(input), out)
        if type(dim) is not int:
            raise OperandTypeError(f"dim must be an integer, got {dim!r}")
        index = position(input, dim, True)
        found = input.take_along_axis(index, dim) if input.ndim else input.clone(), index
        return _given(found if keepdim else tuple(part.squeeze(dim) for part in found), out)

    return extreme


max, min = _extreme(stat.amax, search.argmax, math.maximum), _extreme(stat.amin, search.argmin, math.minimum)


def median(input: Any, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    return _given(stat.median(input, dim, keepdim, "min"), out)


def nanmedian(input: Any, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    found = stat.nanmedian(input, dim, keepdim, "min")
    return _given(found if dim is None else (found[0], found[1].clip(0)), out)


def sort(input: Any, dim: int = -1, descending: bool = False, stable: bool = False, out: Any = None) -> Any:
    return _given(apply(ranking.argsort, (input, dim, descending)), out)


def split(tensor: Any, split_size_or_sections: Any, dim: int = 0) -> tuple[Any, ...]:
    """One integer is the size of each part, and the last may be smaller."""
    sections = split_size_or_sections
    if isinstance(sections, int):
        need(sections > 0, "the size of a part must be positive, got {}", sections)
        whole, rest = divmod(tensor.shape[dim], sections)
        sections = [sections] * whole + [rest] * (rest > 0 or whole == 0)
    return tuple(manipulation.split_with_sizes(tensor, sections, dim))


def unique(
    input: Any,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    return search.unique(input, False, return_inverse, return_counts, dim)


def equal(input: Any, other: Any) -> bool:
    common = promoted_type(as_dtype(input.dtype), as_dtype(other.dtype))
    return bool(logic.equal_all(input.astype(common), other.astype(common)))


class Determinant(NamedTuple):
    sign: Any
    logabsdet: Any


def slogdet(x: Any, out: Any = None) -> Any:
    return _given(tuple(apply(factorizations.slogdet, (x,))), out, Determinant)


def seed() -> int:
    return int(random.seed(0).seed())


@api
def softmax(input: Value, dim: int | None = None, dtype: object = None) -> Value:
    """With no `dim`, it is the first axis of 0, 1 or 3, and otherwise the second."""
    axis = int(input.ndim not in (0, 1, 3)) if dim is None else dim
    return norms.softmax(input if dtype is None else cast(input, dtype), axis)
