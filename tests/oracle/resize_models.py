"""Saves each `interpolate` case with real Paddle, and records its predictor's output. Usage: DIRECTORY"""

import pickle
import sys
from pathlib import Path

import paddle

from tests.oracle.predict import predict


def save_model(prefix, shape, dtype, options):
    with paddle.static.program_guard(program := paddle.static.Program(), paddle.static.Program()):
        x = paddle.static.data("x", shape, dtype)
        # The predictor rejects a PIR model that has no parameter.
        gain = paddle.create_parameter([1], dtype, default_initializer=paddle.nn.initializer.Constant(1))
        y, executor = paddle.nn.functional.interpolate(x, **options) * gain, paddle.static.Executor()
        executor.run(paddle.static.default_startup_program())
        paddle.static.save_inference_model(str(prefix), [x], [y], executor, program=program)


if __name__ == "__main__":
    paddle.enable_static()
    directory, outputs = Path(sys.argv[1]), {}
    suffix = ".json" if paddle.framework.in_pir_mode() else ".pdmodel"
    for name, (image, shape, options) in pickle.loads((directory / "cases").read_bytes()).items():
        save_model(directory / name, shape, image.dtype.name, options)
        [[outputs[name]]] = predict(directory / f"{name}{suffix}", [{"x": image}])
    (directory / "outputs").write_bytes(pickle.dumps(outputs))
