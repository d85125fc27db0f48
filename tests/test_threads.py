"""The pool and its process: quotas, idling, forks, spawns and Ctrl-C."""

import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from oarlock.backends.cpu import executable, pool, quotas, scheduler
from oarlock.ops.linalg import matmul
from oarlock.ops.reshaping import expand
from tests.conftest import ROOT
from tests.graphs import model, noise
from tests.test_running import net

pytestmark = pytest.mark.interpreter


def python(script, *arguments):
    subprocess.run([sys.executable, *arguments, script], cwd=ROOT, check=True, timeout=300)


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Puts the process in made-up control groups."""

    def join(membership, limits):
        for name, text in {"membership": membership, **limits}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(quotas, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(quotas, "MOUNTS", tmp_path / "mountinfo")
        monkeypatch.setattr(quotas, "GROUPS", tmp_path)
        for limit in ("cores", "memory"):
            monkeypatch.setattr(quotas, limit, getattr(quotas, limit).__wrapped__)

    return join


@pytest.mark.parametrize(
    ("membership", "limits", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "350000 100000", "pod/app/cpu.max": "800000 100000"}, 3),
        (
            "3:memory:/a\n2:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "50000"},
            4,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_affinity_and_quota_bound_the_threads(groups, monkeypatch, membership, limits, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)))
    groups(membership, limits)
    assert pool.usable_cores() == cores


def format_mount(root, mount_point, filesystem_type, options):
    """A line of /proc/self/mountinfo."""
    root, mount_point = (
        str(path).replace("\\", r"\134").replace(" ", r"\040") for path in (root, mount_point)
    )
    return f"37 36 0:33 {root} {mount_point} rw,relatime shared:9 - {filesystem_type} cgroup {options}\n"


def create_v1_quota(directory, core_count):
    return {f"{directory}/cpu.cfs_quota_us": str(core_count * 1000), f"{directory}/cpu.cfs_period_us": "1000"}


@pytest.mark.parametrize("controllers", ["cpu,cpuacct", "cpuacct,cpu", "cpuset,cpu,memory", "cpu"])
@pytest.mark.parametrize("directory", ["cpu,cpuacct", "cpuacct,cpu", "cpu"])
def test_cgroup_v1_quota_is_found_in_any_controller_order(groups, controllers, directory):
    groups(f"4:{controllers}:/docker/a\n0::/", create_v1_quota(directory, 3))
    assert quotas.cores() == 3


@pytest.mark.parametrize(
    ("root", "cgroup", "directory", "expected"),
    [
        ("/", "/pod/app", "pod/app", 3),
        ("/", "/pod/app", "pod", 3),
        ("/", "/pod/app", "pod/other", math.inf),
        ("/pod", "/pod/app", "app", 3),
        ("/pod/app", "/pod/app", ".", 3),
        (r"/a\x2db:c.slice", r"/a\x2db:c.slice/app", "app", 3),
        ("/other", "/pod/app", ".", math.inf),
        ("/", "/../app", ".", math.inf),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_cgroup_is_resolved_against_mount_root(groups, tmp_path, version, root, cgroup, directory, expected):
    mount_point, directory = tmp_path / "mnt" / "my cgroups", f"mnt/my cgroups/{directory}"
    if version == 1:
        mountinfo = format_mount(root, mount_point, "cgroup", "rw,cpuacct,cpu")
        groups(f"2:cpu,cpuacct:{cgroup}", {"mountinfo": mountinfo, **create_v1_quota(directory, 3)})
    else:
        mountinfo = format_mount(root, mount_point, "cgroup2", "rw,nsdelegate")
        groups(f"0::{cgroup}", {"mountinfo": mountinfo, f"{directory}/cpu.max": "3000 1000"})
    assert quotas.cores() == expected


def test_hybrid_cgroups_combine_v1_and_v2_limits(groups, tmp_path):
    files = {
        "mountinfo": format_mount("/", tmp_path / "unified", "cgroup2", "rw"),
        "unified/app/memory.max": "max",
        "unified/memory.max": "5000000",
        **create_v1_quota("cpu/job", 2),
        **create_v1_quota("cpu/app", 1),
    }
    groups("3:cpuset:/app\n2:cpuacct:/app\n1:cpu:/job\n0::/app", files)
    assert (quotas.cores(), quotas.memory()) == (2, 5000000)


@pytest.mark.parametrize(
    "files",
    [
        {"blkio,memory/task/memory.limit_in_bytes": "5000000"},
        {"memory/memory.stat": "cache 0\nhierarchical_memory_limit 5000000\nhierarchical_memsw_limit 1"},
    ],
)
def test_cgroup_v1_memory_limit_is_inherited(groups, files):
    groups("5:memory,blkio:/task/app", {"memory/task/app/memory.limit_in_bytes": str(2**63 - 4096), **files})
    assert quotas.memory() == 5000000


def test_a_run_past_the_containers_memory_is_refused(groups):
    compiled = model(lambda x: expand(x, [x.shape[0]] * 2), (None,))
    groups("0::/", {"memory.max": str(1 << 30)})
    with pytest.raises(MemoryError, match=r"needs 4.0 GiB of memory, and the process may use 1.0"):
        compiled(noise(1 << 15))
    assert compiled(noise(3)).shape == (3, 3)


def test_idle_workers_sleep(monkeypatch):
    def all_asleep():
        tasks = (task for task in Path("/proc/self/task").iterdir() if int(task.name) != os.getpid())
        return all((task / "stat").read_text().rpartition(") ")[2][0] == "S" for task in tasks)

    monkeypatch.setattr(pool, "usable_cores", lambda: 3)
    net()(noise(1, 3, 90, 90))
    assert any(time.sleep(0.05) or all_asleep() for _ in range(1200))


def test_a_child_forked_while_others_run_and_compile():
    python(
        """
