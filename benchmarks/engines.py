"""One engine on one model, in a process of its own, driven line by line by the race.

Usage: python -m benchmarks.engines ENGINE THREADS INPUTS.npz ANSWER.npy MODEL_FILE...
"""

import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def _through_predictor(inference, files, threads, onednn=True):
    config = inference.Config(*files)
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    config.enable_mkldnn() if onednn else config.disable_mkldnn()
    predictor = inference.create_predictor(config)
    feed = predictor.get_input_handle(predictor.get_input_names()[0])
    fetch = predictor.get_output_handle(predictor.get_output_names()[0])

    def run(x):
        feed.copy_from_cpu(x)
        predictor.run()
        return fetch.copy_to_cpu()

    return run


def oarlock_load(files, threads, shape):
    import oarlock

    return oarlock.load(files[0], threads=threads)


def oarlock_predictor(files, threads, shape):
    from oarlock.paddle import inference

    return _through_predictor(inference, files, threads)


def on_openvino(files, threads, shape):
    import oarlock

    return oarlock.load(files[0], "openvino", threads)


def on_xpu(files, threads, shape):
    import oarlock

    return oarlock.load(files[0], "xpu")


def on_gpu(files, threads, shape):
    import oarlock

    return oarlock.load(files[0], "gpu")


def as_library(files, threads, shape):
    from benchmarks.c_library import CLibrary
    from oarlock.cli.main import main
    from oarlock.codegen.target import X86_LEVELS, current

    level = X86_LEVELS[current().level][0] if current().is_x86 else "aarch64-linux-gnu"
    with tempfile.TemporaryDirectory() as folder:
        main(["build", files[0], "--target", level, "-o", folder], standalone_mode=False)
        library = CLibrary(Path(folder), ["float32"], threads)
    return lambda x: library(x)[0]


def paddle_onednn(files, threads, shape):
    from paddle import inference

    return _through_predictor(inference, files, threads)


def paddle_plain(files, threads, shape):
    from paddle import inference

    return _through_predictor(inference, files, threads, onednn=False)


def onnxruntime(files, threads, shape):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(files[0], options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def openvino(files, threads, shape):
    os.environ["CI"] = "true"  # Or importing it sends telemetry.
    import openvino

    core = openvino.Core()
    model = core.read_model(files[0])
    model.reshape(shape)
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]


def main(engine, threads, inputs_file, answer_file, *files):
    """Answers once, then for each line of input prints the median seconds per call over that many seconds."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Engines print what they like.
    inputs = list(np.load(inputs_file).values())
    shape = [
        sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*(x.shape for x in inputs), strict=True)
    ]
    run = globals()[engine](files, int(threads), shape)
    answer = run(inputs[0])
    print("answered", file=replies)
    np.save(answer_file, answer)
    stream = itertools.cycle(inputs)
    for line in sys.stdin:
        times, end = [], time.perf_counter() + float(line)
        while time.perf_counter() < end or len(times) < (3 if len(inputs) == 1 else 1):
            start = time.perf_counter()
            for x in itertools.islice(stream, len(inputs)):
                run(x)
            times.append((time.perf_counter() - start) / len(inputs))
        print(statistics.median(times), file=replies)
    with open("/proc/self/status") as status:
        print(next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) << 10, file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
