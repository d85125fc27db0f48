"""One sweep over the samples in the operator definitions: every type, mode and place, forward and backward.

`python -m oarlock.testing` runs it and prints the support table.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.partition import no_fallback
from oarlock.errors import OperandTypeError, UnsupportedError
from oarlock.ir.dtypes import ALL, FLOATS, Array, DType, as_dtype, every_type, float32, float64
from oarlock.ops.samples import Drawn, Sample
from oarlock.ops.spelling import LEGACY, PIR, Entry
from oarlock.runtime.calls import filled, flattened
from oarlock.runtime.dispatch import apply, is_tensor
from oarlock.testing.comparing import assert_close
from oarlock.testing.running import Arrays, Mode, Runner, central_differences

HOST = ("reference", "cpu")
"""The places that eager tensors use."""
MODES: tuple[Mode, ...] = ("static", "eager")
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
"""Of the largest value. The reference rounds 16-bit floats after every step, and a fused kernel does not."""


class Operator(NamedTuple):
    entry: Entry
    legacy: list[str]
    pir: list[str]

    @property
    def name(self) -> str:
        return self.pir[0] if self.pir else f"{self.legacy[0]} (legacy)"


def operators() -> list[Operator]:
    found: dict[Any, Operator] = {}
    for name, (entry, _) in LEGACY.items():
        found.setdefault(entry.function, Operator(entry, [], [])).legacy.append(name)
    for name, (entry, _) in PIR.items():
        found.setdefault(entry.function, Operator(entry, [], [])).pir.append(name)
    return sorted(found.values(), key=lambda operator: operator.name)


class Trial:
    """A sample with its tensors drawn in one type."""

    def __init__(self, entry: Entry, sample: Sample, dtype: DType) -> None:
        self.entry, random = entry, np.random.default_rng(0)
        self.drawn: list[Drawn] = []
        arguments = entry.signature.bind(*sample.args, **sample.kwargs).arguments
        self._template = flattened(tuple(arguments.items()), lambda item: isinstance(item, Drawn), self.drawn)
        self.feeds = {f"x{index}": _draw(spec, dtype, random) for index, spec in enumerate(self.drawn)}

    def arguments(self, tensors: dict[str, Any]) -> dict[str, Any]:
        return dict(filled(self._template, iter(tensors.values())))

    def subject(self, tensors: dict[str, Any]) -> dict[str, Any]:
        results: list[Any] = []
        flattened(apply(self.entry.function, (), self.arguments(tensors)), is_tensor, results)
        return {f"y{index}": result for index, result in enumerate(results)}

    def run(self, mode: Mode, place: str, upstream: Arrays | None = None) -> Arrays:
        return Runner(self.subject, mode, place, upstream, () if upstream is None else self.floats)(
            self.feeds
        )

    @property
    def floats(self) -> list[str]:
        pairs = zip(self.feeds.items(), self.drawn, strict=True)
        return [name for (name, array), spec in pairs if array.dtype in FLOATS and spec.graded]

    def upstream(self, outputs: Arrays) -> Arrays:
        """Gradients for the outputs, in values that every float type holds exactly."""
        random = np.random.default_rng(1)
        return {name: random.integers(-8, 9, y.shape) / 8 for name, y in outputs.items() if y.dtype in FLOATS}


def _draw(spec: Drawn, dtype: DType, random: np.random.Generator) -> Array:
    dtype = as_dtype(spec.dtype) if spec.dtype else dtype
    drawn = random.uniform(np.maximum(spec.low, 0) if dtype.kind in "ub" else spec.low, spec.high, spec.shape)
    return np.asarray(drawn if dtype in FLOATS else np.floor(drawn)).astype(dtype)


def trials(entry: Entry, dtype: DType) -> Iterator[Trial]:
    """A sample with no tensor of the swept type counts as float32."""
    for sample in entry.samples:
        trial = Trial(entry, sample, dtype)
        if dtype == float32 or any(spec.dtype is None for spec in trial.drawn):
            yield trial


def types_on(entry: Entry, place: str) -> list[DType]:
    """The types in which the place runs every sample."""

    def runs(dtype: DType) -> bool:
        try:
            return bool([trial.run("static", place) for trial in trials(entry, dtype)])
        except (OperandTypeError, UnsupportedError):
            return False

    return list(filter(runs, every_type()))


def first_type(types: Sequence[DType]) -> list[DType]:
    """The one to try where there is time for only one."""
    return [float32] if float32 in types else list(types[-1:])


def _compare(what: str, results: Arrays, expected: Arrays, dtype: DType, least: float = 0) -> None:
    assert results.keys() == expected.keys(), (
        f"{what} gives {list(results)}, but {list(expected)} is expected"
    )
    for name, wanted in expected.items():
        scale = float(np.abs(np.nan_to_num(wanted.real.astype(float64), posinf=0, neginf=0)).max(initial=1))
        tolerance = max(TOLERANCES.get(dtype.name, 0), TOLERANCES.get(results[name].dtype.name, 0), least)
        assert_close(f"{what}: {name}", results[name], wanted, tolerance * scale, 0, equal_nan=True)


def check(
    operator: Operator, places: Sequence[str] = HOST, only: Container[DType] | None = None
) -> dict[str, list[DType]]:
    """Raises where a place differs from the reference, or the reference's gradient from finite differences.

    Gives the types, of those in `only`, that each place runs with no fallback.
    """
    assert operator.entry.samples, f"{operator.name} has no samples"
    supported: dict[str, list[DType]] = {place: [] for place in places}
    for dtype in types_on(operator.entry, "reference"):
        for place in places if only is None or dtype in only else ():
            what = f"{operator.name} in {dtype} on {place}"
            try:
                with no_fallback():
                    _check_trials(what, operator.entry, dtype, place)
                supported[place].append(dtype)
            except UnsupportedError:
                if place == "cpu":  # It must still be right with the reference's help.
                    _check_trials(what, operator.entry, dtype, place)
    return supported


def _check_trials(what: str, entry: Entry, dtype: DType, place: str) -> None:
    for trial in trials(entry, dtype):
        _check_trial(what, trial, dtype, place)


def _check_trial(what: str, trial: Trial, dtype: DType, place: str) -> None:
    outputs = trial.run("static", "reference")
    passes: list[tuple[str, Arrays | None, Arrays]] = [("forward", None, outputs)]
    if trial.floats and (upstream := trial.upstream(outputs)):
        passes.append(("backward", upstream, gradients := trial.run("static", "reference", upstream)))
        if dtype == float64 and place == "reference":
            run = Runner(trial.subject, "static", place)
            differences = {
                name: central_differences(run, trial.feeds, upstream, name, 1e-6) for name in trial.floats
            }
            _compare(f"{what}, against differences", gradients, differences, dtype, least=1e-7)
    for (direction, given, expected), mode in itertools.product(
        passes, MODES if place in HOST else MODES[:1]
    ):
        results = trial.run(mode, place, given)
        assert [y.dtype for y in results.values()] == [y.dtype for y in expected.values()], (
            f"{what} gives other types"
        )
        _compare(f"{what}, {direction} in {mode} mode", results, expected, dtype)


def _summary(types: list[DType]) -> str:
    names = [dtype.name for dtype in types]
    if len(types) == len(ALL.names):
        return "all"
    if len(types) == len(ALL.names) - 1 and "bool" not in names:
        return "numbers"
    if set(names) >= set(FLOATS.names):
        return ", ".join(["floats", *(dtype.name for dtype in types if dtype not in FLOATS)])
    return ", ".join(names) or "none"


def table_row(operator: Operator, supported: dict[str, list[DType]]) -> str:
    names = [", ".join(f"`{name}`" for name in spelled) for spelled in (operator.pir, operator.legacy)]
    typed = any(spec.dtype is None for trial in trials(operator.entry, float32) for spec in trial.drawn)
    cells = [_summary(types) if typed else "yes" if types else "no" for types in supported.values()]
    return f"| {' | '.join([*names, *cells])} |"
