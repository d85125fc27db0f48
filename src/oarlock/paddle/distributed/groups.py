"""The processes that a launcher started, and groups of them. One process alone needs no MPI."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle.checks import require
from oarlock.paddle.distributed.environment import LaunchInfo, get_launch_info


class Group:
    """`ranks` are the members' numbers in the world, and `rank` is this process's place among them, or -1."""

    backend = "MPI"

    def __init__(self, id: int, ranks: Sequence[int], own: int, communicator: Any) -> None:
        self.id, self.ranks, self.communicator = id, list(ranks), communicator
        self.rank, self.name = self.get_group_rank(own), f"_default_pg{id or ''}"
        self.nranks = self.world_size = len(ranks) if self.is_member() else -1

    def is_member(self) -> bool:
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        return self.ranks.index(rank) if rank in self.ranks else -1

    def __repr__(self) -> str:
        return f"Group(id={self.id}, ranks={self.ranks}, rank={self.rank})"


class _Known:
    groups: dict[int, Group] = {}  # noqa: RUF012


def _join_mpi_world(info: LaunchInfo) -> Any:
    """Fails unless MPI agrees with the launcher, since each rank would otherwise train alone."""
    hint = "if the processes are independent, unset those variables and set PADDLE_TRAINERS_NUM=1"
    try:
        from mpi4py import MPI, run
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            f"this process was started as a rank ({info.source}), which requires an MPI library and "
            f"`pip install oarlock[mpi]`; {hint} ({error})"
        ) from None
    world = MPI.COMM_WORLD
    if world.rank != info.rank or info.world_size not in (None, world.size):
        raise RuntimeError(
            f"the launcher set {info.source}, but MPI reports rank {world.rank} of {world.size}; start the ranks with "
            f"the mpiexec of the library that mpi4py uses, or with `srun --mpi=pmix`; {hint}"
        )
    report = sys.excepthook

    def end_all_ranks(kind: Any, error: Any, traceback: Any) -> None:
        """Or the others would wait for this one for ever."""
        run.set_abort_status(error)
        report(kind, error, traceback)

    sys.excepthook = end_all_ranks
    return world


def init_parallel_env(nccl_config: Any = None) -> Group:
    if not is_initialized():
        info = get_launch_info()
        world = None if info.world_size == 1 else _join_mpi_world(info)
        size = 1 if world is None else world.size
        _Known.groups[0] = Group(0, range(size), info.rank, world if size > 1 else None)
    return _Known.groups[0]


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return 0 in _Known.groups


def get_rank(group: Group | None = None) -> int:
    return group.rank if group else get_launch_info().rank


def get_world_size(group: Group | None = None) -> int:
    if group:
        return group.world_size
    return get_launch_info().world_size or len(init_parallel_env().ranks)


def get_group(id: int = 0) -> Group | None:
    return _Known.groups.get(id) if id else init_parallel_env()


def get_backend(group: Group | None = None) -> str:
    return (group or init_parallel_env()).backend


def new_group(ranks: Sequence[int] | None = None, backend: str | None = None, timeout: Any = None) -> Group:
    """Every rank calls it, member or not. The backend is always MPI."""
    world = init_parallel_env()
    members = world.ranks if ranks is None else sorted(ranks)
    require(
        len(set(members) & set(world.ranks)) == len(members), "ranks", f"be distinct, of {world.ranks}", ranks
    )
    split = world.communicator and world.communicator.Split(int(world.rank in members), world.rank)
    group = Group(max(_Known.groups) + 1, members, world.rank, split if len(members) > 1 else None)
    _Known.groups[group.id] = group
    return group


def destroy_process_group(group: Group | None = None) -> None:
    for key in [group.id] if group and group.id else list(_Known.groups):
        del _Known.groups[key]


class ParallelEnv:
    """As in Paddle, `local_rank` is the rank in the world, and `device_id` is that on this machine."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        self.device_id = self.dev_id = get_launch_info().local_rank
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        self.device_type, self.nrings = "", 1
