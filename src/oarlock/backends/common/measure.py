"""The generated function that checks a run's shapes and computes every size that follows from them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from oarlock.codegen.builder import Builder
from oarlock.codegen.target import Target
from oarlock.codegen.values import ADDRESS, Ptr, Type
from oarlock.ir.dims import Atom, Dim, Expr, Monomial
from oarlock.ir.dtypes import float64, int64
from oarlock.ir.guards import Guard

LARGEST = 1 << 54
"""No term of a size may reach this, so no sum of terms can overflow."""


@dataclass(frozen=True)
class Measure:
    """Takes the symbols and room for the sizes. After the sizes it writes 1, unless a guard fails."""

    symbols: tuple[str, ...]
    guards: tuple[Guard, ...]
    sizes: tuple[Expr, ...]

    def build(self, name: str, target: Target) -> Builder:
        b = Builder(name, [ADDRESS, ADDRESS], target)
        given, sizes = (Ptr(address, int64) for address in b.parameters)
        b.symbols = {symbol: given[index] for index, symbol in enumerate(self.symbols)}
        valid = b.index(0).eq(0)
        for guard in self.guards:
            size = b.index(guard.size)
            valid &= {"==": size.eq, "!=": size.ne, ">=": size.__ge__}[guard.relation](0)
        for atoms, factor in _largest_factors([*self.sizes, *(guard.size for guard in self.guards)]).items():
            term = b.value(factor, Type(float64))
            for atom in atoms:
                term *= b.convert(b.index(Expr({(atom,): 1})), float64)
            valid &= b.math("fabs", term) < LARGEST
        for index, wanted in enumerate(self.sizes):
            sizes[index] = wanted
        sizes[len(self.sizes)] = b.convert(valid, int64)
        return b


def _largest_factors(sizes: Iterable[Dim]) -> dict[Monomial, int]:
    """Each product of atoms that is computed on the way, with the most that it is multiplied by."""
    found: dict[Monomial, int] = {}
    seen: set[Atom] = set()
    pending = list(sizes)
    while pending:
        size = pending.pop()
        for atoms, factor in size.terms.items() if isinstance(size, Expr) else ():
            found[atoms] = max(found.get(atoms, 0), abs(factor))
            pending += [arg for atom in atoms if atom not in seen for arg in atom.args]
            seen.update(atoms)
    return found
