"""Averages of parameters over steps, in eager mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle.checks import asserted, require, require_count
from oarlock.paddle.optimizer.optimizer import Optimizer, Parameters
from oarlock.paddle.tensor.creation import overwrite
from oarlock.runtime.dispatch import Mode


class _Averaging(Optimizer):
    def __init__(self, parameters: Parameters, name: str | None) -> None:
        require(
            not Mode.static, type(self).__name__, "be used in eager mode", "static mode", UnsupportedError
        )
        super().__init__(0.0, parameters, name=name)

    def _trained(self) -> Iterator[tuple[Any, Any]]:
        """Each parameter, with a view of it that takes no gradient."""
        return ((p, p.detach()) for p in self._members() if p.grad is not None and not p.stop_gradient)

    def minimize(self, loss: Any, *args: Any, **kwargs: Any) -> Any:
        self.step()
        return [], self.backward(loss)


class ModelAverage(_Averaging):
    """The mean of each parameter over the window that is filling and the one before it."""

    def __init__(
        self, average_window_rate: float, parameters: Parameters = None, min_average_window: int = 10000,
        max_average_window: int = 10000, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(parameters, name)
        self.average_window, self.min_average_window = average_window_rate, min_average_window
        self.max_average_window = max_average_window
        self._saved: list[tuple[Any, Any]] = []

    def _window(self, p: Any) -> list[Any]:
        counts = ("num_accumulates", "old_num_accumulates", "num_updates")
        sums = [self._add_accumulator(name, p) for name in ("sum_1", "sum_3")]
        return sums + [self._add_accumulator(name, p, "int64", shape=[1]) for name in counts]

    def step(self) -> None:
        for p, value in self._trained():
            total, earlier, count, earlier_count, steps = self._window(p)
            for kept, gain in ((total, value), (count, 1), (steps, 1)):
                kept.add_(gain)
            longest = min(self.max_average_window, int(int(steps) * self.average_window))
            if int(count) >= max(self.min_average_window, longest):
                for kept, filled in ((earlier, total), (earlier_count, count)):
                    overwrite(kept, filled)
                    filled.zero_()

    @contextmanager
    def apply(self, executor: Any = None, need_restore: bool = True) -> Iterator[None]:
        """In the block, the parameters are their means."""
        averaged = [p for p in self._members() if p.name in self._accumulators[self._prefixed("sum_1")]]
        self._saved = [(p, p.detach().clone()) for p in averaged]
        for p in averaged:
            total, earlier, count, earlier_count, _ = self._window(p)
            p.set_value((total + earlier) / int(count + earlier_count))
        try:
            yield
        finally:
            if need_restore:
                self.restore()

    def restore(self, executor: Any = None) -> None:
        for p, value in self._saved:
            p.set_value(value)


class LookAhead(_Averaging):
    """Every k steps, the parameters go back to `alpha` of the way from where they were last time."""

    def __init__(
        self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5, name: str | None = None
    ) -> None:
        asserted(inner_optimizer is not None, "inner_optimizer", "be given", None)
        asserted(0 <= alpha <= 1, "alpha", "lie in [0, 1]", alpha)
        require_count("k", k)
        super().__init__(inner_optimizer._members(), name)
        self.inner_optimizer, self.alpha, self.k, self._steps = inner_optimizer, alpha, k, 0

    def step(self) -> None:
        self.inner_optimizer.step()
        self._steps += 1
        for p, fast in self._trained():
            slow = self._add_accumulator("slow", p)
            if self._steps == 1:
                overwrite(slow, fast)
            if self._steps % self.k == 0:
                overwrite(fast, overwrite(slow, slow.lerp(fast, self.alpha)))
