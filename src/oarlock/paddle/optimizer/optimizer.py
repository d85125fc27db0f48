"""What all optimisers share: groups of parameters, the rate, clipping, penalties and state, in both modes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from oarlock.errors import AssertedError, InputError, OperandTypeError
from oarlock.ir.dtypes import HALVES, as_dtype, float32, float64, working
from oarlock.ops import updates
from oarlock.paddle.autograd import no_grad
from oarlock.paddle.base import unique_name
from oarlock.paddle.checks import asserted, require, require_type
from oarlock.paddle.dtypes import from_numpy
from oarlock.paddle.nn.clip import ClipGradBase, Pairs
from oarlock.paddle.optimizer import stores
from oarlock.paddle.optimizer.lr import LambdaDecay, LRScheduler
from oarlock.paddle.regularizer import L1Decay, L2Decay
from oarlock.paddle.static import (
    append_backward,
    default_main_program,
    default_startup_program,
    program_guard,
)
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import overwrite
from oarlock.runtime.dispatch import Mode, apply, apply_in_place, is_tensor

Rate = float | LRScheduler
Parameters = Iterable[Any] | None


class State(NamedTuple):
    """A tensor that an optimiser keeps for each parameter. By default it has the parameter's shape."""

    name: str
    first: float = 0.0
    shape: Sequence[int] | None = None
    dtype: object = None


def as_regularizer(weight_decay: Any) -> Any:
    return L2Decay(float(weight_decay)) if isinstance(weight_decay, int | float) else weight_decay


