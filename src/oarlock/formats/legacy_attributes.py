"""Completes and validates a legacy operator's attributes against Paddle's definition of the operator.

`legacy_schema.json` holds each operator's attributes with their defaults (null where there is none), as Paddle 3.3.1
reports them. `tests/oracle/legacy_schema.py` generates it. Paddle's CPU kernels cannot read an attribute outside
that definition, so quantization statistics, oneDNN settings and attributes of removed features are accepted.
"""

from __future__ import annotations

import json
from collections.abc import Container, Mapping
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

EXECUTION_HINTS = frozenset(
    {"force_cpu", "place_type", "use_cudnn", "use_mkldnn", "use_quantizer", "mkldnn_data_type"}
)
"""They select a device or a library, for any operator."""

INERT_ATTRIBUTES = {
    name: attributes.split()
    for names, attributes in {
        # They restate what the inputs or other attributes determine.
        "cast reduce_sum": "in_dtype",
        "slice strided_slice": "infer_flags",
        "set_value": "dtype",
        "unstack": "num",
        "unpool": "ksize strides paddings unpooling_type data_format",
        "unpool3d": "ksize strides paddings data_format",
        # Paddle's CPU kernels do not read them.
        "reduce_mean reduce_prod reduce_max reduce_min": "in_dtype out_dtype",
        "reduce_any reduce_all frobenius_norm": "in_dtype out_dtype",
        "hard_swish": "threshold scale offset",
        "matmul": "Scale_x Scale_y Scale_out force_fp32_output",
        "one_hot_v2": "allow_out_of_range",
        "p_norm": "epsilon",
        "quantize_linear dequantize_linear": "bit_length qmin",
        "softmax_with_cross_entropy": "numeric_stable_mode",
        "fractional_max_pool2d fractional_max_pool3d": "return_mask",
        # The result is always stable, or sorted, which also satisfies the other value.
        "argsort": "stable",
        "top_k_v2": "sorted",
        # They apply only in modes that the operator refuses: training, or a nonzero diag_num.
        "fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max": "moving_rate",
        "moving_average_abs_max_scale": "moving_rate",
        "rnn": "seed input_size hidden_size",
        "uniform_random": "diag_step diag_val",
        # It limits the length of the error message.
        "assert": "summarize",
    }.items()
    for name in names.split()
}
"""For each operator, the attributes that Paddle defines and that cannot change a result."""

_REMOVED_ATTRIBUTES = {"flip": "dims", "roll": "dims"}
"""Old files name the axes with these. Paddle no longer reads them, so it computes another result."""

_LAYOUT_CONVERTING = ("transpose", "transpose2", "softmax")
"""With data_format="NHWC", Paddle's executor permutes their input before the kernel runs."""

_SUCCESSORS = {
    "flatten": "flatten2",
    "squeeze": "squeeze2",
    "unsqueeze": "unsqueeze2",
    "sync_batch_norm": "batch_norm",
}
"""Operators that Paddle's CPU build does not define, and the operators with the same attributes."""


@cache
def load_schema() -> dict[str, dict[str, Any]]:
    schema: dict[str, dict[str, Any]] = json.loads(
        resources.files("oarlock.formats").joinpath("legacy_schema.json").read_bytes()
    )
    return schema | {name: schema[successor] for name, successor in _SUCCESSORS.items()}


def fill_defaults(name: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Adds Paddle's default for each attribute that is omitted or None."""
    items = [*load_schema().get(name, {}).items(), *attributes.items()]
    return {key: value for key, value in items if value is not None}


def find_unsupported(name: str, attributes: Mapping[str, Any], implemented: Container[str]) -> list[str]:
    """The attributes outside `implemented` whose values could change the result."""
    defaults, inert = load_schema().get(name, {}), INERT_ATTRIBUTES.get(name, ())

    def changes_result(key: str, value: Any) -> bool:
        if key.startswith("fuse") or key == _REMOVED_ATTRIBUTES.get(name):
            # A float, such as fuse_alpha, only parameterizes a fusion that another attribute enables.
            return bool(value) and type(value) is not float
        if key == "data_format" and name in _LAYOUT_CONVERTING:
            return bool(value == "NHWC")
        if key not in defaults or key in inert or key in EXECUTION_HINTS:
            return False
        return not np.array_equal(value, defaults[key])

    return [key for key, value in attributes.items() if key not in implemented and changes_result(key, value)]
