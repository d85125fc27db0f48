"""`paddle.signal`, and the windows that it is used with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import COMPLEX, Array, as_dtype
from oarlock.ir.graph import Value
from oarlock.ir.guards import at_least, need, same
from oarlock.ops import fourier
from oarlock.ops.complexes import magnitude, real
from oarlock.ops.creation import full, iota
from oarlock.ops.indexing import take
from oarlock.ops.linalg import swap_last
from oarlock.ops.movement import concat, flip, narrow, pad_axis, strided_slice
from oarlock.ops.reductions import need_all
from oarlock.ops.reshaping import along, expand, reshape, transpose
from oarlock.ops.selection import index_add
from oarlock.paddle.api import Function, api, insist, public
from oarlock.paddle.missing import lazily
from oarlock.paddle.tensor.creation import of_array

__getattr__ = lazily(__name__)


def _places(length: Dim, frames: Dim, hop: int) -> Value:
    """[length, frames]"""
    return along(iota(length=length), 0, 2) + iota.bind(length=frames) * hop


def _reversed_axes(x: Value) -> Value:
    return transpose(x, range(x.ndim)[::-1])


def _need_hops(axis: int, *lengths: int) -> None:
    need(axis in (0, -1), "axis must be 0 or -1, got {}", axis)
    need(
        all(isinstance(n, int) and n > 0 for n in lengths),
        "lengths must be positive integers, got {}",
        lengths,
    )


@api
def frame(x: Value, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    _need_hops(axis, frame_length, hop_length)
    need(x.ndim > 0 and at_least(x.shape[axis], frame_length), "shape {} is shorter than a frame", x.shape)
    places = _places(frame_length, (x.shape[axis] - frame_length) // hop_length + 1, hop_length)
    return take.bind(x, places if axis else swap_last(places), axis=axis % x.ndim, wraps=False)


def _overlapped(x: Value, hop: int) -> Value:
    *batch, length, frames = x.shape
    places = reshape.to(_places(length, frames, hop), (length * frames,))
    silence = full((*batch, (frames - 1) * hop + length), 0, x.dtype)
    return index_add(silence, places, reshape.to(x, (*batch, places.size)), -1)


@api
def overlap_add(x: Value, hop_length: int, axis: int = -1) -> Value:
    _need_hops(axis, hop_length)
    need(x.ndim >= 2, "x must have at least 2 axes, got shape {}", x.shape)
    return _overlapped(x, hop_length) if axis else _reversed_axes(_overlapped(_reversed_axes(x), hop_length))


def _taper(window: Value | None, length: int, n_fft: int, x: Value) -> Value:
    """The window as a column, in the middle of `n_fft` rows."""
    insist(0 < length <= n_fft, "win_length must lie in [1, {}], got {}", n_fft, length)
    window = full([length], 1, real(x).dtype) if window is None else window
    insist(window.ndim == 1 and same(window.size, length), "the window must have shape [{}]", length)
    return along(pad_axis(window, 0, (n_fft - length) // 2, (n_fft - length + 1) // 2), 0, 2)


@api
def stft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Value:
    hop, last, margin = n_fft // 4 if hop_length is None else hop_length, x.ndim - 1, n_fft // 2 * center
    insist(x.ndim in (1, 2) and hop > 0, "x must have 1 or 2 axes, and hop_length be positive")
    insist(
        n_fft > 0 and at_least(x.shape[-1], n_fft), "n_fft must lie in [1, {}], got {}", x.shape[-1], n_fft
    )
    insist(pad_mode in ("constant", "reflect"), "pad_mode must be constant or reflect, got {!r}", pad_mode)
    if pad_mode == "constant":
        x = pad_axis(x, last, margin, margin)
    elif margin:
        before, after = (
            flip(narrow(x, last, start, margin), last) for start in (1, x.shape[-1] - margin - 1)
        )
        x = concat([before, x, after], last)
    frames = frame(x, n_fft, hop) * _taper(window, n_fft if win_length is None else win_length, n_fft, x)
    insist(not onesided or frames.dtype not in COMPLEX, "a complex signal's spectrum is not one-sided")
    half = frames.dtype not in COMPLEX if onesided is None else onesided
    return fourier.fft_r2c(frames, [-2], "ortho" if normalized else "backward", True, half)


@api
def istft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Value:
    hop, span = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    bins, norm = n_fft // 2 + 1 if onesided else n_fft, "ortho" if normalized else "backward"
    insist(x.ndim in (2, 3) and same(x.shape[-2], bins), "x must be {} bins by frames, got {}", bins, x.shape)
    insist(at_least(x.size, 1), "x must not be empty")
    insist(0 < hop <= span, "hop_length must lie in [1, {}], got {}", span, hop)
    insist(not (return_complex and onesided), "a complex signal's spectrum is not one-sided")
    taper = _taper(window, span, n_fft, x)
    insist(return_complex or taper.dtype not in COMPLEX, "a complex window needs return_complex")
    frames = (
        fourier.fft_c2c(x, [-2], norm, False)
        if return_complex
        else fourier.fft_c2r(x, [-2], norm, False, n_fft)
    )
    start = n_fft // 2 * center
    signal, weight = (
        strided_slice(whole, -1, start, whole.shape[-1] - start if length is None else start + length)
        for whole in (
            _overlapped(part, hop) for part in (frames * taper, expand(taper * taper, frames.shape[-2:]))
        )
    )
    need_all(magnitude(weight) >= 1e-11, "the windows leave gaps, so the signal cannot be recovered")
    return signal / weight


def _window(make: Callable[[int], Array], length: int, periodic: bool, dtype: object) -> Any:
    need(isinstance(length, int) and length >= 0, "window_length must be an integer from 0, got {}", length)
    values = make(length + periodic)[:length] if length > 1 else np.ones(length)
    return of_array(values.astype(as_dtype(dtype or "float32")))


def _plain(make: Callable[[int], Array]) -> Function:
    def window(
        window_length: int, periodic: bool = True, *, dtype: object = None, layout: None = None
    ) -> Any:
        return _window(make, window_length, periodic, dtype)

    return public(window)


hann_window, bartlett_window, blackman_window = map(_plain, (np.hanning, np.bartlett, np.blackman))


@public
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: object = None,
    layout: None = None,
) -> Any:
    return _window(lambda n: alpha - beta + 2 * beta * np.hanning(n), window_length, periodic, dtype)


@public
def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: object = None,
    layout: None = None,
) -> Any:
    return _window(lambda n: np.kaiser(n, beta), window_length, periodic, dtype)
