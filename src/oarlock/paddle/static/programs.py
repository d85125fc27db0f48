"""Programs, their variables, and the scope that holds their parameters."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, InputError, OperandTypeError, UnsupportedError
from oarlock.formats.program import TensorSpec
from oarlock.ir.dtypes import Array, as_dtype
from oarlock.paddle.device import Place
from oarlock.paddle.dtypes import float_or, from_numpy, to_numpy
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.runtime.runs import Runs
from oarlock.runtime.static import Mode, Modes, Recording, Slot, needed


class Program(Recording):
    """It is its own one block."""

    idx, num_blocks = 0, 1

    def __init__(self) -> None:
        super().__init__()
        self.vars: dict[str, Variable] = {}
        self.initializers: dict[str, Callable[[], Array]] = {}
        self.runs = Runs()
        self.random_seed = 0
        """Unless it is 0, the generator starts from it when the program first runs."""
        self.has_run = False
        self.effects: list[Slot] = []
        """Computed in each run, for what their steps print or check."""
        self.assignments: list[tuple[Slot, Slot]] = []
        """Each write to a persistable variable, in program order: the variable and the value."""
        self.loaded_writes: dict[Slot, Slot] = {}
        """The entries of `writes` that belong to a loaded inference model, and so also apply in test mode."""

    def note(self, variable: Any) -> None:
        self.vars[variable.name] = variable

    def record(self, call: Any, tensors: Sequence[Any], views: bool) -> list[Any]:
        for x in tensors:
            if isinstance(x, Variable) and x.persistable:
                self.vars.setdefault(x.name, x)
        return super().record(call, tensors, views)

    def point(self, variable: Any, slot: Slot) -> None:
        if variable.persistable:
            self.assignments.append((variable._slot, slot))
        super().point(variable, slot)

    def effect(self, slot: Slot) -> None:
        if self.assigned:
            raise UnsupportedError("Print, Assert and py_func cannot be used inside cond or while_loop")
        self.effects = [*self.effects, slot]

    def create_var(
        self,
        name: str | None = None,
        shape: Sequence[int | None] = (),
        dtype: object = None,
        persistable: bool = False,
    ) -> Any:
        """A variable that a feed, the scope or `py_func` gives its value."""
        from oarlock.paddle.base import unique_name

        sizes = [-1 if size is None else size for size in shape]
        with program_guard(self):
            variable = Variable.supplied(
                TensorSpec.of(name or unique_name.generate("tmp"), sizes, float_or(dtype)), True
            )
        variable.persistable = persistable
        return variable

    def global_seed(self, seed: int = 0) -> None:
        self.random_seed = seed

    def get_parameter_value_by_name(self, name: str) -> Variable:
        return self.var(name)

    def global_block(self) -> Program:
        return self

    current_block = global_block
    program = property(global_block)

    @property
    def blocks(self) -> list[Program]:
        return [self]

    def block(self, index: int) -> Program:
        return self.blocks[index]

    def var(self, name: str) -> Variable:
        if name not in self.vars:
            raise InputError(f"the program has no variable {name!r}")
        return self.vars[name]

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def list_vars(self) -> list[Variable]:
        return list({id(variable): variable for variable in self.vars.values()}.values())

    def persistables(self) -> list[Variable]:
        return [variable for variable in self.list_vars() if variable.persistable and variable._slot.spec]

    def all_parameters(self) -> list[Variable]:
        return [variable for variable in self.persistables() if hasattr(variable, "optimize_attr")]

    def clone(self, for_test: bool = False) -> Program:
        """For a test, nothing is updated, dropout keeps everything and batch norm uses its running statistics."""
        twin = copy.copy(self)
        twin.vars, twin.initializers = dict(self.vars), dict(self.initializers)
        twin.writes, twin.assigned = dict(self.loaded_writes if for_test else self.writes), []
        twin.assignments = list(self.assignments)
        twin.runs = Runs(testing=True) if for_test else self.runs
        twin.runs.loaded = self.runs.loaded
        return twin

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Any]:
        if not isinstance(mode, str) or not isinstance(scope, Scope | None):
            raise OperandTypeError(f"state_dict takes a mode and a Scope, got {mode!r} and {scope!r}")
        if mode not in ("all", "param", "opt"):
            raise InputError(f"the mode must be all, param or opt, got {mode!r}")
        weights = {variable.name for variable in self.all_parameters()}
        names = [
            x.name for x in self.persistables() if mode == "all" or (x.name in weights) == (mode == "param")
        ]
        return {name: Tensor((scope or global_scope()).array(name)) for name in names}

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        if not isinstance(state_dict, dict):
            raise OperandTypeError(f"the state must be a dict, got {type(state_dict).__name__}")
        renamed = state_dict.get("StructuredToParameterName@@", {})
        given = {renamed.get(key, key): value for key, value in state_dict.items()}
        (scope or global_scope()).fill({x: given[x.name] for x in self.persistables() if x.name in given})

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        slots = [*(variable._slot for variable in self.list_vars()), *self.writes.values()]
        lines = [f"{slot.key}: {slot.spec}" for slot in dict.fromkeys(slots) if slot.spec]
        for step in needed(slots, self.runs.testing):
            results, operands = (", ".join(slot.key for slot in part) for part in (step.results, step.inputs))
            lines.append(f"{results} = {step.call.name}({operands})")
        return "\n".join(lines)

    __str__ = to_string

    def _prune(self, targets: Any) -> Program:
        """Paddle 3.3 gives an empty program too, and PaddleDetection's export works only with that."""
        return Program()

    @property
    def ops(self) -> Any:
        if not self.vars:
            return []
        raise UnsupportedError(
            "a program's operators cannot be listed or edited; print the program to see them"
        )


