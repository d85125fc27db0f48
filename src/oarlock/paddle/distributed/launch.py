"""Starts ranks with `mpiexec`: `spawn`, and `python -m paddle.distributed.launch`."""

from __future__ import annotations

import argparse
import multiprocessing.spawn
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.paddle.checks import require, require_choice
from oarlock.paddle.distributed.environment import get_launch_info
from oarlock.paddle.distributed.groups import get_world_size


def _command(ranks: int, *arguments: str) -> list[str]:
    require(ranks > 0, "the number of ranks", "be positive", ranks)
    if ranks > 1 and get_world_size() > 1:
        raise UnsupportedError(
            f"this process is already one of several ranks ({get_launch_info().source}), and the {ranks} ranks that "
            "each would start would train separately; let the outer launcher start all ranks"
        )
    if ranks > 1 and not shutil.which("mpiexec"):
        raise UnsupportedError(
            "several ranks need mpiexec: install Open MPI or MPICH, and `pip install oarlock[mpi]`"
        )
    return [*(["mpiexec", "-n", str(ranks)] if ranks > 1 else []), sys.executable, *arguments]


def _run_spawned(path: str, aliased: bool) -> None:
    if aliased:
        from oarlock import as_paddle

        as_paddle()
    with open(path, "rb") as file:
        multiprocessing.spawn.prepare(pickle.load(file))
        function, args = pickle.load(file)
    function(*args)


class Context:
    def __init__(self, process: subprocess.Popen[bytes], folder: tempfile.TemporaryDirectory[str]) -> None:
        self.processes, self._folder = [process], folder

    def join(self, timeout: float | None = None) -> bool:
        """False if the ranks are still running when the time is up."""
        try:
            status = self.processes[0].wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        self._folder.cleanup()
        require(status == 0, "the spawned ranks", "end with status 0", status, RuntimeError)
        return True


def spawn(
    func: Callable[..., Any], args: Sequence[Any] = (), nprocs: int = -1, join: bool = True, daemon: bool = False,
    **options: Any,
) -> Context:  # fmt: skip
    """Runs `func(*args)` on each rank; -1 means one. The script needs an `if __name__ == "__main__"` guard."""
    for option in options:
        require_choice("an option", option, ("start_method", "backend"))
    require(not daemon or join, "daemon", "come with join", daemon, UnsupportedError)
    folder = tempfile.TemporaryDirectory()
    preparation = multiprocessing.spawn.get_preparation_data("rank")
    del preparation["authkey"]
    (path := Path(folder.name, "call")).write_bytes(pickle.dumps(preparation) + pickle.dumps((func, args)))
    code = f"import sys, {__name__} as m; m._run_spawned(sys.argv[1], {'paddle' in sys.modules})"
    context = Context(
        subprocess.Popen(_command(1 if nprocs == -1 else nprocs, "-c", code, str(path))), folder
    )
    if join:
        context.join()
    return context


def main() -> None:
    parser = argparse.ArgumentParser(
        "paddle.distributed.launch", description="Runs a script on several ranks."
    )
    parser.add_argument(
        "--nproc_per_node",
        type=int,
        default=os.environ.get("PADDLE_NPROC_PER_NODE") or 1,
        help="how many ranks",
    )
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if (node_count := os.environ.get("PADDLE_NNODES") or "1") != "1" and get_world_size() == 1:
        parser.error(
            f"PADDLE_NNODES={node_count} is not supported; start ranks on several nodes with mpiexec or srun"
        )
    try:
        command = _command(given.nproc_per_node, given.script, *given.arguments)
    except (UnsupportedError, ValueError) as error:
        parser.error(str(error))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
