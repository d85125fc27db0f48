"""Float32 work does not import the libraries that are slow to load."""

import subprocess
import sys

from tests.conftest import DIGITS

SCRIPT = """
import sys
import numpy as np
import oarlock
from oarlock import paddle

oarlock.load(sys.argv[1])(np.ones((1, 1, 8, 8), "float32"), np.int64([[0]]))
layer = paddle.jit.to_static(paddle.nn.Linear(2, 2))
layer(paddle.ones([2])).sum().backward()
paddle.save(layer.state_dict(), "state.pdparams")
layer.set_state_dict(paddle.load("state.pdparams"))
print(*sys.modules)
"""


def test_float32_program_imports_no_optional_library(tmp_path):
    modules = subprocess.check_output([sys.executable, "-c", SCRIPT, DIGITS], cwd=tmp_path, text=True).split()
    assert "oarlock.codegen.jit" in modules
    assert not {"ml_dtypes", "opt_einsum", "openvino", "pyopencl", "cuda"} & set(modules)
