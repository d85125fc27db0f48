"""Plain subprocesses that compile into the code cache, since LLVM's lock keeps threads from sharing that work.

Nothing depends on them: the caller compiles whatever it does not find there by the time it gets to it.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

MOST = 3
JOBS_EACH = 16
"""A helper starts in the time that about half as many kernels take."""


@contextmanager
def helping(jobs: Sequence[object], cores: int) -> Iterator[None]:
    """Meanwhile, helpers work from the end of `jobs`. Each is a symbol, a recipe and a target."""
    # In a frozen or embedding program, the executable is that program.
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    count = min(cores - 1, len(jobs) // JOBS_EACH, MOST) if is_python else 0
    with ExitStack() as running:
        with suppress(OSError):
            for number in range(count):
                helper = running.enter_context(_started(jobs[::-1][number::count]))
                running.callback(helper.terminate)
        yield


def _started(jobs: Sequence[object]) -> subprocess.Popen[bytes]:
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *filter(os.path.isabs, map(str, sys.path))])
    with tempfile.TemporaryFile() as file:
        pickle.dump(jobs, file)
        file.seek(0)
        return subprocess.Popen(
            [sys.executable, "-S", "-P", "-m", __name__],
            stdin=file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        )


if __name__ == "__main__":
    from oarlock.codegen.jit import cached_or_compiled, symbol_for

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that a half-written entry is removed.
    for name, recipe, target in pickle.load(sys.stdin.buffer):
        if name == symbol_for(recipe, target):  # It differs if the package changed after the caller started.
            cached_or_compiled(name, recipe, target)
