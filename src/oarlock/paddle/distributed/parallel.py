"""A copy of a layer on each rank: gradients averaged after each backward pass, and shared batch statistics."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from oarlock.paddle.autograd.py_layer import PyLayer
from oarlock.paddle.checks import asserted
from oarlock.paddle.distributed.communication import ReduceOp, all_reduce, broadcast, reduced
from oarlock.paddle.distributed.groups import (
    Group,
    ParallelEnv,
    get_world_size,
    init_parallel_env,
    is_initialized,
)
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.tensor.classes import Tensor
from oarlock.runtime import backward_pass, eager

__all__ = ["DataParallel", "ParallelEnv", "init_parallel_env"]
parallel_helper = SimpleNamespace(_is_parallel_ctx_initialized=is_initialized)


def average_gradients(parameters: Iterable[Any], group: Group, megabytes: float = 25) -> None:
    """A rank that has not used a parameter counts as zeros, and a parameter that none has used keeps no gradient."""
    trained = [p for p in parameters if not p.stop_gradient]
    anywhere = reduced(np.array([p.grad is not None for p in trained], bool), ReduceOp.MAX, group)
    used = list(itertools.compress(trained, anywhere))
    ends = np.cumsum([p._array.nbytes for p in used])
    keys = [(end // max(megabytes * 2**20, 1), p.dtype) for end, p in zip(ends, used, strict=True)]
    for _, bucket in itertools.groupby(zip(keys, used, strict=True), lambda item: item[0]):
        members = [p for _, p in bucket]
        own = [np.zeros_like(p._array) if p.grad is None else p.grad._array for p in members]
        means = reduced(np.concatenate(own, axis=None), ReduceOp.AVG, group).astype(own[0].dtype, copy=False)
        for p, mean in zip(members, np.split(means, np.cumsum([p.size for p in members])[:-1]), strict=True):
            # The next micro-batch adds to the mean, also on a rank that has not used `p` since `clear_grad`.
            p.grad, p._grad_is_cleared = Tensor.of(mean.reshape(p.shape)), False


class DataParallel(Layer):
    """Unused parameters are always found, so `find_unused_parameters` changes nothing."""

    def __init__(
        self, layers: Layer, strategy: Any = None, comm_buffer_size: float = 25, last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False, group: Group | None = None,
    ) -> None:  # fmt: skip
        asserted(isinstance(layers, Layer), "layers", "be a Layer", type(layers))
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self.comm_buffer_size, self.find_unused_parameters = (
            layers,
            comm_buffer_size,
            find_unused_parameters,
        )
        self.grad_need_sync = self._due = True
        if get_world_size(group) > 1:
            self.group = group or init_parallel_env()
            for tensor in layers.state_dict().values():
                broadcast(tensor, self.group.ranks[0], self.group)
            backward_pass.backward_watchers[self] = None

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if eager.recording.get():
            self._due = self.grad_need_sync
        return self._layers(*inputs, **kwargs)

    def _after_backward(self, reached: Collection[int]) -> None:
        if self._due and any(id(p) in reached for p in self._layers.parameters()):
            average_gradients(self._layers.parameters(), self.group, self.comm_buffer_size)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients from a forward pass in this block add up on each rank, until the next pass outside it."""
        before, self.grad_need_sync = self.grad_need_sync, False
        try:
            yield
        finally:
            self.grad_need_sync = before

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._layers.set_state_dict(*args, **kwargs)

    set_dict = load_dict = set_state_dict


class _SummedOverRanks(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        all_reduce(total := x.clone())
        return total

    backward = forward


def synced_batch_norm(layer: Any, x: Any) -> Any:
    """A training step of batch norm with the statistics of all ranks' batches."""
    channel = x.ndim - 1 if layer._data_format.endswith("C") else 1
    axes, wide = [axis for axis in range(x.ndim) if axis != channel], x.astype(layer._mean.dtype)
    count = int(reduced(np.array(x.size // x.shape[channel]), ReduceOp.SUM, init_parallel_env()))
    mean = _SummedOverRanks.apply(wide.sum(axes, keepdim=True)) / count
    variance = _SummedOverRanks.apply((wide - mean).square().sum(axes, keepdim=True)) / count
    for running, own in ((layer._mean, mean), (layer._variance, variance)):
        running.detach().lerp_(own.detach().flatten(), 1 - layer._momentum)
    y = (wide - mean) * (variance + layer._epsilon).rsqrt()
    y = y if layer.weight is None else y * layer.weight.reshape(mean.shape)
    return (y if layer.bias is None else y + layer.bias.reshape(mean.shape)).astype(x.dtype)
