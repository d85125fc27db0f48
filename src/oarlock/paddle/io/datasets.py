"""Datasets, and ways to cut and join them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import GenericAlias
from typing import Any

from oarlock.errors import OutOfRangeError
from oarlock.paddle.checks import asserted, require
from oarlock.runtime import generator as randomness


class Dataset:
    """A subclass defines `__getitem__` and `__len__`."""

    __class_getitem__: Any = classmethod(GenericAlias)

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class IterableDataset(Dataset):
    """A subclass defines `__iter__`. Each worker of a loader runs it, and `get_worker_info` tells them apart."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __getitem__(self, idx: Any) -> Any:
        raise RuntimeError(f"{type(self).__name__} is a stream, so it cannot be indexed")

    def __len__(self) -> int:
        raise RuntimeError(f"{type(self).__name__} is a stream, so it has no length")


class TensorDataset(Dataset):
    def __init__(self, tensors: Sequence[Any]) -> None:
        lengths = [tensor.shape[0] for tensor in tensors]
        asserted(len(set(lengths)) <= 1, "the tensors", "have one length", lengths)
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return int(self.tensors[0].shape[0])


def _parts(datasets: Iterable[Any], streams: bool) -> list[Any]:
    parts = list(datasets)
    asserted(parts, "datasets", "not be empty", parts)
    for part in parts:
        rule = f"{'be' if streams else 'not be'} an IterableDataset"
        asserted(isinstance(part, IterableDataset) == streams, "each dataset", rule, type(part))
    return parts


class ComposeDataset(Dataset):
    """A sample holds the fields of each dataset's."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = _parts(datasets, streams=False)
        asserted(
            all(isinstance(part, Dataset) for part in self.datasets), "each", "be a Dataset", self.datasets
        )
        lengths = list(map(len, self.datasets))
        asserted(len(set(lengths)) == 1, "the datasets", "have one length", lengths)

    def __getitem__(self, idx: Any) -> tuple[Any, ...]:
        samples = (dataset[idx] for dataset in self.datasets)
        return tuple(field for x in samples for field in (x if isinstance(x, list | tuple) else [x]))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset):
    def __init__(self, datasets: Iterable[IterableDataset]) -> None:
        self.datasets = _parts(datasets, streams=True)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class ConcatDataset(Dataset):
    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = _parts(datasets, streams=False)
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        return list(itertools.accumulate(map(len, sequence)))

    def __getitem__(self, idx: int) -> Any:
        require(
            -len(self) <= idx < len(self),
            "the index",
            f"lie within {len(self)} samples",
            idx,
            OutOfRangeError,
        )
        part = bisect.bisect_right(self.cumulative_sizes, idx := idx % len(self))
        return self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class Subset(Dataset):
    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset, lengths: Sequence[Any], generator: Any = None) -> list[Subset]:
    """Lengths that add up to 1 are shares, and what rounding leaves goes to the first parts."""
    if math.isclose(sum(lengths), 1):
        require(all(0 <= share <= 1 for share in lengths), "shares", "lie in [0, 1]", lengths)
        floors = [math.floor(len(dataset) * share) for share in lengths]
        lengths = [count + (at < len(dataset) - sum(floors)) for at, count in enumerate(floors)]
        if 0 in lengths:
            warnings.warn(f"part {lengths.index(0)} of the split is empty", stacklevel=2)
    require(sum(lengths) == len(dataset), "lengths", f"add up to 1 or to {len(dataset)}", lengths)
    order = (generator or randomness.default).permutation(len(dataset)).tolist()
    return [Subset(dataset, order[a:b]) for a, b in itertools.pairwise([0, *itertools.accumulate(lengths)])]
