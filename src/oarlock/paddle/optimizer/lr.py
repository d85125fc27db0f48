"""`paddle.optimizer.lr`: schedules of the learning rate."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.errors import InputError, OperandTypeError
from oarlock.paddle.checks import asserted, require, require_choice, require_count, require_type
from oarlock.paddle.missing import lazily
from oarlock.paddle.tensor.classes import Tensor


def _check_rate(name: str, rate: Any) -> None:
    require_type(name, rate, float, int)
    require(rate >= 0, name, "be at least 0", rate)


def _check_steps(name: str, steps: Any) -> None:
    require_type(name, steps, int)
    require(steps > 0, name, "be positive", steps)


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _line(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


class LRScheduler:
    """A subclass defines `get_lr`, from `last_epoch` and `base_lr`."""

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        _check_rate("learning_rate", learning_rate)
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set(self.get_lr() if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)())

    def _set(self, rate: float) -> None:
        self.last_lr = rate
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {rate}.")

    def state_keys(self) -> None:
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        self.state_keys()
        state = {key: vars(self)[key] for key in self.keys if key in vars(self)}
        return {key: float(value) if isinstance(value, Tensor) else value for key, value in state.items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"the state of {type(self).__name__} lacks {missing}")
        vars(self).update({key: state_dict[key] for key in self.keys})
        if unused := [key for key in state_dict if key not in self.keys]:
            warnings.warn(f"{type(self).__name__} has no use for {unused} in the state", stacklevel=2)

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.set_state_dict(state_dict)


class NoamDecay(LRScheduler):
    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        require(d_model > 0, "d_model", "be positive", d_model)
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rising, falling = self.last_epoch / self.warmup_steps**1.5, 1 / math.sqrt(self.last_epoch or 1)
        return float(self.base_lr / math.sqrt(self.d_model) * min(rising, falling))


class PiecewiseDecay(LRScheduler):
    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        require(
            0 < len(boundaries) < len(values),
            "boundaries",
            "be fewer than the values, and not none",
            boundaries,
        )
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        return self.values[next((at for at, end in enumerate(self.boundaries) if self.last_epoch < end), -1)]


class _ByGamma(LRScheduler):
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._check(gamma)
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def _check(self, gamma: float) -> None: ...


class NaturalExpDecay(_ByGamma):
    def _check(self, gamma: float) -> None:
        asserted(gamma > 0, "gamma", "be positive", gamma)

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_ByGamma):
    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class ExponentialDecay(_ByGamma):
    def _check(self, gamma: float) -> None:
        asserted(0 < gamma < 1, "gamma", "lie in (0, 1)", gamma)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class MultiStepDecay(_ByGamma):
    def __init__(
        self, learning_rate: float, milestones: Sequence[int], gamma: float = 0.1, last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:  # fmt: skip
        require_type("milestones", milestones, tuple, list)
        require(all(a < b for a, b in itertools.pairwise(milestones)), "milestones", "rise", milestones)
        require(gamma < 1, "gamma", "be below 1", gamma)
        self.milestones = milestones
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class StepDecay(_ByGamma):
    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        require_type("step_size", step_size, int)
        require(gamma < 1, "gamma", "be below 1", gamma)
        require_count("step_size", step_size)
        self.step_size = step_size
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class PolynomialDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, decay_steps: int, end_lr: float = 0.0001, power: float = 1.0,
        cycle: bool = False, last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        require_count("decay_steps", decay_steps)
        asserted(power > 0, "power", "be positive", power)
        self.decay_steps, self.end_lr, self.power, self.cycle = decay_steps, end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        laps = self.last_epoch / self.decay_steps
        progress = laps / (math.ceil(laps) or 1) if self.cycle else min(laps, 1)
        return _line(self.end_lr, self.base_lr, (1 - progress) ** self.power)


class LinearWarmup(LRScheduler):
    def __init__(
        self, learning_rate: float | LRScheduler, warmup_steps: int, start_lr: float, end_lr: float,
        last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        require_type("learning_rate", learning_rate, float, int, LRScheduler)
        require_count("warmup_steps", warmup_steps)
        asserted(end_lr > start_lr, "end_lr", f"be above start_lr, {start_lr}", end_lr)
        self.learning_rate, self.warmup_steps, self.start_lr, self.end_lr = (
            learning_rate,
            warmup_steps,
            start_lr,
            end_lr,
        )
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return _line(self.start_lr, self.end_lr, self.last_epoch / self.warmup_steps)
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        later = self.learning_rate
        return super().state_dict() | (
            {"LinearWarmup_LR": later.state_dict()} if isinstance(later, LRScheduler) else {}
        )

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        own = dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(own.pop("LinearWarmup_LR"))
        super().set_state_dict(own)


class _ByFunction(LRScheduler):
    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        require(callable(lr_lambda), "lr_lambda", "be a function", lr_lambda, OperandTypeError)
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)


class LambdaDecay(_ByFunction):
    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(_ByFunction):
    def get_lr(self) -> float:
        return math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)), start=self.base_lr)


class ReduceOnPlateau(LRScheduler):
    def __init__(
        self, learning_rate: float, mode: str = "min", factor: float = 0.1, patience: int = 10,
        threshold: float = 1e-4, threshold_mode: str = "rel", cooldown: int = 0, min_lr: float = 0,
        epsilon: float = 1e-8, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        require_choice("mode", self.mode, ("min", "max"))
        require_choice("threshold_mode", self.threshold_mode, ("rel", "abs"))
        require(factor < 1, "factor", "be below 1", factor)
        require_type("learning_rate", learning_rate, float, int)
        self.factor, self.patience, self.threshold, self.cooldown = factor, patience, threshold, cooldown
        self.min_lr, self.epsilon, self.verbose = min_lr, epsilon, verbose
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        require_type("metrics", metrics, Tensor, np.ndarray, int, float, np.floating)
        asserted(np.asarray(metrics).size == 1, "metrics", "be one number", metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(figure := np.asarray(metrics).item()):
            self.best, self.num_bad_epochs = figure, 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if self.last_lr - (lower := max(self.last_lr * self.factor, self.min_lr)) > self.epsilon:
                self._set(lower)

    def _improves(self, figure: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return figure < self.best - margin if self.mode == "min" else figure > self.best + margin


class CosineAnnealingDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        require_type("T_max", T_max, int)
        require_type("eta_min", eta_min, float, int)
        require_count("T_max", T_max)
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """It moves on from the last rate, so a rate that was set or loaded carries over."""
        if self.last_epoch == 0:
            return self.base_lr
        before, now = (_cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            return self.last_lr + (self.base_lr - self.eta_min) * now
        return _line(self.eta_min, self.last_lr, now / before)

    def _get_closed_form_lr(self) -> float:
        return _cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    def __init__(
        self, learning_rate: float, T_0: int, T_mult: int = 1, eta_min: float = 0, last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:  # fmt: skip
        require_count("T_0", T_0, InputError)
        require_count("T_mult", T_mult, InputError)
        self.T_0, self.T_i, self.T_mult, self.eta_min, self.T_cur = T_0, T_0, T_mult, eta_min, last_epoch
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _cosine(self.base_lr, self.eta_min, self.T_cur / self.T_i)

    def step(self, epoch: Any = None) -> None:
        """An epoch may have a fraction."""
        if epoch is None:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        else:
            require(epoch >= 0, "epoch", "be at least 0", epoch)
            self.last_epoch, self.T_i = math.floor(epoch), self.T_0
            self.T_cur = epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set(self.get_lr())


class OneCycleLR(LRScheduler):
    def __init__(
        self, max_learning_rate: float, total_steps: int, divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001, phase_pct: float = 0.3, anneal_strategy: str = "cos",
        three_phase: bool = False, last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        _check_rate("max_learning_rate", max_learning_rate)
        _check_rate("end_learning_rate", end_learning_rate)
        _check_steps("total_steps", total_steps)
        require_type("phase_pct", phase_pct, float)
        require(0 <= phase_pct <= 1, "phase_pct", "lie in [0, 1]", phase_pct)
        require(phase_pct < 0.5 or not three_phase, "phase_pct", "be below 0.5 with three phases", phase_pct)
        require_type("divide_factor", divide_factor, float, int)
        require_choice("anneal_strategy", anneal_strategy, ("cos", "linear"))
        self.total_steps, self.anneal_func = total_steps, _cosine if anneal_strategy == "cos" else _line
        first, peak = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        back = [(2 * peak, first)] if three_phase else []
        self._corners = [(0, first), (peak, max_learning_rate), *back, (total_steps - 1, end_learning_rate)]
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        now, phases = self.last_epoch, list(itertools.pairwise(self._corners))
        require(now <= self.total_steps, "the step", f"be at most total_steps, {self.total_steps}", now)
        (start, before), (end, after) = next((phase for phase in phases if now <= phase[1][0]), phases[-1])
        return self.anneal_func(before, after, (now - start) / (end - start) if end != start else 1)


class CyclicLR(LRScheduler):
    def __init__(
        self, base_learning_rate: float, max_learning_rate: float, step_size_up: int,
        step_size_down: int | None = None, mode: str = "triangular", exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None, scale_mode: str = "cycle", last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:  # fmt: skip
        down = step_size_up if step_size_down is None else step_size_down
        _check_rate("max_learning_rate", max_learning_rate)
        _check_steps("step_size_up", step_size_up)
        _check_steps("step_size_down", down)
        require_type("exp_gamma", exp_gamma, float)
        require_choice("scale_mode", scale_mode, ("cycle", "iterations"))
        if scale_fn is None:
            require_choice("mode", mode, ("triangular", "triangular2", "exp_range"))
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.cycle_size, self.step_up_pct = float(step_size_up + down), step_size_up / (step_size_up + down)
        self.max_lr, self.amplitude = float(max_learning_rate), max_learning_rate - base_learning_rate
        self.mode, self.gamma, self.scale_fn, self.scale_mode = (
            mode,
            exp_gamma,
            scale_fn or self._height,
            scale_mode,
        )
        super().__init__(base_learning_rate, last_epoch, verbose)

    def _height(self, count: float) -> float:
        return float(
            self.gamma**count
            if self.mode == "exp_range"
            else 0.5 ** (count - 1)
            if self.mode == "triangular2"
            else 1
        )

    def get_lr(self) -> float:
        laps, within = divmod(self.last_epoch, self.cycle_size)
        progress = within / self.cycle_size
        height = min(progress / self.step_up_pct, (1 - progress) / (1 - self.step_up_pct))
        count = laps + 1 if self.scale_mode == "cycle" else self.last_epoch
        return self.base_lr + self.amplitude * height * self.scale_fn(count)


class LinearLR(LRScheduler):
    def __init__(
        self, learning_rate: float, total_steps: int, start_factor: float = 1.0 / 3, end_factor: float = 1.0,
        last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        require(0 < start_factor <= 1, "start_factor", "lie in (0, 1]", start_factor)
        require(0 <= end_factor <= 1, "end_factor", "lie in [0, 1]", end_factor)
        require(total_steps > 0, "total_steps", "be positive", total_steps)
        self.total_steps, self.start_factor, self.end_factor = total_steps, start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """It moves on from the last rate, as in Paddle."""
        if self.last_epoch == 0:
            return self.base_lr * self.start_factor
        if self.last_epoch > self.total_steps:
            return self.last_lr
        before, now = (
            _line(self.start_factor, self.end_factor, epoch / self.total_steps)
            for epoch in (self.last_epoch - 1, self.last_epoch)
        )
        return self.last_lr * now / before


__getattr__ = lazily(__name__)
