"""Constructors for NumPy's arrays, dtypes and random generators, as NumPy 1 and 2 pickle them.

NumPy's own `__setstate__` methods trust flags, sizes and indices, so these use its public constructors.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.errors import ModelError
from oarlock.formats.pickles.unpickler import Deferred, Global, Mutable, check_type, raise_forbidden_global
from oarlock.ir.dtypes import Array, DType

_ALIGNED_STRUCT_FLAG = 0x80
_SWAPPED_ORDER = ">" if np.little_endian else "<"
_BIT_GENERATORS = {
    "MT19937": "_mt19937",
    "PCG64": "_pcg64",
    "PCG64DXSM": "_pcg64",
    "Philox": "_philox",
    "SFC64": "_sfc64",
}


def _create_dtype(code: Any, state: tuple[Any, ...]) -> DType:
    byte_order, subarray, names, fields, item_size = state[1:6]
    dtype: DType
    if subarray is not None:
        dtype = np.dtype((_check_dtype(subarray[0]), subarray[1]))
    elif names is not None:
        formats, offsets = (
            [_check_dtype(fields[name][0]) for name in names],
            [fields[name][1] for name in names],
        )
        titles = [(*fields[name], None)[2] for name in names]
        dtype = np.dtype(
            {"names": names, "formats": formats, "offsets": offsets, "titles": titles, "itemsize": item_size},
            align=bool(state[7] & _ALIGNED_STRUCT_FLAG),
        )
    else:
        if code in ("M8", "m8"):
            unit, step = state[8][1][:2]
            code = f"{code}[{step}{unit if type(unit) is str else unit.decode()}]".replace("[1generic]", "")
        if type(code) is not type and not re.fullmatch(r"[biufcmMOSUV]\d+(\[\w+\])?", code):
            raise ModelError(f"it holds an array of the unsupported dtype {code!r:.80}")
        dtype = np.dtype(code)
        if byte_order == _SWAPPED_ORDER:
            dtype = dtype.newbyteorder("S")
    if dtype.hasobject and dtype.kind != "O":
        raise ModelError("it holds a structured dtype with Python objects, which is not supported")
    return dtype


def _check_dtype(value: Any) -> DType:
    if not isinstance(value, np.dtype):
        raise TypeError(f"expected a dtype, got {type(value).__name__}")
    return value


def _create_array(data: Any, dtype: Any, shape: Any = (), order: Any = "C", axis_order: Any = None) -> Array:
    """Returns a writable C-contiguous copy in native byte order."""
    element_count = math.prod(check_type(size, int) for size in shape)
    if _check_dtype(dtype).hasobject:
        # The list is in C order for every layout.
        return np.fromiter(check_type(data, list), object, len(data)).reshape(shape)
    # Python 2 wrote bytes as text.
    buffer = data.encode("latin1") if type(data) is str else check_type(data, bytes, bytearray)
    if len(buffer) != element_count * dtype.itemsize or (element_count > 1 and not dtype.itemsize):
        raise ValueError(f"an array of shape {shape} and dtype {dtype} has {len(buffer)} bytes")
    array: Array = np.ndarray(shape, dtype, buffer, order="F" if order == "F" else "C")
    if order == "K" and axis_order is not None:
        array = array.transpose(axis_order)
    return array.copy() if dtype.isnative else array.astype(dtype.newbyteorder("="), order="C")


def _reconstruct_array(array_class: Global, *placeholders: Any) -> Deferred:
    if check_type(array_class, Global).name not in ("numpy.ndarray", "numpy.memmap"):
        raise_forbidden_global(array_class.name)
    return Deferred(lambda state: _create_array(state[-1], state[-3], state[-4], "F" if state[-2] else "C"))


def _set_random_state(generator: Any, state: Any) -> None:
    """NumPy 2 pairs a bit generator's state with its seed sequence, which `spawn` uses."""
    state, seed_sequence = state if type(state) is tuple else (state, None)
    for position, limit in (state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4):
        if not 0 <= check_type(position, int) <= limit:
            raise ValueError(f"a random state's position must be in [0, {limit}], got {position}")
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        if seed_sequence is not None:
            generator.__init__(check_type(seed_sequence, np.random.SeedSequence))
        generator.state = state


def _get_bit_generator(source: Any) -> Any:
    """`source` is a name in NumPy 1, and a class or an instance in NumPy 2."""
    if isinstance(source, np.random.BitGenerator):
        return source
    name = source.name.rpartition(".")[2] if type(source) is Global else check_type(source, str)
    return getattr(np.random, name)() if name in _BIT_GENERATORS else raise_forbidden_global(name)


def _make_random_constructor(wrap: Callable[[Any], Any]) -> Callable[..., Mutable]:
    return lambda source="MT19937", constructor=None: Mutable(
        wrap(_get_bit_generator(source)), _set_random_state
    )


def _create_seed_sequence(state: tuple[Any, ...]) -> Any:
    entropy, child_count, pool, _, spawn_key = state[:5]
    return np.random.SeedSequence(
        check_type(entropy, int, list, tuple, np.ndarray, *SCALAR_TYPES),
        spawn_key=check_type(spawn_key, tuple),
        pool_size=len(check_type(pool, np.ndarray)),
        n_children_spawned=child_count,
    )


def get_ml_dtypes_scalar_type(name: str) -> type:
    """`ml_dtypes` can take half a second to import, so only a file that names one of its types imports it."""
    import ml_dtypes

    value = vars(ml_dtypes).get(name)
    if isinstance(value, type) and issubclass(value, np.generic):
        return value
    raise_forbidden_global(f"ml_dtypes.{name}")


SCALAR_TYPES: set[type] = {np.dtype(code).type for code in np.typecodes["All"]}
CONSTANTS: dict[str, Any] = {
    **{f"{cls.__module__}.{cls.__name__}": cls for cls in SCALAR_TYPES},
    **dict.fromkeys(["numpy.bool", "numpy.bool_"], np.bool_),
}
CONSTRUCTORS: dict[str, Callable[..., Any] | None] = {
    "numpy.dtype": lambda code, *flags: Deferred(lambda state: _create_dtype(code, state)),
    "numpy._core.multiarray._reconstruct": _reconstruct_array,
    "numpy._core.multiarray.scalar": lambda dtype, data: _create_array(data, dtype)[()],
    "numpy._core.numeric._frombuffer": _create_array,
    "numpy.random._pickle.__bit_generator_ctor": _make_random_constructor(lambda bits: bits),
    "numpy.random._pickle.__generator_ctor": _make_random_constructor(lambda bits: np.random.Generator(bits)),
    "numpy.random._pickle.__randomstate_ctor": _make_random_constructor(
        lambda bits: np.random.RandomState(bits)
    ),
    "numpy.random.bit_generator.__pyx_unpickle_SeedSequence": lambda cls, checksum, state: (
        Deferred(_create_seed_sequence) if state is None else _create_seed_sequence(state)
    ),
    # These occur only as arguments.
    **dict.fromkeys(["numpy.memmap", "numpy.ndarray", "numpy.random.bit_generator.SeedSequence"]),
    **dict.fromkeys(f"numpy.random.{module}.{name}" for name, module in _BIT_GENERATORS.items()),
}
MODULE_ALIASES = {f"numpy.core.{name}": f"numpy._core.{name}" for name in ("multiarray", "numeric")}
