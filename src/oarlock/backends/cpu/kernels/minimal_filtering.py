"""Winograd's minimal filtering along one axis (Lavin and Gray, 2016).

A run of pixels and a run of taps are both evaluated, as polynomials, at 0, at pairs of points ±p and at
infinity. One product at each point, and an interpolation, then give several outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from oarlock.codegen.values import Val
from oarlock.ir.dtypes import Array

N = TypeVar("N", int, Val)

PAIRS = {4: (1.0,), 6: (0.625, 1.5)}
"""By the number of points. Those for 6 are exact in binary, and lose less precision than 1 and 2."""


class Cut(NamedTuple):
    """A window as `pieces` runs of `taps`, each giving `side` outputs. One tap and one output is the plain sum."""

    side: int
    taps: int
    pieces: int
    stride: int = 1
    """With a stride, a run takes every so manyth tap, and the pieces take turns among the phases."""

    @classmethod
    def options(cls, window: int, stride: int = 1) -> list[Cut]:
        phases = [len(range(phase, window, stride)) for phase in range(stride)]
        fewest = 2 if stride == 1 else 3  # Every phase is evaluated, which two taps do not repay.
        runs = [(points, taps) for points in PAIRS for taps in range(fewest, min(points - 1, phases[0]) + 1)]
        return [
            cls(1, 1, window, stride),
            *(
                cls(points - taps + 1, taps, sum(-(-length // taps) for length in phases), stride)
                for points, taps in runs
            ),
        ]

    def start(self, piece: N) -> N:
        """Its first tap."""
        return piece % self.stride + piece // self.stride * (self.taps * self.stride)

    @property
    def span(self) -> int:
        """The inputs under `side` outputs, without a dilation."""
        return self.start(self.pieces - 1) + (self.points - 1) * self.stride + 1

    @property
    def points(self) -> int:
        return self.side + self.taps - 1

    def for_taps(self) -> Array:
        """The matrix that evaluates a run of taps, scaled for the interpolation."""
        finite = [0.0, *(sign * p for p in PAIRS.get(self.points, ()) for sign in (1, -1))]
        rows = [p ** np.arange(self.taps) / np.prod([p - q for q in finite if q != p]) for p in finite]
        return np.array([*rows, np.eye(self.taps)[-1]][: self.points])

    def invert_tap_transform(self) -> Array:
        """A left inverse of `for_taps` that reads the fewest points: 0, infinity, and then those between."""
        used = [0, self.points - 1, *range(1, self.points - 1)][: self.taps]
        inverse = np.zeros((self.taps, self.points))
        inverse[:, used] = np.linalg.inv(self.for_taps()[used]).round(12)
        return inverse

    def evaluated(self, line: Sequence[Val]) -> Sequence[Val]:
        """The two points of a pair share their even and odd halves."""
        if self.points == 1:
            return line
        pairs = PAIRS[self.points]
        results = [combination(_vanishing_at(pairs), line[0::2])]
        for point in pairs:
            others = _vanishing_at([p for p in pairs if p != point])
            even, odd = combination(others, line[2::2]), combination(others, line[1:-1:2])
            results += [_plus(even, point, odd), _plus(even, -point, odd)]
        return [*results, combination(_vanishing_at(pairs), line[1::2])]

    def interpolated(self, line: Sequence[Val]) -> Sequence[Val]:
        if self.points == 1:
            return line
        sums = [a + b for a, b in zip(line[1:-1:2], line[2::2], strict=True)]
        differences = [a - b for a, b in zip(line[1:-1:2], line[2::2], strict=True)]
        results = []
        for power in range(self.side):
            ends = [line[0]] * (power == 0) + [line[-1]] * (power == self.side - 1)
            factors = [1.0] * len(ends) + [p**power for p in PAIRS[self.points]]
            results.append(combination(factors, ends + (differences if power % 2 else sums)))
        return results


def transformed_filter(weight: Array, down: Cut, across: Cut) -> Array:
    """[filters, channels, rows, columns] to [points, pieces * channels, filters]."""
    filters, _, rows, columns = weight.shape
    padded = np.pad(
        weight, ((0, 0), (0, 0), (0, max(down.span - rows, 0)), (0, max(across.span - columns, 0)))
    )
    ys, xs = (
        np.add.outer(np.arange(cut.taps) * cut.stride, [cut.start(piece) for piece in range(cut.pieces)])
        for cut in (down, across)
    )
    taps = padded.transpose(2, 3, 1, 0)[ys[:, None, :, None], xs[:, None]].reshape(
        down.taps * across.taps, -1
    )
    evaluation = np.kron(down.for_taps(), across.for_taps()).astype(weight.dtype)
    return np.reshape(evaluation @ taps, (len(evaluation), -1, filters))


def _vanishing_at(pairs: Sequence[float]) -> list[float]:
    """The coefficients, in x squared and lowest first, of the polynomial with these roots."""
    return list(np.atleast_1d(np.poly([p * p for p in pairs]))[::-1])


def combination(coefficients: Sequence[float], values: Sequence[Val]) -> Val:
    terms = sorted(zip(map(float, coefficients), values, strict=True), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for coefficient, value in terms[1:]:
        total = _plus(total, coefficient, value)
    return total


def _plus(total: Val, coefficient: float, value: Val) -> Val:
    if abs(coefficient) == 1:
        return total + value if coefficient > 0 else total - value
    return total.builder.fma(value, coefficient, total)
