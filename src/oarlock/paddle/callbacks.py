"""`paddle.callbacks`: what `Model` tells as it trains, evaluates and predicts."""

from __future__ import annotations

import math
import os
import time
import warnings
from typing import Any

import numpy as np

from oarlock.paddle.checks import require
from oarlock.paddle.distributed.groups import get_rank
from oarlock.paddle.missing import lazily
from oarlock.paddle.optimizer import lr


class Callback:
    model: Any = None
    params: dict[str, Any]

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def set_model(self, model: Any) -> None:
        self.model = model

    def on_train_begin(self, logs: Any = None) -> None: ...
    def on_train_end(self, logs: Any = None) -> None: ...
    def on_eval_begin(self, logs: Any = None) -> None: ...
    def on_eval_end(self, logs: Any = None) -> None: ...
    def on_predict_begin(self, logs: Any = None) -> None: ...
    def on_predict_end(self, logs: Any = None) -> None: ...
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None: ...
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None: ...
    def on_train_batch_begin(self, step: int, logs: Any = None) -> None: ...
    def on_train_batch_end(self, step: int, logs: Any = None) -> None: ...
    def on_eval_batch_begin(self, step: int, logs: Any = None) -> None: ...
    def on_eval_batch_end(self, step: int, logs: Any = None) -> None: ...
    def on_predict_batch_begin(self, step: int, logs: Any = None) -> None: ...
    def on_predict_batch_end(self, step: int, logs: Any = None) -> None: ...


class ProgBarLogger(Callback):
    """With `verbose` 1 a line rewrites itself, with 2 each report has its own line, and 3 adds the throughput."""

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        self.log_freq, self.verbose = log_freq, verbose

    def _say(self, text: str, end: str = "\n") -> None:
        if self.verbose and get_rank() == 0:
            print(text, end=end, flush=True)

    def _begin(self, title: str, steps: int | None) -> None:
        self._steps, self._done, self._samples, self._start = steps, 0, 0, time.perf_counter()
        self._say(title)

    def _report(self, logs: Any, last: bool) -> None:
        seconds = time.perf_counter() - self._start
        parts = [f"step {self._done}" + (f"/{self._steps}" if self._steps else "")]
        for name in (name for name in self.params["metrics"] if name in logs):
            parts.append(f"{name}: " + " ".join(f"{value:.4f}" for value in np.ravel(logs[name])))
        parts.append(f"{1000 * seconds / max(self._done, 1):.0f}ms/step")
        parts += [f"ips: {self._samples / seconds:.1f} samples/sec"] * (self.verbose == 3)
        self._say(" - ".join(parts), "\r" if self.verbose == 1 and not last else "\n")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"])

    def on_eval_begin(self, logs: Any = None) -> None:
        self._begin("Eval begin...", logs["steps"])

    def on_predict_begin(self, logs: Any = None) -> None:
        self._begin("Predict begin...", logs["steps"])

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        self._done, self._samples = step + 1, self._samples + logs["batch_size"]
        if self._done % self.log_freq == 0 and self._done != self._steps:
            self._report(logs, last=False)

    on_eval_batch_end = on_predict_batch_end = on_train_batch_end

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._report(logs, last=True)

    def on_eval_end(self, logs: Any = None) -> None:
        self._report(logs, last=True)
        self._say(f"Eval samples: {self._samples}")

    def on_predict_end(self, logs: Any = None) -> None:
        self._report(logs, last=True)
        self._say(f"Predict samples: {self._samples}")


class ModelCheckpoint(Callback):
    def __init__(self, save_freq: int = 1, save_dir: str | None = None) -> None:
        self.save_freq, self.save_dir = save_freq, save_dir

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.save_dir and epoch % self.save_freq == 0:
            self.model.save(os.path.join(self.save_dir, str(epoch)))

    def on_train_end(self, logs: Any = None) -> None:
        if self.save_dir:
            self.model.save(os.path.join(self.save_dir, "final"))


class LRScheduler(Callback):
    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        require(not (by_step and by_epoch), "by_step and by_epoch", "not both be set", True)
        self.by_step, self.by_epoch = by_step, by_epoch

    def _step(self, due: bool) -> None:
        if due and isinstance(schedule := self.model._optimizer._learning_rate, lr.LRScheduler):
            schedule.step()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._step(self.by_epoch)

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        self._step(self.by_step)


class _Watcher(Callback):
    """Follows one figure of the evaluations. In `auto` mode, a figure with "acc" in its name should rise."""

    def __init__(self, monitor: str, mode: str, min_delta: float, patience: int, verbose: int) -> None:
        if mode not in ("auto", "min", "max"):
            warnings.warn(f"the mode must be auto, min or max, so {mode!r} counts as auto", stacklevel=3)
        self._sign = 1 if mode == "max" or (mode != "min" and "acc" in monitor) else -1
        self.monitor, self.min_delta, self.patience, self.verbose = monitor, min_delta, patience, verbose
        self.on_train_begin()

    def on_train_begin(self, logs: Any = None) -> None:
        self.best, self.wait = -self._sign * math.inf, 0

    def on_eval_end(self, logs: Any = None) -> None:
        if not logs or self.monitor not in logs:
            return warnings.warn(f"{type(self).__name__} finds no {self.monitor!r} to monitor", stacklevel=2)
        figure = float(np.ravel(logs[self.monitor])[0])
        if improved := self._sign * (figure - self.best) > self.min_delta:
            self.best, self.wait = figure, 0
        self._react(improved)

    def _react(self, improved: bool) -> None: ...


class EarlyStopping(_Watcher):
    """As in Paddle, a patience of 0 stops at the first evaluation."""

    save_dir: str | None = None

    def __init__(
        self, monitor: str = "loss", mode: str = "auto", patience: int = 0, verbose: int = 1, min_delta: float = 0,
        baseline: float | None = None, save_best_model: bool = True,
    ) -> None:  # fmt: skip
        self.baseline, self.save_best_model, self.stopped_epoch = baseline, save_best_model, 0
        super().__init__(monitor, mode, abs(min_delta), patience, verbose)

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin()
        self.best = self.best if self.baseline is None else self.baseline

    def _react(self, improved: bool) -> None:
        self.wait, self.stopped_epoch = self.wait + (not improved), self.stopped_epoch + 1
        if improved and self.save_best_model and self.save_dir:
            self.model.save(os.path.join(self.save_dir, "best_model"))
        if self.wait >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                print(f"Epoch {self.stopped_epoch}: Early stopping.")


class ReduceLROnPlateau(_Watcher):
    def __init__(
        self, monitor: str = "loss", factor: float = 0.1, patience: int = 10, verbose: int = 1, mode: str = "auto",
        min_delta: float = 1e-4, cooldown: int = 0, min_lr: float = 0,
    ) -> None:  # fmt: skip
        require(factor < 1, "factor", "be below 1", factor)
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        super().__init__(monitor, mode, min_delta, patience, verbose)

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin()
        self.cooldown_counter = 0

    def _react(self, improved: bool) -> None:
        if not isinstance(rate := self.model._optimizer._learning_rate, float):
            return warnings.warn(
                "ReduceLROnPlateau cannot change a rate that follows a scheduler", stacklevel=3
            )
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if improved or self.cooldown_counter:
            return
        self.wait += 1
        if self.wait >= self.patience and rate > self.min_lr:
            self.model._optimizer.set_lr(lower := max(rate * self.factor, self.min_lr))
            self.cooldown_counter, self.wait = self.cooldown, 0
            if self.verbose and get_rank() == 0:
                print(f"ReduceLROnPlateau lowers the learning rate to {lower}.")


__getattr__ = lazily(__name__)
