"""Nests of lists, tuples and dicts. A dict's values count in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.errors import OperandTypeError
from oarlock.paddle.checks import require


def is_sequence(seq: Any) -> bool:
    return isinstance(seq, dict | Sequence) and not isinstance(seq, str | bytes)


def _parts(nest: Any) -> list[Any]:
    return [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else list(nest)


def flatten(nest: Any) -> list[Any]:
    return [leaf for part in _parts(nest) for leaf in flatten(part)] if is_sequence(nest) else [nest]


def _filled(nest: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(nest):
        return next(leaves)
    parts = [_filled(part, leaves) for part in _parts(nest)]
    if isinstance(nest, dict):
        by_key = dict(zip(sorted(nest), parts, strict=True))
        return type(nest)((key, by_key[key]) for key in nest)
    return type(nest)(*parts) if hasattr(nest, "_fields") else type(nest)(parts)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    require(is_sequence(flat_sequence), "flat_sequence", "be a sequence", flat_sequence, OperandTypeError)
    count = len(flatten(structure))
    require(len(flat_sequence) == count, "flat_sequence", f"have {count} items", len(flat_sequence))
    return _filled(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    return pack_sequence_as(structure[0], list(map(func, *map(flatten, structure))))


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    alike = is_sequence(nest1) == is_sequence(nest2) and len(flatten(nest1)) == len(flatten(nest2))
    require(alike, "two nests", "have the same structure", (nest1, nest2))
    if is_sequence(nest1):
        kinds = type(nest1), type(nest2)
        require(
            not check_types or kinds[0] is kinds[1], "two nests", "have one type", kinds, OperandTypeError
        )
        if check_types and isinstance(nest1, dict):
            require(set(nest1) == set(nest2), "two dicts", "have the same keys", (list(nest1), list(nest2)))
        for parts in zip(_parts(nest1), _parts(nest2), strict=True):
            assert_same_structure(parts[0], parts[1], check_types)


def convert_to_list(value: Any, n: int, name: str, dtype: Any = int) -> list[Any]:
    items = [value] * n if isinstance(value, dtype) else value
    require(is_sequence(items) and len(items) == n, name, f"be one {dtype.__name__} or {n} of them", value)
    return list(items)
