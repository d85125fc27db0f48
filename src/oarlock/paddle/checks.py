"""Checks of plain arguments, which raise the kind of error that Paddle raises."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from oarlock.errors import AssertedError, InputError, OperandTypeError


def require(holds: object, name: str, rule: str, value: Any, error: type[Exception] = InputError) -> None:
    if not holds:
        raise error(f"{name} must {rule}, got {value!r:.200}")


def asserted(holds: object, name: str, rule: str, value: Any) -> None:
    """For a rule that Paddle checks with `assert`."""
    require(holds, name, rule, value, AssertedError)


def require_type(name: str, value: Any, *kinds: type, error: type[Exception] = OperandTypeError) -> None:
    require(
        isinstance(value, kinds), name, f"be {' or '.join(kind.__name__ for kind in kinds)}", value, error
    )


def require_choice(
    name: str, value: Any, choices: Collection[Any], error: type[Exception] = InputError
) -> None:
    require(value in choices, name, f"be one of {', '.join(map(repr, choices))}", value, error)


def require_count(name: str, value: Any, error: type[Exception] = AssertedError) -> None:
    require(isinstance(value, int) and value > 0, name, "be a positive integer", value, error)
