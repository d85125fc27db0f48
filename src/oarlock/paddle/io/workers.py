"""Processes that prefetch batches.

Batches return through socket pairs, and one thread for each worker receives them in the background. There is no
shared memory and no file, so nothing can leak or fill `/dev/shm`.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np

from oarlock.alias import as_paddle
from oarlock.ir.dtypes import Array
from oarlock.paddle.dtypes import get_default_dtype, set_default_dtype
from oarlock.paddle.io.datasets import IterableDataset
from oarlock.paddle.io.fetcher import BatchFetcher
from oarlock.paddle.io.messages import decode_message, encode_message, receive_frames, send_message
from oarlock.runtime import generator
from oarlock.runtime.dispatch import Mode

_POLL_SECONDS = 0.5
"""A worker's own child can keep its socket open after its exit, so the process is polled as well."""


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    dataset: Any
    seed: int


class _Here:
    info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """None outside a loader's worker."""
    return _Here.info


def _make_picklable_error(error: Exception, worker_id: int) -> Exception:
    """The error with its traceback as a note, or only that text where it does not survive pickling."""
    note = f"In worker {worker_id} of the DataLoader:\n{traceback.format_exc()}"
    try:
        error_copy: Exception = pickle.loads(pickle.dumps(error))
        error_copy.add_note(note)
    except Exception:
        return RuntimeError(note)
    return error_copy


def _restore_process_state(is_aliased: bool, default_dtype: str) -> None:
    if is_aliased:
        as_paddle()
    set_default_dtype(default_dtype)


class _ProcessState:
    """Unpickled before the dataset, it gives a spawned worker the settings that a forked worker inherits."""

    def __reduce__(self) -> tuple[Any, ...]:
        is_aliased = sys.modules.get("paddle") is sys.modules["oarlock.paddle"]
        return _restore_process_state, (is_aliased, get_default_dtype())


