"""`async_save`, and the temporary files of atomic writes."""

import collections
import multiprocessing
import os
import subprocess
import threading

import numpy as np
import pytest

from oarlock import paddle
from oarlock.formats.atomic import replacing
from tests.scripts import run_script, write_script

pytestmark = [pytest.mark.interpreter, pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")]


@pytest.fixture
def write_permitted(monkeypatch):
    """An event that this process's background writes wait for."""
    event, fsync, pid = threading.Event(), os.fsync, os.getpid()

    def wait_and_fsync(descriptor):
        if os.getpid() == pid and threading.current_thread() is not threading.main_thread():
            assert event.wait(60)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", wait_and_fsync)
    yield event
    event.set()
    paddle.clear_async_save_task_queue()


def test_async_save_captures_values_and_path_at_call(tmp_path, write_permitted, monkeypatch):
    state = {"weight": paddle.ones([2]), "array": np.ones(1 << 15), "history": collections.deque([1])}
    monkeypatch.chdir(tmp_path)
    paddle.async_save({}, "first")
    paddle.async_save(state, "second")
    monkeypatch.chdir(tmp_path.parent)
    for value in state.values():
        value[0] = 0
    write_permitted.set()
    assert [float(value[0]) for value in paddle.load(tmp_path / "second").values()] == [1, 1, 1]


def test_pending_async_save_does_not_overwrite_later_save(tmp_path, write_permitted):
    paddle.async_save({"step": 1}, tmp_path / "state")
    threading.Timer(0.1, write_permitted.set).start()
    paddle.save({"step": 2}, tmp_path / "state")
    paddle.clear_async_save_task_queue()
    assert paddle.load(tmp_path / "state") == {"step": 2}


def test_write_error_is_raised_once_and_later_writes_finish(tmp_path):
    (tmp_path / "file").touch()
    paddle.async_save({"step": 1}, tmp_path / "file" / "state")
    paddle.async_save({"step": 2}, tmp_path / "state")
    with pytest.raises(OSError, match="file"):
        paddle.clear_async_save_task_queue()
    assert (tmp_path / "state").exists()
    paddle.clear_async_save_task_queue()


def test_writes_finish_and_errors_are_printed_at_exit(tmp_path):
    source = """
        import atexit, sys
        from oarlock import paddle

        paddle.async_save({"step": 1}, f"{__file__}/state")
        paddle.async_save({"step": 2}, sys.argv[1])
        atexit.register(paddle.async_save, {"step": 3}, sys.argv[2])
    """
    result = run_script(tmp_path, source, *(paths := [tmp_path / "second", tmp_path / "third"]))
    assert "async_save failed to write" in result.stderr and "FileExistsError" in result.stderr
    assert [paddle.load(path)["step"] for path in paths] == [2, 3]


def test_forked_child_saves_while_parent_write_is_pending(tmp_path, write_permitted):
    def save_in_child():
        paddle.async_save({"step": 2}, tmp_path / "child", sync_other_task=True)

    paddle.async_save({"step": 1}, tmp_path / "parent")
    (child := multiprocessing.get_context("fork").Process(target=save_in_child, daemon=True)).start()
    child.join(60)
    write_permitted.set()
    assert child.exitcode == 0
    assert [paddle.load(tmp_path / name)["step"] for name in ("parent", "child")] == [1, 2]


def test_temporary_file_is_removed_only_after_its_writer_dies(tmp_path):
    source = """
        import sys
        from oarlock.formats.atomic import replacing

        with replacing(sys.argv[1]):
            print(flush=True)
            sys.stdin.read()
    """
    command = [*write_script(tmp_path, source), tmp_path / "first"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        (temporary_path,) = tmp_path.glob(".*.part")
        os.utime(temporary_path, (0, 0))
        paddle.save(1, tmp_path / "second")
        assert temporary_path.exists()
        writer.kill()
    paddle.save(1, tmp_path / "third")
    assert not temporary_path.exists()


def test_cleanup_keeps_own_open_file_and_unrelated_files(tmp_path):
    old_names = [".0123456789abcdef.part", ".0123456789abcdef.00000000.part"]
    kept_names = [".fedcba9876543210.00000000.part", "video.part", ".notes.part"]
    for name in old_names + kept_names:
        (tmp_path / name).touch()
    for name in old_names + kept_names[1:]:
        os.utime(tmp_path / name, (0, 0))
    with replacing(tmp_path / "outer"), replacing(tmp_path / "inner"):
        pass
    assert set(os.listdir(tmp_path)) == {*kept_names, "outer", "inner"}


def test_large_directory_is_not_scanned_on_every_write(tmp_path, monkeypatch):
    scanned_directories = []
    monkeypatch.setattr(os, "listdir", lambda path: scanned_directories.append(path) or ["sample"] * 2560)
    for index in range(20):
        paddle.save(index, tmp_path / str(index))
    assert len(scanned_directories) == 2
