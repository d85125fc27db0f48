"""L-BFGS, with the strong Wolfe line search of Nocedal and Wright's "Numerical Optimization", chapter 3."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from oarlock import paddle as api
from oarlock.paddle.autograd import enable_grad, no_grad
from oarlock.paddle.checks import require, require_choice
from oarlock.paddle.optimizer.optimizer import Optimizer, Parameters
from oarlock.paddle.tensor.creation import overwrite

paddle: Any = api
DECREASE, FLATNESS, MOST_TRIALS = 1e-4, 0.9, 25


class _Trial(NamedTuple):
    length: float
    loss: float
    slope: float
    gradient: Any


def _dot(x: Any, y: Any) -> float:
    return float((x * y).sum())


def _largest(x: Any) -> float:
    return float(x.abs().max())


def _cubic_minimum(a: _Trial, b: _Trial, low: float, high: float) -> float:
    """Of the cubic that has both trials' losses and slopes, within the bounds."""
    a, b = (a, b) if a.length < b.length else (b, a)
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / (b.length - a.length)
    root = math.sqrt(square) if (square := bend * bend - a.slope * b.slope) >= 0 else math.nan
    share = (b.slope + root - bend) / ((b.slope - a.slope + 2 * root) or math.nan)
    return (
        (low + high) / 2
        if math.isnan(share)
        else min(max(b.length - (b.length - a.length) * share, low), high)
    )


def _strong_wolfe(
    attempt: Callable[[float], _Trial], start: _Trial, length: float, narrowest: float
) -> _Trial:
    """Lengthens the step until a minimum is bracketed, and then narrows the bracket."""

    def too_high(trial: _Trial) -> bool:
        return not trial.loss <= start.loss + DECREASE * trial.length * start.slope

    def flat(trial: _Trial) -> bool:
        return abs(trial.slope) <= -FLATNESS * start.slope

    before, trial, count = start, attempt(length), 0
    while not too_high(trial) and (count < 2 or trial.loss < before.loss):
        if flat(trial) or count == MOST_TRIALS:
            return trial
        if trial.slope >= 0:
            break
        least = trial.length + 0.01 * (trial.length - before.length)
        before, trial, count = (
            trial,
            attempt(_cubic_minimum(before, trial, least, 10 * trial.length)),
            count + 1,
        )
    best, other = (trial, before) if trial.loss < before.loss else (before, trial)
    crowded = False
    for _ in range(count, MOST_TRIALS):
        low, high = sorted((best.length, other.length))
        if high - low <= narrowest:
            break
        length, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
        # A trial may fall close to an end of the bracket once, but not twice running.
        inside = min(max(length, low + margin), high - margin)
        crowded = inside != length and not crowded and low < length < high
        trial = attempt(length if crowded else inside)
        if too_high(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
    return best


class LBFGS(Optimizer):
    """As in Paddle, it applies neither `weight_decay` nor `grad_clip`."""

    def __init__(
        self, learning_rate: float = 1.0, max_iter: int = 20, max_eval: int | None = None,
        tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9, history_size: int = 100,
        line_search_fn: str | None = None, parameters: Parameters = None, weight_decay: Any = None,
        grad_clip: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(1.0, parameters, weight_decay, grad_clip, name)
        self.learning_rate, self.max_iter, self.history_size = learning_rate, max_iter, history_size
        self.max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change, self.line_search_fn = (
            tolerance_grad,
            tolerance_change,
            line_search_fn,
        )
        self.state: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(self.state)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.state = dict(state_dict["state"])

    def minimize(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("LBFGS evaluates the loss several times, so call step(closure)")

    def _place(self, point: Any) -> None:
        members = self._members()
        for p, part in zip(members, point.split([math.prod(p.shape) for p in members]), strict=True):
            overwrite(p, part.reshape(p.shape).astype(p.dtype))

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, Any]:
        with enable_grad():
            loss = closure()
        self.state["func_evals"] = self.state.get("func_evals", 0) + 1
        gradients = [paddle.zeros_like(p) if p.grad is None else p.grad for p in self._members()]
        return loss, paddle.concat([g.reshape([-1]) for g in gradients])

    def _direction(self, gradient: Any) -> Any:
        """The two-loop recursion, after the last step joins the history."""
        state = self.state
        if state["n_iter"] == 1:
            state.update(old_yk=[], old_sk=[], ro=[], H_diag=1.0)
        else:
            change, step = gradient - state["prev_flat_grad"], state["d"] * float(state["alpha"])
            if (curvature := _dot(change, step)) > 1e-10:
                for key, newest in {"old_yk": change, "old_sk": step, "ro": 1 / curvature}.items():
                    state[key] = [*state[key], newest][-self.history_size :]
                state["H_diag"] = curvature / _dot(change, change)
        history = list(zip(state["old_yk"], state["old_sk"], map(float, state["ro"]), strict=True))
        direction, weights = -gradient, []
        for change, step, inverse in reversed(history):
            weights.append(_dot(step, direction) * inverse)
            direction = direction - change * weights[-1]
        direction = direction * state["H_diag"]
        for change, step, inverse in history:
            direction = direction + step * (weights.pop() - _dot(change, direction) * inverse)
        return direction

    def _advance(self, closure: Callable[[], Any], here: _Trial, last: bool) -> _Trial:
        direction, point = self.state["d"], paddle.concat([p.reshape([-1]) for p in self._members()])

        def attempt(length: float) -> _Trial:
            self._place(point + direction * length)
            loss, gradient = self._evaluate(closure)
            return _Trial(length, float(loss), _dot(gradient, direction), gradient)

        length = self.state["alpha"]
        if self.line_search_fn:
            there = _strong_wolfe(attempt, here, length, self.tolerance_change / _largest(direction))
        else:
            there = here._replace(length=length) if last else attempt(length)
        self._place(point + direction * there.length)
        return there

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """`closure` clears the gradients, computes the loss, calls its `backward` and returns it."""
        require_choice("line_search_fn", self.line_search_fn, (None, "strong_wolfe"), RuntimeError)
        require(self.history_size > 0, "history_size", "be positive", self.history_size)
        state = self.state
        budget = state.get("func_evals", 0) + self.max_eval
        state.setdefault("n_iter", 0)
        with no_grad():
            first, gradient = self._evaluate(closure)
            loss = float(first)
            for left in reversed(range(self.max_iter)):
                if _largest(gradient) <= self.tolerance_grad:
                    break
                state["n_iter"] += 1
                direction = self._direction(gradient)
                caution = max(1.0, float(gradient.abs().sum())) if state["n_iter"] == 1 else 1.0
                state.update(
                    d=direction, alpha=self.learning_rate / caution, prev_flat_grad=gradient, prev_loss=loss
                )
                if (slope := _dot(gradient, direction)) > -self.tolerance_change:
                    break
                state["alpha"], loss, _, gradient = self._advance(
                    closure, _Trial(0, loss, slope, gradient), not left
                )
                stuck = min(_largest(direction) * abs(state["alpha"]), abs(loss - state["prev_loss"]))
                if stuck < self.tolerance_change or state["func_evals"] >= budget:
                    break
        return first
