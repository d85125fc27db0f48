"""Runs each FOLDER/N/model in real Paddle's predictor, with and without its rewrites. Usage: FOLDER

Beside each it finds `feeds`, and leaves `answers`: a list of outputs for each way, or what went wrong.
"""

import os
import pickle
import sys
from pathlib import Path

import paddle
from paddle import inference


def predicted(folder, rewritten):
    config = inference.Config(str(folder / "model.json"), str(folder / "model.pdiparams"))
    config.disable_mkldnn()
    config.disable_glog_info()
    config.switch_ir_optim(rewritten)
    predictor, feeds = inference.create_predictor(config), pickle.loads((folder / "feeds").read_bytes())
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(feeds[name])
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def serve(folders):
    """A child does the work, and another takes over if a model kills it."""
    while waiting := [folder for folder in folders if not (folder / "answers").exists()]:
        if os.fork():
            os.wait()
            continue
        for folder in waiting:
            (folder / "answers").write_bytes(pickle.dumps("it crashed"))
            try:
                answers = [predicted(folder, rewritten) for rewritten in (False, True)]
            except Exception as error:
                answers = str(error)[-800:]
            (folder / "answers").write_bytes(pickle.dumps(answers))
        os._exit(0)


if __name__ == "__main__":
    paddle.disable_signal_handler()
    serve(sorted(file.parent for file in Path(sys.argv[1]).glob("*/feeds")))
