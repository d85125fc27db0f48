"""Runs programs: checks the inputs and picks the compiled form that fits them."""
