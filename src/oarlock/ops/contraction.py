"""Einstein summation, as transposes and matrix products."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from oarlock.errors import AssertedError
from oarlock.ir.dims import Dim, product
from oarlock.ir.graph import Value
from oarlock.ir.guards import need, same
from oarlock.ops.contraction_path import find_contraction_path
from oarlock.ops.linalg import matmul
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import broadcast_shapes, common_shape, expand, reshape, transpose
from oarlock.ops.samples import case, data
from oarlock.ops.selection import diagonal
from oarlock.ops.spelling import Legacy, Pir, spelled

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Labelled(NamedTuple):
    value: Value
    labels: list[str]

    def arranged(self, labels: Sequence[str]) -> Value:
        return transpose(self.value, [self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[str]) -> _Labelled:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        value = reduce(self.value, "sum", axes) if axes else self.value
        return _Labelled(value, [label for label in self.labels if label in kept])


def _labels(term: str, spread: int) -> list[str]:
    """The axes under an ellipsis are labelled by their distance from its end."""
    parts = _TERM.fullmatch(term)
    need(parts is not None, "{!r} must be letters and at most one ellipsis", term, error=AssertedError)
    assert parts
    return [*parts[1], *(map(str, range(spread, 0, -1)) if parts[2] else ()), *parts[3]]


def _operand(x: Value, term: str) -> _Labelled:
    labels = _labels(term, x.ndim - len(term.replace(".", "")))
    need(len(labels) == x.ndim, "{!r} does not fit shape {}", term, x.shape, error=AssertedError)
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(twice)
        second = labels.index(twice, first + 1)
        need(same(x.shape[first], x.shape[second]), "the axes {!r} of shape {} must be equal", twice, x.shape)
        x = diagonal(x, 0, first, second)
        labels = [*(label for at, label in enumerate(labels) if at not in (first, second)), twice]
    return _Labelled(x, labels)


def _product(left: _Labelled, right: _Labelled, kept: set[str], sizes: dict[str, Dim]) -> _Labelled:
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = ([label for label in shared if (label in kept) == side] for side in (True, False))
    rows, columns = ([label for label in side.labels if label not in shared] for side in (left, right))

    def grouped(side: _Labelled, *groups: list[str]) -> Value:
        matrix = [product(sizes[label] for label in group) for group in groups]
        order = [*batch, *groups[0], *groups[1]]
        return reshape.to(side.arranged(order), (*(sizes[label] for label in batch), *matrix))

    x, y = grouped(left, rows, inner), grouped(right, inner, columns)
    labels = batch + rows + columns
    return _Labelled(
        reshape.to(matmul(x, y) if inner else x * y, tuple(map(sizes.__getitem__, labels))), labels
    )


def _broadcast_operand(operand: _Labelled, sizes: dict[str, Dim]) -> _Labelled:
    """Removes each axis that broadcasts from size 1, since the operand is constant along it."""
    axes = zip(operand.labels, operand.value.shape, strict=True)
    own_sizes = {label: size for label, size in axes if size != 1 or sizes[label] in (0, 1)}
    value = reshape.to(operand.value, tuple(own_sizes.values()))
    return _Labelled(expand(value, [sizes[label] for label in own_sizes]), list(own_sizes))


def _contract(operands: list[_Labelled], output_labels: list[str], sizes: dict[str, Dim]) -> Value:
    label_counts = Counter(itertools.chain(output_labels, *(operand.labels for operand in operands)))
    shared_labels = {label for label, count in label_counts.items() if count > 1}
    operands = [operand.summed_to(shared_labels) for operand in operands]
    for step in find_contraction_path([operand.labels for operand in operands], output_labels, sizes):
        right, left = (operands.pop(index) for index in sorted(step, reverse=True))
        live_labels = set(output_labels).union(*(operand.labels for operand in operands))
        operands.append(_product(left, right, live_labels, sizes))
    return operands[0].arranged(output_labels)


@spelled(
    Legacy("einsum", x="*Operands"),
    Pir("einsum"),
    samples=[case([data(2, 3, 4), data(2, 5, 4)], "bik,bjk->bji")],
)
def einsum(x: Sequence[Value], equation: str) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    need(
        len(terms) == len(x),
        "{!r} needs {} operands, got {}",
        equation,
        len(terms),
        len(x),
        error=AssertedError,
    )
    operands = list(map(_operand, x, terms))
    counts = Counter(label for term in terms for label in term if label != ".")
    spread = max(sum(label.isdigit() for label in operand.labels) for operand in operands)
    result = _labels(
        wanted if arrow else "..." + "".join(sorted(k for k, n in counts.items() if n == 1)), spread
    )
    sound = len(set(result)) == len(result) and all(label in counts or label.isdigit() for label in result)
    need(sound, "the result of {!r} must name axes of the operands, once each", equation, error=AssertedError)
    sizes: dict[str, Dim] = {}
    for value, labels in operands:
        for label, size in zip(labels, value.shape, strict=True):
            (sizes[label],) = common_shape(*broadcast_shapes((sizes.get(label, 1),), (size,)))
    return _contract([_broadcast_operand(operand, sizes) for operand in operands], result, sizes)


def multiply_matrix_chain(matrices: Sequence[Value]) -> Value:
    """The product of `matrices`, of which the first and the last may be vectors."""
    operands = [_Labelled(matrix, [str(index), str(index + 1)]) for index, matrix in enumerate(matrices)]
    for end in (0, -1):
        if matrices[end].ndim == 1:
            del operands[end].labels[end]
    for left, right in itertools.pairwise(matrices):
        message = "the inner dimensions of shapes {} and {} must be equal"
        need(same(left.shape[-1], right.shape[0]), message, left.shape, right.shape)
    sizes = {
        label: size for value, labels in operands for label, size in zip(labels, value.shape, strict=True)
    }
    return _contract(operands, [label for label in ("0", str(len(matrices))) if label in sizes], sizes)
