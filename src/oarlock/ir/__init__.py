"""Types, symbolic sizes and the graph."""