import itertools, os, signal, threading, numpy as np
from tests.test_running import model, net, noise
compiled, x = net(), noise(1, 3, 90, 90)
expected, done = compiled(x), threading.Event()
os.environ["OARLOCK_CACHE_DIR"] = os.devnull

def repeat(action):
    while not done.is_set():
        action()

threads = [threading.Thread(target=repeat, args=[action]) for action in (net, lambda: compiled(x))]
for thread in threads:
    thread.start()
statuses = []
for _ in range(8):
    if os.fork() == 0:
        signal.alarm(60)
        doubled = model(lambda x: x * 2, (None,))(np.float32([4]))
        os._exit(not (np.array_equal(compiled(x), expected) and doubled == 8))
    statuses.append(os.wait()[1])
done.set()
assert not any(statuses) and np.array_equal(compiled(x), expected), statuses
""",
        "-c",
    )


def test_each_way_to_start_a_worker(tmp_path):
    (tmp_path / "main.py").write_text("""
import multiprocessing, sys, numpy as np
sys.path.append(".")
from tests.test_running import net, noise

def answer():
    return net()(noise(1, 3, 90, 90))

if __name__ == "__main__":
    expected = answer()
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as workers:
            np.testing.assert_array_equal(workers.apply(answer), expected)
""")
    python(tmp_path / "main.py")


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("budget", [1, 5000, 200_000])
def test_pauses_change_no_bit(monkeypatch, cores, budget):
    compiled, inputs = net(), [noise(n, 3, 40, 33) for n in (1, 7)]
    expected = list(map(compiled, inputs))
    monkeypatch.setattr(pool, "usable_cores", lambda: cores)
    monkeypatch.setattr(executable, "PAUSE_EVERY", budget)
    for x, answer in zip(inputs, expected, strict=True):
        np.testing.assert_array_equal(compiled(x), answer)


@pytest.mark.parametrize("batch", [1, 2])
def test_ctrl_c_ends_a_run(batch):
    def powers(x):
        for _ in range(40):
            x = matmul(x, x)
        return x

    compiled = model(powers, (None, None, None))
    assert compiled(np.zeros((batch, 4, 4), np.float32)).max() == 0
    x, previous = np.zeros((batch, 3000, 3000), np.float32), signal.getsignal(signal.SIGVTALRM)
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    with pytest.raises(KeyboardInterrupt) as caught:
        compiled(x)
    signal.signal(signal.SIGVTALRM, previous)
    interrupted = next(entry.locals["block"] for entry in caught.traceback if entry.name == "walk")
    assert interrupted.bytes[:64].view(np.int64)[scheduler.PAUSED], "the run went on to its end"
    assert compiled(np.tile(np.eye(40, dtype=np.float32), (batch, 1, 1))).sum() == 40 * batch
