"""Stands in for NVIDIA's driver under the real bindings, and checks the gpu place's calls against its rules.

It computes each kernel on the CPU. Run it with a `libcuda.so.1` built from SHIM on the library path.
"""

import ctypes
import gc
import threading

import numpy as np
import pytest

from oarlock import paddle
from oarlock.backends.device import cuda
from oarlock.codegen import jit
from oarlock.ops.indexing import take
from tests.conftest import DIGITS
from tests.devices import HostKernels
from tests.graphs import assert_close, model, noise, weights

SHIM = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, void *status) {
  *found = find(name);
  return 0;
}
"""
WORD = ctypes.c_int64


def _write(address, number):
    WORD.from_address(address).value = number


def _write_int(address, number):
    ctypes.c_int.from_address(address).value = number


class Driver:
    def __init__(self):
        self.recipes, self.memory, self.objects = {}, {}, {}
        self.capture, self.calls, self.faults = None, [], []
        self.thread, self.callbacks = threading.local(), []

    def find(self, name):
        if not (method := getattr(self, name.decode(), None)):
            return None

        def called(*arguments):
            self.calls.append(method.__name__)
            try:
                free = ("cuInit", "cuDevice", "cuCtxPush")
                assert method.__name__.startswith(free) or self.thread.depth > 0, "no context is current"
                return method(*arguments) or 0
            except Exception as error:
                self.faults.append(error)
                return 1

        self.callbacks.append(
            ctypes.CFUNCTYPE(ctypes.c_int, *[WORD] * (method.__code__.co_argcount - 1))(called)
        )
        return ctypes.cast(self.callbacks[-1], ctypes.c_void_p).value

    def _new(self, address, thing):
        _write(address, handle := len(self.calls))
        self.objects[handle] = thing

    def _within(self, address, size):
        assert any(start <= address <= start + len(block) - size for start, block in self.memory.items())
        assert self.capture is None

    def cuInit(self, flags): ...

    def cuDeviceGetCount(self, count):
        _write_int(count, 1)

    def cuDeviceGet(self, device, number):
        _write_int(device, 0)

    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Pretend\0", 8)

    def cuDeviceGetAttribute(self, result, attribute, device):
        _write_int(result, {75: 9, 76: 0}[attribute & 0xFFFF])

    def cuDevicePrimaryCtxRetain(self, context, device):
        _write(context, 1)

    def cuCtxPushCurrent(self, context):
        self.thread.depth = getattr(self.thread, "depth", 0) + 1

    def cuCtxPopCurrent(self, context):
        self.thread.depth -= 1

    def cuStreamCreate(self, stream, flags):
        _write(stream, 77)

    def cuStreamSynchronize(self, stream):
        assert self.capture is None

    def cuModuleLoadData(self, module, image):
        self._new(module, ctypes.string_at(image).decode())

    def cuModuleGetFunction(self, function, module, name):
        name = ctypes.string_at(name).decode()
        assert f".entry {name}(" in self.objects[module]
        _write(function, module)
        self.objects[module] = HostKernels([self.recipes[name]])

    def cuMemAlloc(self, address, size):
        if size > 1 << 30:
            return 2
        block = np.full(size, 0xFF, np.uint8)
        self.memory[block.ctypes.data] = block
        _write(address, block.ctypes.data)

    def cuMemFree(self, address):
        del self.memory[address]

    def cuMemcpyHtoDAsync(self, device, host, size, stream):
        self._within(device, size)
        ctypes.memmove(device, host, size)

    def cuMemcpyDtoHAsync(self, host, device, size, stream):
        self._within(device, size)
        ctypes.memmove(host, device, size)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        assert [size & 0xFFFFFFFF for size in (gy, gz, by, bz, shared)] == [1, 1, 1, 1, 0] and (
            stream,
            extra,
        ) == (77, 0)
        arguments = [WORD.from_address(address).value for address in (WORD * 4).from_address(parameters)]

        def launch():
            assert all(address in self.memory for address in arguments[:3])
            self.objects[function].launch(0, (gx & 0xFFFFFFFF) * (bx & 0xFFFFFFFF), *arguments)

        launch() if self.capture is None else self.capture.append(launch)

    def cuStreamBeginCapture(self, stream, mode):
        self.capture = []

    def cuStreamEndCapture(self, stream, graph):
        self._new(graph, self.capture)
        self.capture = None

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        self._new(executable, self.objects[graph])

    def cuGraphLaunch(self, executable, stream):
        for launch in self.objects[executable]:
            launch()

    def cuModuleUnload(self, handle):
        del self.objects[handle]

    cuGraphDestroy = cuGraphExecDestroy = cuModuleUnload


def run_digits(place, batch):
    config = paddle.inference.Config(str(DIGITS))
    config.enable_use_gpu(100) if place == "gpu" else None
    predictor = paddle.inference.create_predictor(config)
    feeds = [np.zeros((batch, *spec.shape[1:]), spec.dtype) for spec in predictor._session.program.inputs]
    feeds[0] += noise(*feeds[0].shape)
    return lambda: predictor.run(feeds)[0].numpy()


def main():
    driver, library = Driver(), ctypes.CDLL("libcuda.so.1")
    find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(driver.find)
    ctypes.c_void_p.in_dll(library, "find").value = ctypes.cast(find, ctypes.c_void_p).value

    def remembered(recipes, target):
        names, code = jit.object_code(recipes, target)
        driver.recipes.update(zip(names, recipes, strict=True))
        return names, code

    cuda.object_code = remembered
    assert not paddle.is_compiled_with_cuda(), "no client is offered the GPU unasked"
    assert (paddle.device.cuda.get_device_name(), paddle.device.cuda.get_device_capability()) == (
        "Pretend",
        (9, 0),
    )

    run, expected = run_digits("gpu", 5), run_digits("reference", 5)()
    counts = []
    for _ in range(3):
        driver.calls.append("")
        start = len(driver.calls)
        assert_close(run(), expected)
        counts.append([driver.calls[start:].count(name) for name in ("cuLaunchKernel", "cuGraphLaunch")])
    assert counts == [[counts[0][0], 0], [counts[0][0], 1], [0, 1]] and counts[0][0] > 2, counts
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()

    gather = model(lambda index: take(weights(4, 300), index, 0), ((None,), "int64"), place="gpu")
    with pytest.raises(IndexError, match="index 4 is out of range"):
        gather(np.int64([0, 4]))
    with pytest.raises(MemoryError):
        gather(np.zeros(1 << 20, np.int64))
    assert_close(gather(np.int64([0, 3])), weights(4, 300).data[[0, 3]])
    assert paddle.device.cuda.memory_allocated() == sum(map(len, driver.memory.values())) > 0

    del run, gather
    gc.collect()
    assert (driver.memory, driver.objects, driver.faults, driver.thread.depth) == ({}, {}, [], 0)


if __name__ == "__main__":
    main()
