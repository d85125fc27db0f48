"""A typed builder for kernels, and the way from it to running native code."""
