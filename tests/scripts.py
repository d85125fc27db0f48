"""Runs a Python script in a process of its own."""

import os
import subprocess
import sys
import textwrap


def write_script(directory, source):
    """Returns the command that runs `source`."""
    (path := directory / "script.py").write_text(textwrap.dedent(source))
    return [sys.executable, str(path)]


def run_script(directory, source, *arguments, **environment):
    return subprocess.run(
        [*write_script(directory, source), *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
