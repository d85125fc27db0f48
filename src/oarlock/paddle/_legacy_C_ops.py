"""Operators with their inputs in order, and then each attribute's legacy name followed by its value."""

from __future__ import annotations

from typing import Any

from oarlock.errors import InputError
from oarlock.ops.spelling import LEGACY
from oarlock.paddle.api import Function, api
from oarlock.paddle.missing import lazily


def _operator(name: str) -> Function:
    entry, spelling = LEGACY[name]
    parameters = {source: parameter for parameter, sources in spelling.sources.items() for source in sources}

    def call(*arguments: Any) -> Any:
        first = next((at for at, item in enumerate(arguments) if isinstance(item, str)), len(arguments))
        if (len(arguments) - first) % 2:
            raise InputError(f"{name}: each attribute's name must be followed by its value")
        pairs = zip(arguments[first::2], arguments[first + 1 :: 2], strict=True)
        return api(entry.function)(
            *arguments[:first], **{parameters.get(key, key): item for key, item in pairs}
        )

    return call


anchor_generator, argsort, box_coder, generate_proposals_v2, matrix_nms, multiclass_nms3 = map(
    _operator,
    ("anchor_generator", "argsort", "box_coder", "generate_proposals_v2", "matrix_nms", "multiclass_nms3"),
)


def distribute_fpn_proposals(
    rois: Any, rois_num: Any, levels: int, counted_levels: int, *attributes: Any
) -> Any:
    """The two numbers say how long the lists of results are, which the attributes say too."""
    by_level, counts, restore = _operator("distribute_fpn_proposals")(rois, rois_num, *attributes)
    return by_level, restore, counts


__getattr__ = lazily(__name__)
