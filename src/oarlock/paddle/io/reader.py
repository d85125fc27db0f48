"""`DataLoader`: samples gathered into batches of tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.errors import InputError, OperandTypeError
from oarlock.paddle.checks import asserted
from oarlock.paddle.dtypes import from_numpy
from oarlock.paddle.io.dataloader.collate import default_collate_fn
from oarlock.paddle.io.datasets import IterableDataset
from oarlock.paddle.io.fetcher import BatchFetcher
from oarlock.paddle.io.samplers import BatchSampler
from oarlock.paddle.io.workers import WorkerPool
from oarlock.paddle.tensor.classes import Tensor
from oarlock.runtime.dispatch import Mode


def _with_tensors(batch: Any, fresh: bool) -> Any:
    """An array that is not `fresh` may be the dataset's own, and is copied."""
    if isinstance(batch, np.ndarray) and batch.dtype.kind not in "OSU":
        return Tensor.of(
            from_numpy(np.require(batch, requirements=["C", "W"]) if fresh else np.array(batch, order="C"))
        )
    if isinstance(batch, Tensor):
        return batch.detach() if fresh else Tensor.of(batch._array.copy())
    if isinstance(batch, Mapping):
        return {key: _with_tensors(field, fresh) for key, field in batch.items()}
    if isinstance(batch, Sequence) and not isinstance(batch, str | bytes):
        return [_with_tensors(field, fresh) for field in batch]
    return batch


class DataLoader:
    """Tensors are in the host's memory on every place, so `places` and the reader's buffer change nothing."""

    def __init__(
        self, dataset: Any, feed_list: Any = None, places: Any = None, return_list: bool = True,
        batch_sampler: Any = None, batch_size: int | None = 1, shuffle: bool = False, drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None, num_workers: int = 0, use_buffer_reader: bool = True,
        reader_buffer_size: int = 2, prefetch_factor: int = 2, use_shared_memory: bool = True, timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None, persistent_workers: bool = False,
    ) -> None:  # fmt: skip
        asserted(
            return_list or not Mode.static or feed_list,
            "feed_list",
            "be given without return_list",
            feed_list,
        )
        asserted(num_workers >= 0, "num_workers", "be at least 0", num_workers)
        asserted(prefetch_factor > 0, "prefetch_factor", "be positive", prefetch_factor)
        asserted(timeout >= 0, "timeout", "be at least 0", timeout)
        self._streams = isinstance(dataset, IterableDataset)
        if self._streams and (shuffle or batch_sampler is not None):
            raise InputError(
                "an IterableDataset has its own order, so it takes no shuffle and no batch_sampler"
            )
        if batch_sampler is not None:
            given = {"batch_size": batch_size, "shuffle": shuffle, "drop_last": drop_last}
            asserted(batch_size == 1 and not (shuffle or drop_last), "a batch_sampler", "come alone", given)
            batch_size = None
        elif batch_size is not None:
            asserted(batch_size > 0, "batch_size", "be positive", batch_size)
            batch_sampler = (
                None if self._streams else BatchSampler(dataset, None, shuffle, batch_size, drop_last)
            )
        self.dataset, self.feed_list, self.places, self.return_list = dataset, feed_list, places, return_list
        self.batch_sampler, self.batch_size, self.drop_last = batch_sampler, batch_size, drop_last
        self.collate_fn, self.num_workers, self.prefetch_factor = collate_fn, num_workers, prefetch_factor
        self.use_shared_memory, self.timeout, self.worker_init_fn = use_shared_memory, timeout, worker_init_fn
        self.auto_collate_batch = batch_sampler is not None or batch_size is not None
        self._persistent_workers = persistent_workers
        self._worker_pool: WorkerPool | None = None

    def __len__(self) -> int:
        if self._streams:
            # `list(loader)` asks for a length, and carries on after a TypeError.
            raise OperandTypeError("a loader of an IterableDataset has no length")
        return len(self.batch_sampler if self.auto_collate_batch else self.dataset)

    def __iter__(self) -> _Epoch:
        collate_fn = self.collate_fn or (default_collate_fn if self.auto_collate_batch else None)
        fetcher = BatchFetcher(
            self.dataset, collate_fn, self.auto_collate_batch, self.batch_size, self.drop_last
        )
        pool = self._worker_pool
        if self.num_workers and not (pool and pool.is_running):
            pool = WorkerPool(self, fetcher, self._persistent_workers)
            self._worker_pool = pool if self._persistent_workers else None
        tasks: Iterator[Any] = itertools.repeat(None)
        if not self._streams:
            tasks = iter(self.batch_sampler if self.auto_collate_batch else range(len(self.dataset)))
        return _Epoch(
            self, pool.start_epoch(tasks) if pool and self.num_workers else map(fetcher.start_epoch(), tasks)
        )

    __call__ = __iter__


class _Epoch:
    def __init__(self, loader: DataLoader, source: Iterator[Any]) -> None:
        self._loader, self._source = loader, source
        self._fresh = bool(loader.num_workers) or (loader.auto_collate_batch and not loader.collate_fn)

    def __iter__(self) -> _Epoch:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        batch = _with_tensors(next(self._source), self._fresh)
        if self._loader.return_list or not Mode.static:
            return batch
        fields = batch if isinstance(batch, list) else batch.values() if isinstance(batch, dict) else [batch]
        return [{x.name: field for x, field in zip(self._loader.feed_list, fields, strict=True)}]
