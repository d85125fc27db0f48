"""`paddle.pir`: Oarlock's one kind of static program, under PIR's names."""

from oarlock.paddle.base import framework as core
from oarlock.paddle.missing import lazily
from oarlock.paddle.static import Program
from oarlock.paddle.tensor.variables import Variable as Value

__all__ = ["Program", "Value", "core"]
__getattr__ = lazily(__name__)
