"""What each MPI rank of test_distributed.py does. `python -m tests.ranks FILE` saves rank 0's findings."""

import sys

import numpy as np

from oarlock import paddle

dist, nn = paddle.distributed, paddle.nn


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2D(1, 4, 3, bias_attr=False),
            nn.SyncBatchNorm(4),
            nn.Tanh(),
            nn.Flatten(),
            nn.Linear(16, 3),
        )
        self.unused = nn.Linear(1, 1)

    def forward(self, x):
        return self.body(x)


def trained(batch):
    """Ranks start from different weights, and every other step adds up two batches' gradients."""
    paddle.seed(dist.get_rank())
    random = np.random.default_rng(0)
    samples = list(
        zip(random.normal(size=(44, 1, 4, 4)).astype("float32"), random.integers(0, 3, 44), strict=True)
    )
    model = paddle.DataParallel(Net(), comm_buffer_size=1e-4)
    optimizer = paddle.optimizer.AdamW(
        0.01, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.5)
    )
    sampler = paddle.io.DistributedBatchSampler(samples, batch, shuffle=True)
    for _ in range(3):
        for step, (x, y) in enumerate(paddle.io.DataLoader(samples, batch_sampler=sampler, num_workers=1)):
            if step % 3 == 0:
                with model.no_sync():
                    nn.functional.cross_entropy(model(x), y).backward()
                continue
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            optimizer.clear_grad()
    return {name: p.numpy() for name, p in model.state_dict().items()}


def exchanges():
    """Rank r holds [1, 2] + 10 r."""
    rank, found = dist.get_rank(), {}

    def own(dtype="float32"):
        return (paddle.to_tensor([1, 2]) + 10 * rank).astype(dtype)

    def after(collective, *args, first=None):
        collective(first := own() if first is None else first, *args).wait()
        return [x.tolist() for x in first] if isinstance(first, list) else first.astype("float32").tolist()

    found["all_reduce"] = [after(dist.all_reduce, op) for op in range(5)]
    found["types"] = [
        after(dist.all_reduce, first=own(dtype)) for dtype in ("int64", "float16", "bfloat16", "bool")
    ]
    found["view"] = after(dist.all_reduce, first=paddle.stack([own(), own()])[:, 0])
    found["reduce"], found["broadcast"] = after(dist.reduce, 1), after(dist.broadcast, 1)
    found["all_gather"] = (
        after(dist.all_gather, own(), first=[]),
        after(dist.all_gather, own(), first=paddle.zeros([4])),
    )
    found["scatter"] = after(dist.scatter, [own(), -own()], 1)
    found["reduce_scatter"] = after(dist.reduce_scatter, [own(), -own()])
    found["alltoall"] = after(dist.alltoall, [own(), -own()], first=[]), after(dist.alltoall_single, own())
    dist.gather(own(), gathered := [], 1)
    found["gather"] = [x.tolist() for x in gathered]
    found["send"] = after(dist.recv, 0) if rank else after(dist.send, 1)
    both = [dist.P2POp(dist.isend, own(), 1 - rank), dist.P2POp(dist.irecv, inbox := own(), 1 - rank)]
    found["swap"] = all(task.wait() for task in dist.batch_isend_irecv(both)) and inbox.tolist()
    dist.broadcast_object_list(told := [rank, "a"], 1)
    dist.scatter_object_list(dealt := [], [f"{rank}a", f"{rank}b"], 0)
    found["objects"] = told, dealt
    alone, pair = dist.new_group([1]), dist.new_group([1, 0])
    found["groups"] = dist.get_rank(alone), [after(dist.all_reduce, 0, group) for group in (alone, pair)]
    layer = dist.fleet.distributed_model(linear := nn.Linear(2, 1))
    with layer.no_sync():
        layer(own()).backward()
    apart = linear.weight.grad.flatten().tolist()
    dist.fleet.utils.hybrid_parallel_util.fused_allreduce_gradients(linear.parameters(), None)
    found["by hand"] = apart, linear.weight.grad.flatten().tolist()
    found["skipped"] = accumulate_after_skipped_parameter()
    return found


def accumulate_after_skipped_parameter():
    """Only rank 0 uses the parameter in the first micro-batch after `clear_grad`."""
    layer = paddle.DataParallel(nn.Linear(1, 1), find_unused_parameters=True)
    weight, bias = layer.parameters()
    layer(paddle.ones([1])).backward()
    weight.clear_grad()
    output = layer(paddle.ones([1]))
    (bias * 1 if dist.get_rank() else output).backward()
    layer(paddle.ones([1])).backward()
    return weight.grad.item()


def main(path):
    dist.fleet.init(is_collective=True, strategy=dist.fleet.DistributedStrategy())
    assert dist.is_initialized() and dist.parallel.parallel_helper._is_parallel_ctx_initialized()
    dist.all_gather_object(findings := [], {"weights": trained(4), **exchanges()})
    dist.barrier()
    if dist.fleet.is_first_worker():
        paddle.save(findings, path)


def fail_on_one():
    if dist.init_parallel_env().rank:
        raise ValueError("rank 1 gives up")
    dist.barrier()


if __name__ == "__main__":
    main(sys.argv[1])
