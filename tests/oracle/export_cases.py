"""Saves every case with real Paddle, with its answers. Usage: FORMAT FOLDER"""

import sys
import traceback
from pathlib import Path

import numpy as np
import paddle

from tests.oracle import legacy_api
from tests.oracle.cases import CASES, feeds


def export(name, prefix):
    function, inputs, _ = CASES[name]
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        xs = [
            paddle.static.data(
                f"x{index}", [-1 if isinstance(size, str) else size for size in spec.shape], spec.dtype
            )
            for index, spec in enumerate(inputs)
        ]
        results = function(paddle, *xs)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    results = list(results) if isinstance(results, list | tuple) else [results]
    paddle.static.save_inference_model(str(prefix), xs, results, executor, program=main)
    return map(np.array, executor.run(main, feeds(name), results, return_numpy=False))


def main(kind, folder):
    paddle.enable_static()
    if kind == "legacy":
        legacy_api.restore(paddle)
    for name in (name for name, case in CASES.items() if kind in case.formats):
        prefix = Path(folder, name)
        try:
            np.savez(f"{prefix}.npz", *export(name, prefix))
        except Exception:  # The case's own test reports it.
            Path(f"{prefix}.error").write_text(traceback.format_exc())


if __name__ == "__main__":
    main(*sys.argv[1:])
