"""`paddle.base.dygraph`."""

from oarlock.paddle.autograd import grad, no_grad
from oarlock.paddle.base.dygraph.base import guard, to_variable
from oarlock.paddle.modes import disable_static as enable_dygraph
from oarlock.paddle.modes import enable_static as disable_dygraph
from oarlock.paddle.modes import in_dynamic_mode as enabled

__all__ = ["disable_dygraph", "enable_dygraph", "enabled", "grad", "guard", "no_grad", "to_variable"]
