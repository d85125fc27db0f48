"""What devices there are."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import ClassVar

from oarlock import backends
from oarlock.errors import MissingPlaceError, UnsupportedError
from oarlock.paddle.device import cuda as cuda

synchronize = cuda.synchronize


@dataclass(frozen=True)
class Place:
    name: ClassVar[str]
    """Of the back end."""
    device_id: int = 0

    def __repr__(self) -> str:
        return (
            f"Place({self.name})" if self.name in ("cpu", "arm") else f"Place({self.name}:{self.device_id})"
        )

    def get_device_id(self) -> int:
        return self.device_id

    gpu_device_id = xpu_device_id = get_device_id

    def is_cpu_place(self) -> bool:
        return self.name == "cpu"

    def is_gpu_place(self) -> bool:
        return self.name == "gpu"

    def is_xpu_place(self) -> bool:
        return self.name == "xpu"

    def is_custom_place(self) -> bool:
        return isinstance(self, CustomPlace)


class CPUPlace(Place):
    name = "cpu"


class CUDAPinnedPlace(CPUPlace):
    """Host memory, which is where every tensor lives between runs."""


class CUDAPlace(Place):
    name = "gpu"


class XPUPlace(Place):
    name = "xpu"


class ARMPlace(Place):
    name = "arm"


class CustomPlace(Place):
    """Any place by its name, such as `openvino` or a plug-in's."""

    def __init__(self, device_type: str, device_id: int = 0) -> None:
        vars(self).update(name=device_type, device_id=device_id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomPlace) and vars(self) == vars(other)

    __hash__ = Place.__hash__

    def get_device_type(self) -> str:
        return self.name


def name_of(place: Place | str | None) -> str:
    """As the back ends spell it."""
    spelled = f"{place.name}:{place.device_id}" if isinstance(place, Place) else place or "cpu"
    return spelled.removesuffix(":0")


def backend_of(place: Place | str | None) -> str:
    if reason := backends.missing(name_of(place)):
        raise MissingPlaceError(reason)
    return name_of(place)


def is_compiled_with_cuda() -> bool:
    """Clients move to the GPU when this is true, so it is true only for a user who has asked for that."""
    return os.environ.get("OARLOCK_OFFER_GPU") == "1" and not backends.missing("gpu")


def is_compiled_with_xpu() -> bool:
    return not backends.missing("xpu")


def is_compiled_with_rocm() -> bool:
    return False


def get_all_custom_device_type() -> list[str]:
    return [place for place in backends.places() if place not in backends.BUILT_IN]


def is_compiled_with_custom_device(device_type: str) -> bool:
    return device_type in get_all_custom_device_type() and not backends.missing(device_type)


def is_compiled_with_cinn() -> bool:
    return False


is_compiled_with_ipu = is_compiled_with_cinn


def get_available_device() -> list[str]:
    return ["cpu"]


def get_cudnn_version() -> None:
    """No place uses cuDNN."""


def get_device(input: object = None) -> str | int:
    """With a tensor, the number of its device, which is -1 for the CPU."""
    return "cpu" if input is None else -1


def set_device(device: Place | str | None) -> CPUPlace:
    if backend_of(device) != "cpu":
        raise UnsupportedError(f"eager tensors live on the cpu place, not on {name_of(device)}")
    return CPUPlace()
