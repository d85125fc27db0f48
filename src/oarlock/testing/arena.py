"""Paddle-Lite's kit: a case prepares data, describes one operator, and computes a baseline of its own."""

from __future__ import annotations

import statistics
import timeit
import unittest
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oarlock.backends import missing
from oarlock.paddle.device import Place, name_of
from oarlock.testing.comparing import assert_close
from oarlock.testing.running import Arrays, Runner, legacy_subject


@dataclass
class OpDesc:
    """An operator in the legacy spelling."""

    type: str = ""
    inputs: dict[str, list[str]] = field(default_factory=dict)
    outputs: dict[str, list[str]] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)

    def set_type(self, name: str) -> None:
        self.type = name

    def set_input(self, slot: str, variables: list[str]) -> None:
        self.inputs[slot] = variables

    def set_output(self, slot: str, variables: list[str]) -> None:
        self.outputs[slot] = variables

    def set_attr(self, name: str, value: Any) -> None:
        self.attrs[name] = value


class ArenaCase:
    """A scope is a dict from variables' names to arrays."""

    def prepare_data(self, scope: Arrays) -> None:
        """Puts the inputs in the scope."""

    def prepare_op_desc(self, op_desc: OpDesc) -> None:
        raise NotImplementedError

    def run_baseline(self, scope: Arrays) -> None:
        """Puts the expected outputs in a copy of the scope."""
        raise NotImplementedError


class Arena:
    def __init__(self, case: ArenaCase, place: Place | str = "cpu", tolerance: float = 1e-5) -> None:
        if reason := missing(name_of(place)):
            raise unittest.SkipTest(reason)
        self.case, self.tolerance, self.op = case, tolerance, OpDesc()
        self.scope: Arrays = {}
        case.prepare_data(self.scope)
        case.prepare_op_desc(self.op)
        subject = legacy_subject(self.op.type, self.op.inputs, self.op.outputs, self.op.attrs)
        self._run = Runner(subject, "static", name_of(place))

    def test_precision(self) -> None:
        """Every output must have the baseline's shape and type, and be within the absolute tolerance of it."""
        baseline = {name: array.copy() for name, array in self.scope.items()}
        self.case.run_baseline(baseline)
        results = self._run(self.scope)
        assert results, f"{self.op.type} computes none of the outputs {list(self.op.outputs)}"
        for slot, name in ((slot, name) for slot, names in self.op.outputs.items() for name in names):
            what = f"{self.op.type}: output {slot} ({name})"
            if name not in results or name not in baseline:
                raise AssertionError(
                    f"{what} is missing from the {'baseline' if name in results else 'results'}"
                )
            if results[name].dtype != (expected := np.asarray(baseline[name])).dtype:
                raise AssertionError(f"{what} is {results[name].dtype}, but {expected.dtype} is expected")
            assert_close(what, results[name], expected, self.tolerance, 0)

    def test_performance(self, times: int = 100) -> float:
        """The median seconds of a run, compilation apart."""
        self._run(self.scope)
        return statistics.median(timeit.repeat(lambda: self._run(self.scope), number=1, repeat=times))
