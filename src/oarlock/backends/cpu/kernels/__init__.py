"""The CPU's kernels. Each is a frozen description that can build its own code for any target."""
