"""Answers from real Paddle's predictor, with oneDNN off. Usage: PROGRAM INPUTS.npz ANSWERS.npz"""

import sys
from pathlib import Path

import numpy as np
from paddle import inference


def predict(program, requests):
    weights = Path(program).with_suffix(".pdiparams")
    weights.touch()
    config = inference.Config(str(program), str(weights))
    config.disable_mkldnn()
    config.disable_glog_info()
    config.switch_ir_optim(False)
    predictor, answers = inference.create_predictor(config), []
    for feeds in requests:
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(feeds[name])
        predictor.run()
        answers.append(
            [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
        )
    return answers


if __name__ == "__main__":
    program, inputs, outputs = sys.argv[1:]
    np.savez(
        outputs, *(answer for (answer,) in predict(program, [{"x": x} for x in np.load(inputs).values()]))
    )
