"""The order in which samples are drawn. Each takes its random numbers from where Paddle's does, so seeds agree."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from types import GenericAlias
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, InputError
from oarlock.paddle.checks import asserted, require, require_count, require_type
from oarlock.paddle.distributed.groups import get_rank, get_world_size
from oarlock.paddle.io.datasets import IterableDataset
from oarlock.runtime import generator as randomness


def batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while (batch := list(itertools.islice(rest, size))) and (len(batch) == size or not drop_last):
        yield batch


class Sampler:
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequenceSampler(Sampler):
    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """A `generator` yields the indices themselves."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
    ) -> None:
        require_type("replacement", replacement, bool)
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        require_count("num_samples", self.num_samples, InputError)
        enough = replacement or self.num_samples <= len(data_source)
        require(enough, "num_samples", f"be at most {len(data_source)} without replacement", num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator:
            yield from itertools.islice(self.generator, len(self))
        else:
            yield from np.random.choice(len(self.data_source), len(self), self.replacement).tolist()

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler):
    """A matrix of weights gives `num_samples` for each row."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        require_count("num_samples", num_samples, InputError)
        require_type("replacement", replacement, bool, error=InputError)
        self.weights, self.num_samples, self.replacement = weights, num_samples, replacement

    def __iter__(self) -> Iterator[int]:
        rows, least = np.atleast_2d(np.asarray(self.weights)), 1 if self.replacement else self.num_samples
        asserted(rows.ndim == 2, "weights", "have one or two axes", rows.shape)
        asserted(((rows >= 0) & np.isfinite(rows)).all(), "weights", "be finite and at least 0", self.weights)
        asserted((np.count_nonzero(rows, 1) >= least).all(), "weights", f"hold {least} above 0", self.weights)
        drawn = [
            np.random.choice(len(row), self.num_samples, self.replacement, row / row.sum()) for row in rows
        ]
        return map(int, np.concatenate(drawn))

    def __len__(self) -> int:
        return self.num_samples * len(np.atleast_2d(np.asarray(self.weights)))


class SubsetRandomSampler(Sampler):
    def __init__(self, indices: Sequence[int]) -> None:
        require(len(indices), "indices", "not be empty", indices)
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        yield from (self.indices[at] for at in randomness.default.permutation(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler):
    def __init__(
        self, dataset: Any = None, sampler: Any = None, shuffle: bool = False, batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:  # fmt: skip
        asserted((dataset is None) != (sampler is None), "one of dataset and sampler", "be given", sampler)
        if dataset is None:
            asserted(isinstance(sampler, Iterable), "sampler", "be iterable", sampler)
            asserted(not shuffle, "shuffle", "be False where a sampler gives the order", shuffle)
        else:
            asserted(not isinstance(dataset, IterableDataset), "dataset", "not be a stream", type(dataset))
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler = sampler
        self._take(batch_size, shuffle, drop_last)

    def _take(self, batch_size: int, shuffle: bool, drop_last: bool) -> None:
        require_count("batch_size", batch_size)
        require_type("shuffle", shuffle, bool, error=AssertedError)
        require_type("drop_last", drop_last, bool, error=AssertedError)
        self.batch_size, self.shuffle, self.drop_last = batch_size, shuffle, drop_last

    def _batches_in(self, samples: int) -> int:
        return (samples + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[list[int]]:
        return batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return self._batches_in(len(self.sampler))


class DistributedBatchSampler(BatchSampler):
    """Each rank takes its part of a joined batch. The first samples repeat until all ranks have as many."""

    def __init__(
        self, dataset: Any, batch_size: int, num_replicas: int | None = None, rank: int | None = None,
        shuffle: bool = False, drop_last: bool = False,
    ) -> None:  # fmt: skip
        self._take(batch_size, shuffle, drop_last)
        self.nranks = get_world_size() if num_replicas is None else num_replicas
        self.local_rank = get_rank() if rank is None else rank
        require_count("num_replicas", self.nranks)
        within = isinstance(self.local_rank, int) and 0 <= self.local_rank < self.nranks
        asserted(within, "rank", f"be an integer in [0, {self.nranks})", self.local_rank)
        self.dataset, self.epoch, self.num_samples = dataset, 0, -(-len(dataset) // self.nranks)
        self.total_size = self.num_samples * self.nranks

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for joined in batches(order.tolist(), self.batch_size * self.nranks, self.drop_last):
            share = len(joined) // self.nranks
            yield joined[self.local_rank * share : (self.local_rank + 1) * share]

    def __len__(self) -> int:
        return self._batches_in(self.num_samples)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
