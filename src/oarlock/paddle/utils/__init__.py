"""`paddle.utils`."""

from oarlock.paddle.missing import lazily
from oarlock.paddle.utils.environment import deprecated, require_version, run_check, try_import
from oarlock.paddle.utils.layers_utils import (
    assert_same_structure,
    convert_to_list,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
)

__all__ = [
    "assert_same_structure", "convert_to_list", "deprecated", "flatten", "is_sequence", "map_structure",
    "pack_sequence_as", "require_version", "run_check", "try_import",
]  # fmt: skip
__getattr__ = lazily(__name__)
