"""Reads a drawn page with each real OCR client, on Oarlock and on Paddle, and compares the text and the time.

Usage: python -m benchmarks.clients [--calls N] [READER...], in the environment that has the peers.

Each client gets an environment of its own under build/clients, with no Paddle in it. The runs on Paddle borrow this
environment's, so both sides have the same client, NumPy and OpenCV.
"""

import argparse
import functools
import itertools
import json
import pickle
import statistics
import subprocess
import sys
import sysconfig
import venv

from benchmarks import engines
from benchmarks.workloads import ROOT, agrees, disagreement, run_quietly

HOME = ROOT / "build" / "clients"
MODELS = HOME / "models"
CLIENTS = {
    "paddleocr3": ["paddleocr==3.8.*"],
    "paddleocr2": ["paddleocr==2.10.0", "setuptools"],
    "rapidocr3": ["rapidocr==3.10.*"],
}
FIVE = "paddleocr3_five"


@functools.cache
def python_with(client):
    python = HOME / client / "bin" / "python"
    if not python.exists():
        venv.create(HOME / client, symlinks=True)
    run_quietly(sys.executable, "-m", "pip", "--python", python, "install", "-e", ROOT, *CLIENTS[client])
    run_quietly(python, "-c", "import importlib.util as u; assert not u.find_spec('paddle')")
    return python


def read(launcher, reader, calls, *options):
    shown = run_quietly(*launcher, "-m", "benchmarks.client_readers", reader, MODELS, calls, *options)
    return json.loads(shown.splitlines()[-1])


def read_on_paddle(python, reader, calls):
    """With the client's defaults, or with oneDNN off where Paddle fails with it."""
    arguments = [python], reader, calls, "--paddle-from", sysconfig.get_path("purelib")
    try:
        return read(*arguments), "defaults"
    except RuntimeError as error:
        print(f"{reader} fails on Paddle with its defaults: {str(error).strip()[-200:]}", file=sys.stderr)
        return read(*arguments, "--no-onednn"), "oneDNN off"


def compare(python, reader, calls):
    launcher = [python, "-m", "oarlock", "python"]
    ours, (theirs, settings) = read(launcher, reader, calls), read_on_paddle(python, reader, calls)
    assert (ours["paddle"], theirs["paddle"]) == ("oarlock.paddle", "paddle")
    same = sum(a == b for a, b in zip(ours["text"], theirs["text"], strict=False))
    mine, other = (statistics.median(side["seconds"][1:]) for side in (ours, theirs))
    print(
        f"{reader}: {same} of {len(theirs['text'])} lines are the same; "
        f"Oarlock {mine:.3f} s, Paddle ({settings}) {other:.3f} s, {other / mine:.2f}x",
        flush=True,
    )
    return ours["text"] == theirs["text"] != []


def compare_models(python):
    """Gives Paddle the very input that each model of the default pipeline got on Oarlock."""
    record = HOME / "record.pickle"
    read([python, "-m", "oarlock", "python"], FIVE, 1, "--record", record)
    matches = []
    for program, (fed, ours) in pickle.loads(record.read_bytes()).items():
        files = program, program.removesuffix("json") + "pdiparams"
        expected = engines.paddle_plain(files, 1, fed.shape)(fed)
        matches.append(agrees(ours, expected))
        whole, worst = disagreement(ours, expected)
        print(f"  {program.split('/')[-2]} {list(fed.shape)}: error {whole:.1e}, worst element {worst:.1e}")
    return matches == [True] * 5


def import_orders():
    """PyTorch, OpenCV and Oarlock each compute something, whichever comes first."""
    steps = {
        "torch": "import torch; assert torch.ones(256, 256).mm(torch.ones(256, 256)).mean() == 256",
        "cv2": "import cv2, numpy; assert cv2.blur(numpy.ones((900, 900), 'f'), (5, 5)).mean() == 1",
        "paddle": "import paddle; x = paddle.ones([256, 256]); assert float((x @ x).mean()) == 256",
    }
    scripts = ["\n".join(order * 2) for order in itertools.permutations(steps.values())]
    fine = [
        not subprocess.call([sys.executable, "-m", "oarlock", "python", "-c", script]) for script in scripts
    ]
    print(f"{', '.join(steps)}: {sum(fine)} of {len(fine)} orders of import work")
    return all(fine)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", metavar="READER", default=[*CLIENTS, FIVE, "imports"])
    parser.add_argument(
        "--calls", type=int, default=3, help="timed, after one that is not (the five models get one)"
    )
    options = parser.parse_args()
    run_quietly(sys.executable, "-m", "benchmarks.client_models", MODELS)
    passed = []
    for reader in options.readers:
        if reader == "imports":
            passed.append(import_orders())
            continue
        python = python_with(reader.partition("_")[0])
        if reader == FIVE:
            # PaddleX truncates the unwarped page to bytes, so the last bit decides between 254 and 255, and a
            # random recogniser's text changes with that. These five are therefore judged model by model.
            compare(python, reader, 2)
            passed.append(compare_models(python))
        else:
            passed.append(compare(python, reader, 1 + options.calls))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
