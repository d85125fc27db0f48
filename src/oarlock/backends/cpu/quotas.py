"""What the machine and the process's control groups allow it to use."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MEMBERSHIP, MOUNTS = Path("/proc/self/cgroup"), Path("/proc/self/mountinfo")
GROUPS = Path("/sys/fs/cgroup")


class _Mount(NamedTuple):
    controllers: list[str]
    """Empty for cgroup v2."""
    root: PurePosixPath
    """The cgroup that `mount_point` shows."""
    mount_point: Path


def _read_text(path: Path) -> str:
    """Returns an empty string if `path` is missing or unreadable."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _unescape_path(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _iter_mounts() -> Iterator[_Mount]:
    for line in _read_text(MOUNTS).split("\n"):
        mount_fields, _, filesystem_fields = line.partition(" - ")
        if filesystem_fields.startswith(("cgroup ", "cgroup2 ")):
            root, mount_point = map(_unescape_path, mount_fields.split(" ")[3:5])
            filesystem_type, *_, options = filesystem_fields.split(" ")
            controllers = options.split(",") if filesystem_type == "cgroup" else []
            yield _Mount(controllers, PurePosixPath(root), Path(mount_point))
    # Sandboxes such as LXCFS emulate the standard layout with another filesystem type.
    yield _Mount([], PurePosixPath("/"), GROUPS)
    for directory in GROUPS.glob("*"):
        yield _Mount(directory.name.split(","), PurePosixPath("/"), directory)


def _find_cgroup_directories(controller: str) -> set[Path]:
    """The directories of the process's cgroups for `controller` and of their visible ancestors."""
    directories, mounts = set[Path](), list(_iter_mounts())
    for line in filter(None, _read_text(MEMBERSHIP).split("\n")):
        _, controllers, cgroup = line.split(":", 2)
        # A path with ".." is outside the cgroup namespace, so no visible cgroup is its ancestor.
        if (controllers and controller not in controllers.split(",")) or ".." in cgroup.split("/"):
            continue
        for mount in mounts:
            is_same_hierarchy = controller in mount.controllers if controllers else not mount.controllers
            if is_same_hierarchy and PurePosixPath(cgroup).is_relative_to(mount.root):
                path = PurePosixPath(cgroup).relative_to(mount.root)
                directories.update(mount.mount_point / level for level in (path, *path.parents))
    return directories


def _iter_limits(controller: str, *sources: tuple[list[str], str]) -> Iterator[list[int]]:
    """Each source is a list of file names and a pattern that captures the limit from their joined text."""
    for directory in _find_cgroup_directories(controller):
        for file_names, pattern in sources:
            if match := re.search(pattern, "".join(_read_text(directory / name) for name in file_names)):
                yield list(map(int, match.groups()))


@cache
def cores() -> float:
    pattern = r"^(\d+)\s+(\d+)"
    quotas = _iter_limits("cpu", (["cpu.max"], pattern), (["cpu.cfs_quota_us", "cpu.cfs_period_us"], pattern))
    return min((quota / period for quota, period in quotas), default=math.inf)


@cache
def memory() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _iter_limits(
        "memory",
        (["memory.max"], r"^(\d+)"),
        (["memory.limit_in_bytes"], r"^(\d+)"),
        # In cgroup v1, this includes the limits of ancestors that are not mounted in the container.
        (["memory.stat"], r"\bhierarchical_memory_limit (\d+)"),
    )
    return min([installed, *(limit for (limit,) in limits)])


def need_memory(size: int) -> None:
    """The system would grant the pages, and kill the process once they were used."""
    if size > memory():
        raise MemoryError(
            f"this run needs {size / 2**30:.1f} GiB of memory, and the process may use {memory() / 2**30:.1f}"
        )
