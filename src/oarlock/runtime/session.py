"""A program on a place."""

from __future__ import annotations

import contextlib
import copy
import gc
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends import Executable
from oarlock.errors import InputError, ModelError, OperatorError
from oarlock.formats.program import Program, TensorSpec, leaves
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Value
from oarlock.ops.arguments import NeedsInputs
from oarlock.runtime.carrying import Data, Sizes, array_of, carried, mapped
from oarlock.runtime.stages import Scope, Stage, Staged, Variant, inputs_of
from oarlock.runtime.state import State, split_results

MAX_VARIANTS = 8
"""Kept for a stage."""
MAX_STAGES = 32
"""Kept for a position in the program."""
MAX_FORMS = 32
COLLECTED_FROM = 64 << 20
"""Bytes of weights."""


class Use(NamedTuple):
    """An executable's part in a run."""

    executable: Executable
    arrays: Sequence[Array]
    """Its inputs, the first time."""
    times: int


class Session:
    """With `strict`, inputs must have the sizes that the model declares. Without, as in Paddle, any size
    that the operators accept will do. Without `keep_denormals`, denormals are flushed to zero.

    A session of a stateful program owns a `State`, which each successful run advances.
    """

    def __init__(
        self,
        program: Program,
        place: str,
        strict: bool,
        variants: int = MAX_VARIANTS,
        keep_denormals: bool = False,
    ) -> None:
        self.program, self.strict, self._most = program, strict, variants
        self._staged = Staged(program, place, keep_denormals)
        self._first = Stage(self._staged)
        self._later: dict[int, dict[Hashable, Stage]] = {}
        self._compiling = threading.Lock()
        self._names = [spec.name for spec in program.inputs]
        self._familiar: dict[Hashable, Executable] = {}
        """By the forms of inputs that needed no conversion, and that one executable took to the end."""
        self._array_count = len(self._names) + len(program.state_names)
        self.state = self._create_state() if program.state_names else None
        _sessions.add(self)

    def _create_state(self) -> State:
        return State([self.program.weights[name] for name in self.program.state_names])

    def clone(self) -> Session:
        """Returns a session that shares the compiled code and the weights, and starts from the initial state."""
        if self.state is None:
            return self
        clone = copy.copy(self)
        clone.state = self._create_state()
        _sessions.add(clone)
        return clone

    def get_weights(self) -> dict[str, Array]:
        """Returns the weights, with the current value of each state variable."""
        values = self.state.values if self.state else []
        return self.program.weights | dict(zip(self.program.state_names, values, strict=True))

    def prepared(self) -> Session:
        """Compiles the first stage now, for the likeliest inputs, where that can be done without seeing any."""
        with contextlib.suppress(NeedsInputs):
            self._first.variants = [self._first.variant(None, None)]
        # Graphs are cyclic and hold a folded copy of the weights, and runs alone never start a full collection.
        if sum(weight.nbytes for weight in self.program.weights.values()) > COLLECTED_FROM:
            gc.collect()
        return self

    def run(self, feeds: Mapping[str, object], threads: int | None) -> list[Array]:
        if list(feeds) == self._names:
            return self.run_in_order(list(feeds.values()), threads)
        return self.run_in_order(self._order_feeds(feeds), threads)

    def run_with_state(
        self, inputs: Sequence[Any], threads: int | None, values: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """Returns the outputs and the new state for the state `values`. The session's own state is not used."""
        return split_results(self.run_in_order([*inputs, *values], threads), len(values), inputs)

    def run_in_order(self, inputs: Sequence[Any], threads: int | None) -> list[Array]:
        """A run leaves the caches cold for Python, so familiar inputs meet as little of it as can be."""
        if self.state is not None and len(inputs) < self._array_count:
            return self.state.advance(partial(self.run_with_state, inputs, threads))
        forms = tuple([(x.shape, x.dtype, x.flags.num) if type(x) is np.ndarray else None for x in inputs])
        if executable := self._familiar.get(forms):
            try:
                if (results := executable.run(inputs, threads)) is not None:
                    return results
            except OperatorError as error:
                raise type(error)(f"{self.program.prefix}{error}") from None
        uses: dict[int, Use] = {}
        results = self._run(inputs, threads, uses)
        (executable, taken, _), *_ = uses.values()
        unchanged = len(taken) == len(inputs) and all(map(is_, taken, inputs))
        if unchanged and executable in self.whole_executables(taken):
            self._familiar = {
                **(self._familiar if len(self._familiar) < MAX_FORMS else {}),
                forms: executable,
            }
        return results

    def uses(self, feeds: Mapping[str, object], threads: int | None = None) -> list[Use]:
        """Runs once, and tells which executables did the work, in order. The state stays unchanged."""
        uses: dict[int, Use] = {}
        self._run([*self._order_feeds(feeds), *(self.state.values if self.state else ())], threads, uses)
        return list(uses.values())

    def executables(self) -> list[Executable]:
        """All that are compiled so far."""
        later = [stage for _, stages in sorted(self._later.copy().items()) for stage in stages.values()]
        return [variant.executable for stage in (self._first, *later) for variant in stage.variants]

    def whole_executables(self, arrays: Sequence[Array]) -> list[Executable]:
        """Those that do all the work for inputs of these shapes, whatever their elements, if their guards hold."""
        whole = (v for v in self._first.variants if v.carries is None and not v.pinned and v.admits(arrays))
        return [variant.executable for variant in whole]

    def shrink(self) -> None:
        for executable in self.executables():
            executable.shrink()

    def _run(self, inputs: Sequence[Any], threads: int | None, uses: dict[int, Use]) -> list[Array]:
        """The state variables follow the program's inputs, and its outputs in the result."""
        arrays = list(map(self._conformed, self.program.inputs, inputs))
        arrays += [np.require(value, requirements=["C", "A"]) for value in inputs[len(arrays) :]]
        variant, results = self._through(self._first, None, arrays, threads, uses)
        if variant.carries is None:
            return results
        taken: list[Any] = arrays
        while variant.carries is not None:
            position, scope = self._between(variant.stop, _filled(variant.carries, taken, results))
            taken = leaves(list(scope.values()))
            arrays = [data.array for data in inputs_of(taken)]
            variant, results = self._through(self._stage(position, scope), scope, arrays, threads, uses)
        return results

    def _between(self, position: int, scope: Scope) -> tuple[int, Scope]:
        """Takes the jumps, and applies the operators on tensor arrays, that come before the next stage."""
        instructions, start = self.program.instructions, position
        variables: Any = scope
        while position < len(instructions):
            instruction = instructions[position]
            if instruction.jump is None and not instruction.on_host:
                break
            for name in instruction.reads:
                if name not in scope and name in self.program.weights:
                    scope[name] = carried(self.program.weights[name])
            if instruction.on_host:
                self.program.apply(position, variables, _on_host)
                position += 1
                continue
            conditions = [array_of(scope.get(name)) for name in instruction.reads]
            if not all(isinstance(condition, np.ndarray) for condition in conditions):
                raise ModelError(f"{self.program.prefix}{self.program.where(position)} has no condition")
            position = self._staged.jumped(position, next(iter(conditions), None))
        if position == start:
            return position, scope
        return position, {name: scope[name] for name in self._staged.live[position] if name in scope}

    def _stage(self, position: int, scope: Scope) -> Stage:
        key, stages = (tuple(scope), _key(list(scope.values()))), self._later.get(position, {})
        if (stage := stages.get(key)) is None:
            stage = Stage(self._staged, position, scope)
            # A new dictionary, since other threads may be reading the old one.
            self._later[position] = dict([*stages.items(), (key, stage)][-MAX_STAGES:])
        return stage

    def _through(
        self,
        stage: Stage,
        scope: Scope | None,
        arrays: Sequence[Array],
        threads: int | None,
        uses: dict[int, Use],
    ) -> tuple[Variant, list[Array]]:
        """Runs the variant that fits the inputs, and compiles one if there is none."""
        tried = stage.variants
        if ran := self._try(tried, arrays, threads, uses):
            return ran
        with self._compiling:
            if stage.variants is not tried and (ran := self._try(stage.variants, arrays, threads, uses)):
                return ran
            try:
                variant = stage.variant(scope, arrays)
            except OperatorError as error:
                if not stage.first:
                    raise
                raise type(error)(f"{error} (with {self._described(arrays)})") from None
            self._familiar = {}
            stage.variants = [variant, *stage.variants[: self._most - 1]]
        if ran := self._try([variant], arrays, threads, uses):
            return ran
        cause = self._described(arrays) if stage.first else self.program.where(stage.start)
        raise InputError(f"{self.program.prefix}{cause} would need a tensor too large to hold")

    def _try(
        self,
        variants: Sequence[Variant],
        arrays: Sequence[Array],
        threads: int | None,
        uses: dict[int, Use],
    ) -> tuple[Variant, list[Array]] | None:
        for variant in variants:
            if not variant.admits(arrays):
                continue
            own = arrays if variant.taken is None else [arrays[index] for index in variant.taken]
            try:
                results = variant.executable.run(own, threads)
            except OperatorError as error:
                raise type(error)(f"{self.program.prefix}{error}") from None
            if results is not None:
                use = uses.get(id(variant.executable), Use(variant.executable, own, 0))
                uses[id(variant.executable)] = use._replace(times=use.times + 1)
                return variant, results
        return None

    def _described(self, arrays: Sequence[Array]) -> str:
        return ", ".join(
            f"input {spec.name!r} of shape {list(array.shape)}"
            for spec, array in zip(self.program.inputs, arrays, strict=False)
        )

    def _order_feeds(self, feeds: Mapping[str, object]) -> list[object]:
        if feeds.keys() != set(self._names):
            raise InputError(
                f"{self.program.prefix}the model takes the inputs {self._names}, got {list(feeds)}"
            )
        return [feeds[name] for name in self._names]

    def _conformed(self, spec: TensorSpec, given: object) -> Array:
        array = np.asarray(given)
        if array.dtype.newbyteorder("=") != spec.dtype:
            problem = f"type {array.dtype}; convert it with .astype({spec.dtype.name!r})"
        elif array.ndim != len(spec.shape) or (
            self.strict
            and any(size not in (None, n) for size, n in zip(spec.shape, array.shape, strict=True))
        ):
            problem = f"shape {list(array.shape)}"
        else:
            ready = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
            return array if ready else np.array(array, spec.dtype, order="C")
        raise InputError(f"{self.program.prefix}input {spec.name!r} must be {spec}, got {problem}")


def _filled(carries: Scope, taken: Sequence[Any], results: Sequence[Array]) -> Scope:
    return {name: mapped(item, lambda source: source(taken, results)) for name, item in carries.items()}


def _key(item: Any) -> Hashable:
    """Equal for the scopes that one stage can serve."""
    if isinstance(item, Data | Sizes):
        return item.key()
    return tuple(map(_key, item)) if isinstance(item, list) else item if isinstance(item, Value) else None


def _on_host(function: Callable[..., Any], arguments: dict[str, Any]) -> tuple[Any, ...]:
    results = function(**{key: mapped(argument, array_of) for key, argument in arguments.items()})
    return tuple(
        carried(result) if isinstance(result, np.ndarray) else result
        for result in (results if isinstance(results, tuple) else (results,))
    )


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for session in _sessions:
        session._compiling = threading.Lock()


os.register_at_fork(after_in_child=_unlock_after_fork)
