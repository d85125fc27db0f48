"""A model compiled ahead of time, as a library for C."""
