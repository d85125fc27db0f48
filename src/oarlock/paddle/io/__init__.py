"""`paddle.io`: datasets, samplers and the loader."""

from oarlock.paddle.io.dataloader.collate import default_collate_fn
from oarlock.paddle.io.datasets import (
    ChainDataset,
    ComposeDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from oarlock.paddle.io.reader import DataLoader
from oarlock.paddle.io.samplers import (
    BatchSampler,
    DistributedBatchSampler,
    RandomSampler,
    Sampler,
    SequenceSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from oarlock.paddle.io.workers import get_worker_info
from oarlock.paddle.missing import lazily

__all__ = [
    "BatchSampler", "ChainDataset", "ComposeDataset", "ConcatDataset", "DataLoader", "Dataset",
    "DistributedBatchSampler", "IterableDataset", "RandomSampler", "Sampler", "SequenceSampler", "Subset",
    "SubsetRandomSampler", "TensorDataset", "WeightedRandomSampler", "default_collate_fn", "get_worker_info",
    "random_split",
]  # fmt: skip
__getattr__ = lazily(__name__)