class Scope:
    """Holds the parameters' values between runs."""

    def __init__(self) -> None:
        self.values: dict[str, Array] = {}

    def find_var(self, name: str) -> _Held | None:
        return _Held(self, name) if name in self.values else None

    def var(self, name: str) -> _Held:
        return _Held(self, name)

    def local_var_names(self) -> list[str]:
        return list(self.values)

    def erase(self, names: Sequence[str]) -> None:
        self.values = {name: array for name, array in self.values.items() if name not in names}

    def array(self, name: str) -> Array:
        if name not in self.values:
            raise InputError(f"the scope has no value for {name!r}; run the startup program first")
        return self.values[name]

    def fill(self, values: Mapping[Any, Any]) -> None:
        """Gives each variable its value, or none of them if one does not fit."""
        arrays = {variable.name: from_numpy(np.array(value)) for variable, value in values.items()}
        for variable in values:
            array = arrays[variable.name]
            if (list(array.shape), array.dtype) != (variable.shape, as_dtype(variable.dtype)):
                got = f"{array.dtype}{list(array.shape)}"
                raise AssertedError(f"{variable.name!r} must be {variable._slot.spec}, got {got}")
        self.values |= arrays


class _Held:
    def __init__(self, scope: Scope, name: str) -> None:
        self._scope, self._name = scope, name

    def get_tensor(self) -> _Held:
        return self

    def set(self, array: Array, place: Place | None = None) -> None:
        self._scope.values[self._name] = from_numpy(np.array(array))

    def shape(self) -> list[int]:
        return list(self._scope.array(self._name).shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_numpy(self._scope.array(self._name)), dtype)


class _Current:
    startup, scope = Program(), Scope()


Modes.program = Program()


def default_main_program() -> Program:
    assert isinstance(Modes.program, Program)
    return Modes.program


def default_startup_program() -> Program:
    return _Current.startup


def global_scope() -> Scope:
    return _Current.scope


def need_program(program: object, what: str = "the program") -> Program:
    if not isinstance(program, Program):
        raise OperandTypeError(f"{what} must be a Program, got {type(program).__name__}")
    return program


def need_static_mode(what: str) -> None:
    if not Mode.static:
        raise AssertedError(f"{what} is for static mode; call paddle.enable_static() first")


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    before = Modes.program, _Current.startup
    startup = before[1] if startup_program is None else need_program(startup_program, "startup_program")
    Modes.program, _Current.startup = need_program(main_program, "main_program"), startup
    try:
        yield
    finally:
        Modes.program, _Current.startup = before


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    before, _Current.scope = _Current.scope, scope
    try:
        yield
    finally:
        _Current.scope = before


def data(name: str, shape: Sequence[int | None], dtype: object = None, lod_level: int = 0) -> Any:
    """As in Paddle 3, `lod_level` has no meaning any more."""
    need_static_mode("static.data")
    if not isinstance(name, str) or not isinstance(shape, list | tuple):
        raise OperandTypeError(f"static.data takes a name and a list of sizes, got {name!r} and {shape!r}")
    sizes = [-1 if size is None else size for size in shape]
    if min(sizes, default=0) < -1:
        raise InputError(f"only -1 or None stands for a size that may vary, got {list(shape)}")
    return Variable.supplied(TensorSpec.of(name, sizes, float_or(dtype)), stops=True)


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: object,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Any:
    """What is assigned to a persistable one lasts from run to run."""
    from oarlock.paddle.base import unique_name

    if not isinstance(shape, list | tuple | np.ndarray) or not all(
        isinstance(n, int | np.integer) for n in shape
    ):
        raise OperandTypeError(f"the shape must be a list of integers, got {shape!r}")
    first = np.full(tuple(shape), value, as_dtype(dtype))
    if not Mode.static:
        return Tensor.of(first)
    name = name or unique_name.generate("global_var")
    variable = Variable.supplied(TensorSpec.of(name, first.shape, first.dtype), stops=True)
    variable.persistable, _Current.startup.initializers[name] = persistable, first.copy
    return variable
