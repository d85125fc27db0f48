"""Programs that run in stages: branches, loops, tensor arrays and sizes that depend on the data."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.errors import ModelError, OperatorError, OutOfRangeError, UnsupportedError
from oarlock.formats import control, legacy, proto
from oarlock.formats.files import parse_program
from oarlock.formats.program import Instruction, Program, TensorSpec, Variable
from oarlock.ir.graph import constant
from oarlock.ops.counted import masked_select
from oarlock.ops.creation import full_like
from oarlock.ops.movement import concat, strided_slice
from oarlock.ops.reductions import reduce_sum
from oarlock.ops.spelling import Entry
from oarlock.runtime.model import Model
from oarlock.runtime.session import Session
from tests.graphs import noise, program


def step(result, function, *names):
    return [
        Instruction("step", Entry(lambda xs: function(*xs)), {"xs": list(map(Variable, names))}, [result])
    ]


def of(instructions, *outputs):
    specs = [TensorSpec("x", (None,), np.dtype("float64")), TensorSpec("n", (), np.dtype("int64"))]
    return Program("test model", specs, [], instructions, [(name, name) for name in outputs])


def counting(counter, limit, body):
    test = step(f"{counter} goes on", lambda i, n: i < n, counter, limit)
    return [
        *step(counter, lambda: constant(0)),
        *test,
        *control.loop(f"{counter} goes on", body + step(counter, lambda i: i + 1, counter) + test),
    ]


def running_sums():
    """Appends to x, n times, the sum of its elements from the counter on."""

    def grown(x, i):
        return concat([x, reduce_sum(strided_slice(x, [0], [i], [2**31]), keepdim=True) * 0.25])

    return of(counting("i", "n", step("x", grown, "x", "i")), "x")


def expected_sums(x, n):
    for i in range(n):
        x = np.append(x, x[i:].sum() * 0.25)
    return x


def test_a_new_count_compiles_nothing(compilations):
    session = Session(program(lambda x: masked_select(x, x > 0) * 2, (None,)), "cpu", strict=True)
    for size in range(20, 60):
        x = noise(size)
        np.testing.assert_array_equal(session.run({"x0": x}, 1)[0], x[x > 0] * 2)
        if size == 20:
            compilations.clear()
    assert not compilations and len(session.executables()) == 2


def test_a_longer_loop_compiles_nothing():
    session, x = Session(running_sums(), "cpu", strict=True), noise(5, dtype="float64")
    session.run({"x": x, "n": np.int64(3)}, 1)
    session.run({"x": x, "n": np.int64(4)}, 1)
    compiled = session.executables()
    uses = session.uses({"x": x, "n": np.int64(90)})
    assert session.executables() == compiled and max(use.times for use in uses) >= 88


def test_threads_share_a_staged_model():
    model = Model(running_sums())

    def run(n):
        x = noise(2 + n % 5, dtype="float64")
        np.testing.assert_allclose(model(x, np.int64(n)), expected_sums(x, n), rtol=1e-12)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, range(24)))


def test_a_profile_counts_every_stage():
    model = Model(program(lambda x: masked_select(x, x > 0) * 2, (None,)))
    kernels = [step.kernel for step in model.profile({"x0": noise(50)}, runs=1).steps]
    assert kernels.index("Positions") < kernels.index("Gather")


def test_results_are_new_arrays():
    x = noise(4, dtype="float64")
    first, second = Model(of(counting("i", "n", []) + control.copies(["x"], ["y"]), "x", "y"))(x, np.int64(2))
    np.testing.assert_array_equal(first, x)
    assert not np.shares_memory(first, x) and not np.shares_memory(first, second)


# Each is written for a graph's values and for NumPy.
CHANGES = [
    (lambda x, y: x * 0.5 + reduce_sum(y), lambda x, y: x * 0.5 + y.sum()),
    (lambda x, y: masked_select(x, x > 0.1), lambda x, y: x[x > 0.1]),
    (lambda x, y: concat([y, -x]), lambda x, y: np.concatenate([y, -x])),
    (lambda x, y: strided_slice(y, [0], [-reduce_sum(x > 0)], [99]), lambda x, y: y[-(x > 0).sum() : 99]),
    (lambda x, y: full_like(y, 2.0), lambda x, y: np.full_like(y, 2.0)),
    (lambda x, y: constant([1.0, -1.5]), lambda x, y: np.array([1.0, -1.5])),
    (lambda x, y: y, lambda x, y: y),
]
NAMES = st.sampled_from("xy")
STATEMENTS = st.recursive(
    st.tuples(st.sampled_from(range(len(CHANGES))), NAMES, NAMES),
    lambda inner: st.one_of(
        st.tuples(st.just("if"), st.lists(inner, max_size=2), st.lists(inner, max_size=2)),
        st.tuples(st.just("while"), st.lists(inner, max_size=2), st.just([])),
    ),
    max_leaves=4,
)


def lowered(statements, depth=0):
    made = []
    for kind, first, second in statements:
        if kind == "if":
            made += step("positive", lambda x: reduce_sum(x) > 0.01, "x")
            made += control.branch("positive", lowered(first, depth), lowered(second, depth))
        elif kind == "while":
            made += counting(f"i{depth}", "n", lowered(first, depth + 1))
        else:
            made += step(first, CHANGES[kind][0], first, second)
    return made


def interpret(statements, scope):
    for kind, first, second in statements:
        if kind == "if":
            interpret(first if scope["x"].sum() > 0.01 else second, scope)
        elif kind == "while":
            interpret(first * int(scope["n"]), scope)
        else:
            scope[first] = CHANGES[kind][1](scope[first], scope[second])


@settings(max_examples=60)
@given(st.lists(STATEMENTS, min_size=1, max_size=4))
def test_random_programs_match_python(statements):
    model = Model(of(control.copies(["x"], ["y"]) + lowered(statements), "x", "y"), "reference")
    for size, turns in ((5, 2), (0, 1), (3, 0), (1, 2)):
        scope = {"x": noise(size, dtype="float64"), "n": np.int64(turns)}
        results = model(**scope)
        interpret(statements, scope := scope | {"y": scope["x"]})
        for result, name in zip(results, "xy", strict=True):
            np.testing.assert_allclose(result, scope[name], atol=1e-9, strict=True)


@pytest.mark.parametrize(("operand", "products"), [("x", 1), ("y", 3)])
def test_a_product_leaves_a_loop_only_if_it_never_changes(operand, products):
    product = legacy.instruction("matmul_v2", {"X": [operand], "Y": ["x"]}, {"Out": ["dot"]}, {})
    body = [product, *step("y", lambda y, dot: y + dot, "y", "dot")]
    session = Session(of(step("y", lambda x: x * 2, "x") + counting("i", "n", body), "y"), "reference", True)
    x = noise(4, dtype="float64")
    y, feeds = x * 2, {"x": x, "n": np.int64(3)}
    for _ in range(3):
        y = y + (x if operand == "x" else y) @ x
    np.testing.assert_allclose(session.run(feeds, 1)[0], y)
    assert sum(times for ran, _, times in session.uses(feeds) if "matmul" in str(ran.graph)) == products


def test_a_condition_must_be_one_value():
    model = Model(of(step("c", lambda x: x > 0, "x") + control.branch("c", [], []), "x"))
    with pytest.raises(
        OperatorError, match=r"if \(operator 1\): the condition must be one value, got shape \[3\]"
    ):
        model(np.ones(3), np.int64(0))


def test_a_tensor_array_refuses_an_index_that_it_lacks():
    instructions = [
        legacy.instruction("create_array", {}, {"Out": ["a"]}, {}, on_host=True),
        legacy.instruction("read_from_array", {"X": ["a"], "I": ["n"]}, {"Out": ["y"]}, {}, on_host=True),
    ]
    with pytest.raises(OutOfRangeError, match=r"read_from_array .* index 2 of a tensor array of length 0"):
        Model(of(instructions, "y"))(np.ones(3), np.int64(2))


def test_a_failed_assertion_is_an_error():
    check = legacy.instruction("assert", {"Cond": ["c"], "Data": ["n"]}, {}, {}, on_host=True)
    model = Model(of([*step("c", lambda n: n > 2, "n"), check], "x"))
    np.testing.assert_array_equal(model(np.ones(3), np.int64(3)), np.ones(3))
    with pytest.raises(OperatorError, match="assertion fails, with 2"):
        model(np.ones(3), np.int64(2))


def test_integers_wrap_around_in_a_loop():
    start = step("state", lambda: constant(7, np.dtype("int32")))
    model = Model(of(start + counting("i", "n", step("state", lambda s: s * 60001 + 1, "state")), "state"))
    state = np.int32([7])
    for _ in range(40):
        state = state * 60001 + 1
    assert model(np.ones(1), np.int64(40)) == state[0]


def test_a_count_may_be_large():
    x = noise(100_000)
    np.testing.assert_array_equal(Model(program(lambda x: masked_select(x, x > 0), (None,)))(x), x[x > 0])


def test_control_flow_is_not_one_graph():
    with pytest.raises(UnsupportedError, match="branches, loops or tensor arrays"):
        running_sums().trace()


def test_a_block_cannot_hold_itself():
    message = proto.parse("Program", b"")
    message.blocks.add().ops.add(type="while").attrs.add(name="sub_block", kind=8, block=0)
    with pytest.raises(ModelError, match="block 0 is missing or is used twice"):
        parse_program("loop.pdmodel", message.SerializeToString())


def test_nesting_has_a_limit():
    region = {"blocks": [{"ops": []}]}
    for _ in range(control.MAX_NESTING + 1):
        region = {"blocks": [{"ops": [{"#": "1.if", "I": [{"%": 1}], "regions": [region, {"blocks": []}]}]}]}
    text = json.dumps({"base_code": {"magic": "pir"}, "program": {"regions": [region]}})
    with pytest.raises(ModelError, match="nested more than 32 deep"):
        parse_program("deep.json", text.encode())
