"""One predictor that several threads call."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import inference

INPUT_NAMES = ("left", "right")
OUTPUT_NAMES = ("fetch_name_0", "fetch_name_1")
THREAD_COUNT = 3


def compute_outputs(left, right):
    return left * 1000 + right, left - right


class ReferencePredictor:
    """Paddle's behavior: one set of inputs and one set of outputs."""

    def __init__(self):
        self.values = {}

    def call(self, method, name=None, value=None):
        if method == "feed":
            self.values[name] = value
        if method == "run_list":
            self.values.update(zip(INPUT_NAMES, value, strict=True))
        if method in ("run", "run_list"):
            outputs = compute_outputs(*map(self.values.get, INPUT_NAMES))
            self.values.update(zip(OUTPUT_NAMES, outputs, strict=True))
        return self.values[name] if method == "read" else None


def call_predictor(predictor, method, name=None, value=None):
    if method == "feed":
        predictor.get_input_handle(name).copy_from_cpu(np.int64([value]))
    elif method == "run":
        predictor.run()
    elif method == "run_list":
        predictor.run([paddle.to_tensor([item]) for item in value])
    else:
        handle = (predictor.get_input_handle if name in INPUT_NAMES else predictor.get_output_handle)(name)
        assert handle.shape() == [1]
        return handle.copy_to_cpu().item()
    return None


@pytest.fixture(scope="module")
def root_predictor(tmp_path_factory):
    path = tmp_path_factory.mktemp("shared") / "model"
    paddle.jit.save(
        compute_outputs, path, [paddle.static.InputSpec([1], "int64", name) for name in INPUT_NAMES]
    )
    return inference.create_predictor(inference.Config(f"{path}.json", f"{path}.pdiparams"))


@pytest.fixture(scope="module")
def threads():
    executors = [ThreadPoolExecutor(1) for _ in range(THREAD_COUNT)]
    yield executors
    for executor in executors:
        executor.shutdown()


def generate_request(generator, feeds_all):
    """Returns the calls of one request: feeds, a run, and one read of each output."""
    names = generator.sample(INPUT_NAMES, 2 if feeds_all else generator.randint(0, 2))
    feeds = [("feed", name, generator.randrange(1000)) for name in names]
    return [*feeds, ("run",), *(("read", name) for name in generator.sample(OUTPUT_NAMES, 2))]


def check_sequential_requests(predictor, threads, reference, generator):
    """Each call runs on a random thread. Handles are also read again, between and during requests."""
    for index in range(8):
        calls = generate_request(generator, feeds_all=not index)
        if generator.random() < 0.2:
            calls = [("run_list", None, [generator.randrange(1000) for _ in INPUT_NAMES])]
        if index:
            calls.insert(
                generator.randint(0, len(calls)), ("read", generator.choice(INPUT_NAMES + OUTPUT_NAMES))
            )
        for call in calls:
            actual = generator.choice(threads).submit(call_predictor, predictor, *call).result()
            assert actual == reference.call(*call), (index, calls)


def check_overlapping_requests(predictor, threads, generator):
    """Each thread makes whole requests, and their calls interleave at random."""
    queues = {
        thread: [call for _ in range(3) for call in generate_request(generator, True)] for thread in threads
    }
    references = {thread: ReferencePredictor() for thread in threads}
    while active := [thread for thread in threads if queues[thread]]:
        thread = generator.choice(active)
        call = queues[thread].pop(0)
        assert thread.submit(call_predictor, predictor, *call).result() == references[thread].call(*call)


def test_interleavings_match_reference_model(root_predictor, threads):
    for seed in range(50):
        predictor, generator = root_predictor.clone(), random.Random(seed)
        for _ in range(2):
            check_sequential_requests(predictor, threads, ReferencePredictor(), generator)
            check_overlapping_requests(predictor, threads, generator)


def test_unread_warm_up_output_is_superseded_by_handed_over_request(root_predictor, threads):
    predictor = root_predictor.clone()
    for call in (("feed", "left", 0), ("feed", "right", 0), ("run",), ("feed", "left", 2)):
        call_predictor(predictor, *call)
    threads[0].submit(predictor.run).result()
    assert call_predictor(predictor, "read", OUTPUT_NAMES[0]) == 2000


def test_concurrent_threads_share_an_input_that_is_set_once(root_predictor):
    predictor = root_predictor.clone()
    call_predictor(predictor, "feed", "right", 7)

    def serve_request(value):
        call_predictor(predictor, "feed", "left", value)
        predictor.run()
        return call_predictor(predictor, "read", OUTPUT_NAMES[0])

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(serve_request, range(400))) == [value * 1000 + 7 for value in range(400)]
