"""Files fetched once and kept, in the folders that Paddle keeps them in."""

from __future__ import annotations

import hashlib
import os
import shutil
import tarfile
import urllib.request
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from oarlock.formats.atomic import replacing
from oarlock.paddle.checks import asserted, require

WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")
TIMEOUT_SECONDS = 60


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def _get_unique_endpoints(trainer_endpoints: Iterable[str]) -> set[str]:
    """The first endpoint of each host."""
    return set({end.partition(":")[0]: end for end in sorted(trainer_endpoints, reverse=True)}.values())


def _md5check(fullname: str | Path, md5sum: str | None = None) -> bool:
    with open(fullname, "rb") as file:
        return md5sum is None or hashlib.file_digest(file, "md5").hexdigest() == md5sum


def _fetch(url: str, target: Path, md5sum: str | None) -> None:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply, replacing(target) as file:
            shutil.copyfileobj(reply, file)
            file.flush()
            require(not reply.length, url, "arrive whole", f"{reply.length} bytes less", RuntimeError)
            require(_md5check(file.name, md5sum), url, f"have the MD5 sum {md5sum}", "another", RuntimeError)
    except OSError as error:
        raise RuntimeError(f"{url} cannot be fetched to {target}: {error}") from None


def _destination(archive: Path, names: list[str]) -> tuple[Path, Path]:
    """Where to unpack, and what that makes: the archive's one top entry, or else a folder named after it."""
    paths = list(map(PurePosixPath, names))
    for path in paths:
        require(
            not path.is_absolute() and ".." not in path.parts, f"{archive}: a name", "stay inside", str(path)
        )
    tops = {path.parts[0] for path in paths if path.parts}
    own = archive.with_suffix("" if archive.suffix else ".unpacked")
    return (archive.parent, archive.parent / tops.pop()) if len(tops) == 1 else (own, own)


def _unpacked(archive: Path) -> Path:
    """Links and devices are left out."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            folder, made = _destination(archive, zipped.namelist())
            zipped.extractall(folder)
        return made
    if not tarfile.is_tarfile(archive):
        return archive
    with tarfile.open(archive) as tar:
        folder, made = _destination(archive, tar.getnames())
        for member in tar.getmembers():
            if member.isfile() and (source := tar.extractfile(member)):
                with replacing(folder / member.name) as file:
                    shutil.copyfileobj(source, file)
    return made


def get_path_from_url(
    url: str, root_dir: str, md5sum: str | None = None, check_exist: bool = True, decompress: bool = True,
    method: str = "get",
) -> str:  # fmt: skip
    asserted(is_url(url), "the URL", "start with http:// or https://", url)
    asserted(method == "get", "method", "be 'get'", method)
    name = url.rpartition("/")[2]
    require(name.strip("."), "the URL", "end in a file's name", url)
    target = Path(root_dir, name)
    if not (check_exist and target.is_file() and _md5check(target, md5sum)):
        _fetch(url, target, md5sum)
    return str(_unpacked(target) if decompress else target)


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)
