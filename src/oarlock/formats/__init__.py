"""Paddle's files, read into programs that trace to one kind of graph."""
