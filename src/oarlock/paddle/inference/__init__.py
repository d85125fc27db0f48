"""`paddle.inference`."""

from oarlock.paddle import version
from oarlock.paddle.inference.config import Config, PlaceType, PrecisionType
from oarlock.paddle.inference.predictor import (
    DataType,
    Predictor,
    PredictorPool,
    Tensor,
    create_predictor,
    get_num_bytes_of_data_type,
)

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]


def get_version() -> str:
    return f"version: {version.full_version}\n"
