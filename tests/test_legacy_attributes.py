"""Every attribute and input of every legacy operator is implemented, inert in real Paddle, or refused."""

import json
import pickle
import struct

import numpy as np
import pytest

from oarlock import UnsupportedError
from oarlock.formats import legacy, proto, tensor_arrays
from oarlock.formats.legacy_attributes import EXECUTION_HINTS, INERT_ATTRIBUTES, load_schema
from oarlock.ops.spelling import LEGACY
from oarlock.testing.running import Runner, legacy_subject
from tests.conftest import ROOT
from tests.test_conformance import IN_LEGACY_FORMAT, OPERATORS, paddle_jobs

SCHEMA = load_schema()
NAMES = [name for operator in OPERATORS for name in operator.legacy]
REGISTRATIONS = [(name, False) for name in NAMES] + [(name, True) for name in tensor_arrays.LEGACY]

REFUSED_ATTRIBUTES = {("matmul", "head_number"), ("transpose", "data_format")}
"""A file loads only where these have their defaults."""


def get_other_value(key, value):
    """A valid value of the attribute that differs from `value`."""
    if key.endswith("dtype"):
        return 6
    if isinstance(value, str):
        return "NHWC"
    if isinstance(value, list):
        return [item + 1 for item in value or [0]]
    return not value if isinstance(value, bool) else value + 1


def test_schema_matches_paddle(oracle):
    stored = (ROOT / "src" / "oarlock" / "formats" / "legacy_schema.json").read_text()
    assert json.loads(stored) == json.loads(oracle("tests.oracle.legacy_schema"))


@pytest.mark.parametrize(("name", "on_host"), REGISTRATIONS)
def test_each_attribute_is_implemented_inert_or_refused(name, on_host):
    omitted = legacy.instruction(name, {}, {}, {}, on_host).arguments
    for key, default in SCHEMA.get(name, {}).items():
        if key in EXECUTION_HINTS or key in INERT_ATTRIBUTES.get(name, ()):
            continue
        attributes = {key: get_other_value(key, 0 if default is None else default)}
        if (name, key) in REFUSED_ATTRIBUTES:
            with pytest.raises(UnsupportedError, match=f"{name} with {key}"):
                legacy.instruction(name, {}, {}, attributes, on_host)
            continue
        assert legacy.instruction(name, {}, {}, attributes, on_host).arguments != omitted, key
        assert default in (None, "") or default in omitted.values(), key


def test_inert_attributes_exist_in_paddle():
    assert [
        (name, key) for name, keys in INERT_ATTRIBUTES.items() for key in keys if key not in SCHEMA[name]
    ] == []


def test_new_operator_refuses_unimplemented_attribute(monkeypatch):
    monkeypatch.setitem(LEGACY, "stanh", LEGACY["tanh"])
    legacy.instruction("stanh", {"X": ["x"]}, {"Out": ["y"]}, SCHEMA["stanh"])
    with pytest.raises(UnsupportedError, match=r"stanh with scale_a$"):
        legacy.instruction("stanh", {"X": ["x"]}, {"Out": ["y"]}, {"scale_a": 0.0})


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("scale", {"BiasTensor": ["bias"]}, {}),
        ("reduce_any", {"AxisTensor": ["axis"]}, {}),
        ("assign_value", {"ValuesTensor": ["values"]}, {}),
        ("roll", {}, {"dims": [0]}),
        ("softmax", {}, {"data_format": "NHWC"}),
        ("batch_norm", {}, {"fuse_with_relu": True}),
    ],
)
def test_unimplemented_input_or_mode_is_refused(name, inputs, attributes):
    with pytest.raises(UnsupportedError, match=f"{name} with {next(iter(inputs | attributes))}"):
        legacy.instruction(name, inputs, {}, attributes)


def test_annotations_outside_paddle_definition_are_accepted():
    annotations = {"op_role": 2, "use_cudnn": True, "out_threshold": 3.5, "Scale_in": 2.0, "fuse_alpha": 6.0}
    instruction = legacy.instruction("conv2d", {"ResidualData": []}, {}, annotations)
    assert instruction.arguments == legacy.instruction("conv2d", {}, {}, {}).arguments


SAMPLED = {name: operator for operator in IN_LEGACY_FORMAT for name in operator.legacy}
VARIANTS = [
    *((f"reduce_{kind}", "dim", None) for kind in ("sum", "mean", "prod", "max", "min", "any", "all")),
    ("frobenius_norm", "dim", None),
    ("label_smooth", "epsilon", None),
    ("unique", "is_sorted", None),
    ("mish", "threshold", 0.5),
    ("mish", "threshold", -1.0),
    *(
        (name, key, get_other_value(key, SCHEMA[name][key]))
        for name, keys in INERT_ATTRIBUTES.items()
        for key in keys
        # The order of an unsorted top-k is unspecified. Paddle validates infer_flags and num against the input.
        if name in SAMPLED and SCHEMA[name][key] is not None and key not in ("sorted", "infer_flags", "num")
    ),
]
"""An operator, an attribute and its value. None omits the attribute."""


@pytest.fixture(scope="module")
def variant_results(oracle, tmp_path_factory):
    directory, jobs = tmp_path_factory.mktemp("variants"), []
    for name, key, value in VARIANTS:
        samples = (job for job, _ in paddle_jobs(SAMPLED[name]))
        # Paddle's unsorted unique takes only vectors.
        job = next(job for job in samples if name != "unique" or job["feeds"]["x0"].ndim == 1)
        attributes = {
            other: item for other, item in (job["attrs"] | {key: value}).items() if item is not None
        }
        jobs.append(
            job | {"op": name, "attrs": attributes, "upstream": job["upstream"] if name == "mish" else {}}
        )
    (directory / "jobs").write_bytes(pickle.dumps({"variants": jobs}))
    oracle("tests.oracle.run_samples", directory / "jobs", directory / "results", FLAGS_enable_pir_api="0")
    results = pickle.loads((directory / "results").read_bytes())["variants"]
    return dict(zip(VARIANTS, zip(jobs, results, strict=True), strict=True))


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_omitted_or_changed_attribute_matches_paddle(variant_results, variant):
    job, expected = variant_results[variant]
    assert isinstance(expected, dict), expected
    inputs = {slot: list(names) for slot, names in job["inputs"].items()}
    outputs = {slot: [name] for slot, name in zip(job["slots"], job["types"], strict=True)}
    subject = legacy_subject(job["op"], inputs, outputs, job["attrs"])
    actual = Runner(subject, "static", "reference", None, ())(job["feeds"])
    if job["upstream"]:
        actual |= Runner(subject, "static", "reference", job["upstream"], ["x0"])(job["feeds"])
    # Paddle leaves an output empty where an attribute turns it off.
    for name in (name for name in expected if expected[name].size):
        np.testing.assert_allclose(actual[name], expected[name], 1e-5, 1e-6, err_msg=name, strict=True)


def test_complex_scalar_attribute_is_decoded():
    # Paddle's Scalar message: type 4 in field 1, and the real and imaginary doubles in field 5.
    message = b"\x08\x04\x2a\x12" + struct.pack("<BdBd", 0x09, 1.5, 0x11, -2.0)
    assert legacy._scalar(proto.parse("Scalar", message)) == 1.5 - 2j
