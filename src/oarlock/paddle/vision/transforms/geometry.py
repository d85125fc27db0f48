"""3 x 3 matrices that take a point (x, y, 1) of a warped image back to the original."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.ir.dtypes import Array


def shift(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def undo_affine(
    center: Any, angle: float, translate: Any = (0, 0), scale: float = 1, shear: Any = (0, 0)
) -> Array:
    """Of a shear along x, one along y, a clockwise turn and a scale, all about the centre, and then a shift."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    along_x, along_y = np.tan(np.radians(shear))
    back = np.eye(3)
    back[:2, :2] = (
        np.array([[1, along_x], [0, 1]]) @ [[1, 0], [along_y, 1]] @ [[cos, sin], [-sin, cos]] / scale
    )
    return np.asarray(shift(*center) @ back @ shift(*-np.add(center, translate)))


def undo_perspective(startpoints: Any, endpoints: Any) -> Array:
    rows = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    solved = np.linalg.lstsq(np.array(rows, float), np.ravel(startpoints), rcond=None)[0]
    return np.append(solved, 1).reshape(3, 3)


def covering(matrix: Array, width: int, height: int) -> tuple[int, int]:
    """The width and height of the whole pixels that a mapped image touches."""
    corners = (matrix @ [[0, width, width, 0], [0, 0, height, height], [1] * 4])[:2].round(9)
    columns, rows = np.ceil(corners.max(1)) - np.floor(corners.min(1))
    return int(columns), int(rows)
