"""Images with their classes, from a folder for each class or from a label list."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from oarlock.cli import options
from oarlock.cli.class_names import check_sort_order, find_class_indices
from oarlock.errors import InputError

METADATA_SUFFIXES = {".csv", ".json", ".md", ".tsv", ".txt", ".xml", ".xmp", ".yaml", ".yml"}
_SYSTEM_NAME = re.compile(
    r"\..*|.*:Zone\.Identifier|__MACOSX|__pycache__|Icon\r|(eh)?thumbs\.db|desktop\.ini|\$RECYCLE\.BIN"
    r"|System Volume Information|lost\+found|@eaDir",
    re.IGNORECASE | re.DOTALL,
)
_LINE = re.compile(r"""(["']?)(?P<path>.*?[^\s,;])\1[\s,;]+(["']?)(?P<label>[0-9]{1,9})(?:\.0+)?\3""")
_HEADER = re.compile(
    r"""["']?(image|img|file|path)[a-z_ ]*["']?[\s,;]+["']?(label|class)[a-z_ ]*["']?""", re.IGNORECASE
)


class Example(NamedTuple):
    file: Path
    label: int


def from_list(file: Path, root: Path) -> list[Example]:
    try:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not text in UTF-8 or UTF-16; save it as UTF-8") from None
    examples: list[Example] = []
    for number, line in enumerate(text.splitlines(), 1):
        # A spreadsheet saves an empty cell as a separator.
        if line := line.strip().rstrip(",; \t"):
            if not examples and _HEADER.fullmatch(line):
                continue
            if not (found := _LINE.fullmatch(line)):
                raise InputError(
                    f"{file}, line {number}: expected an image's path and a class's number, got {line[:200]!r}"
                )
            examples.append(Example(_resolve_path(root, found["path"]), int(found["label"])))
    return examples


def _resolve_path(root: Path, name: str) -> Path:
    """macOS stores names in NFD, so a list and its files can differ in Unicode normalization."""
    name = name.replace("\\", "/")
    spellings = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    return next((root / spelling for spelling in spellings if os.path.exists(root / spelling)), root / name)


def from_folders(root: Path, labels: Sequence[str], sorted_classes: bool) -> tuple[list[Example], int | None]:
    """Also gives how many classes the model must have, where only the folders' order tells their numbers."""
    directories, unlabeled_files = _list_directory(root)
    names, class_count = [directory.name for directory in directories], None
    indices = None if sorted_classes else find_class_indices(names, labels)
    if indices is None:
        if not sorted_classes:
            check_sort_order(names, labels)
            options.print_warning(
                f"the directory names in {root} are neither labels nor class indices, so classes are numbered in "
                f"sorted order, from {names[0]!r} as class 0; pass --sorted-classes to confirm"
            )
        indices, class_count = list(range(len(names))), len(names)
    if directories and unlabeled_files:
        options.print_warning(
            f"{len(unlabeled_files)} file(s) outside the class directories are ignored, such as {unlabeled_files[0]}"
        )
    return [
        Example(file, index)
        for directory, index in zip(directories, indices, strict=True)
        for file in _iter_files(directory, {root.resolve()})
    ], class_count


def _list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """The subdirectories and the candidate images. The decoder, not the extension, determines the format."""
    paths = sorted(path for path in directory.iterdir() if not _SYSTEM_NAME.fullmatch(path.name))
    # Reading a FIFO would block. A broken symbolic link is kept, so that it is reported as unreadable.
    files = [path for path in paths if path.is_file() or not path.exists()]
    return list(filter(Path.is_dir, paths)), [
        file for file in files if file.suffix.lower() not in METADATA_SUFFIXES
    ]


def _iter_files(directory: Path, ancestors: set[Path]) -> Iterator[Path]:
    """Follows symbolic links, except those to `ancestors`."""
    if (resolved_path := directory.resolve()) not in ancestors:
        subdirectories, files = _list_directory(directory)
        yield from files
        for subdirectory in subdirectories:
            yield from _iter_files(subdirectory, ancestors | {resolved_path})
