"""How Paddle's two program formats spell an operator, and the tables from their names to our functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

from oarlock.ops.samples import Sample

F = TypeVar("F", bound=Callable[..., Any])


class Legacy:
    """The legacy format's names for an operator, its output slots and its parameters.

    Each keyword maps a parameter to the slots and attributes that can supply it, the one that wins first.
    A star marks a slot that holds a list. Any other parameter is the attribute of its own name.
    """

    def __init__(self, names: str, returns: str = "Out", /, **sources: str) -> None:
        self.names = names.split()
        self.returns = returns.split()
        self.sources = {parameter: text.split() for parameter, text in sources.items()}


class Pir:
    """PIR's names for an operator, and the parameter that each operand supplies.

    A keyword maps a parameter to an attribute, and any other parameter is the attribute of its own name.
    `inert` lists attributes that cannot change the answer; an attribute that is neither inert nor a
    parameter is refused.
    """

    def __init__(self, names: str, operands: str = "x", /, inert: str = "", **attributes: str) -> None:
        self.names = names.split()
        self.operands = operands.split()
        self.inert = inert.split()
        self.parameters = {attribute: parameter for parameter, attribute in attributes.items()}


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    samples: Sequence[Sample] = ()

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


LEGACY: dict[str, tuple[Entry, Legacy]] = {}
PIR: dict[str, tuple[Entry, Pir]] = {}


keeper: ContextVar[Callable[[str, dict[str, Any], Any], Any] | None] = ContextVar("keeper", default=None)
"""While a model is saved, it is told each function's name, arguments and results, and gives the results to use."""


def whole(function: F) -> F:
    """Lets a saved model name this operator, and not what it is made of."""

    @wraps(function)
    def kept(*args: Any, **kwargs: Any) -> Any:
        results = function(*args, **kwargs)
        if (keep := keeper.get()) is None:
            return results
        given = inspect.signature(function).bind(*args, **kwargs)
        given.apply_defaults()
        return keep(function.__name__, given.arguments, results)

    return cast(F, kept)


def spelled(*spellings: Legacy | Pir, samples: Sequence[Sample] = ()) -> Callable[[F], F]:
    """Registers a function of values under Paddle's names."""

    def register(function: F) -> F:
        function = whole(function) if inspect.isfunction(function) else function
        for spelling in spellings:
            table: dict[str, Any] = LEGACY if isinstance(spelling, Legacy) else PIR
            for name in spelling.names:
                if name in table:
                    raise ValueError(f"operator {name!r} is already registered")
                table[name] = Entry(function, samples), spelling
        return function

    return register
