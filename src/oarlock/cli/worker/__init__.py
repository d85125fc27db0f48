"""A script for other Pythons. It has a folder to itself, since a script's neighbours hide modules of their names."""
