"""The `xpu` place: an OpenCL device."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from oarlock.backends.device.builder import GROUP, DeviceRecipe
from oarlock.backends.device.driver import Driver, Launch, device_number
from oarlock.backends.device.executable import Device
from oarlock.codegen.jit import symbol_for
from oarlock.codegen.opencl_printer import PREAMBLE, to_opencl
from oarlock.codegen.target import OPENCL
from oarlock.errors import MissingPlaceError
from oarlock.ir.dtypes import Array

try:
    import pyopencl as cl
except ImportError:
    raise MissingPlaceError("the xpu place needs pyopencl; install Oarlock's extra `opencl`") from None

REMEMBERED_KERNELS = 512


def devices() -> list[Any]:
    """In the order of their numbers: cards first, and then CPUs."""
    found = []
    # Both calls raise where they would find nothing.
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    return sorted(found, key=lambda device: bool(device.type & cl.device_type.CPU))


class OpenCL(Driver):
    def __init__(self, device: Any) -> None:
        super().__init__(device.name, OPENCL, "cl_khr_fp64" in device.extensions)
        self._device, self._context = device, cl.Context([device])
        self._queue = cl.CommandQueue(self._context)
        self._options = ["-w", "-cl-denorms-are-zero"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self._kernels: OrderedDict[str, Any] = OrderedDict()

    @contextmanager
    def current(self) -> Iterator[None]:
        try:
            yield
        except cl.MemoryError as error:
            raise MemoryError(f"{self.name} has no room for this run: {error}") from None

    def load(self, recipes: Sequence[DeviceRecipe]) -> list[Any]:
        """Each program has a fixed cost, so new kernels share one. Drivers cache what they build."""
        names = [symbol_for(recipe, self.target) for recipe in recipes]
        if new := {
            name: recipe for name, recipe in zip(names, recipes, strict=True) if name not in self._kernels
        }:
            source = "\n".join(
                [PREAMBLE, *(to_opencl(recipe.build(name, self.target)) for name, recipe in new.items())]
            )
            program = cl.Program(self._context, source).build(self._options)
            self._kernels.update({name: cl.Kernel(program, name) for name in new})
        kernels = [self._kernels[name] for name in names]
        for name in names:
            self._kernels.move_to_end(name)
        while len(self._kernels) > REMEMBERED_KERNELS:
            self._kernels.popitem(last=False)
        return kernels

    def allocate(self, size: int) -> Any:
        if size > (most := self._device.max_mem_alloc_size):
            raise MemoryError(
                f"{self.name} grants {most / 2**30:.1f} GiB at once, and this needs {size / 2**30:.1f}"
            )
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def upload(self, memory: Any, offset: int, array: Array) -> None:
        cl.enqueue_copy(self._queue, memory, array.reshape(-1).view(np.uint8), dst_offset=offset)

    def download(self, memory: Any, offset: int, array: Array) -> None:
        cl.enqueue_copy(self._queue, array.reshape(-1).view(np.uint8), memory, src_offset=offset)

    def record(self, launches: Sequence[Launch], *memories: Any) -> Callable[[], None]:
        def queue() -> None:
            for kernel, groups, position in launches:
                for index, argument in enumerate((*memories, np.int64(position))):
                    kernel.set_arg(index, argument)
                cl.enqueue_nd_range_kernel(self._queue, kernel, (groups * GROUP,), (GROUP,))

        return queue


class Xpu(Device):
    def __init__(self, option: str) -> None:
        if not (found := devices()):
            raise MissingPlaceError(
                "the xpu place finds no OpenCL device; install your card's driver or, on Debian, pocl-opencl-icd"
            )
        self.driver = OpenCL(found[device_number(option, len(found), "OpenCL")])
