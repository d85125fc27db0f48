"""What a graph takes for granted about its sizes.

While a graph is built, `need` states a rule and `assume` picks one side of a question that changes the
graph's structure, such as whether an axis broadcasts. Where sizes are symbolic, both leave a guard that
is checked before every run. When a guard fails, the graph is built again with the actual inputs at hand:
a broken rule then raises its error, and an assumption goes the other way.

A graph that is exported is never built again. It takes forms that hold for all sizes where there are some, and
the file checks what is assumed even so.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from oarlock.errors import OperatorError
from oarlock.ir.dims import Dim, Evaluator, Expr, exceeds, never_negative
from oarlock.ir.dtypes import Array


@dataclass(frozen=True)
class Guard:
    """`size` stands in `relation` to zero."""

    size: Dim
    relation: Literal["==", "!=", ">="]

    def negated(self) -> Guard:
        if self.relation == ">=":
            return Guard(-self.size - 1, ">=")
        return Guard(self.size, "!=" if self.relation == "==" else "==")

    def holds(self, evaluate: Evaluator) -> bool:
        size = evaluate(self.size)
        return {"==": size == 0, "!=": size != 0, ">=": size >= 0}[self.relation]


def at_least(a: Dim, b: Dim) -> Guard | bool:
    gap = a - b
    if never_negative(gap) or never_negative(-gap - 1):
        return never_negative(gap)
    return Guard(gap, ">=")


def same(a: Dim, b: Dim) -> Guard | bool:
    gap = a - b
    return gap == 0 if isinstance(gap, int) else Guard(gap, "==")


@dataclass
class Premises:
    """The guards of one graph, and the inputs that prompted it, if any."""

    feeds: Mapping[str, Array] | None = None
    evaluate: Evaluator | None = None
    guards: dict[Guard, None] = field(default_factory=dict)
    pinned: dict[str, Array] = field(default_factory=dict)
    """Inputs whose content shaped the graph, such as an axis given as a tensor."""
    state_names: list[str] = field(default_factory=list)
    """State variables that the graph holds as constants, so that it is valid for a model's first run only."""
    typical: dict[str, int] = field(default_factory=dict)
    """Guesses at symbols, for those that stand for more than the sizes of a model's inputs."""
    sketching: bool = False
    """Only the results' types are wanted, so what the inputs' content would decide may be guessed."""
    guessed: bool = False
    final: bool = False
    """The graph is being exported."""
    unchecked: list[Guard] = field(default_factory=list)
    """What a final graph has assumed, and its file does not check yet."""
    questions: int = 0
    """How often the current instruction has asked for a tensor's content."""
    answers: dict[int, list[Any]] = field(default_factory=dict)
    """For some of those times, the values that stand for what an earlier stage computed."""

    @contextmanager
    def collecting(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Premises] = ContextVar("premises")


def premises() -> Premises:
    return _current.get(None) or Premises()


def assume(question: Guard | bool, likely: bool = True) -> bool:
    """Answers from the actual inputs where there are some, else with `likely`, and guards the answer."""
    answer = _guarded(question, likely)
    if isinstance(question, Guard) and premises().final:
        premises().unchecked.append(question if answer else question.negated())
    return answer


def expect(question: Guard | bool, likely: bool = True) -> bool:
    """As `assume`, where the likely side gives no wrong answer at any size. So a final graph checks nothing."""
    return likely if isinstance(question, Guard) and premises().final else assume(question, likely)


def by_sign(size: Dim, otherwise: Dim, negative: Dim) -> Dim:
    """`negative` where the size is below 0."""
    if premises().final:
        return otherwise + exceeds(0, size) * (negative - otherwise)
    return otherwise if assume(at_least(size, 0)) else negative


def _guarded(question: Guard | bool, likely: bool) -> bool:
    if not isinstance(question, Guard):
        return bool(question)
    known = premises()
    if known.evaluate:
        answer = question.holds(known.evaluate)
    else:
        answer = question in known.guards or (likely and question.negated() not in known.guards)
    known.guards[question if answer else question.negated()] = None
    return answer


def need(rule: Guard | bool, message: str, *values: object, error: type[Exception] = OperatorError) -> None:
    """Raises `message`, filled with `values`, unless the rule holds."""
    if not _guarded(rule, True) and not premises().guessed:
        raise error(message.format(*map(_shown, values)))


def _shown(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, Expr):
        evaluate = premises().evaluate
        return str(evaluate(value)) if evaluate else "?"
    return str(value)