def _run_worker(
    process_state: object, connection: socket.socket, parent_connection: socket.socket, fetcher: BatchFetcher,
    worker_init_fn: Callable[[int], None] | None, info: WorkerInfo,
) -> None:  # fmt: skip
    parent_connection.close()
    connection.setblocking(True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _Here.info, Mode.static = info, False
    random.seed(info.seed + info.id)
    generator.default.manual_seed(info.seed + info.id)
    np.random.seed(np.random.SeedSequence([info.id, info.seed % 2**32, info.seed >> 32, 0]).generate_state(4))
    current_epoch = None
    with connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            epoch, task = decode_message(receive_frames(connection))
            try:
                if current_epoch is None and worker_init_fn:
                    worker_init_fn(info.id)
                if epoch != current_epoch:
                    fetch_batch, current_epoch = fetcher.start_epoch(), epoch
                message = encode_message((fetch_batch(task), None))
            except Exception as error:
                message = encode_message((None, _make_picklable_error(error, info.id)))
            # The worker is killed at the end, so the dataset's output is flushed now.
            print(end="", flush=True)
            send_message(connection, message)


def _start_process(arguments: tuple[Any, ...]) -> BaseProcess:
    """Uses spawn where it is the platform's default or the program's choice, and otherwise fork.

    Paddle programs rely on fork for lambdas, local classes and scripts without a `__main__` guard. So forkserver,
    the default from Python 3.14, is not used, and on Linux arguments that cannot be pickled always select fork.
    """
    process: BaseProcess
    if (
        multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    ) == "spawn":
        process = multiprocessing.get_context("spawn").Process(
            target=_run_worker, args=arguments, daemon=True
        )
        try:
            process.start()
            return process
        except (pickle.PicklingError, AttributeError, TypeError):
            if sys.platform != "linux":
                raise
    process = multiprocessing.get_context("fork").Process(target=_run_worker, args=arguments, daemon=True)
    with warnings.catch_warnings():
        # Oarlock's own threads are fork-safe but cause this warning, which `-W error` raises on Python 3.15.
        warnings.filterwarnings("ignore", r".*use of fork\(\)", DeprecationWarning)
        process.start()
    return process


class _Worker:
    """The parent's handle on one worker process."""

    def __init__(
        self, fetcher: BatchFetcher, worker_init_fn: Callable[[int], None] | None, info: WorkerInfo
    ) -> None:
        self._id = info.id
        self._connection, child_connection = socket.socketpair()
        self._connection.setblocking(True)  # Overrides `socket.setdefaulttimeout`.
        with child_connection:
            self._process = _start_process(
                (_ProcessState(), child_connection, self._connection, fetcher, worker_init_fn, info)
            )
        self._results: queue.SimpleQueue[list[Array] | Exception] = queue.SimpleQueue()
        self.receiver = threading.Thread(target=self._receive_results, daemon=True)

    def _receive_results(self) -> None:
        try:
            while True:
                self._results.put(receive_frames(self._connection))
        except Exception as error:
            self._results.put(error)
            self._shut_down_connection()

    def _shut_down_connection(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def submit_task(self, epoch: int, task: Any) -> None:
        # A dead worker is reported when its batch is due.
        with contextlib.suppress(ConnectionError):
            send_message(self._connection, encode_message((epoch, task)))

    def wait_for_result(self, timeout: float) -> list[Array]:
        """A `timeout` of 0 means no limit."""
        deadline = time.monotonic() + (timeout or float("inf"))
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            try:
                result = self._results.get(timeout=min(remaining_seconds, _POLL_SECONDS))
            except queue.Empty:
                if not self._process.is_alive():
                    self._shut_down_connection()
                continue
            if isinstance(result, list):
                return result
            if not isinstance(result, EOFError | ConnectionError):
                raise result
            self._process.join(_POLL_SECONDS)
            raise RuntimeError(
                f"worker {self._id} of the DataLoader ended with status {self._process.exitcode}; "
                "-9 usually means that memory ran out"
            )
        raise RuntimeError(
            f"worker {self._id} of the DataLoader gave no batch within the timeout of {timeout} s"
        )

    def stop_process(self) -> None:
        self._process.kill()
        self._process.join()
        self._shut_down_connection()
        # The garbage collector can call this on any thread.
        if self.receiver.is_alive() and self.receiver is not threading.current_thread():
            self.receiver.join()
        self._connection.close()


def _stop_workers(owner_pid: int, workers: list[_Worker]) -> None:
    while workers and os.getpid() == owner_pid:
        workers.pop().stop_process()


class WorkerPool:
    """Iterates over the batches of the current epoch. Tasks go round-robin, so their order is deterministic."""

    def __init__(self, loader: Any, fetcher: BatchFetcher, is_persistent: bool) -> None:
        seed = int(np.random.randint(0, sys.maxsize, dtype=np.int64))
        self._timeout, self._prefetch_factor, self._is_persistent = (
            loader.timeout,
            loader.prefetch_factor,
            is_persistent,
        )
        self._is_stream = isinstance(fetcher.dataset, IterableDataset)
        self._owner_pid, self._epoch, self._is_exhausted = os.getpid(), 0, False
        self._tasks: Iterator[Any] = iter(())
        self._workers: list[_Worker] = []
        self._pending: deque[_Worker] = deque()
        self._stop_workers = weakref.finalize(self, _stop_workers, self._owner_pid, self._workers)
        with self._stop_on_error():
            for worker_id in range(loader.num_workers):
                info = WorkerInfo(worker_id, loader.num_workers, fetcher.dataset, seed)
                self._workers.append(_Worker(fetcher, loader.worker_init_fn, info))
            # Threads start after the last fork.
            for worker in self._workers:
                worker.receiver.start()

    @property
    def is_running(self) -> bool:
        return self._stop_workers.alive and os.getpid() == self._owner_pid

    @contextlib.contextmanager
    def _stop_on_error(self) -> Iterator[None]:
        """After an error or Ctrl-C, tasks and results may no longer correspond."""
        try:
            yield
        except BaseException:
            self._stop_workers()
            self._pending.clear()
            raise

    def start_epoch(self, tasks: Iterator[Any]) -> WorkerPool:
        """Discards the batches of an unfinished epoch, and starts prefetching."""
        with self._stop_on_error():
            while self._pending:
                self._pending.popleft().wait_for_result(self._timeout)
            self._tasks, self._epoch, self._is_exhausted = tasks, self._epoch + 1, False
            for worker in self._workers * self._prefetch_factor:
                self._submit_next_task(worker)
        return self

    def _submit_next_task(self, worker: _Worker) -> None:
        for task in itertools.islice(self._tasks, 1):
            worker.submit_task(self._epoch, task)
            self._pending.append(worker)

    def __iter__(self) -> WorkerPool:
        return self

    def __next__(self) -> Any:
        if not (self._is_exhausted or self.is_running):
            raise RuntimeError(
                "the workers of this DataLoader iterator were stopped by an error or belong to the parent "
                "process; call iter() on the DataLoader again"
            )
        with self._stop_on_error():
            while self._pending:
                worker = self._pending.popleft()
                batch, error = decode_message(worker.wait_for_result(self._timeout))
                if error is None:
                    self._submit_next_task(worker)
                    return batch
                if not isinstance(error, StopIteration):
                    raise error
                if not self._is_stream:
                    raise RuntimeError(
                        "a map-style dataset raised StopIteration in a DataLoader worker"
                    ) from error
        self._is_exhausted = True
        if not self._is_persistent:
            self._stop_workers()
        raise StopIteration
