"""The `gpu` place: an NVIDIA card, through its driver alone."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from oarlock.backends.device.builder import GROUP, DeviceRecipe
from oarlock.backends.device.driver import Driver, Launch, device_number
from oarlock.backends.device.executable import Device
from oarlock.codegen.jit import object_code
from oarlock.codegen.target import PTX
from oarlock.errors import MissingPlaceError, OarlockError
from oarlock.ir.dtypes import Array

try:
    from cuda.bindings import driver as cu
except ImportError:
    raise MissingPlaceError("the gpu place needs NVIDIA's bindings; install Oarlock's extra `cuda`") from None

_PARAMETERS = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def _checked(outcome: tuple[Any, ...]) -> Any:
    """Each of the driver's functions gives a status, and then its result if it has one."""
    status, *results = outcome
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU has no room for this run")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise OarlockError(f"NVIDIA's driver reports {status.name}")
    return results[0] if results else None


@contextmanager
def _current(context: Any) -> Iterator[None]:
    """Another library in the process finds its own context as it left it."""
    _checked(cu.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


def _release(context: Any, free: Callable[[Any], Any], handle: Any, process: int) -> None:
    if os.getpid() == process:
        with _current(context):
            free(handle)


class _Owned:
    """Something of the driver's, which is freed when this is dropped."""

    def __init__(self, context: Any, handle: Any, free: Callable[[Any], Any]) -> None:
        self.handle = handle
        weakref.finalize(self, _release, context, free, handle, os.getpid()).atexit = False


class Cuda(Driver):
    def __init__(self, number: int) -> None:
        self.device = _checked(cu.cuDeviceGet(number))
        super().__init__(
            _checked(cu.cuDeviceGetName(128, self.device)).partition(b"\0")[0].decode(), PTX, True
        )
        self._context = _checked(cu.cuDevicePrimaryCtxRetain(self.device))
        with self.current():
            self._stream = _checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.held = self.most_held = 0
        """Bytes of the card's memory."""

    def current(self) -> Any:
        return _current(self._context)

    def capability(self) -> tuple[int, int]:
        major, minor = (
            _checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, name), self.device))
            for name in (
                "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
                "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
            )
        )
        return major, minor

    def load(self, recipes: Sequence[DeviceRecipe]) -> list[Any]:
        names, sources = object_code(recipes, self.target)
        kernels = {}
        for name, source in sources.items():
            module = _Owned(self._context, _checked(cu.cuModuleLoadData(source + b"\0")), cu.cuModuleUnload)
            kernels[name] = _checked(cu.cuModuleGetFunction(module.handle, name.encode())), module
        return [kernels[name] for name in names]

    def allocate(self, size: int) -> _Owned:
        def free(handle: Any) -> None:
            cu.cuMemFree(handle)
            self.held -= size

        memory = _Owned(self._context, _checked(cu.cuMemAlloc(size)), free)
        self.held += size
        self.most_held = max(self.most_held, self.held)
        return memory

    def upload(self, memory: _Owned, offset: int, array: Array) -> None:
        _checked(
            cu.cuMemcpyHtoDAsync(int(memory.handle) + offset, array.ctypes.data, array.nbytes, self._stream)
        )
        _checked(cu.cuStreamSynchronize(self._stream))

    def download(self, memory: _Owned, offset: int, array: Array) -> None:
        _checked(
            cu.cuMemcpyDtoHAsync(array.ctypes.data, int(memory.handle) + offset, array.nbytes, self._stream)
        )
        _checked(cu.cuStreamSynchronize(self._stream))

    def record(self, launches: Sequence[Launch], *memories: _Owned) -> Callable[[], None]:
        """Shapes that come a second time are captured as a CUDA graph, which is one launch from then on."""
        graph: _Owned | None = None
        is_first = True

        def launch_each() -> None:
            addresses = [int(memory.handle) for memory in memories]
            for (function, _), groups, position in launches:
                arguments = (*addresses, position), _PARAMETERS
                _checked(
                    cu.cuLaunchKernel(function, groups, 1, 1, GROUP, 1, 1, 0, self._stream, arguments, 0)
                )

        def queue() -> None:
            nonlocal graph, is_first
            if is_first or not launches:
                is_first = False
                launch_each()
            else:
                graph = graph or self._captured(launch_each)
                _checked(cu.cuGraphLaunch(graph.handle, self._stream))

        return queue

    def _captured(self, launch_each: Callable[[], None]) -> _Owned:
        # Relaxed, since the garbage collector may free another model's memory meanwhile.
        _checked(cu.cuStreamBeginCapture(self._stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            launch_each()
        finally:
            captured = _Owned(self._context, _checked(cu.cuStreamEndCapture(self._stream)), cu.cuGraphDestroy)
        return _Owned(
            self._context, _checked(cu.cuGraphInstantiate(captured.handle, 0)), cu.cuGraphExecDestroy
        )


def device_count() -> int:
    try:
        _checked(cu.cuInit(0))
    except (RuntimeError, OarlockError) as error:  # The bindings raise the first where there is no driver.
        raise MissingPlaceError(f"the gpu place needs an NVIDIA card and its driver: {error}") from None
    return int(_checked(cu.cuDeviceGetCount()))


class Gpu(Device):
    def __init__(self, option: str) -> None:
        self.driver = Cuda(device_number(option, device_count(), "CUDA"))
