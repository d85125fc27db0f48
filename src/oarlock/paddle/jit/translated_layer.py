"""A saved model as a layer."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, InputError, OperandTypeError
from oarlock.formats.files import find_program, read_model
from oarlock.formats.program import Program
from oarlock.formats.state import find_written_parameters
from oarlock.paddle.base import unique_name
from oarlock.paddle.jit.functions import StaticFunction
from oarlock.paddle.jit.training_mode import create_training_program
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.parameters import Parameter
from oarlock.paddle.static import io
from oarlock.paddle.static.specs import InputSpec
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import assign, to_tensor
from oarlock.runtime import eager
from oarlock.runtime.compiled import Recomputed
from oarlock.runtime.dispatch import Mode, is_tensor
from oarlock.runtime.session import Session
from oarlock.runtime.static import or_in_tests


def _replace_weights(program: Program, weights: Mapping[str, Parameter]) -> Program:
    arrays = {name: weight._array.copy() for name, weight in weights.items()}
    return dataclasses.replace(program, weights=program.weights | arrays)


class _Runner:
    """Runs a program on a layer's parameters, and stores in them the state that it writes.

    Without gradients it is compiled with the other weights as constants, until they change.
    """

    def __init__(
        self, program: Program, weights: Mapping[str, Parameter], state_names: Sequence[str]
    ) -> None:
        self._program = dataclasses.replace(program, state_names=list(state_names))
        self._weights = {name: weights[name] for name in program.weights if name not in state_names}
        self._state = {name: weights[name] for name in state_names}
        self._written_names = find_written_parameters(program)
        self._session: Session | None = None
        self._versions = self._get_versions()
        self._traced = StaticFunction(self.apply_operators)

    def _get_versions(self) -> list[Any]:
        return [(weight._storage, weight._storage.version) for weight in self._weights.values()]

    def apply_operators(self, tensors: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Returns the outputs and the new state, and modifies nothing."""
        scope = {**self._weights, **self._state, **tensors}
        return io.applied(self._program, scope), {name: scope[name] for name in self._written_names}

    def store_state(self, values: Mapping[str, Any]) -> None:
        with eager.recording_set(False):
            for name in self._written_names:
                assign(values[name], self._state[name])

    def _copy_state(self) -> dict[str, Any]:
        """The backward pass needs the values from before the run."""
        return {name: assign(parameter) for name, parameter in self._state.items()}

    def run_traced(self, feeds: dict[str, Tensor]) -> list[Any]:
        outputs, values = self._traced(feeds | self._copy_state())
        self.store_state(values)
        return list(outputs)

    def run_compiled(self, feeds: dict[str, Tensor]) -> list[Any]:
        if (versions := self._get_versions()) != self._versions:
            self._program = _replace_weights(self._program, self._weights)
            self._session, self._versions = None, versions
        session = self._session = self._session or Session(self._program, "cpu", strict=False)
        inputs = [x._array for x in feeds.values()]
        if session.state is None:
            results = session.run_in_order(inputs, None)
        else:
            with session.state.lock:
                feeds = feeds | (state := self._copy_state())
                results, values = session.run_with_state(inputs, None, [x._array for x in state.values()])
                self.store_state(dict(zip(state, map(Tensor.of, values), strict=True)))
        outputs, tensors = list(map(Tensor.of, results)), {**self._weights, **feeds}
        if eager.recording.get() and any(tensor.port() for tensor in tensors.values()):
            Recomputed(lambda given: self.apply_operators(given)[0], tensors, outputs)
        return outputs


