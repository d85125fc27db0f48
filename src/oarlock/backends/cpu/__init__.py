"""The `cpu` place: graphs compiled to vectorised, threaded native code."""
