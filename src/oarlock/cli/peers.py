"""Other engines, each run in a process of its own, and how far their answers are from ours."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oarlock.cli import arrays
from oarlock.cli.main import STARTUP
from oarlock.cli.worker import engine
from oarlock.errors import OarlockError
from oarlock.formats import files
from oarlock.formats.program import Program
from oarlock.ir.dtypes import Array


class PeerError(OarlockError):
    """Another engine could not run the model."""


class Peers:
    def __init__(self, python: Path | None) -> None:
        self.python = str(python.absolute()) if python else sys.executable
        self.installed = self._work("the search for engines").split()

    def run(
        self, name: str, feeds: Mapping[str, Array], seconds: float = 0, **settings: object
    ) -> tuple[list[Array], list[float]]:
        """The outputs, and the latencies of calls made for that many seconds."""
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "job.json").write_text(
                json.dumps({"engine": name, "seconds": seconds, "settings": settings})
            )
            arrays.save(folder / "inputs.npz", feeds)
            self._work(name, temporary)
            with np.load(folder / "outputs.npz") as outputs:
                return list(outputs.values()), json.loads((folder / "seconds.json").read_text())

    def _work(self, what: str, *arguments: str) -> str:
        # Under `oarlock exec`, the worker's Paddle would otherwise be Oarlock.
        paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if Path(path) != STARTUP]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
        try:
            done = subprocess.run(
                [self.python, engine.__file__, *arguments],
                env=environment,
                capture_output=True,
                errors="replace",
            )
        except OSError as error:
            raise PeerError(f"{self.python} cannot be run: {error.strerror}") from None
        if done.returncode:
            lines = [line.strip() for line in done.stderr.splitlines() if line.strip()]
            causes = (
                [line for line in lines if "Error:" in line] or lines or [f"exit status {done.returncode}"]
            )
            raise PeerError(f"{what} failed: {causes[-1]:.300}")
        return done.stdout


def paddle_files(program: Program) -> list[str]:
    source = Path(program.source)
    old = [source.with_name(name) for name in files.OLD_WEIGHTS if source.name in files.OLD_PROGRAMS]
    weights = next(filter(Path.exists, old), source.with_suffix(files.WEIGHTS_SUFFIX))
    return [str(source), str(weights)]


class Gap(NamedTuple):
    error: float
    """The norm of the difference over the norm of what is expected."""
    worst: float
    """The largest difference over the largest value."""

    def within(self, tolerance: float) -> bool:
        return self.error <= tolerance and self.worst <= 10 * tolerance


def gap(actual: Array, expected: Array) -> Gap:
    """Integers must be equal, and infinities and NaNs must be the same ones."""
    if actual.shape != expected.shape and {actual.shape, expected.shape} != {(), (1,)}:
        return Gap(math.inf, math.inf)
    if expected.dtype.kind in "biu":
        return Gap(0, 0) if np.array_equal(actual.ravel(), expected.ravel()) else Gap(math.inf, math.inf)
    got, wanted = (x.ravel().astype(complex if x.dtype.kind == "c" else float) for x in (actual, expected))
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return Gap(math.inf, math.inf)
    difference, size = np.abs(got[finite] - wanted[finite]), np.abs(wanted[finite])
    if not difference.any():
        return Gap(0, 0)
    with np.errstate(divide="ignore"):
        return Gap(
            float(np.linalg.norm(difference) / np.linalg.norm(size)), float(difference.max() / size.max())
        )
