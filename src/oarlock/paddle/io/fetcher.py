"""Reads and collates one batch, in the main process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from oarlock.paddle.io.datasets import IterableDataset
from oarlock.paddle.io.samplers import batches


@dataclass(frozen=True)
class BatchFetcher:
    """The part of a `DataLoader` that a worker uses. Under spawn, nothing else of the loader is pickled."""

    dataset: Any
    collate_fn: Callable[[Any], Any] | None
    is_batched: bool
    batch_size: int | None
    drop_last: bool

    def _iterate_stream(self) -> Iterator[Any]:
        yield from batches(self.dataset, self.batch_size, self.drop_last) if self.batch_size else self.dataset

    def start_epoch(self) -> Callable[[Any], Any]:
        """Returns a function from a task to its batch. It raises StopIteration at an IterableDataset's end."""
        stream = self._iterate_stream() if isinstance(self.dataset, IterableDataset) else None

        def fetch_batch(task: Any) -> Any:
            if stream is not None:
                samples = next(stream)
            else:
                samples = [self.dataset[index] for index in task] if self.is_batched else self.dataset[task]
            return self.collate_fn(samples) if self.collate_fn else samples

        return fetch_batch
