"""Averages gradients by hand, for a backward pass under `no_sync`."""

from collections.abc import Iterable
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle.checks import require
from oarlock.paddle.distributed.groups import init_parallel_env
from oarlock.paddle.distributed.parallel import average_gradients


def fused_allreduce_gradients(parameter_list: Iterable[Any], hcg: None) -> None:
    require(hcg is None, "hcg", "be None, as all ranks are data parallel", hcg, UnsupportedError)
    average_gradients(parameter_list, init_parallel_env())
