"""Kernels that any target can run. A module may register its own lowering with `lowers`."""