class Optimizer:
    """A subclass names its `_rule`, `_settings` and `_states`, or overrides the hooks that it would in Paddle."""

    _rule: ClassVar[updates.Rule]
    _settings: ClassVar[tuple[str, ...]] = ()
    """The rule's keywords. Each is an attribute with a leading underscore, which a group's entry overrides."""
    _multi_precision = False

    def __init__(
        self, learning_rate: Rate, parameters: Parameters = None, weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None, name: str | None = None,
    ) -> None:  # fmt: skip
        listed = not is_tensor(parameters) and not isinstance(parameters, dict)
        require(listed, "parameters", "be a list of tensors or of dicts", type(parameters), OperandTypeError)
        if parameters is None and not Mode.static:
            raise AttributeError("in eager mode an optimiser needs `parameters`, such as model.parameters()")
        require_type("learning_rate", learning_rate, float, LRScheduler)
        require_type("grad_clip", grad_clip, ClipGradBase, type(None))
        self._parameter_list: Any = None if parameters is None else list(parameters)
        self._learning_rate, self._grad_clip, self._name = learning_rate, grad_clip, name
        self.regularization, self.type = as_regularizer(weight_decay), type(self).__name__.lower()
        self._accumulators: dict[str, dict[str, Any]] = defaultdict(dict)
        self._master_weights: dict[str, Any] = {}
        self._accumulators_holder: dict[str, Any] = {}
        """Loaded state that waits for its parameter's first step."""
        self._held: dict[str, list[Any]] = {}
        self._group: Mapping[str, Any] = {}
        self._param_groups: Any = self._parameter_list
        if self._parameter_list and isinstance(self._parameter_list[0], dict):
            self._param_groups = []
            for group in self._parameter_list:
                self._add_param_group(dict(group))

    def _add_param_group(self, param_group: dict[str, Any]) -> None:
        """As in Paddle, a group's rate and decay replace those of its parameters' own ParamAttr."""
        asserted("params" in param_group, "a group", "have the key 'params'", list(param_group))
        given = param_group["params"]
        require(
            not isinstance(given, set), "a group's params", "have an order", type(given), OperandTypeError
        )
        members = param_group["params"] = [given] if is_tensor(given) else list(given)
        if {id(p) for group in self._param_groups for p in group["params"]} & set(map(id, members)):
            raise InputError("a parameter must not be in more than one group")
        param_group.setdefault("grad_clip", self._grad_clip)
        for p in members:
            p.optimize_attr = {
                **getattr(p, "optimize_attr", {}),
                "learning_rate": param_group.get("learning_rate", 1.0),
            }
        self._take_decay(param_group)
        self._param_groups.append(param_group)

    def _take_decay(self, group: dict[str, Any]) -> None:
        for p in group["params"]:
            p.regularizer = as_regularizer(group.setdefault("weight_decay", self.regularization))

    def _groups(self) -> list[dict[str, Any]]:
        grouped = self._param_groups and isinstance(self._param_groups[0], dict)
        return list(self._param_groups) if grouped else [{"params": self._param_groups or []}]

    def _members(self) -> list[Any]:
        return [p for group in self._groups() for p in group["params"]]

    def _setting(self, name: str) -> Any:
        return self._group[name] if name in self._group else getattr(self, f"_{name}")

    def get_lr(self) -> float:
        return self._learning_rate() if callable(self._learning_rate) else self._learning_rate

    def set_lr(self, value: float) -> None:
        require_type("the rate", value, int, float)
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("the rate follows a scheduler, so set_lr cannot change it")
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        require_type("the scheduler", scheduler, LRScheduler)
        self._learning_rate = scheduler

    def _global_learning_rate(self, program: Any = None) -> Any:
        return stores.rate(self.get_lr, 1.0, float32)

    def _create_param_lr(self, param_and_grad: Sequence[Any]) -> Any:
        p = param_and_grad[0]
        return stores.rate(
            self.get_lr, self._rate_factor(p), float64 if p.dtype.name == "float64" else float32
        )

    def _rate_factor(self, p: Any) -> float:
        return float((getattr(p, "optimize_attr", None) or {}).get("learning_rate", 1.0))

    def clear_grad(self, set_to_zero: bool = True) -> None:
        for p in self._members():
            if not p.stop_gradient:
                p.clear_gradient(set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.clear_grad(not set_to_none)

    def step(self) -> Any:
        asserted(not Mode.static, "step()", "be called in eager mode; use minimize()", "static mode")
        self.apply_gradients([(p, p.grad) for p in self._members()])

    def backward(
        self, loss: Any, startup_program: Any = None, parameters: Parameters = None, no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:  # fmt: skip
        """In eager mode it only gathers what `loss.backward()` has left."""
        chosen = list(parameters or self._members())
        if isinstance(loss, Tensor):
            return [(p, p.grad) for p in chosen if p.grad is not None]
        asserted(all(size in (1, -1) for size in loss.shape), "the loss", "have one element", loss.shape)
        pairs = append_backward(loss, chosen or None, no_grad_set)
        return [(p, g) for p, g in pairs if not p.stop_gradient]

    def minimize(
        self, loss: Any, startup_program: Any = None, parameters: Parameters = None, no_grad_set: Any = None
    ) -> tuple[list[Any], Pairs]:
        asserted(is_tensor(loss), "the loss", "be a tensor", loss)
        with program_guard(
            default_main_program() if Mode.capturing or isinstance(loss, Tensor) else loss.block,
            startup_program or default_startup_program(),
        ):
            pairs = self.backward(loss, startup_program, parameters, no_grad_set)
            return self.apply_gradients(pairs), pairs

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        groups = self._groups()
        homes = {id(p): at for at, group in enumerate(groups) for p in group["params"]}
        pairs = [(p, g) for p, g in params_grads if g is not None and not p.stop_gradient]
        block = default_main_program().global_block()
        with no_grad():
            for at, self._group in enumerate(groups):
                own: Pairs = [(p, g) for p, g in pairs if homes.get(id(p), 0) == at]
                if (clip := self._group.get("grad_clip", self._grad_clip)) is not None:
                    own = clip(own)
                self._create_accumulators(block, [p for p, _ in own])
                for p, g in own:
                    self._append_optimize_op(
                        block, (p, g if self._fuses_penalty(p) else self._penalised(p, g))
                    )
                self._finish_update(block, own)
        return []

    def _apply_optimize(
        self, loss: Any, startup_program: Any, params_grads: Pairs, param_group_idx: int = 0
    ) -> Any:
        return self.apply_gradients(params_grads)

    def _regularizer(self, p: Any) -> Any:
        return getattr(p, "regularizer", None) or self.regularization

    def _fuses_penalty(self, p: Any) -> bool:
        """The rule's own pass over the elements adds a known penalty."""
        own_update = type(self)._append_optimize_op is Optimizer._append_optimize_op
        return own_update and type(self._regularizer(p)) in (L1Decay, L2Decay)

    def _penalised(self, p: Any, g: Any) -> Any:
        regularizer = self._regularizer(p)
        return g if regularizer is None else g + regularizer(p, g, default_main_program().global_block())

    def _states(self, p: Any) -> list[State]:
        return []

    def _arguments(self, p: Any) -> tuple[tuple[float, float], dict[str, Any]]:
        """The penalty's strengths, and the rule's keywords."""
        strengths = self._regularizer(p).strengths() if self._fuses_penalty(p) else (0.0, 0.0)
        return strengths, {name: self._setting(name) for name in self._settings}

    def _create_accumulators(self, block: Any, parameters: Sequence[Any]) -> None:
        for p in parameters:
            if p.name not in self._held:
                halved = self._multi_precision and as_dtype(p.dtype) in HALVES
                master = self._create_master_weight(p) if halved else p
                self._held[p.name] = [
                    self._add_accumulator(name, master, dtype or working(as_dtype(p.dtype)), first, shape)
                    for name, first, shape, dtype in self._states(p)
                ]

    def _create_master_weight(self, param: Any) -> Any:
        if param.name not in self._master_weights:
            name = unique_name.generate(f"{param.name}_fp32_master")
            self._master_weights[param.name] = stores.widened(name, param)
        return self._master_weights[param.name]

    def _add_accumulator(
        self, name: str, param: Any, dtype: object = None, fill_value: float = 0.0,
        shape: Sequence[int] | None = None, type: Any = None, device: Any = None,
    ) -> Any:  # fmt: skip
        kept = self._accumulators[name := self._prefixed(name)]
        if param.name not in kept:
            first = np.full(
                param.shape if shape is None else shape, fill_value, as_dtype(dtype or param.dtype)
            )
            state = stores.kept(unique_name.generate(f"{param.name}_{name}"), first)
            if self._accumulators_holder:
                _restore(state, self._accumulators_holder)
            kept[param.name] = state
        return kept[param.name]

    def _prefixed(self, name: str) -> str:
        return name if self._name is None else f"{self._name}_{name}"

    def _get_accumulator(self, name: str, param: Any) -> Any:
        return self._accumulators[self._prefixed(name)][param.name]

    def _get_accumulator_master(self, name: str, param: Any) -> Any:
        return self._get_accumulator(name, self._master_weights.get(param.name, param))

    def _append_optimize_op(self, block: Any, param_and_grad: Sequence[Any]) -> None:
        if not hasattr(self, "_rule"):
            raise NotImplementedError(f"{type(self).__name__} must define step or _append_optimize_op")
        p, g = param_and_grad
        held = [self._master_weights.get(p.name, p), *self._held[p.name]]
        strengths, settings = self._arguments(p)
        rate = self._create_param_lr(param_and_grad)
        arguments = type(self)._rule, held, g, rate, strengths, tuple(settings.items())
        if not apply_in_place(updates.update, arguments, held):
            for target, result in zip(held, apply(updates.update, arguments), strict=True):
                overwrite(target, result)
        if held[0] is not p:
            overwrite(p, held[0].astype(p.dtype))

    def _finish_update(self, block: Any, parameters_and_grads: Pairs) -> None: ...

    def _kept(self) -> dict[str, Any]:
        return {state.name: state for kept in self._accumulators.values() for state in kept.values()}

    def get_opti_var_name_list(self) -> list[str]:
        return list(self._kept())

    def state_dict(self) -> dict[str, Any]:
        state = self._accumulators_holder | self._kept()
        if self._master_weights:
            state["master_weights"] = self._master_weights
        if isinstance(self._learning_rate, LRScheduler):
            state["LR_Scheduler"] = self._learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        waiting = dict(state_dict)
        schedule, masters = waiting.pop("LR_Scheduler", None), waiting.pop("master_weights", {})
        if isinstance(self._learning_rate, LRScheduler):
            optional = isinstance(self._learning_rate, LambdaDecay)
            asserted(schedule is not None or optional, "the state", "hold 'LR_Scheduler'", list(waiting))
            if schedule:
                self._learning_rate.set_state_dict(schedule)
        for name, master in masters.items():
            label = getattr(master, "name", f"{name}_fp32_master_0")
            self._master_weights[name] = stores.kept(label, np.array(master, float32))
        for state in self._kept().values():
            _restore(state, waiting)
        self._accumulators_holder = {name: stores.copied(name, value) for name, value in waiting.items()}

    load_state_dict = set_state_dict


def _restore(state: Any, saved: dict[str, Any]) -> None:
    """A name ends in a count of the optimisers made so far, which need not be the same as when it was saved."""
    stem = state.name.rpartition("_")[0]
    name = (
        state.name
        if state.name in saved
        else next((key for key in saved if key.rpartition("_")[0] == stem), None)
    )
    if name is None:
        raise AssertedError(
            f"the optimiser's saved state has no {state.name!r}; it may belong to another model"
        )
    array = from_numpy(np.asarray(saved.pop(name)))
    fits = list(array.shape) == state.shape or array.size == state.size == 1
    asserted(fits, name, f"have the shape {state.shape}", list(array.shape))
    stores.fill(state, array.astype(as_dtype(state.dtype)).reshape(state.shape))
