"""Models by name, from the Hugging Face hub."""

from __future__ import annotations

import re
from pathlib import Path

from oarlock.errors import InputError, MissingFileError, UnsupportedError

SCHEME = "hf://"
_NAME = re.compile(r"(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>[^/]+))?(/(?P<inside>.*))?")
# The same repositories hold weights for other frameworks, which are large.
_WANTED = ("*.json", "*.pdmodel", "*.pdiparams", "*.yml")


def fetch(address: str) -> Path:
    """Takes `hf://OWNER/NAME[@REVISION][/PATH]`, and gives that path in the hub's own cache."""
    found = _NAME.fullmatch(address.removeprefix(SCHEME))
    if not found or ".." in address.split("/"):
        raise InputError(f"a model on the hub is named {SCHEME}OWNER/NAME[@REVISION][/PATH], got {address!r}")
    try:
        import huggingface_hub
    except ImportError:
        raise UnsupportedError(
            f"{address} needs huggingface_hub, which Oarlock's extra `hub` installs"
        ) from None
    inside = (found["inside"] or "").strip("/")
    # The path may be a folder, a prefix or one of the files.
    start = re.sub(r"\.(json|pdmodel|pdiparams)$", "", inside)
    try:
        folder = huggingface_hub.snapshot_download(
            found["repository"], revision=found["revision"], allow_patterns=[start + each for each in _WANTED]
        )
    except Exception as error:  # Its HTTP library's errors share no base, and that library has changed.
        raise MissingFileError(f"{address} cannot be fetched: {' '.join(str(error).split())}") from None
    return Path(folder, inside)
