"""`paddle.amp`. As in Paddle on a CPU, mixed precision warns and leaves the computation in its own types."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from oarlock.paddle.checks import asserted, require, require_choice
from oarlock.paddle.missing import lazily

_HALVES = ("float16", "bfloat16")


def _warn(name: str, depth: int) -> None:
    warnings.warn(
        f"{name} has no effect: Oarlock trains in full precision, as Paddle does on a CPU", stacklevel=depth
    )


@contextmanager
def auto_cast(
    enable: bool = True, custom_white_list: Collection[str] | None = None,
    custom_black_list: Collection[str] | None = None, level: str = "O1", dtype: Any = "float16",
    use_promote: bool = True,
) -> Iterator[None]:  # fmt: skip
    require_choice("level", level.upper(), ("O0", "OD", "O1", "O2"))
    both = set(custom_white_list or ()) & set(custom_black_list or ())
    require(not both or level.upper() == "O0", "the white and black lists", "share no operator", both)
    if enable:
        require_choice("dtype", getattr(dtype, "name", dtype).lower(), _HALVES)
        _warn("auto_cast", 4)
    yield


amp_guard = auto_cast


def decorate(
    models: Any, optimizers: Any = None, level: str = "O1", dtype: str = "float16", master_weight: bool | None = None,
    save_dtype: str | None = None, master_grad: bool = False, excluded_layers: Any = None,
) -> Any:  # fmt: skip
    require_choice("level", level, ("O1", "O2"))
    require_choice("dtype", dtype, _HALVES)
    if level == "O2":
        _warn("amp.decorate", 3)
    return models if optimizers is None else (models, optimizers)


def is_float16_supported(device: Any = None) -> bool:
    """Paddle's answer for a CPU, which steers programs away from mixed precision. Tensors of this type do work."""
    return False


def is_bfloat16_supported(device: Any = None) -> bool:
    return True


def is_autocast_enabled(device_type: Any = None) -> bool:
    return False


def get_autocast_dtype(device_type: Any = None) -> str:
    return "float16"


get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype


class GradScaler:
    """Full precision needs no scaling, so it is never enabled, and passes each step on to the optimiser."""

    def __init__(
        self, enable: bool = True, init_loss_scaling: float = 2.0**16, incr_ratio: float = 2.0,
        decr_ratio: float = 0.5, incr_every_n_steps: int = 2000, decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:  # fmt: skip
        if enable:
            _warn("GradScaler", 3)
        self._enable, self._init_loss_scaling, self._incr_ratio, self._decr_ratio = (
            False,
            1.0,
            incr_ratio,
            decr_ratio,
        )
        self._incr_every_n_steps, self._decr_every_n_nan_or_inf = incr_every_n_steps, decr_every_n_nan_or_inf

    def scale(self, var: Any) -> Any:
        return var

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.minimize(*args, **kwargs)

    def step(self, optimizer: Any) -> Any:
        return optimizer.step()

    def update(self) -> None: ...

    def unscale_(self, optimizer: Any) -> None: ...

    def is_enable(self) -> bool:
        return False

    is_use_dynamic_loss_scaling = is_enable

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None: ...

    def get_init_loss_scaling(self) -> float:
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        self._init_loss_scaling = new_init_loss_scaling

    def get_incr_ratio(self) -> float:
        return self._incr_ratio

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        asserted(new_incr_ratio > 1, "incr_ratio", "be above 1", new_incr_ratio)
        self._incr_ratio = new_incr_ratio

    def get_decr_ratio(self) -> float:
        return self._decr_ratio

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        asserted(new_decr_ratio < 1, "decr_ratio", "be below 1", new_decr_ratio)
        self._decr_ratio = new_decr_ratio

    def get_incr_every_n_steps(self) -> int:
        return self._incr_every_n_steps

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        self._incr_every_n_steps = new_incr_every_n_steps

    def get_decr_every_n_nan_or_inf(self) -> int:
        return self._decr_every_n_nan_or_inf

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        self._decr_every_n_nan_or_inf = new_decr_every_n_nan_or_inf


__getattr__ = lazily(__name__)
