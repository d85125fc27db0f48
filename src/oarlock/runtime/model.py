"""What `oarlock.load` returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from oarlock.errors import InputError
from oarlock.escaping import escape_control_characters
from oarlock.formats.files import find_program, parse_program, read_model
from oarlock.formats.program import Program, TensorSpec
from oarlock.ir.dtypes import Array
from oarlock.runtime.session import Session

if TYPE_CHECKING:
    from oarlock.runtime.profiling import Profile


class Model:
    """A compiled model. Any number of threads may call it at once.

    If the model updates persistable variables, it keeps their values between calls and serializes the calls.
    """

    def __init__(self, program: Program, place: str = "cpu", threads: int | None = None) -> None:
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise InputError(f"threads must be a positive integer or None, got {threads!r}")
        self.place, self.threads = place, threads
        self.inputs: list[TensorSpec] = list(program.inputs)
        self.input_names = [spec.name for spec in program.inputs]
        self.output_names = [name for name, _ in program.outputs]
        self._session = Session(program, place, strict=True).prepared()

    @classmethod
    def open(cls, path: str | os.PathLike[str], place: str, threads: int | None) -> Model:
        return cls(read_model(find_program(path)), place, threads)

    def __call__(self, /, *arrays: object, **named: object) -> Array | list[Array]:
        """Takes the inputs in order or by name. Returns the output, or a list where there are several."""
        if not named and len(arrays) == len(self.input_names):
            results = self._session.run_in_order(arrays, self.threads)
            return results[0] if len(results) == 1 else results
        feeds = dict(zip(self.input_names, arrays, strict=False))
        if len(arrays) > len(feeds) or feeds.keys() & named.keys():
            raise InputError(
                f"the model takes {self.input_names} once each, got {len(arrays)} and {list(named)}"
            )
        results = self._session.run(feeds | named, self.threads)
        return results[0] if len(results) == 1 else results

    def run(self, feeds: Mapping[str, object]) -> dict[str, Array]:
        """Takes the inputs by name and returns the outputs by name."""
        return dict(zip(self.output_names, self._session.run(feeds, self.threads), strict=True))

    def profile(self, feeds: Mapping[str, object], runs: int = 20) -> Profile:
        """Times each fused step on the `cpu` place, and each part that runs on another."""
        from oarlock.runtime.profiling import profile

        return profile(self._session.uses(feeds, self.threads), self.place, self.threads, runs)

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[object, ...]]:
        """A pickle holds the program, the weights and the current state. It is compiled where it is read."""
        program = self._session.program
        if not program.stored:
            raise TypeError("only a model that was loaded from a file can be pickled")
        weights = self._session.get_weights()
        return _unpickled, (program.source, program.stored, weights, self.place, self.threads)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{spec.name}: {spec}" for spec in self.inputs)
        return escape_control_characters(
            f"<Model ({inputs}) -> {', '.join(self.output_names)} on {self.place}>"
        )


def _unpickled(
    source: str, stored: bytes, weights: dict[str, Array], place: str, threads: int | None
) -> Model:
    program = parse_program(source, stored)
    program.weights = weights
    return Model(program, place, threads)
