"""Models in services: under `oarlock exec`, as pickles, and from the hub."""

import hashlib
import http.server
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection

import numpy as np
import pytest

import oarlock
from benchmarks.workloads import paddle_files
from tests.conftest import DIGITS
from tests.graphs import noise
from tests.test_cli import MADE_UP, OARLOCK

pytestmark = pytest.mark.interpreter

IMAGE, LABEL = noise(2, 1, 8, 8), np.zeros((2, 1), np.int64)
SERVICE = """
import json, os
import numpy as np
from paddle import inference

predictor = inference.create_predictor(inference.Config(os.environ["MODEL"]))
inputs = list(np.load("inputs.npz").values())
predictor.run(inputs)  # So the threads exist before the workers are forked.

def app(environ, start_response):
    start_response("200 OK", [])
    return [json.dumps([os.getpid(), predictor.run(inputs)[0].numpy().tolist()]).encode()]
"""


def test_gunicorn_with_preload_and_two_workers(tmp_path):
    model, x = paddle_files("ocr_cls")[0], noise(5, 3, 48, 192)
    (tmp_path / "service.py").write_text(SERVICE)
    np.savez(tmp_path / "inputs.npz", x)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 2 --no-control-socket --bind fd://{listener.fileno()}"
        server = subprocess.Popen(
            [OARLOCK, "exec", "gunicorn", *options.split(), "service:app"],
            cwd=tmp_path,
            env={**os.environ, "MODEL": str(model)},
            pass_fds=[listener.fileno()],
        )
        connections = [HTTPConnection(*listener.getsockname(), timeout=120) for _ in range(2)]
    try:
        # Half a request keeps one worker waiting, so the other must answer the second connection.
        connections[0].connect()
        connections[0].sock.sendall(b"GET / HTTP/1.0\r\n")
        connections[1].request("GET", "/")
        answers = [json.load(connections[1].getresponse())]
        connections[0].sock.sendall(b"\r\n")
        answers.append(json.loads(connections[0].sock.makefile("rb").read().partition(b"\r\n\r\n")[2]))
    finally:
        for connection in connections:
            connection.close()
        server.terminate()
    assert server.wait(60) == 0 and len({server.pid, *(worker for worker, _ in answers)}) == 3
    for _, scores in answers:
        np.testing.assert_array_equal(np.float32(scores), oarlock.load(model)(x))


@pytest.mark.parametrize(
    ("arguments", "status", "shown"),
    [
        (["sh", "-c", 'echo "$1"; exit 9', "sh", "--help $HOME;"], 9, "--help $HOME;\n"),
        (["--", "python", "-c", "import paddle; print(paddle.__name__)"], 0, "oarlock.paddle\n"),
        (["sh", "-c", "kill -PIPE $$"], -signal.SIGPIPE, ""),
        (["no-such-command"], 127, ""),
        ([f"{DIGITS}.json"], 126, ""),
    ],
)
def test_exec_behaves_as_the_command_would(arguments, status, shown):
    done = subprocess.run([OARLOCK, "exec", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, shown) and "Traceback" not in done.stderr


def test_what_paddleocr_2_imports_as_it_starts():
    """benchmarks/clients.py runs the client itself."""
    script = """
import paddle.distributed, paddle.nn.functional
from paddle.io import BatchSampler, DataLoader, Dataset, DistributedBatchSampler, Sampler
from paddle.utils import try_import
from paddle.vision.transforms import ColorJitter, Compose
assert paddle.distributed.get_rank() == 0 and not paddle.is_compiled_with_cuda()
assert all(part.isdigit() for part in paddle.__version__.split("."))
"""
    subprocess.run([OARLOCK, "python", "-c", script], check=True)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_needs_no_file(tmp_path, protocol):
    for source, inputs in ((DIGITS, [IMAGE, LABEL]), (paddle_files("ocr_cls")[0], [noise(1, 3, 48, 64)])):
        model = oarlock.load(shutil.copytree(source.parent, tmp_path / "model"), threads=1)
        shutil.rmtree(tmp_path / "model")
        twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model, protocol)), protocol))
        assert (twin.threads, repr(twin)) == (1, repr(model))
        np.testing.assert_equal(twin(*inputs), model(*inputs))


def test_a_pickle_runs_in_another_process(digits):
    script = "import pickle, sys; m, x = pickle.load(sys.stdin.buffer); pickle.dump(m(*x), sys.stdout.buffer)"
    answer = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((digits, (IMAGE, LABEL)))
    )
    np.testing.assert_equal(pickle.loads(answer), digits(IMAGE, LABEL))


COMMIT = "a" * 40
SAVED = {suffix: DIGITS.with_suffix(suffix).read_bytes() for suffix in (".json", ".pdiparams")}
REPOSITORY = {
    **{
        f"{prefix}{suffix}": data for suffix, data in SAVED.items() for prefix in ("inference", "more/digits")
    },
    "config.json": b"{}",
    "model.safetensors": b"large",
}


class Hub(http.server.BaseHTTPRequestHandler):
    """As much of the hub as a download needs, with the one repository `owner/digits`."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        routes = {f"/owner/digits/resolve/{COMMIT}/{name}": data for name, data in REPOSITORY.items()}
        tree = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in REPOSITORY.items()
        ]
        about = {
            "id": "owner/digits",
            "sha": COMMIT,
            "siblings": [{"rfilename": name} for name in REPOSITORY],
        }
        for route, answer in ((f"tree/{COMMIT}", tree), ("revision/main", about), ("revision/v2", about)):
            routes[f"/api/models/owner/digits/{route}"] = json.dumps(answer).encode()
        body = routes.get(path, b"")
        self.send_response(200 if path in routes else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        if path not in routes:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path):
    """Runs `oarlock run` on a name, with a stand-in for the hub and an empty cache."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        environment = {name: text for name, text in os.environ.items() if not name.startswith("HF_")}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }

        def run(name, **more):
            arguments = [OARLOCK, "run", f"hf://{name}", *MADE_UP]
            return subprocess.run(
                arguments, env=environment | more, capture_output=True, text=True, timeout=120
            )

        run.asked = server.asked
        yield run
        server.shutdown()


def test_a_model_by_name_is_fetched_and_kept(hub):
    assert "float32[3, 10]" in hub("owner/digits").stdout
    assert not any("safetensors" in path for path in hub.asked)
    hub.asked.clear()
    assert "float32[3, 10]" in hub("owner/digits", HF_HUB_OFFLINE="1").stdout and not hub.asked


def test_a_revision_and_a_folder(hub):
    assert "float32[3, 10]" in hub("owner/digits@v2/more").stdout
    assert "/api/models/owner/digits/revision/v2" in hub.asked and not any(
        "inference" in x for x in hub.asked
    )


@pytest.mark.parametrize(
    ("name", "message"), [("owner/other", "cannot be fetched"), ("digits", "OWNER/NAME")]
)
def test_a_wrong_name(hub, name, message):
    done = hub(name)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr
