"""`DataLoader` with worker processes."""

import contextlib
import multiprocessing
import os
import signal
import socket
import subprocess
import threading
import time

import numpy as np
import pytest

from oarlock import paddle
from tests.scripts import run_script, write_script

pytestmark = [pytest.mark.interpreter, pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")]


class FunctionDataset(paddle.io.Dataset):
    def __init__(self, get_sample, sample_count):
        self.get_sample, self.sample_count = get_sample, sample_count

    def __len__(self):
        return self.sample_count

    def __getitem__(self, index):
        return self.get_sample(index)


def create_loader(get_sample, sample_count=6, **options):
    return paddle.io.DataLoader(FunctionDataset(get_sample, sample_count), num_workers=2, **options)


def list_resources():
    return set(multiprocessing.active_children()), set(threading.enumerate())


@pytest.fixture(autouse=True)
def assert_no_leak():
    resources = list_resources()
    yield
    assert list_resources() == resources


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def raise_unpicklable_error(index):
    raise UnpicklableError("odd sample", index)


@pytest.mark.parametrize(
    ("get_sample", "error_type", "message"),
    [
        (lambda index: np.ones(1 // (index - 3) + 1), ZeroDivisionError, "division"),
        (raise_unpicklable_error, RuntimeError, "(?s)In worker 0.*odd sample"),
        (lambda index: [np.ones(1 << 16), threading.Lock()], TypeError, "pickle"),
        (lambda index: next(iter(())), RuntimeError, "StopIteration"),
        (lambda index: os._exit(3), RuntimeError, "worker 0 of the DataLoader ended with status 3"),
        (lambda index: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "status -9"),
        (lambda index: time.sleep(60), RuntimeError, "timeout"),
    ],
)
def test_worker_failure_is_raised_and_stops_workers(get_sample, error_type, message):
    resources = list_resources()
    iterator = iter(create_loader(get_sample, batch_size=None, timeout=0.2 if message == "timeout" else 0))
    with pytest.raises(error_type, match=message):
        list(iterator)
    assert list_resources() == resources
    with pytest.raises(RuntimeError, match=r"call iter\(\)"):
        next(iterator)


def test_worker_exit_is_detected_while_its_child_holds_socket():
    read_descriptor, write_descriptor = os.pipe()

    def fork_and_exit(index):
        if not os.fork():
            os.close(write_descriptor)
            os.read(read_descriptor, 1)
        os._exit(3)

    with open(read_descriptor), open(write_descriptor, "w"), pytest.raises(RuntimeError, match="status 3"):
        list(create_loader(fork_and_exit))


def test_workers_stop_after_break_and_after_last_batch():
    resources = list_resources()
    loader = create_loader(lambda index: np.zeros(1 << 18))
    for _ in loader:
        assert len(list_resources()[0] - resources[0]) == 2
        break
    assert list_resources() == resources
    iterator = iter(loader)
    assert len(list(iterator)) == 6 and list(iterator) == [] and list_resources() == resources


def test_persistent_workers_serve_next_epoch_after_break():
    loader = create_loader(lambda index: (index, os.getpid()), persistent_workers=True)
    _, first_pid = next(iter(loader))
    epoch = [(int(index), int(pid)) for index, pid in loader]
    assert [index for index, _ in epoch] == list(range(6)) and epoch[0][1] == int(first_pid) != os.getpid()


def test_forked_child_starts_its_own_persistent_workers():
    loader = create_loader(int, persistent_workers=True)

    def check_epoch():
        assert [int(batch) for batch in loader] == list(range(6))

    check_epoch()
    (child := multiprocessing.get_context("fork").Process(target=check_epoch)).start()
    child.join(60)
    assert child.exitcode == 0
    check_epoch()


@pytest.mark.filterwarnings("error")
def test_two_loaders_run_together_without_warning():
    pairs = zip(create_loader(int), create_loader(lambda index: -index), strict=True)
    assert [(int(left), int(right)) for left, right in pairs] == [(index, -index) for index in range(6)]


def test_workers_compute_on_large_tensors_after_parent():
    loader = create_loader(lambda index: paddle.full([1 << 17], float(index)) * 2, 3)
    loader.dataset[0]
    assert [float(batch.mean()) for batch in loader] == [0, 2, 4]


def test_large_batches_keep_values_in_every_layout():
    def get_sample(index):
        array = np.random.default_rng(index).random((300, 500), "float32")
        return [array, array.T, array[::2, 1:], np.frombuffer(array.tobytes(), "uint8"), array[:0], array[0]]

    for index, batch in enumerate(create_loader(get_sample, batch_size=None)):
        for actual, expected in zip(batch, get_sample(index), strict=True):
            np.testing.assert_array_equal(actual.numpy(), expected, strict=True)
            actual.zero_()


def test_large_tasks_and_large_batches_do_not_deadlock():
    loader = create_loader(int, 600_000, batch_size=100_000, prefetch_factor=3)
    np.testing.assert_array_equal(np.concatenate([batch.numpy() for batch in loader]), np.arange(600_000))


def test_default_socket_timeout_does_not_apply():
    socket.setdefaulttimeout(0.001)
    try:
        assert [int(batch) for batch in create_loader(lambda index: time.sleep(0.02) or index)] == list(
            range(6)
        )
    finally:
        socket.setdefaulttimeout(None)


def test_batches_use_no_file_or_shared_memory():
    """RLIMIT_FSIZE also limits the files in /dev/shm."""
    resource = pytest.importorskip("resource")
    loader = create_loader(
        lambda index: np.full(1 << 20, index),
        worker_init_fn=lambda worker_id: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert [int(batch[0, -1]) for batch in loader] == list(range(6))


def test_spawned_workers_match_forked_workers(tmp_path):
    (tmp_path / "samples.py").write_text(
        "import sys, numpy as np, paddle\n"
        "class Samples(paddle.io.Dataset):\n"
        "    def __len__(self): return 4\n"
        "    def __getitem__(self, index):\n"
        "        assert paddle.io.get_worker_info().dataset is self\n"
        "        return paddle.rand([1]), np.random.rand(20_000), hasattr(sys, 'is_inherited')\n"
    )
    source = """
        import multiprocessing, sys, numpy as np, oarlock

        def read_epoch(start_method, **options):
            multiprocessing.set_start_method(start_method, force=True)
            np.random.seed(0)
            batches = list(paddle.io.DataLoader(samples.Samples(), num_workers=2, **options))
            print(start_method, bool(batches[0][2]))
            return [(batch[0].tolist(), batch[1].tolist()) for batch in batches]

        if __name__ == "__main__":
            oarlock.as_paddle()
            import paddle, samples

            sys.is_inherited = True
            paddle.set_default_dtype("float64")
            expected = read_epoch("forkserver")
            assert read_epoch("spawn") == expected
            assert read_epoch("spawn", worker_init_fn=lambda worker_id: None) == expected
    """
    result = run_script(tmp_path, source)
    assert (result.stdout.splitlines(), result.stderr) == (
        ["forkserver True", "spawn False", "spawn True"],
        "",
    )


@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [("killpg", signal.SIGINT), ("kill", signal.SIGKILL)],
    ids=["ctrl-c", "kill"],
)
def test_workers_exit_with_parent(tmp_path, send_signal, signal_number):
    source = """
        import numpy as np
        from oarlock import paddle

        class Stream(paddle.io.IterableDataset):
            def __iter__(self):
                return iter(lambda: [np.zeros(1 << 18)], None)

        for index, _ in enumerate(paddle.io.DataLoader(Stream(), num_workers=2, persistent_workers=True)):
            if index == 3:
                print("ready", flush=True)
    """
    with subprocess.Popen(
        write_script(tmp_path, source), stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            getattr(os, send_signal)(process.pid, signal_number)
            # The workers inherit both pipes, so this returns only after their exit.
            _, errors = process.communicate(timeout=60)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    assert errors.count(b"Traceback") == (signal_number == signal.SIGINT)
