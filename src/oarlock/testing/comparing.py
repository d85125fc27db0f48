"""Comparisons whose failures name the slot, the worst element and both values."""

from __future__ import annotations

import numpy as np

from oarlock.ir.dtypes import FLOATS, Array, float64


def _aligned(what: str, actual: Array, expected: Array) -> tuple[Array, Array]:
    """A single element may have shape () or (1,)."""
    if actual.shape != expected.shape and {actual.shape, expected.shape} != {(), (1,)}:
        raise AssertionError(f"{what} has shape {actual.shape}, but {expected.shape} is expected")
    return actual, expected.reshape(actual.shape)


def _require(what: str, actual: Array, expected: Array, excess: Array, rule: str) -> None:
    """`excess` is above 0 where an element breaks the rule."""
    excess = np.nan_to_num(excess, nan=np.inf, posinf=np.inf)
    if (excess > 0).any():
        worst = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        raise AssertionError(
            f"{what} differs in {(excess > 0).sum()} of {excess.size} elements ({rule}); the worst is at "
            f"{worst}: got {actual[worst].item()!r}, expected {expected[worst].item()!r}"
        )


def assert_close(
    what: str, actual: Array, expected: Array, atol: float, rtol: float, equal_nan: bool = False
) -> None:
    """Integers and truth values must be equal."""
    actual, expected = _aligned(what, actual, expected)
    if expected.dtype.kind == "c":
        actual, expected = (np.stack([side.real, side.imag], -1) for side in (actual, expected))
    with np.errstate(all="ignore"):
        got, wanted = actual.astype(float64), expected.astype(float64)
        gap = np.abs(got - wanted)
        if actual.dtype not in FLOATS and expected.dtype not in FLOATS:
            return _require(what, actual, expected, np.where(actual == expected, 0, gap + 1), "exactly")
        same = (got == wanted) | (equal_nan & np.isnan(got) & np.isnan(wanted))
        excess = np.where(same, 0, gap - atol - rtol * np.abs(wanted))
    return _require(what, actual, expected, excess, f"atol {atol:g}, rtol {rtol:g}")


def assert_gradient_close(what: str, actual: Array, expected: Array, limit: float) -> None:
    """The error is relative, except near zero, where differences are mostly rounding."""
    actual, expected = _aligned(what, actual, expected)
    size = np.abs(expected.astype(float64))
    if actual.dtype == float64:
        divisor = np.select([size < 1e-10, size <= 1e-8, size <= 1e-6], [1e-3, size * 1e4, size * 1e2], size)
    else:
        divisor = np.where(size < 1e-3, 1, size)
    with np.errstate(all="ignore"):
        error = np.abs(actual.astype(float64) - expected.astype(float64)) / divisor
    _require(what, actual, expected, error - limit, f"relative error {limit:g}")
