"""`paddle.distributed`, over MPI."""

from oarlock.paddle.distributed.groups import (
    Group,
    ParallelEnv,
    destroy_process_group,
    get_backend,
    get_group,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_available,
    is_initialized,
    new_group,
)
from oarlock.paddle.missing import lazily

__all__ = [
    "Group", "ParallelEnv", "destroy_process_group", "get_backend", "get_group", "get_rank", "get_world_size",
    "init_parallel_env", "is_available", "is_initialized", "new_group",
]  # fmt: skip
_HOMES = {
    "distributed.communication": "P2POp ReduceOp all_gather all_gather_object all_reduce alltoall alltoall_single "
    "barrier batch_isend_irecv broadcast broadcast_object_list gather irecv isend recv reduce reduce_scatter "
    "scatter scatter_object_list send wait",
    "distributed.parallel": "DataParallel",
    "distributed.launch": "spawn",
}
__getattr__ = lazily(__name__, **_HOMES)
