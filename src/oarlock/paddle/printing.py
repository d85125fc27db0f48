"""A tensor's elements as text, laid out as Paddle does it."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import Array, working

_options: dict[str, Any] = {
    "precision": 8,
    "threshold": 1000,
    "edgeitems": 3,
    "sci_mode": False,
    "linewidth": 80,
}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    given = {name: value for name, value in locals().items() if value is not None}
    for name, value in given.items():
        if not isinstance(value, type(_options[name])):
            raise OperandTypeError(f"{name} must be {type(_options[name]).__name__}, got {value!r}")
    _options.update(given)


def _spelled(number: Any) -> str:
    digits = _options["precision"]
    if isinstance(number, np.complexfloating):
        return f"({number.real:.{digits}f}{number.imag:+.{digits}f}j)"
    if not isinstance(number, np.floating):
        return str(number)
    if _options["sci_mode"]:
        return f"{number:.{digits}e}"
    return f"{number:.0f}." if np.ceil(number) == number else f"{number:.{digits}f}"


def text_of(array: Array, indent: int) -> str:
    edge = _options["edgeitems"]
    elided = [array.size > _options["threshold"] and size > 2 * edge for size in array.shape]
    for axis in np.flatnonzero(elided):
        array = array.take(np.r_[:edge, -edge:0], axis)
    texts = [_spelled(number) for number in array.astype(working(array.dtype)).flat]
    width, signed = max(map(len, texts), default=0), bool((array < 0).any())
    cells = (
        (f" {text}" if signed and len(text) < width and not negative else text).ljust(width)
        for text, negative in zip(texts, np.ravel(array < 0), strict=True)
    )

    def block(axis: int) -> str:
        if axis == array.ndim:
            return next(cells)
        parts = [block(axis + 1) for _ in range(array.shape[axis])]
        parts[edge:edge] = ["..."] * elided[axis]
        below = array.ndim - 1 - axis
        count = 1 if below else max((_options["linewidth"] - indent - axis) // (width + 2), 1)
        lines = (", ".join(parts[at : at + count]) for at in range(0, len(parts), count))
        return "[" + ("," + "\n" * max(below, 1) + " " * (indent + axis + 1)).join(lines) + "]"

    return block(0) if array.size else "[]"
