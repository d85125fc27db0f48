"""Finds a saved model's files and reads them, with errors that name the file and the likely cause."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError

import oarlock.ops  # noqa: F401 (registers the operators)
from oarlock.errors import MissingFileError, ModelError, UnsupportedError
from oarlock.formats import hub, legacy, limits, pir, weights
from oarlock.formats.program import MALFORMED, Program
from oarlock.formats.state import find_state_names, find_written_parameters

PROGRAM_SUFFIXES = (".json", ".pdmodel")
WEIGHTS_SUFFIX = ".pdiparams"
# Before Paddle 2.0 a model was a folder, with its weights in one of these files or each in its own.
OLD_PROGRAMS = ("__model__", "model")
OLD_WEIGHTS = ("__params__", "params")

# How files start that people have in place of the one that they meant.
BAD_DOWNLOADS = {
    rb"\Z": "it is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to get the real file",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "it is a web page, probably from a failed download",
    rb"\0{64}": "it starts with zeros, as an unfinished download does",
    rb"(?s)PK\x03\x04|\x1f\x8b|.{257}ustar": "it is an archive; unpack it first",
}
_IMPOSTORS = {
    **BAD_DOWNLOADS,
    rb"\x80[\x02-\x05]": "it is a training checkpoint; export the model with `paddle.jit.save`",
}
_NOT_A_PROGRAM = {**_IMPOSTORS, rb"(?s)\0{16}.\0{3}\x08": "it holds weights; the two files may be swapped"}
_NOT_WEIGHTS = {
    **_IMPOSTORS,
    rb'(?s)\{\s*"base_code|\n.{1,5}\x08\0\x10': "it holds a program; the two files may be swapped",
}


def find_program(path: str | os.PathLike[str]) -> Path:
    """Takes a folder, a prefix, either of a model's files, or a name on the hub. Of two formats, PIR wins."""
    given = hub.fetch(path) if isinstance(path, str) and path.startswith(hub.SCHEME) else Path(path)
    if os.path.isfile(given) and given.suffix != WEIGHTS_SUFFIX:
        return given
    prefixes = {str(given).removesuffix(WEIGHTS_SUFFIX)}
    if os.path.isdir(given) and not _programs_at(str(given)):
        files = _files_in(given)
        # A folder may hold other JSON files, so a lone one counts last.
        prefixes = _prefixes(files, WEIGHTS_SUFFIX, ".pdmodel")
        if not prefixes and (old := [files[name] for name in OLD_PROGRAMS if name in files]):
            return old[0]
        prefixes = prefixes or _prefixes(files, ".json")
        if len(prefixes) > 1:
            names = ", ".join(sorted(Path(prefix).name for prefix in prefixes))
            raise ModelError(f"{given} holds several models ({names}); name one of them")
    for prefix in prefixes:
        if found := _programs_at(prefix):
            return found[0]
    raise MissingFileError(f"{given}: there is no model here (a .json or .pdmodel file with its .pdiparams)")


def _files_in(folder: Path) -> dict[str, Path]:
    with _reporting(folder):
        return {file.name: file for file in folder.iterdir() if os.path.isfile(file)}


def _prefixes(files: dict[str, Path], *suffixes: str) -> set[str]:
    visible = (file for name, file in files.items() if not name.startswith("."))
    return {str(file.with_suffix("")) for file in visible if file.suffix in suffixes}


def _programs_at(prefix: str) -> list[Path]:
    return [Path(prefix + suffix) for suffix in PROGRAM_SUFFIXES if os.path.isfile(prefix + suffix)]


def read_model(program_file: Path, weights_file: Path | None = None) -> Program:
    with _opened(program_file) as file:
        program = _read_program(str(program_file), file)
    if not program.parameters:
        return program
    if not weights_file and program_file.name in OLD_PROGRAMS:
        beside = _files_in(program_file.parent)
        weights_file = next((beside[name] for name in OLD_WEIGHTS if name in beside), None)
        if not weights_file:
            _read_separate_weights(program, beside)
            return program
    weights_file = weights_file or program_file.with_suffix(WEIGHTS_SUFFIX)
    with _opened(weights_file) as file:
        _read_weights(program, str(weights_file), file)
    return program


def parse_program(source: str, data: bytes) -> Program:
    return _read_program(source, BytesIO(data))


def parse_weights(program: Program, source: str, data: bytes) -> None:
    _read_weights(program, source, BytesIO(data))


def is_legacy(source: str, data: bytes) -> bool:
    # A legacy program starts with the tag of its first block, which happens to be a line feed.
    return data.startswith(b"\n") and not source.endswith(".json")


def _read_program(source: str, file: BinaryIO) -> Program:
    with blaming(source, file, "a Paddle program", _NOT_A_PROGRAM):
        limits.within(file.seek(0, os.SEEK_END), limits.MAX_PROGRAM_BYTES, "bytes")
        file.seek(0)
        data = file.read()
        program = (legacy.read if is_legacy(source, data) else pir.read)(source, data)
        program.stored = data
        if not program.outputs:
            raise ModelError("it has no outputs, so it is cut short or is not an inference model")
        limits.check(program)
        program.state_names = find_state_names(program)
    return program


def _read_weights(program: Program, source: str, file: BinaryIO) -> None:
    with blaming(source, file, f"the weights of {program.source}", _NOT_WEIGHTS):
        program.weights = weights.read(file, program.parameters, find_written_parameters(program))


def _read_separate_weights(program: Program, beside: dict[str, Path]) -> None:
    """A name from the program only picks among the folder's files, so it cannot lead out of the folder."""
    written_names = find_written_parameters(program)
    for spec in program.parameters:
        if spec.name not in beside:
            raise MissingFileError(
                f"{program.source} has no file for weight {spec.name!r} beside it, and no {OLD_WEIGHTS[0]}"
            )
        with _opened(path := beside[spec.name]) as file:
            with blaming(str(path), file, f"a weight of {program.source}", _NOT_WEIGHTS):
                program.weights.update(weights.read(file, [spec], written_names))


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with _reporting(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise ModelError(f"{path} cannot be read: it is not a plain file")
        with path.open("rb") as file:
            yield file


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else ModelError
        raise kind(f"{path} cannot be read: {error.strerror}") from None


@contextmanager
def blaming(source: str, file: BinaryIO, expected: str, impostors: dict[bytes, str]) -> Iterator[None]:
    try:
        yield
    except UnsupportedError:
        raise
    except (DecodeError, RecursionError, *MALFORMED) as error:
        file.seek(0)
        start = file.read(512)
        causes = [cause for pattern, cause in impostors.items() if re.match(pattern, start)]
        if isinstance(error, ModelError):
            causes.append(str(error))
        if isinstance(error, RecursionError):
            causes.append("it is nested too deeply")
        causes.append(f"it is damaged, cut short or another kind of file ({error!s:.200})")
        raise ModelError(f"{source} cannot be read as {expected}: {causes[0]}") from None
