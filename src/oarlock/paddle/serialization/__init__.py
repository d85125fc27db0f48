"""The parts of `paddle.save` and `paddle.load`."""
