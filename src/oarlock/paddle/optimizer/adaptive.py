"""Adam and its relatives, which follow the gradient's first two moments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import as_dtype
from oarlock.ops import updates
from oarlock.paddle.checks import asserted, require
from oarlock.paddle.optimizer.optimizer import Optimizer, Parameters, Rate, State
from oarlock.runtime.dispatch import is_tensor

_MOMENTS = [State("moment1"), State("moment2")]


class _Moments(Optimizer):
    _settings: ClassVar[tuple[str, ...]] = ("beta1", "beta2", "epsilon")
    _moment1_acc_str, _moment2_acc_str, _moment2_acc_max_str = "moment1", "moment2", "moment2_max"
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow_acc", "beta2_pow_acc"

    def _take(self, learning_rate: Rate, beta1: Any, beta2: Any, epsilon: Any) -> None:
        given = {"learning_rate": learning_rate, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        for name, value in given.items():
            asserted(value is not None, name, "be set", value)
            if name.startswith("beta") and not is_tensor(value):
                require(0 <= value < 1, name, "lie in [0, 1)", value)
        require(is_tensor(epsilon) or epsilon >= 0, "epsilon", "be at least 0", epsilon)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon

    def _powers(self) -> list[State]:
        """As in Paddle, the powers of a beta that is a tensor start from the default."""
        betas = {name: self._setting(name) for name in ("beta1", "beta2")}
        return [
            State(f"{name}_pow_acc", default if is_tensor(beta) else beta, [1])
            for (name, beta), default in zip(betas.items(), (0.9, 0.999), strict=True)
        ]


class Adam(_Moments):
    """`use_multi_tensor` changes no result."""

    _rule = updates.adam

    def __init__(
        self, learning_rate: Rate = 0.001, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-8,
        parameters: Parameters = None, weight_decay: Any = None, grad_clip: Any = None, lazy_mode: bool = False,
        multi_precision: bool = False, use_multi_tensor: bool = False, amsgrad: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        self._take(learning_rate, beta1, beta2, epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._lazy_mode, self._multi_precision, self._amsgrad = lazy_mode, multi_precision, amsgrad

    def _states(self, p: Any) -> list[State]:
        return [*_MOMENTS, *self._powers(), *[State("moment2_max")] * bool(self._amsgrad)]

    def _arguments(self, p: Any) -> tuple[tuple[float, float], dict[str, Any]]:
        strengths, settings = super()._arguments(p)
        sparse = getattr(p, "has_sparse_gradient", False)
        return strengths, settings | {"sparse": sparse, "lazy": sparse and self._setting("lazy_mode")}


class AdamW(Adam):
    def __init__(
        self, learning_rate: Rate = 0.001, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-8,
        parameters: Parameters = None, weight_decay: Any = 0.01, use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Any], float] | None = None, apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Any = None, lazy_mode: bool = False, multi_precision: bool = False, amsgrad: bool = False,
        name: str | None = None,
    ) -> None:  # fmt: skip
        number = isinstance(weight_decay, int | float) or is_tensor(weight_decay)
        require(number, "weight_decay", "be a number or a tensor", weight_decay, OperandTypeError)
        asserted(lr_ratio is None or callable(lr_ratio), "lr_ratio", "be a function", lr_ratio)
        self._weight_decay, self._use_lowprecision_moment = float(weight_decay), use_lowprecision_moment
        self._lr_ratio, self._apply_decay_param_fun = lr_ratio, apply_decay_param_fun
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameters, None, grad_clip, lazy_mode, multi_precision, False,
            amsgrad, name,
        )  # fmt: skip

    def _take_decay(self, group: dict[str, Any]) -> None:
        group.setdefault("weight_decay", self._weight_decay)

    def _states(self, p: Any) -> list[State]:
        narrow = as_dtype(p.dtype) if self._use_lowprecision_moment and not self._multi_precision else None
        return [state if state.shape else state._replace(dtype=narrow) for state in super()._states(p)]

    def _rate_factor(self, p: Any) -> float:
        return super()._rate_factor(p) * (self._lr_ratio(p) if self._lr_ratio else 1)

    def _arguments(self, p: Any) -> tuple[tuple[float, float], dict[str, Any]]:
        strengths, settings = super()._arguments(p)
        decays = self._apply_decay_param_fun is None or self._apply_decay_param_fun(p.name)
        return strengths, settings | {"weight_decay": float(self._setting("weight_decay")) if decays else 0.0}


class Adamax(_Moments):
    _rule = updates.adamax

    def __init__(
        self, learning_rate: Rate = 0.001, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-8,
        parameters: Parameters = None, weight_decay: Any = None, grad_clip: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        self._take(learning_rate, beta1, beta2, epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _states(self, p: Any) -> list[State]:
        return [
            State("moment"),
            State("inf_norm"),
            State("beta1_pow_acc", float(self._setting("beta1")), [1]),
        ]


class Lamb(_Moments):
    _rule, _settings = updates.lamb, (*_Moments._settings, "lamb_weight_decay")

    def __init__(
        self, learning_rate: Rate = 0.001, lamb_weight_decay: float = 0.01, beta1: float = 0.9, beta2: float = 0.999,
        epsilon: float = 1e-6, parameters: Parameters = None, grad_clip: Any = None,
        exclude_from_weight_decay_fn: Callable[[Any], bool] | None = None, multi_precision: bool = False,
        always_adapt: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        self._take(learning_rate, beta1, beta2, epsilon)
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._lamb_weight_decay, self._exclude_from_weight_decay_fn = (
            lamb_weight_decay,
            exclude_from_weight_decay_fn,
        )
        self._multi_precision, self.always_adapt = multi_precision, always_adapt

    def _states(self, p: Any) -> list[State]:
        return [*_MOMENTS, *self._powers()]

    def _arguments(self, p: Any) -> tuple[tuple[float, float], dict[str, Any]]:
        strengths, settings = super()._arguments(p)
        if (excluded := self._setting("exclude_from_weight_decay_fn")) and excluded(p):
            settings["lamb_weight_decay"] = 0.0
        return strengths, settings | {"always_adapt": self.always_adapt}


def _not_negative(name: str, value: Any) -> None:
    require(not isinstance(value, int | float) or value >= 0, name, "be at least 0", value)


class NAdam(_Moments):
    _rule, _settings = updates.nadam, (*_Moments._settings, "momentum_decay")

    def __init__(
        self, learning_rate: Rate = 0.002, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: float = 1e-8,
        momentum_decay: float = 0.004, parameters: Parameters = None, weight_decay: Any = None,
        grad_clip: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        _not_negative("learning_rate", learning_rate)
        _not_negative("momentum_decay", momentum_decay)
        self._take(learning_rate, beta1, beta2, epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._momentum_decay = momentum_decay

    def _states(self, p: Any) -> list[State]:
        return [State(name, 1) for name in ("momentum_decay_pow", "beta2_pow", "mu_product")] + _MOMENTS


class RAdam(_Moments):
    _rule = updates.radam

    def __init__(
        self, learning_rate: Rate = 0.001, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: float = 1e-8,
        parameters: Parameters = None, weight_decay: Any = None, grad_clip: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        _not_negative("learning_rate", learning_rate)
        self._take(learning_rate, beta1, beta2, epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _states(self, p: Any) -> list[State]:
        return [State(name, 1) for name in ("beta1_pow", "beta2_pow", "rho")] + _MOMENTS
