"""`paddle.save` and `paddle.load`."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np

from oarlock.errors import InputError, MissingFileError, UnsupportedError
from oarlock.formats import files, weights
from oarlock.formats.atomic import replacing
from oarlock.formats.safetensors_files import encode_safetensors, has_safetensors_header, read_safetensors
from oarlock.ir.dtypes import STORABLE
from oarlock.paddle.checks import require, require_choice, require_type
from oarlock.paddle.dtypes import from_numpy, to_numpy
from oarlock.paddle.serialization import background
from oarlock.paddle.serialization.reader import convert_array, read_checkpoint
from oarlock.paddle.serialization.writer import get_array, write_checkpoint
from oarlock.paddle.tensor.classes import Tensor

Target = str | os.PathLike[str] | io.BytesIO


def _known(configs: dict[str, Any], *names: str) -> None:
    for key in configs:
        require_choice("an option", key, names)


def _resolve_target(path: Target) -> str | io.BytesIO:
    return path if isinstance(path, io.BytesIO) else os.path.realpath(path)


def _resolve_output(path: Target) -> str | io.BytesIO:
    require_type("the path", path, str, os.PathLike, io.BytesIO, error=InputError)
    require(isinstance(path, io.BytesIO) or os.path.basename(path), "the path", "end in a file's name", path)
    return _resolve_target(path)


def _open_output(target: str | io.BytesIO) -> contextlib.AbstractContextManager[BinaryIO]:
    return contextlib.nullcontext(target) if isinstance(target, io.BytesIO) else replacing(target)


def _write_object(file: Any, obj: Any, protocol: int, configs: dict[str, Any]) -> None:
    _known(configs, "use_binary_format", "pickle_protocol", "safetensors")
    require_type("use_binary_format", binary := configs.get("use_binary_format", False), bool)
    protocol = configs.get("pickle_protocol") or protocol
    require(isinstance(protocol, int) and 2 <= protocol <= 4, "the protocol", "be 2, 3 or 4", protocol)
    if binary:
        require(
            hasattr(obj, "__array__"), "the binary format's object", "be one tensor", obj, UnsupportedError
        )
        array = from_numpy(get_array(obj))
        require(array.dtype in STORABLE, "the binary format's dtype", "be a tensor dtype", array.dtype)
        weights.write(file, {"": array})
    elif configs.get("safetensors"):
        require(isinstance(obj, Mapping), "obj", "be a dict of tensors with safetensors=True", type(obj))
        file.write(encode_safetensors({key: from_numpy(get_array(value)) for key, value in obj.items()}))
    else:
        write_checkpoint(file, obj, protocol)


def save(obj: Any, path: Target, protocol: int = 4, **configs: Any) -> None:
    """Rejects a value that `load` could not restore. An existing file is replaced only by a complete one."""
    background.wait_for_writes(target := _resolve_output(path))
    with _open_output(target) as file:
        _write_object(file, obj, protocol, configs)


def async_save(
    obj: Any, path: Target, protocol: int = 4, sync_other_task: bool = False, **configs: Any
) -> None:
    """Serializes `obj` now, and writes it while training continues. A write error is logged when it occurs."""
    require_type("what is saved", obj, dict, Tensor)
    target = _resolve_output(path)
    if sync_other_task:
        clear_async_save_task_queue()
    # The pickler passes each large array as one `bytes` object, so the list holds the only copy.
    chunks: list[bytes] = []
    _write_object(SimpleNamespace(write=lambda chunk: chunks.append(bytes(chunk))), obj, protocol, configs)

    def write_chunks() -> None:
        with _open_output(target) as file:
            file.writelines(chunks)

    background.start_write(target, write_chunks)


def clear_async_save_task_queue() -> None:
    """Waits for every `async_save`, and raises the error of the first that failed."""
    background.wait_for_writes()
    background.raise_write_error()


def _read(file: BinaryIO, source: str, configs: dict[str, Any]) -> Any:
    start, head = file.tell(), file.read(9)
    file.seek(start)
    return_numpy = configs.get("return_numpy", False)
    with files.blaming(source, file, "a checkpoint", files.BAD_DOWNLOADS):
        if configs.get("safetensors") or has_safetensors_header(head):
            return {
                key: convert_array(to_numpy(array), return_numpy)
                for key, array in read_safetensors(file).items()
            }
        if head.startswith(bytes(4)):
            return convert_array(to_numpy(np.array(weights.read_one(file))), return_numpy)
        return read_checkpoint(file, return_numpy, configs.get("keep_name_table", False))


def _exported_weights(path: Path, configs: dict[str, Any]) -> dict[str, Any]:
    """Arrays by the names that `jit.save` noted beside the weights, or else by the parameters' own."""
    if not path.is_dir() and not any(Path(f"{path}{suffix}").is_file() for suffix in files.PROGRAM_SUFFIXES):
        hint = f"; give the whole name, {path.name}.pdparams" if Path(f"{path}.pdparams").exists() else ""
        raise MissingFileError(f"{path}: there is no such file{hint}")
    program, stored = (
        configs.get(f"{part}_filename") if path.is_dir() else None for part in ("model", "params")
    )
    program = path / program if program else files.find_program(path)
    arrays = files.read_model(program, stored and path / stored).weights
    notes = program.with_suffix(f"{files.WEIGHTS_SUFFIX}.info")
    names = load(notes) if notes.is_file() else {}
    return {
        names.get(name, {}).get("structured_name", name): to_numpy(np.array(x)) for name, x in arrays.items()
    }


def load(path: Target, **configs: Any) -> Any:
    """Opens what `paddle.save` wrote, or the weights of an exported model. It runs no code from the file."""
    _known(configs, "model_filename", "params_filename", "keep_name_table", "return_numpy", "safetensors")
    background.wait_for_writes(_resolve_target(path))
    if isinstance(path, io.BytesIO):
        return _read(path, "the buffer", configs)
    if not os.path.isfile(path):
        return _exported_weights(Path(path), configs)
    with open(path, "rb") as file:
        return _read(file, str(path), configs)
