"""The library's open model: its memory, and the generated functions that open and close it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from oarlock.backends.common.plan import KernelRecipe
from oarlock.backends.common.sizing import Form
from oarlock.backends.cpu import scheduler
from oarlock.backends.library.interface import MEANINGS, Status
from oarlock.codegen.builder import Builder
from oarlock.codegen.jit import symbol_for
from oarlock.codegen.target import Target
from oarlock.codegen.values import ADDRESS, Index, Ptr, Type, Val
from oarlock.ir.dtypes import int32, int64, uint8

MAX_THREADS = 256
STAMP = 32
"""Bytes at the start of the weights file that tie it to one build."""

# Offsets in 8-byte words. The model starts with a mutex, for which zeros are a valid start on Linux.
WEIGHTS, THREADS, WORK, WORK_SIZE, PROCESS = range(8, 13)
FAILURE = 16
"""The position in the table of the step that failed, and the two numbers that it reported."""
POOL = 32
_HANDLES = POOL + scheduler.THREADS + MAX_THREADS * scheduler.LINE
_HANDLE = 8
"""Words for each worker: its thread's id, and then its semaphore."""
TABLES = _HANDLES + MAX_THREADS * _HANDLE
"""Two filled forms follow: for the whole batch, and for a piece of it."""

_READ_WRITE, _PRIVATE_ANONYMOUS, _HUGE_PAGES = 3, 0x22, 14
_AFFINITY_BYTES = 128


def c_int(b: Builder, number: int) -> Val:
    return b.value(number, Type(int32))


def c_text(b: Builder, text: bytes) -> Ptr:
    return b.data(np.frombuffer(text + b"\0", uint8))


def is_null(b: Builder, address: Val) -> Val:
    return b.convert(address, int64).eq(0)


def mapped(b: Builder, size: Index) -> Val:
    """The address of fresh zeros, or 0."""
    flags = c_int(b, _READ_WRITE), c_int(b, _PRIVATE_ANONYMOUS), c_int(b, -1)
    address = b.call("mmap", b.index(0), b.index(size), *flags, b.index(0), returns=int64)
    with b.when(address.ne(-1)):
        b.call("madvise", address, b.index(size), c_int(b, _HUGE_PAGES), returns=int32)
    return b.select(address.eq(-1), 0, address)


def unmap(b: Builder, address: Val, size: Index) -> None:
    with b.when(address.ne(0)):
        b.call("munmap", address, b.index(size), returns=int32)


@contextmanager
def failing(b: Builder, condition: Val, status: Status) -> Iterator[None]:
    """The body tidies up before the function returns the status."""
    with b.when(condition):
        yield
        b.leave(status)


def refuse(b: Builder, condition: Val, status: Status) -> None:
    with failing(b, condition, status):
        pass


