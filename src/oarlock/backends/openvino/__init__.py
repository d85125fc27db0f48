"""The `openvino` place. Importing this package imports OpenVINO, without its telemetry."""

import importlib
import sys

from oarlock.errors import MissingPlaceError

_CONVERTER = "openvino.tools.ovc"

# OpenVINO imports its model converter if it can, and importing that reports to Intel.
try:
    sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
    importlib.import_module("openvino")
except ImportError:
    raise MissingPlaceError("the openvino place needs OpenVINO; install Oarlock's extra `openvino`") from None
finally:
    if sys.modules[_CONVERTER] is None:
        del sys.modules[_CONVERTER]
