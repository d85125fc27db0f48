"""Sizes that are unknown until a run.

A size is an `int` or an `Expr`: a polynomial over symbols and a few functions that are not polynomial
(floor division, maximum, scaling by a float). Arithmetic keeps one normal form, so sizes that are equal by
algebra compare equal, and the result is a plain `int` whenever it can be.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from oarlock.errors import OperatorError

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"


class Atom:
    """A symbol, or a function of sizes that algebra cannot open."""

    __slots__ = ("args", "key", "kind", "never_negative", "symbols")

    def __init__(self, kind: str, args: tuple[Dim, ...], name: str = "") -> None:
        self.kind, self.args = kind, args
        text = name or f"{kind}({', '.join(map(str, args))})"
        # Nested atoms would double the text at each level.
        self.key = text if len(text) < 100 else hashlib.blake2s(text.encode(), digest_size=12).hexdigest()
        self.symbols: frozenset[str] = frozenset([name]) if name else symbols_of(args)
        self.never_negative: bool = kind != "signed" and (any if kind == "max" else all)(
            map(never_negative, args)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Expr:
    """A sum of integer multiples of products of atoms."""

    __slots__ = ("terms", "text")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (len(term[0]), term[0]), reverse=True))
        self.text = " + ".join(
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.key for atom in atoms])
            for atoms, factor in self.terms.items()
        )

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        total = dict(self.terms)
        for atoms, factor in _terms(other).items():
            total[atoms] = total.get(atoms, 0) + factor
        return _normal(total)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if other == 1:
            return self
        total: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in _terms(other).items():
                atoms = tuple(sorted(left + right))
                total[atoms] = total.get(atoms, 0) + left_factor * right_factor
        return _normal(total)

    def __radd__(self, other: int) -> Dim:
        return self + other

    def __rmul__(self, other: int) -> Dim:
        return self * other

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_div(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        return floor_div(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self


def _terms(size: Dim) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Expr) else {(): size}


def _normal(terms: Mapping[Monomial, int]) -> Dim:
    kept = {atoms: factor for atoms, factor in terms.items() if factor}
    return Expr(kept) if any(kept) else kept.get((), 0)


def _atom(kind: str, *args: Dim) -> Expr:
    return Expr({(Atom(kind, args),): 1})


def symbol(name: str) -> Expr:
    """A size that a run supplies. It is never negative."""
    return Expr({(Atom("symbol", (), name),): 1})


_unknowns = itertools.count()


def unknown() -> Expr:
    """A symbol like no other."""
    return symbol(f"?{next(_unknowns)}")


def unknown_integer() -> Expr:
    """A symbol like no other, which may be negative."""
    return Expr({(Atom("signed", (), f"?{next(_unknowns)}"),): 1})


def symbols_of(sizes: Iterable[Dim]) -> frozenset[str]:
    return frozenset().union(*(atom.symbols for size in sizes for atoms in _terms(size) for atom in atoms))


def never_negative(size: Dim) -> bool:
    """True where that can be seen from the form alone."""
    return all(
        factor >= 0 and all(atom.never_negative for atom in atoms) for atoms, factor in _terms(size).items()
    )


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def maximum(a: Dim, b: Dim) -> Dim:
    if never_negative(a - b):
        return a
    if never_negative(b - a):
        return b
    return _atom("max", *sorted((a, b), key=str))


def minimum(a: Dim, b: Dim) -> Dim:
    if never_negative(a - b):
        return b
    if never_negative(b - a):
        return a
    return _atom("min", *sorted((a, b), key=str))


def clamp(size: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(size, low), high)


def exceeds(a: Dim, b: Dim) -> Dim:
    """1 where a > b, else 0."""
    return clamp(a - b, 0, 1)


def ceil_div(a: Dim, b: Dim) -> Dim:
    return floor_div(a + b - 1, b)


def round_up(size: Dim, multiple: int) -> Dim:
    return ceil_div(size, multiple) * multiple


def floor_div(a: Dim, b: Dim) -> Dim:
    """A divisor below 1 counts as 1, so that evaluating a size can never trap."""
    if isinstance(b, Expr):
        quotient = exact_div(a, b)
        return _atom("div", a, b) if quotient is None else quotient
    b = max(b, 1)
    whole = _normal({atoms: factor // b for atoms, factor in _terms(a).items()})
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    common = math.gcd(b, *(factor for atoms, factor in rest.terms.items() if atoms))
    if common > 1:
        return whole + floor_div(_normal({k: v // common for k, v in rest.terms.items()}), b // common)
    (atoms, factor), *others = (term for term in rest.terms.items() if term[0])
    if not others and factor == 1 and len(atoms) == 1 and atoms[0].kind == "div":
        inner, divisor = atoms[0].args
        if isinstance(divisor, int):
            return whole + floor_div(inner + offset * divisor, b * divisor)
    return whole + _atom("div", rest, b)


def exact_div(a: Dim, b: Dim) -> Dim | None:
    """The q with q * b == a by algebra, if there is one."""
    if b == 0:
        return None
    quotient: Dim = 0
    leading, leading_factor = next(iter(_terms(b).items()))
    while a != 0:
        atoms, factor = next(iter(_terms(a).items()))
        left = list(atoms)
        for atom in leading:
            if atom not in left:
                return None
            left.remove(atom)
        if factor % leading_factor:
            return None
        term = _normal({tuple(left): factor // leading_factor})
        quotient, a = quotient + term, a - term * b
    return quotient


def scaled(size: Dim, factor: float) -> Dim:
    """`size * factor` in float64, truncated, as Paddle sizes a resized image."""
    if not math.isfinite(factor):
        raise OperatorError(f"a scale factor must be finite, got {factor}")
    if float(factor).is_integer():
        return size * int(factor)
    if isinstance(size, int):
        return int(size * float(factor))
    return _atom("scaled", size, int(np.float64(factor).view(np.int64)))


class Evaluator:
    """Gives each size its number, from numbers for the symbols."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.known = dict(symbols)

    def __call__(self, size: Dim) -> int:
        if isinstance(size, int):
            return size
        return sum(factor * math.prod(map(self._atom, atoms)) for atoms, factor in size.terms.items())

    def _atom(self, atom: Atom) -> int:
        if atom.key not in self.known:
            a, b = map(self, atom.args)
            if atom.kind == "scaled":
                self.known[atom.key] = int(a * np.int64(b).view(np.float64))
            else:
                self.known[atom.key] = {"div": a // max(b, 1), "max": max(a, b), "min": min(a, b)}[atom.kind]
        return self.known[atom.key]