@dataclass(frozen=True)
class Lifetime:
    name: str
    target: Target
    form: Form
    code: list[str]
    """The symbol of each of the form's recipes."""
    weights_size: int
    stamp: bytes

    @property
    def _bytes(self) -> int:
        return 8 * (TABLES + 2 * len(self.form.words))

    def functions(self) -> list[Builder]:
        return [self._open(), self._close(), self._explain()]

    def _open(self) -> Builder:
        b = Builder(f"{self.name}_open", [ADDRESS, int32, ADDRESS], self.target, int32)
        path, threads, result = b.parameters
        refuse(b, is_null(b, result), Status.BAD_ARGUMENT)
        Ptr(result, int64)[0] = 0
        refuse(b, is_null(b, path) | (threads < 0), Status.BAD_ARGUMENT)
        refuse(b, (address := mapped(b, self._bytes)).eq(0), Status.NO_MEMORY)
        model = b.pointer(address, int64)
        # One byte more is asked for, so that a longer file shows.
        model[WEIGHTS] = mapped(b, self.weights_size + 1)
        with failing(b, model[WEIGHTS].eq(0), Status.NO_MEMORY):
            b.call(f"{self.name}_close", model)
        with failing(b, ~self._read_weights(b, path, model[WEIGHTS]), Status.BAD_WEIGHTS):
            b.call(f"{self.name}_close", model)
        self._fill_tables(b, model + TABLES)
        self._start_workers(b, model, b.convert(threads, int64))
        Ptr(result, int64)[0] = address
        b.leave(Status.OK)
        return b

    def _read_weights(self, b: Builder, path: Val, weights: Val) -> Val:
        file, whole = b.call("fopen", path, c_text(b, b"rbe"), returns=int64), b.var(0)

        def read(into: Val | Ptr, size: int) -> Val:
            return b.call("fread", into, b.index(1), b.index(size), file, returns=int64)

        with b.when(file.ne(0)):
            stamp = b.stack(uint8, STAMP)
            with b.when(read(stamp, STAMP).eq(STAMP)):
                with b.when(
                    b.call("memcmp", stamp, c_text(b, self.stamp), b.index(STAMP), returns=int32).eq(0)
                ):
                    count = read(b.pointer(weights, uint8), self.weights_size + 1)
                    whole.value = b.convert(count.eq(self.weights_size), int64)
            b.call("fclose", file, returns=int32)
        return whole.value.ne(0)

    def _fill_tables(self, b: Builder, tables: Ptr) -> None:
        """Writes all that no shape decides. The template holds each kernel's number in place of its address."""
        symbols, words = list(dict.fromkeys(self.code)), len(self.form.words)
        addresses = b.stack(int64, len(symbols) + 1)
        for index, symbol in enumerate(symbols):
            addresses[index] = b.address_of(symbol)
        template = b.data(self.form.template(list(map(symbols.index, self.code))))
        positions = b.data(np.flatnonzero([isinstance(word, KernelRecipe) for word in self.form.words]))
        for table in (tables, tables + words):
            b.call("memcpy", table, template, b.index(8 * words), returns=ADDRESS)
            for kernel in b.loop(len(self.code)):
                table[positions[kernel]] = addresses[table[positions[kernel]]]

    def _start_workers(self, b: Builder, model: Ptr, ceiling: Val) -> None:
        """A thread that cannot be had is done without."""
        mask, cores, pool = b.stack(uint8, _AFFINITY_BYTES), b.var(0), model + POOL
        with b.when(
            b.call("sched_getaffinity", c_int(b, 0), b.index(_AFFINITY_BYTES), mask, returns=int32).eq(0)
        ):
            for bit in b.loop(8 * _AFFINITY_BYTES):
                cores.value += (b.convert(mask[bit // 8], int64) >> bit % 8) & 1
        with b.otherwise():
            cores.value = MAX_THREADS
        pool[scheduler.CORES] = b.clamp(cores.value, 1, MAX_THREADS)
        pool[scheduler.WAIT], pool[scheduler.WAKE] = b.address_of("sem_wait"), b.address_of("sem_post")
        wanted = b.var(b.select(ceiling.eq(0), pool[scheduler.CORES], b.min(ceiling, pool[scheduler.CORES])))
        model[THREADS], model[PROCESS] = 1, _process(b)
        for _ in b.repeat(lambda: model[THREADS] < wanted.value):
            number = model[THREADS]
            line, handle = pool + (number * scheduler.LINE + scheduler.THREADS), _handle(model, number)
            b.call("sem_init", handle + 1, c_int(b, 0), c_int(b, 0), returns=int32)
            line[scheduler.LOCK] = b.convert((handle + 1).address, int64)
            line[scheduler.POOL], line[scheduler.NUMBER] = b.convert(pool.address, int64), number
            worker = b.address_of(symbol_for(scheduler.Worker(), self.target))
            with b.when(b.call("pthread_create", handle, b.index(0), worker, line, returns=int32).eq(0)):
                model[THREADS] = number + 1
            with b.otherwise():
                wanted.value = 0

    def _close(self) -> Builder:
        b = Builder(f"{self.name}_close", [ADDRESS], self.target)
        with b.when(~is_null(b, b.parameters[0])):
            model = Ptr(b.parameters[0], int64)
            b.atomic("store", model + (POOL + scheduler.CLOSED), 1)
            # A forked child has none of the workers.
            for number in b.loop(1, b.select(model[PROCESS].eq(_process(b)), model[THREADS], 1)):
                b.call("sem_post", _handle(model, number) + 1, returns=int32)
                b.call("pthread_join", _handle(model, number)[0], b.index(0), returns=int32)
            unmap(b, model[WEIGHTS], self.weights_size + 1)
            unmap(b, model[WORK], model[WORK_SIZE])
            unmap(b, b.convert(model.address, int64), self._bytes)
        return b

    def _explain(self) -> Builder:
        b = Builder(f"{self.name}_explain", [int32], self.target, ADDRESS)
        for status, meaning in enumerate(MEANINGS):
            with b.when(b.parameters[0].eq(status)):
                b.leave(c_text(b, meaning.encode()).address)
        b.leave(c_text(b, b"not a status of this library").address)
        return b


def _handle(model: Ptr, number: Val) -> Ptr:
    return model + (number * _HANDLE + _HANDLES)


def _process(b: Builder) -> Val:
    return b.convert(b.call("getpid", returns=int32), int64)
