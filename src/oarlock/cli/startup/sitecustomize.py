"""`oarlock python` puts this folder first on PYTHONPATH, so that Python runs this file as it starts."""

import importlib.machinery
import importlib.util
import os
import sys

# A child process may be another installation of Python, which has no Oarlock and is left alone.
if importlib.util.find_spec("oarlock"):
    import oarlock

    oarlock.as_paddle()

# This file hides any other of its name, which must still run.
_elsewhere = [path for path in sys.path if os.path.abspath(path) != os.path.dirname(__file__)]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _elsewhere)
if _hidden and _hidden.loader:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules["sitecustomize"])
