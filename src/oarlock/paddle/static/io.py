"""Saved models, to and from static programs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from oarlock.errors import InputError, OperandTypeError, UnsupportedError
from oarlock.formats.files import PROGRAM_SUFFIXES, WEIGHTS_SUFFIX, find_program, read_model
from oarlock.formats.program import Program as Saved
from oarlock.formats.program import Variable as Named
from oarlock.formats.program import leaves
from oarlock.formats.state import find_written_parameters
from oarlock.ir.dims import unknown
from oarlock.ir.dtypes import INEXACT
from oarlock.ir.graph import Value
from oarlock.paddle.modes import mode_set
from oarlock.paddle.static.executor import CompiledProgram, Executor, program_of
from oarlock.paddle.static.programs import (
    Program,
    global_scope,
    need_program,
    need_static_mode,
    program_guard,
)
from oarlock.paddle.static.state_export import find_state_updates
from oarlock.paddle.tensor.classes import Variable
from oarlock.paddle.tensor.creation import of_array
from oarlock.runtime.dispatch import apply
from oarlock.runtime.session import Session
from oarlock.runtime.static import supplies

Path_ = str | os.PathLike[str]


def trainable(saved: Saved) -> set[str]:
    statistics = {
        argument.name
        for step in saved.instructions
        for key, argument in step.arguments.items()
        if "batch_norm" in step.name and key in ("mean", "variance") and isinstance(argument, Named)
    }
    floats = {name for name, array in saved.weights.items() if array.dtype in INEXACT}
    return floats.difference(statistics, saved.frozen, find_written_parameters(saved))


class CompositeFunction(partial[Any]):
    """An operator function that calls `apply` for each of its steps, so that a gradient repeats no random draw."""


def _invoke_operator(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    return (
        function(**arguments) if isinstance(function, CompositeFunction) else apply(function, (), arguments)
    )


def applied(saved: Saved, scope: dict[str, Any]) -> list[Any]:
    """Calls a saved model's operators on the tensors or variables of its inputs and weights.

    Afterwards `scope` holds the last value of each variable.
    """
    saved.execute(scope, _invoke_operator)
    return leaves([saved.result(scope, *output) for output in saved.outputs])


def static_program(saved: Saved) -> tuple[Program, list[str], list[Any]]:
    """Its float weights, and the weights that it writes, become persistable variables in the global scope."""
    program, names = Program(), [spec.name for spec in saved.inputs]
    saved = dataclasses.replace(saved, state_names=find_written_parameters(saved))
    with program_guard(program), mode_set(static=True):
        scope = {spec.name: Variable.supplied(spec, stops=True) for spec in saved.inputs}
        scope |= _weights(saved, program)
        state = {name: scope[name] for name in saved.state_names}
        fetched = _as_one_step(saved, scope) if saved.has_control_flow else applied(saved, scope)
        program.loaded_writes = {variable._slot: scope[name]._slot for name, variable in state.items()}
    program.writes |= program.loaded_writes
    program.vars |= {name: item for name, item in scope.items() if isinstance(item, Variable)}
    program.vars |= {name: variable for (name, _), variable in zip(saved.outputs, fetched, strict=True)}
    program.vars |= state
    return program, names, fetched


def _weights(saved: Saved, program: Program) -> dict[str, Any]:
    from oarlock.paddle.parameters import ParamAttr

    weights, learns, parameters = {}, trainable(saved), saved.parameters
    if saved.has_control_flow:
        parameters = [spec for spec in parameters if spec.name in saved.state_names]
    for spec in parameters:
        array, is_state = saved.weights[spec.name], spec.name in saved.state_names
        if array.dtype not in INEXACT and not is_state:
            weights[spec.name] = of_array(array)
            continue
        variable = weights[spec.name] = Variable.supplied(
            spec._replace(shape=array.shape, dtype=array.dtype), spec.name not in learns
        )
        vars(variable).update(ParamAttr().options(), persistable=True, trainable=spec.name in learns)
        global_scope().values[spec.name] = array
        if not is_state:
            program.runs.loaded[spec.name] = array
    return weights


def _as_one_step(saved: Saved, scope: dict[str, Any]) -> list[Any]:
    """As `applied`, for a model with control flow."""
    from oarlock.runtime.blocks import Hosted, placeholder

    if missing := [name for name, _ in saved.outputs if name not in saved.declared]:
        raise UnsupportedError(f"{saved.source} declares no type for output {missing[0]!r}; use oarlock.load")
    session, names = Session(saved, "cpu", strict=False), [spec.name for spec in saved.inputs]
    specs = [saved.declared[name] for name, _ in saved.outputs]
    results = [
        Value(tuple(unknown() if n is None else n for n in spec.shape), spec.dtype, name="?")
        for spec in specs
    ]
    results += [placeholder(scope[name]._slot.sketch).sketch for name in saved.state_names]

    def run(*arrays: Any) -> Any:
        outputs, state = session.run_with_state(arrays[: len(names)], None, arrays[len(names) :])
        return outputs + state

    operands = [scope[name]._slot for name in names + saved.state_names]
    variables = Hosted("a loaded model with branches", run, operands, results).variables(tracked=False)
    scope.update(zip(saved.state_names, variables[len(specs) :], strict=True))
    return variables[: len(specs)]


def read_in(folder: Path, model_filename: str | None = None, params_filename: str | None = None) -> Saved:
    weights = folder / params_filename if params_filename else None
    if weights and not weights.exists():
        weights = folder / f"{params_filename}{WEIGHTS_SUFFIX}"
    return read_model(find_program(folder / (model_filename or "")), weights)


def _prefix(path: Path_) -> str:
    if not isinstance(path, str | os.PathLike) or os.fspath(path).endswith("/"):
        raise InputError(f"the path must be a prefix for the files' names, got {path!r}")
    return os.fspath(path)


def load_inference_model(path_prefix: Path_, executor: Executor | None = None, **kwargs: Any) -> list[Any]:
    """Gives the program, the names to feed and the variables to fetch."""
    need_static_mode("load_inference_model")
    if unknown_names := kwargs.keys() - {"model_filename", "params_filename"}:
        raise InputError(f"load_inference_model has no option {', '.join(sorted(unknown_names))}")
    if not isinstance(path_prefix, str | os.PathLike):
        raise InputError(f"the path must be a prefix or a folder, got {path_prefix!r}")
    return list(static_program(read_in(Path(path_prefix), **kwargs)))


def variables_of(given: Any, what: str, error: type[Exception] = InputError) -> list[Variable]:
    found = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, Variable) for item in found):
        raise error(f"{what} must be a variable or a list of them, got {given!r}")
    return found


def exported_program(
    feed_vars: Any,
    fetch_vars: Any,
    program: Program | CompiledProgram | None,
    readable: bool = False,
    prune: bool = True,
) -> Any:
    from oarlock.runtime.export import Weight, exported

    inputs = [x._first for x in variables_of(feed_vars, "feed_vars")]
    program = program_of(program)
    outputs = list(map(program.current, variables_of(fetch_vars, "fetch_vars")))
    if computed := [slot.key for slot in inputs if not slot.spec]:
        raise UnsupportedError(f"only what static.data made can be fed to a saved model, not {computed}")
    held = global_scope().values
    kept = {x.name for x in program.persistables()} | held.keys()
    updates = find_state_updates(program, outputs, prune)
    stored = {
        slot: Weight(slot.key, global_scope().array(slot.key), not slot.stops)
        for slot in supplies([*outputs, *updates.values()], testing=True)
        if slot.key in kept and slot not in inputs
    }
    return exported(inputs, outputs, stored, readable, updates)


def save_inference_model(
    path_prefix: Path_,
    feed_vars: Any,
    fetch_vars: Any,
    executor: Executor | None,
    *,
    program: Program | CompiledProgram | None = None,
    readable: bool = False,
    clip_extra: bool = True,
    legacy_format: bool = False,
    skip_prune_program: bool = False,
) -> None:
    """Writes PIR, whatever `clip_extra` and `legacy_format` say: they are about what Paddle's own programs carry."""
    need_static_mode("save_inference_model")
    prefix = _prefix(path_prefix)
    exported_program(feed_vars, fetch_vars, program, readable, not skip_prune_program).save(
        prefix + PROGRAM_SUFFIXES[0], prefix + WEIGHTS_SUFFIX
    )


def normalize_program(
    program: Program, feed_vars: Any, fetch_vars: Any, skip_prune_program: bool = False
) -> Program:
    """The program as it runs for inference. A run computes only what it fetches, so nothing has to be cut."""
    for given in (feed_vars, fetch_vars):
        variables_of(given, "feed_vars and fetch_vars each", OperandTypeError)
    return need_program(program).clone(for_test=True)
