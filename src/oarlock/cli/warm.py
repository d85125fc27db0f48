"""Fills the code cache ahead of time, for a service that may be unable to write it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from oarlock.backends.cpu import copying, pool
from oarlock.cli import arrays
from oarlock.codegen import cache
from oarlock.codegen import target as targets
from oarlock.errors import InputError
from oarlock.formats.files import find_program, read_model
from oarlock.runtime.session import Session


def warm(model: str, level: str, files: Sequence[str], shapes: Sequence[str]) -> set[Path]:
    """Gives the entries that the model needs, which every user may then read."""
    program = read_model(find_program(model))
    feeds = arrays.feeds(program.inputs, files, shapes) if files or shapes else None
    target = targets.named(level) if level != "native" else targets.for_level(level)
    if target.triple != targets.for_level("native").triple:
        raise InputError(f"a cache for {level} must be filled on that architecture, or under its emulator")
    if feeds is not None and level not in ("native", *targets.available_levels()):
        raise InputError(f"--input and --shape run the model, and this CPU cannot run {level}")
    with cache.recording() as entries, targets.assuming(target):
        session = Session(program, "cpu", strict=False).prepared()
        if feeds is None and not entries:
            raise InputError(f"what {model} compiles to depends on its inputs; give --input or --shape")
        if feeds is not None:
            session.run(feeds, None)
        pool.code()
        copying.identity()
    folder = cache.CodeCache().folder
    try:
        for path, mode in ((folder, 0o755), *((entry, 0o644) for entry in entries)):
            os.chmod(path, mode)
    except OSError:
        raise InputError(f"{folder} cannot be written, or its disk is full; set OARLOCK_CACHE_DIR") from None
    return entries
