"""Saves each snippet of a table as a model, with its feeds. A matrix's first size is left open. Usage: FOLDER"""

import pickle
import sys
import traceback
from pathlib import Path

import paddle

from tests import parity


def export(snippet, prefix):
    with paddle.static.program_guard(program := paddle.static.Program(), paddle.static.Program()):
        inputs = parity.Inputs(paddle, static=True, gradients=False, open_rows=True)
        results = parity.evaluated(snippet, inputs)
        paddle.static.save_inference_model(
            str(prefix),
            inputs.variables,
            list(results) if isinstance(results, list | tuple) else [results],
            paddle.static.Executor(),
            program=program,
        )
    return inputs.feeds


if __name__ == "__main__":
    paddle.enable_static()
    folder, feeds = Path(sys.argv[1]), []
    for index, snippet in enumerate(pickle.loads((folder / "snippets").read_bytes())):
        try:
            feeds.append(export(snippet, folder / f"model{index}"))
        except Exception:  # The snippet's own test reports it.
            feeds.append(traceback.format_exc()[-800:])
    (folder / "feeds").write_bytes(pickle.dumps(feeds))
