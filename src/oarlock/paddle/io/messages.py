"""Pickled messages on a stream socket. Large arrays go from their own memory to their final memory."""

from __future__ import annotations

import pickle
import socket
from typing import Any

import numpy as np

from oarlock.ir.dtypes import Array

_OUT_OF_BAND_BYTES = 1 << 16
"""A smaller buffer is copied into the pickle, which costs less than a system call of its own."""


def encode_message(value: Any) -> list[bytes | memoryview]:
    """Returns the frame count, the frame sizes and the pickle as one item, then each out-of-band buffer."""
    buffers: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OUT_OF_BAND_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    payload = pickle.dumps(value, 5, buffer_callback=is_in_band)
    header = np.array([1 + len(buffers), len(payload), *map(len, buffers)], np.int64)
    return [header.tobytes() + payload, *buffers]


def send_message(connection: socket.socket, message: list[bytes | memoryview]) -> None:
    for buffer in message:
        connection.sendall(buffer)


def _receive_bytes(connection: socket.socket, byte_count: int) -> Array:
    buffer = np.empty(byte_count, np.uint8)
    remaining = buffer.data
    while remaining:
        # MSG_WAITALL acquires the GIL once for a frame, instead of once for each socket buffer.
        if not (received_count := connection.recv_into(remaining, 0, socket.MSG_WAITALL)):
            raise EOFError(f"the connection closed with {len(remaining)} of {byte_count} bytes unread")
        remaining = remaining[received_count:]
    return buffer


def receive_frames(connection: socket.socket) -> list[Array]:
    frame_count = _receive_bytes(connection, 8).view(np.int64).item()
    frame_sizes = _receive_bytes(connection, 8 * frame_count).view(np.int64).tolist()
    return [_receive_bytes(connection, frame_size) for frame_size in frame_sizes]


def decode_message(frames: list[Array]) -> Any:
    return pickle.loads(frames[0].data, buffers=[frame.data for frame in frames[1:]])
