"""`paddle.utils.dlpack`."""

from oarlock.paddle.tensor.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
