"""Gradient descent, and the optimisers that add momentum or a rate for each element to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.ops import updates
from oarlock.paddle.checks import asserted, require
from oarlock.paddle.optimizer.optimizer import Optimizer, Parameters, Rate, State
from oarlock.paddle.regularizer import L2Decay


def _given(**arguments: Any) -> None:
    for name, value in arguments.items():
        require(value is not None, name, "be set", value)


class SGD(Optimizer):
    _rule = updates.sgd

    def __init__(
        self, learning_rate: Rate = 0.001, parameters: Parameters = None, weight_decay: Any = None,
        grad_clip: Any = None, multi_precision: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        _given(learning_rate=learning_rate)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision


class Momentum(Optimizer):
    """`use_multi_tensor` changes no result."""

    _rule, _settings = updates.momentum, ("momentum", "use_nesterov", "rescale_grad")
    _velocity_acc_str = "velocity"

    def __init__(
        self, learning_rate: Rate = 0.001, momentum: float = 0.9, parameters: Parameters = None,
        use_nesterov: bool = False, weight_decay: Any = None, grad_clip: Any = None, multi_precision: bool = False,
        rescale_grad: float = 1.0, use_multi_tensor: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        _given(learning_rate=learning_rate, momentum=momentum)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._momentum, self._use_nesterov, self._rescale_grad = momentum, bool(use_nesterov), rescale_grad
        self._multi_precision = multi_precision

    def _states(self, p: Any) -> list[State]:
        return [State("velocity")]

    def _regularizer(self, p: Any) -> Any:
        """In a group that turns decay off, only an L1 penalty of the whole optimiser still applies, as in Paddle."""
        if self._group.get("weight_decay", True) is None and isinstance(self.regularization, L2Decay):
            return None
        return super()._regularizer(p)

    def _arguments(self, p: Any) -> tuple[tuple[float, float], dict[str, Any]]:
        """An L2 penalty is added after the gradient is rescaled."""
        (l1, l2), settings = super()._arguments(p)
        return (l1, 0.0), settings | {"l2": l2}


class Adagrad(Optimizer):
    _rule, _settings = updates.adagrad, ("epsilon",)

    def __init__(
        self, learning_rate: Rate, epsilon: float = 1e-6, parameters: Parameters = None, weight_decay: Any = None,
        grad_clip: Any = None, name: str | None = None, initial_accumulator_value: float = 0.0,
    ) -> None:  # fmt: skip
        asserted(None not in (learning_rate, epsilon), "learning_rate and epsilon", "be set", None)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._epsilon, self.initial_accumulator_value = epsilon, initial_accumulator_value

    def _states(self, p: Any) -> list[State]:
        return [State("moment", self._group.get("initial_accumulator_value", self.initial_accumulator_value))]


class Adadelta(Optimizer):
    _rule, _settings = updates.adadelta, ("rho", "epsilon")

    def __init__(
        self, learning_rate: Rate = 0.001, epsilon: float = 1e-6, rho: float = 0.95, parameters: Parameters = None,
        weight_decay: Any = None, grad_clip: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        _given(learning_rate=learning_rate, epsilon=epsilon, rho=rho)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._epsilon, self._rho = epsilon, rho

    def _states(self, p: Any) -> list[State]:
        return [State("_avg_squared_grad"), State("_avg_squared_update")]


class RMSProp(Optimizer):
    _rule, _settings = updates.rmsprop, ("rho", "epsilon", "momentum", "centered")

    def __init__(
        self, learning_rate: Rate, rho: float = 0.95, epsilon: float = 1e-6, momentum: float = 0.0,
        centered: bool = False, parameters: Parameters = None, weight_decay: Any = None, grad_clip: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        _given(learning_rate=learning_rate)
        for label, value in {"rho": rho, "epsilon": epsilon, "momentum": momentum}.items():
            require(value is not None and value >= 0, label, "be at least 0", value)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._rho, self._epsilon, self._momentum, self._centered = rho, epsilon, momentum, centered

    def _states(self, p: Any) -> list[State]:
        return [State("momentum"), State("mean_square"), State("mean_grad")]


class ASGD(Optimizer):
    _rule, _settings = updates.asgd, ("batch_num",)

    def __init__(
        self, learning_rate: Rate = 0.001, batch_num: int = 1, parameters: Parameters = None,
        weight_decay: Any = None, grad_clip: Any = None, multi_precision: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        _given(learning_rate=learning_rate, batch_num=batch_num)
        require(batch_num > 0, "batch_num", "be positive", batch_num)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._batch_num, self._multi_precision = batch_num, multi_precision

    def _states(self, p: Any) -> list[State]:
        return [
            State("d"),
            State("y", 0, [self._setting("batch_num"), *p.shape]),
            State("m", 0, [1], "int64"),
        ]


class Rprop(Optimizer):
    _rule, _settings = updates.rprop, ("learning_rate_range", "etas")

    def __init__(
        self, learning_rate: float = 0.001, learning_rate_range: Sequence[float] = (1e-5, 50),
        parameters: Parameters = None, etas: Sequence[float] = (0.5, 1.2), grad_clip: Any = None,
        multi_precision: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        _given(learning_rate=learning_rate)
        low, high = self._learning_rate_range = learning_rate_range
        require(
            0 < low <= learning_rate <= high,
            "learning_rate",
            f"be positive and in [{low}, {high}]",
            learning_rate,
        )
        require(0 < etas[0] < 1 < etas[1], "etas", "lie in (0, 1) and above 1", etas)
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._etas, self._initial_learning_rate, self._multi_precision = etas, learning_rate, multi_precision

    def _states(self, p: Any) -> list[State]:
        return [State("prevs"), State("learning_rates", self._initial_learning_rate)]
