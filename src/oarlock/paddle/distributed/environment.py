"""The rank and world size that a launcher puts in the environment."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from oarlock.paddle.checks import require


class LaunchInfo(NamedTuple):
    rank: int
    world_size: int | None
    """None if only MPI knows it."""
    local_rank: int
    source: str
    """The variables that gave the rank and the size, for error messages."""


# The variables of the rank, the world size and the rank on the node.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_RANK_IN_NODE"),
    ("PADDLE_GLOBAL_RANK", "PADDLE_GLOBAL_SIZE", "PADDLE_LOCAL_RANK"),
)
_RANK_ONLY_VARIABLES = ("PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID")
_FIRST_RESERVED_STEP_ID = 0xFFFFFFF0
"""Slurm numbers its batch, extern and interactive steps from here."""


def _get_integer(name: str, default: int = 0) -> int:
    text = os.environ.get(name, "").strip()
    require(
        not text or text.isdecimal(), f"the environment variable {name}", "be a non-negative integer", text
    )
    return int(text) if text else default


def _read_variables(rank_name: str, size_name: str, local_rank_name: str) -> LaunchInfo:
    rank, world_size = _get_integer(rank_name), _get_integer(size_name)
    local_rank = _get_integer(local_rank_name, _get_integer("SLURM_LOCALID"))
    source = f"{rank_name}={rank}" + (f", {size_name}={world_size}" if world_size else "")
    return LaunchInfo(rank, world_size or None, local_rank, source)


def _is_slurm_task() -> bool:
    """A batch script or an `salloc` shell has SLURM_PROCID=0 and the job's SLURM_NTASKS, but is one process."""
    if "SLURM_PROCID" not in os.environ:
        return False
    step_id = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID")
    if step_id:
        return step_id.isdecimal() and int(step_id) < _FIRST_RESERVED_STEP_ID
    return (
        "SLURM_JOB_ID" not in os.environ
        or "SLURM_STEP_NUM_TASKS" in os.environ
        or _get_integer("SLURM_PROCID") > 0
    )


def _iterate_candidates() -> Iterator[LaunchInfo]:
    """Launchers nest, as `mpiexec` does in `srun`, so they are in order from the innermost."""
    declared = [_read_variables(*names) for names in _LAUNCHERS if os.environ.get(names[1])]
    yield from (info for info in declared if info.world_size != 1)
    yield from declared
    slurm_info = None
    if _is_slurm_task():
        size_name = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS"
        if (slurm_info := _read_variables("SLURM_PROCID", size_name, "SLURM_LOCALID")).world_size != 1:
            yield slurm_info
    for name in _RANK_ONLY_VARIABLES:
        # One task of `srun --mpi=pmix` has PMIX_RANK=0, and needs no MPI.
        if name in os.environ and not (slurm_info and _get_integer(name) == 0):
            yield _read_variables(name, "PMI_SIZE", "MPI_LOCALRANKID")


def get_launch_info() -> LaunchInfo:
    return next(_iterate_candidates(), None) or LaunchInfo(
        _get_integer("PADDLE_TRAINER_ID"), 1, 0, "no launcher"
    )
