"""Real Paddle on the zoo's models. Usage: python -m benchmarks.zoo_paddle answer|time SECONDS THREADS NAME...

`answer` saves its outputs with oneDNN off. `time` prints, for each model, the seconds of a call with oneDNN on and off.
"""

import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from paddle import inference

from benchmarks.zoo_models import FOLDER, MODELS, median_seconds

SELECTING = ("1.topk", "1.multiclass_nms3", "1.matrix_nms", "1.while")


def reads(op):
    inner = (op for region in op.get("regions", ()) for block in region["blocks"] for op in block["ops"])
    return {value["%"] for value in op.get("I", ())}.union(*map(reads, inner))


def cut_before_selection(name):
    """Saves a detector that ends with what its first top-k, NMS or loop over images needs."""
    document = json.loads((FOLDER / f"{name}.json").read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    end = next(at for at, op in enumerate(ops) if op["#"] in SELECTING)
    needed, computed, fetched = set().union(*map(reads, ops[end:])), set(), []
    for op in ops[:end]:
        if op["#"] == "1.conv2d" or reads(op) & computed:
            floats = [value for value in op["O"] if "0.t_f32" in str(value["TT"])]
            computed |= {value["%"] for value in floats}
            fetched += [
                value for value in floats if value["%"] in needed and value["TT"]["#"] == "0.t_dtensor"
            ]
    template = ops[-1]
    del ops[end:]
    for column, value in enumerate(fetched):
        attrs = {"name": {"#": "0.a_str", "D": f"raw{column}"}, "col": {"#": "0.a_i32", "D": column}}
        ops.append(
            template
            | {"A": [{"N": key, "AT": attr} for key, attr in attrs.items()], "I": [{"%": value["%"]}]}
            | {"O": [value | {"%": 1_000_000 + column}]}
        )
    (FOLDER / f"{name}.raw.json").write_text(json.dumps(document))
    (link := FOLDER / f"{name}.raw.pdiparams").unlink(missing_ok=True)
    link.symlink_to(f"{name}.pdiparams")


def runner(prefix, feeds, threads, onednn):
    config = inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    config.enable_mkldnn() if onednn else config.disable_mkldnn()
    predictor = inference.create_predictor(config)

    def run():
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(feeds[name])
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run


def answer(name, threads):
    if MODELS[name].detects:
        cut_before_selection(name)
    for form in reversed(MODELS[name].forms(name)):
        np.savez(FOLDER / f"{form}.npz", *runner(FOLDER / form, MODELS[name].inputs(), threads, False)())


def timed(name, seconds, threads, onednn):
    return median_seconds(runner(FOLDER / name, MODELS[name].inputs(), threads, onednn), seconds)


def apart(function, *arguments):
    """In a child process, since oneDNN crashes on some models. Gives the result or the exception."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        future = child.submit(function, *arguments)
        return future.exception() or future.result()


def main(action, seconds, threads, *names):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Paddle prints what it likes.
    for name in names:
        if action == "answer":
            answer(name, int(threads))
        else:
            times = [apart(timed, name, float(seconds), int(threads), onednn) for onednn in (True, False)]
            print(json.dumps([time if isinstance(time, float) else None for time in times]), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
