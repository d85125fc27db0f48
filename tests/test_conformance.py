"""The conformance sweep, its reference against real Paddle, and the support table that it generates."""

import pickle

import numpy as np
import pytest

from oarlock.formats.legacy import spelled_out
from oarlock.ir.dtypes import float16, float32, float64, int64
from oarlock.ops.base import Op
from oarlock.ops.spelling import LEGACY
from oarlock.testing import conformance
from oarlock.testing.comparing import assert_close
from tests.conftest import ROOT, need_place

OPERATORS = [op for op in conformance.operators() if op.entry.function.__module__.startswith("oarlock.ops")]
PRIMITIVES = [op for op in OPERATORS if isinstance(op.entry.function, Op)]
TABLE = (ROOT / "docs" / "operators.md").read_text().splitlines()
SAVED_WHOLE = (
    "einsum",
    "imag",
    "randint",
    "real",
    "affine_grid",
    "max_pool2d_with_index",
    "rnn",
    "rrelu",
    "unpool",
)
"""Paddle wants more of these than a sample holds, so models that it saved test them instead."""
IN_LEGACY_FORMAT = [op for op in OPERATORS if op.legacy and op.name not in SAVED_WHOLE]


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda op: op.name)
def test_on_the_host(operator):
    """A primitive is tried in every type, and an operator made of primitives in a type of each kind."""
    types = conformance.types_on(operator.entry, "reference")
    only = types if operator in PRIMITIVES else [*conformance.first_type(types), float64, float16, int64]
    supported = conformance.check(operator, only=only)
    row = conformance.table_row(operator, {"reference": types})
    (listed,) = (line for line in TABLE if line.startswith(row))
    assert supported["reference"] and (supported["cpu"] or listed.startswith(f"{row} no")), listed


@pytest.mark.parametrize(
    ("place", "operator"),
    [("openvino", op) for op in OPERATORS] + [(place, op) for place in ("xpu", "arm") for op in PRIMITIVES],
    ids=lambda item: getattr(item, "name", item),
)
def test_on_other_places(place, operator):
    only = conformance.first_type(conformance.types_on(operator.entry, "reference"))
    supported = conformance.check(operator, [need_place(place)], only)[place]
    heading, row = (
        next(line for line in TABLE if line.startswith(start)).split(" | ")
        for start in ("| PIR", conformance.table_row(operator, {}))
    )
    cell = row[[name.strip(" |") for name in heading].index(place)].strip(" |")
    assert bool(supported) == any(word in cell for word in ("yes", "floats", "numbers", "all", only[0].name))


def paddle_jobs(operator):
    """Each sample in the legacy spelling, with our reference's outputs and gradients."""
    types = conformance.types_on(operator.entry, "reference")
    for dtype in (dtype for dtype in (float32, float64, int64) if dtype in types):
        for trial in conformance.trials(operator.entry, dtype):
            defaults = {p.name: p.default for p in operator.entry.signature.parameters.values()}
            arguments = trial.arguments({key: (key,) for key in trial.feeds})
            name = max(
                operator.legacy, key=lambda name: len(LEGACY[name][1].sources.keys() & arguments.keys())
            )
            spelling = LEGACY[name][1]
            arguments |= {
                k: v for k, v in defaults.items() if k not in arguments and isinstance(v, bool | str)
            }
            inputs, attrs = spelled_out(spelling, arguments, lambda item: isinstance(item, tuple))
            outputs = trial.run("static", "reference")
            if name in ("batch_norm", "layer_norm", "group_norm", "huber_loss", "nll_loss"):
                # Paddle has no gradient for their statistics.
                upstream = {"y0": trial.upstream(outputs)["y0"]}
            elif name == "softmax_with_cross_entropy":
                upstream = {"y1": trial.upstream(outputs)["y1"]}
            else:
                upstream = trial.upstream(outputs) if trial.floats else {}
            job = {
                "op": name,
                "inputs": inputs,
                "attrs": attrs,
                "slots": spelling.returns,
                "feeds": trial.feeds,
            }
            job |= {"types": {key: y.dtype.name for key, y in outputs.items()}, "upstream": upstream}
            yield job, outputs | (trial.run("static", "reference", upstream) if upstream else {})


@pytest.fixture(scope="session")
def from_paddle(oracle, tmp_path_factory):
    folder, jobs = (
        tmp_path_factory.mktemp("samples"),
        {op.name: list(paddle_jobs(op)) for op in IN_LEGACY_FORMAT},
    )
    (folder / "jobs").write_bytes(
        pickle.dumps({name: [job for job, _ in pairs] for name, pairs in jobs.items()})
    )
    oracle("tests.oracle.run_samples", folder / "jobs", folder / "answers", FLAGS_enable_pir_api="0")
    return jobs, pickle.loads((folder / "answers").read_bytes())


@pytest.mark.parametrize("operator", IN_LEGACY_FORMAT, ids=lambda op: op.name)
def test_the_reference_matches_paddle(from_paddle, operator):
    jobs, answers = (side[operator.name] for side in from_paddle)
    assert not isinstance(answers[0], str), answers[0]
    for (job, ours), theirs in zip(jobs, answers, strict=True):
        if isinstance(theirs, str):
            assert "all_op_kernels.end()" in theirs or "is not registered" in theirs, (
                theirs
            )  # Paddle has no kernel for this type.
            continue
        for name, expected in theirs.items():
            if name in job["feeds"] and name not in ours:
                continue  # The sample asks for no gradient of this input.
            scale = np.abs(expected.real.astype(float64)).max(initial=1)
            assert ours[name].dtype == expected.dtype
            assert_close(f"{job['op']} {job['attrs']}: {name}", ours[name], expected, 2e-6 * scale, 0)
