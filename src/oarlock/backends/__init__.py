"""The places that run a graph. Another package adds one through the entry point group `oarlock.places`."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Protocol

from oarlock.errors import InputError, MissingPlaceError
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Graph, Node

BUILT_IN = {
    "cpu": "oarlock.backends.cpu.executable:Cpu",
    "reference": "oarlock.backends.reference:Reference",
    "arm": "oarlock.backends.arm:Arm",
    "xpu": "oarlock.backends.device.opencl:Xpu",
    "gpu": "oarlock.backends.device.cuda:Gpu",
    "openvino": "oarlock.backends.openvino.executable:OpenVino",
}
ENTRY_POINTS = "oarlock.places"

keeping_denormals: ContextVar[bool] = ContextVar("keeping_denormals", default=False)
"""While a graph is prepared, whether its runs must keep denormal numbers."""


class Executable(Protocol):
    """A graph made ready for a place. Any number of threads may run it at once."""

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        """Takes C-contiguous inputs of the graph's types and returns new arrays, or None if a guard fails."""

    def shrink(self) -> None:
        """Gives back working memory that recent runs did not need."""


class Backend:
    def __init__(self, option: str) -> None:
        """`option` is what follows a colon in the place's name, such as a device's number.

        Raises `MissingPlaceError`, saying what to install, where the place cannot work on this machine.
        """
        if option:
            raise InputError(f"this place takes nothing after its name, got {option!r}")

    def declines(self, node: Node) -> str | None:
        """Why it cannot run the node, or None if it can."""
        raise NotImplementedError

    def prepare(self, graph: Graph) -> Executable:
        """The graph holds no node that it declined."""
        raise NotImplementedError


@cache
def _plugged_in() -> dict[str, str]:
    # Slow to import and to search, so a built-in place is found without it.
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}


def places() -> list[str]:
    """Those that are known, whether or not they work on this machine."""
    return list({**BUILT_IN, **_plugged_in()})


@cache
def backend(place: str) -> Backend:
    if place.endswith(":0"):
        return backend(place.removesuffix(":0"))
    name, _, option = place.partition(":")
    if (source := BUILT_IN.get(name) or _plugged_in().get(name)) is None:
        raise InputError(f"the place must be one of {', '.join(places())}, got {place!r}")
    try:
        found: Backend = pkgutil.resolve_name(source)(option)
    except InputError as error:
        raise type(error)(f"place {place!r}: {error}") from None
    return found


def missing(place: str) -> str | None:
    """Why the place does not work on this machine, or None if it does."""
    if place.partition(":")[0] not in BUILT_IN and place.partition(":")[0] not in places():
        return f"there is no {place} place; the places are {', '.join(places())}"
    try:
        backend(place)
    except MissingPlaceError as error:
        return str(error)
    return None


def compiler_for(place: str, keep_denormals: bool = False) -> Callable[[Graph], Executable]:
    """Without `keep_denormals`, the place may flush denormal numbers to zero."""
    from oarlock.backends.partition import partitioned

    def compile_graph(graph: Graph) -> Executable:
        token = keeping_denormals.set(keep_denormals)
        try:
            return partitioned(graph, place)
        finally:
            keeping_denormals.reset(token)

    backend(place)
    return compile_graph
