"""Runs the manual's examples.

A page's `python` blocks run as one script under `oarlock python`, and its `sh` blocks as another, in a folder that
has `examples`. A `text` block right after one is part of what that prints. `<!-- not run -->` on the line before a
block leaves it out.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

PAGES = sorted(ROOT.glob("docs/*.md"))
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.S | re.M)
RUNNERS = {"python": [sys.executable, "-m", "oarlock", "python"], "sh": ["bash", "-euo", "pipefail"]}


def blocks(page, language):
    found = BLOCK.findall(page.read_text())
    return [(code, shown) for left_out, kind, code, shown in found if kind == language and not left_out]


@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, kind, id=f"{page.stem}-{kind}")
        for page in PAGES
        for kind in RUNNERS
        if blocks(page, kind)
    ],
)
def test_examples(page, language, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "script").write_text("\n".join(code for code, _ in blocks(page, language)))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [*RUNNERS[language], "script"],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert all(shown in done.stdout for _, shown in blocks(page, language)), done.stdout


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.stem)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
