"""Where a run's time goes, through its stages and the places that share it."""

from __future__ import annotations

import copy
import dataclasses
import statistics
import timeit
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from oarlock.backends import Executable
from oarlock.backends.cpu import profiling
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.cpu.profiling import StepProfile, Timed
from oarlock.backends.partition import Fallback, Partitioned
from oarlock.backends.reference import Interpreter
from oarlock.codegen import target
from oarlock.ir.dtypes import Array
from oarlock.runtime.drawing import Drawing
from oarlock.runtime.session import Use


class Profile(NamedTuple):
    steps: list[StepProfile]
    threads: int
    """The most that worked on a step."""
    items: int | None
    """Where each thread takes its own items of the batch: how many the steps were timed on."""
    peak_flops: float
    """Per second, on that many threads."""
    fallbacks: list[Fallback]


def profile(uses: Sequence[Use], place: str, threads: int | None, runs: int) -> Profile:
    fallbacks: list[Fallback] = []
    pieces = [
        (*piece, times)
        for whole, arrays, times in uses
        for piece in _pieces(whole, arrays, place, threads, fallbacks)
    ]
    parts = []
    for executable, arrays, home, times in pieces:
        if isinstance(executable, CpuExecutable):
            # Beside other parts, the times of a few items of the batch would mislead.
            part = profiling.timed(executable, arrays, threads, runs, may_split=len(pieces) == 1)
        else:
            part = _timed_whole(executable, arrays, home, threads, runs)
        parts.append(_scaled(part, times))
    workers = max(part.threads for part in parts)
    return Profile(
        [step for part in parts for step in part.steps],
        workers,
        parts[0].items,
        workers * profiling.peak_flops(target.current()),
        list(dict.fromkeys(fallbacks)),
    )


def _scaled(part: Timed, times: int) -> Timed:
    steps = [
        step._replace(seconds=step.seconds * times, flops=step.flops * times, bytes=step.bytes * times)
        for step in part.steps
    ]
    return part._replace(steps=steps)


@dataclasses.dataclass
class _Watched:
    """Stands in for an executable, and keeps its inputs."""

    executable: Executable
    arrays: Sequence[Array] = ()

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        self.arrays = arrays
        return self.executable.run(arrays, threads)

    def shrink(self) -> None:
        self.executable.shrink()


def _pieces(
    whole: Executable, arrays: Sequence[Array], place: str, threads: int | None, fallbacks: list[Fallback]
) -> Iterator[tuple[Executable, Sequence[Array], str]]:
    """The executables that do the work, each with its inputs and its place."""
    if isinstance(whole, Drawing):
        inner = _Watched(whole.inner)
        dataclasses.replace(whole, inner=inner).run(arrays, threads)
        yield from _pieces(whole.inner, inner.arrays, place, threads, fallbacks)
    elif isinstance(whole, Partitioned):
        fallbacks += whole.fallbacks
        twin, watched = copy.copy(whole), [_Watched(part.executable) for part in whole.parts]
        twin.parts = [part._replace(executable=each) for part, each in zip(whole.parts, watched, strict=True)]
        twin.run(arrays, threads)
        for part, each in zip(whole.parts, watched, strict=True):
            yield part.executable, each.arrays, part.place
    else:
        yield whole, arrays, "reference" if isinstance(whole, Interpreter) else place


def _timed_whole(
    executable: Executable, arrays: Sequence[Array], place: str, threads: int | None, runs: int
) -> Timed:
    """Only the `cpu` place can be stopped between steps."""
    run = partial(executable.run, arrays, threads)
    results = run() or []
    nodes = executable.graph.nodes if isinstance(executable, Interpreter) else ()
    step = StepProfile(
        f"on {place}",
        results[-1].shape if results else (),
        tuple(dict.fromkeys(node.origin for node in nodes)),
        statistics.median(timeit.repeat(run, number=1, repeat=runs)),
        0,
        sum(array.nbytes for array in (*arrays, *results)),
        place,
    )
    return Timed([step], 1, None)
