"""`paddle.distributed.fleet`, for data parallelism."""

from __future__ import annotations

from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle.checks import require
from oarlock.paddle.distributed.communication import barrier
from oarlock.paddle.distributed.groups import get_rank, get_world_size, init_parallel_env
from oarlock.paddle.distributed.parallel import DataParallel
from oarlock.paddle.missing import lazily
from oarlock.runtime.dispatch import Mode

_OTHER_WAYS = (
    "amp",
    "dgc",
    "gradient_merge",
    "lamb",
    "lars",
    "localsgd",
    "pipeline",
    "sharding",
    "tensor_parallel",
)


class DistributedStrategy:
    """Options that only tune Paddle's own communication may be set. `init` refuses those that change results."""

    def __init__(self) -> None:
        vars(self).update(dict.fromkeys(_OTHER_WAYS, False))
        self.find_unused_parameters, self.fuse_grad_size_in_MB = False, 32
        self.hybrid_configs: dict[str, Any] = {
            "dp_degree": -1,
            "mp_degree": 1,
            "pp_degree": 1,
            "sharding_degree": 1,
        }


def _checked(strategy: DistributedStrategy) -> DistributedStrategy:
    degrees = {
        key: n for key, n in strategy.hybrid_configs.items() if key.endswith("_degree") and key != "dp_degree"
    }
    asked = [way for way in _OTHER_WAYS if getattr(strategy, way)] + [
        key for key, n in degrees.items() if n > 1
    ]
    require(not asked, "the strategy", "ask for data parallelism alone", asked, UnsupportedError)
    return strategy


class Fleet:
    def __init__(self) -> None:
        self._strategy = DistributedStrategy()

    def init(
        self, role_maker: Any = None, is_collective: bool = False, strategy: DistributedStrategy | None = None,
        log_level: Any = "INFO",
    ) -> Fleet:  # fmt: skip
        require(
            role_maker is None,
            "role_maker",
            "be None, as there are no parameter servers",
            role_maker,
            UnsupportedError,
        )
        self._strategy = _checked(strategy or DistributedStrategy())
        init_parallel_env()
        return self

    def distributed_model(self, model: Any) -> Any:
        return (
            DataParallel(model, None, self._strategy.fuse_grad_size_in_MB) if get_world_size() > 1 else model
        )

    def distributed_optimizer(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> Any:
        """The model averages the gradients, so the optimiser stays as it is."""
        if Mode.static and get_world_size() > 1:
            raise UnsupportedError("a static program trains on one rank only; use eager mode for several")
        self._strategy = _checked(strategy or self._strategy)
        return optimizer

    worker_index, worker_num, barrier_worker = map(staticmethod, (get_rank, get_world_size, barrier))

    def is_first_worker(self) -> bool:
        return get_rank() == 0


fleet = Fleet()
init, distributed_model, distributed_optimizer = (
    fleet.init,
    fleet.distributed_model,
    fleet.distributed_optimizer,
)
worker_index, worker_num, barrier_worker, is_first_worker = (
    get_rank,
    get_world_size,
    barrier,
    fleet.is_first_worker,
)
__getattr__ = lazily(__name__)
