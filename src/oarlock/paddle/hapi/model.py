"""`Model`: the loops that train, evaluate and predict with a network."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock import paddle as api
from oarlock.errors import AssertedError, InputError, OperandTypeError, UnsupportedError
from oarlock.paddle import callbacks as hooks
from oarlock.paddle.autograd import as_list
from oarlock.paddle.checks import asserted, require, require_choice, require_type
from oarlock.paddle.distributed import get_rank, get_world_size
from oarlock.paddle.hapi.counting import summary
from oarlock.paddle.hapi.prepared import Prepared
from oarlock.paddle.io import DataLoader, Dataset, DistributedBatchSampler
from oarlock.paddle.metric import Metric
from oarlock.paddle.utils import flatten

paddle: Any = api


def _tensors(items: Any) -> list[Any]:
    return [x if paddle.is_tensor(x) else paddle.to_tensor(x) for x in as_list(items)]


def _loader(
    data: Any, batch_size: int, num_workers: int, shuffle: bool = False, drop_last: bool = False
) -> Any:
    if not isinstance(data, Dataset):
        return data
    sampler = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
    return DataLoader(data, batch_sampler=sampler, num_workers=num_workers)


def _whole(data: Any, batch_size: int, num_workers: int) -> Any:
    """Every rank sees all of the data, so that all get the same figures."""
    return (
        DataLoader(data, batch_size=batch_size, num_workers=num_workers)
        if isinstance(data, Dataset)
        else data
    )


def _length(loader: Any, limit: int | None = None) -> int | None:
    asserted(limit is None or limit > 0, "num_iters", "be positive", limit)
    with contextlib.suppress(TypeError):
        return min(len(loader), limit or len(loader))
    return None


class Model:
    def __init__(self, network: Any, inputs: Any = None, labels: Any = None) -> None:
        self._static = not paddle.in_dynamic_mode()
        if self._static:
            require(inputs, "a static Model's inputs", "be given", inputs, OperandTypeError)
            require(
                get_world_size() == 1, "a static Model", "run on one rank", get_world_size(), UnsupportedError
            )
        self.network, self.mode, self.stop_training = network, "train", False
        self._inputs, self._labels = as_list(inputs), as_list(labels)
        for spec in self._inputs + self._labels:
            require_type("each of inputs and labels", spec, paddle.static.InputSpec, error=AssertedError)
            require(spec.name is not None, "an InputSpec", "have a name", spec)
        self._last_inputs: list[Any] = []
        self._shared = paddle.DataParallel(network) if get_world_size() > 1 else network
        self.prepare()

    def prepare(
        self, optimizer: Any = None, loss: Any = None, metrics: Any = None, amp_configs: Any = None
    ) -> None:
        require(loss is None or callable(loss), "loss", "be a Layer or a function", loss, OperandTypeError)
        for metric in as_list(metrics):
            require_type("a metric", metric, Metric, error=AssertedError)
        level = (
            amp_configs.get("level", "O1")
            if amp_configs and isinstance(amp_configs, dict)
            else amp_configs or "O0"
        )
        require_choice("the level of amp_configs", level, ("O0", "O1", "O2"))
        self._optimizer, self._loss, self._metrics, self._amp_level = optimizer, loss, as_list(metrics), level
        self._programs: dict[str, Prepared] = {}
        if self._static:
            # Building it gives the parameters, and an optimiser's state, their first values.
            self._program("train" if optimizer and loss else "test")

    def parameters(self, *args: Any, **kwargs: Any) -> Any:
        return self.network.parameters(*args, **kwargs)

    def _computed(self, mode: str, update: bool, *given: Any) -> list[list[Any]]:
        """The outputs for a prediction. Otherwise the losses, and then what each metric computes."""
        count = len(self._inputs or self._last_inputs)
        self.network.train() if mode == "train" else self.network.eval()
        with paddle.amp.auto_cast(self._amp_level != "O0", level=self._amp_level):
            outputs = as_list(self._shared(*given[:count]))
        if mode == "test":
            return [outputs]
        losses = as_list(self._loss and self._loss(*outputs, *given[count:]))
        if mode == "train" and self._static:
            self._optimizer.minimize(paddle.add_n(losses))
        elif mode == "train":
            paddle.add_n(losses).backward()
            if update:
                self._optimizer.step()
                self.network.clear_gradients()
        return [losses, *(as_list(metric.compute(*outputs, *given[count:])) for metric in self._metrics)]

    def _program(self, mode: str) -> Prepared:
        if mode not in self._programs:
            specs = self._inputs + ([] if mode == "test" else self._labels)
            self._programs[mode] = Prepared(specs, functools.partial(self._computed, mode, True))
        return self._programs[mode]

    def _run(self, mode: str, inputs: Any, labels: Any = None, update: bool = True) -> list[list[Any]]:
        self.mode = mode
        if self._static:
            require(update, "a static Model", "update after each batch", update, UnsupportedError)
            return self._program(mode).run(as_list(inputs) + as_list(labels))
        self._last_inputs = _tensors(inputs)
        with paddle.set_grad_enabled(mode == "train"):
            computed = self._computed(mode, update, *self._last_inputs, *_tensors(labels))
        return [list(map(np.array, group)) for group in computed]

    def _scored(self, losses: list[Any], *computed: list[Any]) -> Any:
        figures = [metric.update(*own) for metric, own in zip(self._metrics, computed, strict=True)]
        return (losses, figures) if losses and figures else losses or figures

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """Gives the losses, with the batch's metrics if there are any."""
        asserted(self._optimizer and self._loss, "prepare()", "be given an optimizer and a loss first", None)
        return self._scored(*self._run("train", inputs, labels, update))

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        return self._scored(*self._run("eval", inputs, labels))

    def predict_batch(self, inputs: Any) -> list[Any]:
        return self._run("test", inputs)[0]

    def _input_count(self) -> int:
        parameters = inspect.signature(self.network.forward).parameters.values()
        return len(self._inputs) or sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters) or 1

    def _metrics_name(self) -> list[str]:
        return ["loss"] * bool(self._loss) + [
            name for metric in self._metrics for name in as_list(metric.name())
        ]

    def _callbacks(
        self, given: Any, log_freq: int, verbose: int, *usual: hooks.Callback, **params: Any
    ) -> Any:
        """A function that tells them all of an event. One that is given replaces the usual one of its kind."""
        chosen = as_list(given)
        logger = [hooks.ProgBarLogger(log_freq, verbose)] if verbose else []
        first, last = (
            [x for x in part if not any(isinstance(c, type(x)) for c in chosen)] for part in (logger, usual)
        )
        every = [*first, *chosen, *last]
        unset = dict.fromkeys(("batch_size", "epochs", "steps"))
        for callback in every:
            callback.set_model(self)
            callback.set_params(unset | {"verbose": verbose, "metrics": self._metrics_name(), **params})

        def tell(event: str, *details: Any) -> None:
            for callback in every:
                getattr(callback, f"on_{event}")(*details)

        return tell

    def _batches(
        self, mode: str, loader: Any, limit: int | None, tell: Any, logs: dict[str, Any]
    ) -> Iterator[Any]:
        """Yields each batch's number, inputs and labels, between the callbacks' events."""
        count = self._input_count()
        for step, batch in enumerate(itertools.islice(loader, limit)):
            fields = flatten(batch)
            tell(f"{mode}_batch_begin", step, logs)
            yield step, fields[:count], fields[count:]
            logs.update(step=step, batch_size=len(fields[0]) * (get_world_size() if mode == "train" else 1))
            tell(f"{mode}_batch_end", step, logs)
        for metric in self._metrics:
            metric.reset()

    def _figures(self, scored: Any) -> dict[str, Any]:
        losses = [list(map(float, scored[0] if self._metrics else scored))] if self._loss else []
        totals = [figure for metric in self._metrics for figure in as_list(metric.accumulate())]
        return dict(zip(self._metrics_name(), losses + totals, strict=True))

    def _evaluated(self, loader: Any, limit: int | None, tell: Any) -> dict[str, Any]:
        logs: dict[str, Any] = {}
        tell("eval_begin", {"steps": _length(loader, limit), "metrics": self._metrics_name()})
        for _, inputs, labels in self._batches("eval", loader, limit, tell, logs):
            logs |= self._figures(self.eval_batch(inputs, labels))
        tell("eval_end", logs)
        return {name: logs[name] for name in self._metrics_name()}

    def fit(
        self, train_data: Any = None, eval_data: Any = None, batch_size: Any = 1, epochs: int = 1, eval_freq: int = 1,
        log_freq: int = 10, save_dir: str | None = None, save_freq: int = 1, verbose: int = 2,
        drop_last: bool = False, shuffle: bool = True, num_workers: int = 0, callbacks: Any = None,
        accumulate_grad_batches: int = 1, num_iters: int | None = None,
    ) -> None:  # fmt: skip
        """`num_iters` counts training steps, and replaces `epochs`."""
        asserted(train_data is not None, "train_data", "be given", train_data)
        asserted(np.shape(batch_size) in ((), (2,)), "batch_size", "be one integer or two", batch_size)
        train_size, eval_size = np.resize(batch_size, 2).tolist()
        loader = _loader(train_data, train_size, num_workers, shuffle, drop_last)
        held_out = _whole(eval_data, eval_size, num_workers)
        steps, left, self.stop_training = _length(loader, num_iters), num_iters, False
        epochs = -(-num_iters // steps) if num_iters and steps else epochs
        for stopper in (x for x in as_list(callbacks) if isinstance(x, hooks.EarlyStopping)):
            stopper.save_dir = save_dir
            if held_out is None:
                warnings.warn("EarlyStopping needs eval_data", stacklevel=2)
        usual = hooks.ModelCheckpoint(save_freq, save_dir), hooks.LRScheduler()
        tell = self._callbacks(callbacks, log_freq, verbose, *usual, epochs=epochs, steps=steps)
        logs: dict[str, Any] = {}
        tell("train_begin", None)
        for epoch in range(epochs):
            tell("epoch_begin", epoch, None)
            for step, inputs, labels in self._batches("train", loader, left, tell, logs):
                update = (step + 1) % accumulate_grad_batches == 0 or step + 1 == steps
                logs |= self._figures(self.train_batch(inputs, labels, update))
                left = left and left - 1
            tell("epoch_end", epoch, logs)
            if held_out is not None and epoch % eval_freq == 0:
                logs |= self._evaluated(held_out, None, tell)
            if self.stop_training or left == 0:
                break
        tell("train_end", logs)

    def evaluate(
        self, eval_data: Any, batch_size: int = 1, log_freq: int = 10, verbose: int = 2, num_workers: int = 0,
        callbacks: Any = None, num_iters: int | None = None,
    ) -> dict[str, Any]:  # fmt: skip
        """As in Paddle, the loss is that of the last batch."""
        tell = self._callbacks(callbacks, log_freq, verbose)
        return self._evaluated(_whole(eval_data, batch_size, num_workers), num_iters, tell)

    def predict(
        self, test_data: Any, batch_size: int = 1, num_workers: int = 0, stack_outputs: bool = False,
        verbose: int = 1, callbacks: Any = None,
    ) -> list[Any]:  # fmt: skip
        """For each of the network's outputs, its batches."""
        loader, tell = _whole(test_data, batch_size, num_workers), self._callbacks(callbacks, 2, verbose)
        logs: dict[str, Any] = {}
        tell("predict_begin", {"steps": _length(loader)})
        batches = [
            self.predict_batch(inputs) for _, inputs, _ in self._batches("predict", loader, None, tell, logs)
        ]
        tell("predict_end", logs)
        return [np.vstack(parts) if stack_outputs else parts for parts in zip(*batches, strict=True)]

    def save(self, path: Any, training: bool = True) -> None:
        """Checkpoints, or without `training` a model for inference. Only rank 0 writes."""
        require(os.path.basename(path), "the path", "end in a prefix for the files' names", path)
        if get_rank():
            return
        if not training and self._static:
            return self._program("test").export(path)
        if not training:
            specs = self._inputs or [paddle.static.InputSpec(x.shape, x.dtype) for x in self._last_inputs]
            require(specs, "an exported Model", "have `inputs`, or have run once", None, RuntimeError)
            paddle.jit.save(self.network, os.fspath(path), specs)
            return
        paddle.save(self.network.state_dict(), f"{path}.pdparams")
        if state := self._optimizer and self._optimizer.state_dict():
            paddle.save(state, f"{path}.pdopt")

    def load(self, path: Any, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        prefix = re.sub(r"\.pd(params|opt|model)$", "", os.fspath(path))
        asserted(os.path.isfile(file := f"{prefix}.pdparams"), "the checkpoint", "exist", file)
        saved, own = paddle.load(file), self.network.state_dict()
        unfit = [
            name for name, p in own.items() if name not in saved or list(saved[name].shape) != list(p.shape)
        ]
        if unfit and not skip_mismatch:
            raise InputError(
                f"{file} lacks {unfit}, or has them in other shapes; skip_mismatch loads the rest"
            )
        self.network.set_state_dict(saved)
        if self._optimizer and not (unfit or reset_optimizer) and os.path.isfile(f"{prefix}.pdopt"):
            self._optimizer.set_state_dict(paddle.load(f"{prefix}.pdopt"))

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        asserted(
            input_size is not None or self._inputs, "input_size", "be given where there are no inputs", None
        )
        return summary(self.network, self._inputs if input_size is None else input_size, dtype)