class _Method:
    """One saved program, in evaluation mode and in training mode."""

    def __init__(
        self, saved: Program, weights: Mapping[str, Parameter], written_names: Sequence[str] = ()
    ) -> None:
        """`written_names` lists the weights that any method of the layer writes in evaluation mode."""
        self.saved, self._weights = saved, {name: weights[name] for name in saved.weights}
        self._written_names = written_names
        self._eval_runner = self._create_runner(saved)
        training_program = create_training_program(saved)
        self._train_runner = (
            self._eval_runner if training_program is saved else self._create_runner(training_program)
        )

    def _create_runner(self, program: Program) -> _Runner:
        written = {*self._written_names, *find_written_parameters(program)}
        return _Runner(program, self._weights, [name for name in program.weights if name in written])

    def __call__(self, training: bool, *inputs: Any) -> Any:
        names = [spec.name for spec in self.saved.inputs]
        if len(inputs) != len(names):
            raise InputError(f"{self.saved.source} takes the inputs {names}, got {len(inputs)}")
        if not all(is_tensor(x) or isinstance(x, np.ndarray) for x in inputs):
            raise OperandTypeError(
                f"{self.saved.source} takes tensors or arrays, got {list(map(type, inputs))}"
            )
        feeds = {name: x if is_tensor(x) else to_tensor(x) for name, x in zip(names, inputs, strict=True)}
        runner = self._train_runner if training else self._eval_runner
        if Mode.static:
            outputs = self._record(runner, feeds)
        elif training and eager.recording.get() and not self.saved.has_control_flow:
            outputs = runner.run_traced(feeds)
        else:
            outputs = runner.run_compiled(feeds)
        return outputs[0] if len(outputs) == 1 else outputs

    def _record(self, runner: _Runner, feeds: dict[str, Any]) -> list[Any]:
        """Records the operators in a trace. An export of that trace uses evaluation mode."""
        outputs, state = runner.apply_operators(feeds)
        if runner is not self._eval_runner:
            eval_outputs, eval_state = self._eval_runner.apply_operators(feeds)
            outputs = list(map(_select_by_mode, outputs, eval_outputs))
            eval_values = self._weights | eval_state
            state = {name: _select_by_mode(value, eval_values[name]) for name, value in state.items()}
        runner.store_state(state)
        return outputs

    def snapshot_program(self) -> Program:
        """Returns the saved program with a copy of the layer's current weights."""
        return _replace_weights(self.saved, self._weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Method, (self.snapshot_program(), self._weights, self._written_names)


def _select_by_mode(train_value: Any, eval_value: Any) -> Any:
    return or_in_tests(train_value, lambda: eval_value)


class TranslatedLayer(Layer):
    """It has a method for each saved program, and starts in evaluation mode."""

    def __init__(self, programs: Mapping[str, Program]) -> None:
        super().__init__()
        weights: dict[str, Parameter] = {}
        for saved in programs.values():
            trainable = io.trainable(saved)
            for name in sorted(saved.weights.keys() - weights.keys()):
                tensor, own_name = Tensor(saved.weights[name]), unique_name.generate(name)
                weights[name] = Parameter(tensor, name in trainable, name=own_name)
                self.add_parameter(f"param_{len(weights) - 1}", weights[name])
        written_names = [name for saved in programs.values() for name in find_written_parameters(saved)]
        self._methods = {name: _Method(saved, weights, written_names) for name, saved in programs.items()}
        for name in programs.keys() - {"forward"}:
            if not hasattr(self, name):
                setattr(self, name, partial(self._run, name))
        self.eval()

    def _method(self, name: str) -> _Method:
        if name not in self._methods:
            raise InputError(f"the saved model has the methods {list(self._methods)}, and no {name!r}")
        return self._methods[name]

    def _run(self, name: str, *inputs: Any) -> Any:
        return self._method(name)(self.training, *inputs)

    def forward(self, *inputs: Any) -> Any:
        return self._run("forward", *inputs)

    def program(self, method_name: str = "forward") -> Any:
        return io.static_program(self._method(method_name).snapshot_program())[0]

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return [
            InputSpec(spec.shape, spec.dtype, spec.name) for spec in self._method(method_name).saved.inputs
        ]


def load(path: str | os.PathLike[str], **configs: Any) -> TranslatedLayer:
    """`model_filename` and `params_filename` name the files where the path is a folder."""
    if Mode.static:
        raise AssertedError("jit.load is for eager mode; in static mode use static.load_inference_model")
    if unknown := configs.keys() - {"model_filename", "params_filename"}:
        raise InputError(f"jit.load has no option {', '.join(sorted(unknown))}")
    given = Path(path)
    others = {
        method: file
        for file in (given.parent.glob("*.json") if given.parent.is_dir() else ())
        if (method := file.stem.removeprefix(f"{given.name}.")) != file.stem
        and method.isidentifier()
        and b'"base_code"' in file.read_bytes()[:64]
    }
    programs = {method: read_model(file) for method, file in sorted(others.items())}
    if given.is_dir() and any(configs.values()):
        programs["forward"] = io.read_in(given, **configs)
    elif not programs or os.path.exists(f"{given}.json"):
        programs["forward"] = read_model(find_program(given))
    return TranslatedLayer(programs)
