"""A static program for one of a `Model`'s tasks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.paddle import static
from oarlock.paddle.checks import require


class Prepared:
    """`compute` takes a variable for each spec, and gives groups of variables to fetch."""

    def __init__(self, specs: Sequence[Any], compute: Callable[..., list[list[Any]]]) -> None:
        self._program, self._executor = static.Program(), static.Executor()
        with static.program_guard(self._program):
            self._fed = [static.data(spec.name, spec.shape, spec.dtype) for spec in specs]
            self._fetched = compute(*self._fed)
        # What has been trained or loaded keeps its value.
        startup, held = static.default_startup_program().clone(), static.global_scope().values
        startup.initializers = {
            name: first for name, first in startup.initializers.items() if name not in held
        }
        self._executor.run(startup)

    def run(self, arrays: Sequence[Any]) -> list[list[Any]]:
        names = [x.name for x in self._fed]
        require(len(arrays) == len(names), "a batch", f"have a field for each of {names}", len(arrays))
        results = iter(
            self._executor.run(self._program, dict(zip(names, arrays, strict=True)), self._fetched)
        )
        return [list(itertools.islice(results, len(group))) for group in self._fetched]

    def export(self, prefix: Any) -> None:
        static.save_inference_model(
            prefix, self._fed, self._fetched[0], self._executor, program=self._program
        )
