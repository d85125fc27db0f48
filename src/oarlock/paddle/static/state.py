"""A static program's parameters and optimiser state: in files, and averaged over time."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.ir.dtypes import Array
from oarlock.paddle import saving
from oarlock.paddle.base import unique_name
from oarlock.paddle.checks import asserted
from oarlock.paddle.static.executor import Executor, program_of
from oarlock.paddle.static.programs import (
    Program,
    create_global_var,
    default_main_program,
    global_scope,
    need_static_mode,
)
from oarlock.paddle.tensor.creation import assign

Prefix = str | os.PathLike[str]
_SUFFIXES = {"param": ".pdparams", "opt": ".pdopt"}


def save(program: Program, model_path: Prefix, protocol: int = 4, **configs: Any) -> None:
    """Writes PATH.pdparams and PATH.pdopt."""
    need_static_mode("static.save")
    asserted(os.path.basename(model_path), "the path", "end in a name for the files", model_path)
    for mode, suffix in _SUFFIXES.items():
        state = {name: tensor.numpy() for name, tensor in program_of(program).state_dict(mode).items()}
        saving.save(state, f"{model_path}{suffix}", protocol, **configs)


def load_program_state(model_path: Prefix, var_list: Sequence[Any] | None = None) -> dict[str, Any]:
    prefix = re.sub(r"\.pd(params|opt|model)$", "", os.fspath(model_path))
    state: dict[str, Any] = saving.load(prefix + ".pdparams", return_numpy=True)
    if os.path.exists(prefix + ".pdopt"):
        state |= saving.load(prefix + ".pdopt", return_numpy=True)
    return state if var_list is None else {x.name: state[x.name] for x in var_list if x.name in state}


def load(
    program: Program,
    model_path: Prefix,
    executor: Executor | None = None,
    var_list: Sequence[Any] | None = None,
) -> None:
    need_static_mode("static.load")
    state, wanted = load_program_state(model_path), var_list or program_of(program).persistables()
    missing = [x.name for x in wanted if x.name not in state]
    asserted(not missing, f"{model_path}", "hold each of the program's variables", f"none of {missing}")
    global_scope().fill({x: state[x.name] for x in wanted})


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    need_static_mode("set_program_state")
    variables = program_of(program).persistables()
    global_scope().fill({x: state_dict[x.name] for x in variables if x.name in state_dict})
    if unused := state_dict.keys() - {x.name for x in variables}:
        warnings.warn(f"the program has no variable for {', '.join(map(repr, sorted(unused)))}", stacklevel=2)


class ExponentialMovingAverage:
    """With `thres_steps`, the decay is at most (1 + steps) / (10 + steps)."""

    def __init__(self, decay: float = 0.999, thres_steps: Any = None, name: str | None = None) -> None:
        need_static_mode("ExponentialMovingAverage")
        self._decay, self._steps = decay, thres_steps
        self._averages = {
            x: self._state(f"{name or ''}{x.name}_ema", x.shape, x.dtype)
            for x in default_main_program().all_parameters()
            if getattr(x, "do_model_average", True) is not False
        }
        self._count, self._latest = (
            self._state(label, [], "float64") for label in ("ema_steps", "ema_decay")
        )
        self._kept: dict[str, Array] = {}

    @staticmethod
    def _state(name: str, shape: Sequence[int], dtype: Any) -> Any:
        return create_global_var(shape, 0, dtype, persistable=True, name=unique_name.generate(name))

    def update(self) -> None:
        """Adds the averaging to the current program, after the optimiser's step."""
        decay = self._count * 0 + self._decay
        if self._steps is not None:
            steps = self._steps.astype("float64").reshape([])
            decay = decay.minimum((steps + 1) / (steps + 10))
        assign(self._count + 1, self._count)
        assign(decay, self._latest)
        for x, average in self._averages.items():
            assign(x + (average - x) * decay.astype(x.dtype), average)

    @contextmanager
    def apply(self, executor: Executor, need_restore: bool = True) -> Iterator[None]:
        """The parameters hold their averages, corrected for having started at 0."""
        scope = global_scope()
        self._kept = {x.name: scope.array(x.name) for x in self._averages}
        count = scope.array(self._count.name)
        share = 1 - float(scope.array(self._latest.name) ** count) if count else 1.0
        scope.values |= {
            x.name: np.asarray(scope.array(mean.name) / share) for x, mean in self._averages.items()
        }
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Executor) -> None:
        global_scope().values |= self._kept
