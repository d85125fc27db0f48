"""A restricted unpickler, and the constructors of the types that a checkpoint may hold."""
