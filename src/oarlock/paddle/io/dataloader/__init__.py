"""`paddle.io.dataloader`, where programs look for the default collation."""

from oarlock.paddle.missing import also_named, lazily

__getattr__ = lazily(
    __name__,
    io="BatchSampler Dataset DistributedBatchSampler IterableDataset RandomSampler Sampler SequenceSampler Subset "
    "TensorDataset get_worker_info",
)


also_named(__name__, "batch_sampler dataset sampler worker")
