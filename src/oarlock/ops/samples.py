"""Sample calls, which each operator's definition carries and the conformance sweep runs."""

from __future__ import annotations

from typing import Any, NamedTuple


class Drawn(NamedTuple):
    """A tensor of random numbers in [low, high). Without a type of its own, it takes each type in turn."""

    shape: tuple[int, ...]
    low: float | tuple[float, ...]
    high: float | tuple[float, ...]
    """A tuple has a bound for each place along the last axis."""
    dtype: str | None
    graded: bool = True
    """The operator has a gradient for it."""


class Sample(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def case(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


def ungraded(*samples: Sample) -> list[Sample]:
    """For an operator that passes no gradient on, though its results move with its inputs."""

    def marked(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(marked, item))
        return item._replace(graded=False) if isinstance(item, Drawn) else item

    return [Sample(tuple(map(marked, args)), kwargs) for args, kwargs in samples]


def data(*shape: int, low: float = -3, high: float = 3) -> Drawn:
    return Drawn(shape, low, high, None)


def positive(*shape: int) -> Drawn:
    return data(*shape, low=1, high=4)


def index(*shape: int, high: int, low: int = 0, dtype: str = "int64") -> Drawn:
    return Drawn(shape, low, high, dtype)


def corners(*shape: int) -> Drawn:
    """Boxes, as the left, top, right and bottom."""
    return Drawn((*shape, 4), (0, 0, 4, 4), (4, 4, 9, 9), None, graded=False)


def counts(*numbers: int) -> Drawn:
    return Drawn((len(numbers),), numbers, numbers, "int32")


IMAGE = data(2, 4, 5, 6)
ANY = (case(data(3, 11)),)
"""For an operator of one tensor."""
