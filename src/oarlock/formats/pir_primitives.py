"""PIR operators that the writer uses for primitives which no model in the wild names, so that they are read back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.ir.graph import Value
from oarlock.ops import factorizations, rare
from oarlock.ops.arguments import wrap_axis
from oarlock.ops.complexes import join
from oarlock.ops.elementwise import cast
from oarlock.ops.fourier import fft_c2c
from oarlock.ops.reshaping import reshape
from oarlock.ops.scans import scan, source_of_extreme
from oarlock.ops.spelling import Entry, Pir


def _running_extreme(kind: str) -> Callable[..., tuple[Value, Value]]:
    def running(x: Value, axis: int = -1, dtype: object = "int64") -> tuple[Value, Value]:
        extremes = scan(x, kind, axis)
        return extremes, cast(source_of_extreme(x, extremes, wrap_axis(axis, x.ndim)), dtype)

    return running


def _logcumsumexp(
    x: Value, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    line = reshape.to(x, (x.size,)) if flatten else x
    return scan(line, "logsumexp", 0 if flatten else axis, exclusive, reverse)


def _unary(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: op(x)


def _binary(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: op(x, y)


_OF_ONE: dict[str, Callable[..., Any]] = {
    **{op.name: _unary(op) for op in (rare.lgamma, rare.i0e, rare.i1e)},
    "polygamma": lambda x, n: rare.polygamma(x, n=n),
    "digamma": lambda x: rare.polygamma(x, n=0),
    "cummax": _running_extreme("max"),
    "cummin": _running_extreme("min"),
    "logcumsumexp": _logcumsumexp,
    "fft_c2c": fft_c2c,
    "det": _unary(factorizations.det),
    "svd": lambda x, full_matrices=False: tuple(factorizations.svd(x, full=full_matrices)),
    "eigh": lambda x, UPLO="L": tuple(factorizations.eigh(x, side=UPLO)),
}
_OF_TWO: dict[str, Callable[..., Any]] = {
    **{op.name: _binary(op) for op in (join, rare.gammaincc, rare.nextafter)},
    "solve": _binary(factorizations.solve),
    "bitwise_left_shift": lambda x, y, is_arithmetic=True: rare.shift_left(x, y),
    "bitwise_right_shift": lambda x, y, is_arithmetic=True: rare.shift_right(x, y, arithmetic=is_arithmetic),
}
PIR = {
    name: (Entry(function), Pir(name, operands))
    for table, operands in ((_OF_ONE, "x"), (_OF_TWO, "x y"))
    for name, function in table.items()
}
