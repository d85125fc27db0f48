"""`paddle.jit`."""

from oarlock.paddle.jit.api import (
    ignore_module,
    not_to_static,
    save,
    set_code_level,
    set_verbosity,
    to_static,
)
from oarlock.paddle.jit.functions import enable_to_static
from oarlock.paddle.jit.translated_layer import TranslatedLayer, load
from oarlock.paddle.missing import lazily

__all__ = [
    "TranslatedLayer",
    "enable_to_static",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_code_level",
    "set_verbosity",
    "to_static",
]
__getattr__ = lazily(__name__)
