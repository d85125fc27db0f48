"""Compares random stateful functions under `to_static` with eager mode.

    python -m tests.fuzz_to_static --count 5000

Each program runs twice, in separate namespaces: once eagerly and once under `to_static`. The state is mutated
between calls. Results, exceptions, gradients, printed text, aliasing and all outer state must match after each call.
"""

import argparse
import contextlib
import io
import os
import random
import sys
import textwrap
import warnings
from collections import Counter, deque
from typing import NamedTuple
from unittest import mock

import numpy as np

from oarlock import paddle
from oarlock.errors import FallbackWarning, GradientError
from oarlock.paddle.jit import traces

CALL_COUNT = 7
NATIVE_INTERVAL = 50
"""One program in this many compiles to native code. The others replay their traces on the reference backend."""

PRELUDE = """
import collections, contextlib, dataclasses, functools, itertools, os, random, types
import numpy as np
from oarlock import paddle
from oarlock.paddle import nn

def vector(value, stop_gradient=True):
    return paddle.to_tensor([value, value - 1.5], stop_gradient=stop_gradient)

class Slotted:
    __slots__ = ("value", "tensor")

@dataclasses.dataclass
class Options:
    value: float = 1.0

class Base:
    value = 0.5
    def method(self):
        return 1.5
    @property
    def doubled(self):
        return self.value * 2

class Derived(Base):
    pass

class Scale(nn.Layer):
    def forward(self, x):
        return x * SUBLAYER_GLOBAL

class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.scale, self.activation = nn.Linear(2, 2), Scale(), nn.LeakyReLU(0.5)
        self.dropout, self.norm = nn.Dropout(0.5), nn.BatchNorm1D(1)
        self.config, self.gain = types.SimpleNamespace(inner=types.SimpleNamespace(value=1.0)), 1.0
        self.register_buffer("buffer", vector(1.0))
        self.state, self.empty = vector(2.0), None

def create_cell(value):
    def get():
        return value
    def put(new_value):
        nonlocal value
        value = new_value
    return get, put

def get_default(value=1.0, *, keyword=1.0):
    return value + keyword

def get_helper_global():
    return HELPER_GLOBAL

def set_global(name, value):
    global SCALAR, TENSOR
    if name == "SCALAR":
        SCALAR = value
    else:
        TENSOR = value

@contextlib.contextmanager
def count_depth():
    table["depth"] += 1
    try:
        yield
    finally:
        table["depth"] -= 1

SCALAR, HELPER_GLOBAL, SUBLAYER_GLOBAL, TENSOR = 1.0, 2.0, 0.5, vector(0.5)
model, options, derived, slotted = Model(), Options(), Derived(), Slotted()
slotted.value, slotted.tensor = 1.0, vector(3.0)
module = types.ModuleType("settings")
module.value = 1.0
table = {"value": 1.0, "nested": {"items": [1.0, 2.0]}, "tensor": vector(-1.0), "depth": 0}
defaults, flags, queue = collections.defaultdict(float), {1}, collections.deque([1.0], maxlen=3)
log, tensors, array = [], [vector(1.5)], np.ones(2, "float32")
holder = types.SimpleNamespace(pair=(vector(1.0), vector(2.0)))
get_cell, set_cell = create_cell(1.0)
get_tensor_cell, set_tensor_cell = create_cell(vector(4.0))
bound_get = functools.partial(table.get, "value")
counter, iterator = itertools.count(), iter(range(1000))
python_generator, numpy_generator = random.Random(1), np.random.default_rng(1)
list_argument, object_argument = [1.0], Options()
weight, handles = vector(0.75, stop_gradient=False), []
"""

SCALAR_VARIABLES = [
    *((name, f"{name} = {{}}") for name in (
        "model.gain", "model.config.inner.value", "options.value", "slotted.value", "module.value", "Base.value",
        "table['value']", "table['nested']['items'][1]", "queue[-1]", "object_argument.value",
    )),
    ("SCALAR", "set_global('SCALAR', {})"),
    ("get_cell()", "set_cell({})"),
    ("derived.value", "derived.value = {}"),
    ("derived.doubled", "Derived.value = {}"),
    ("float(array[0])", "array[0] = {}"),
    ("defaults['key']", "defaults['key'] = {}"),
    ("bound_get()", "table.update(value={})"),
    ("getattr(options, 'extra', 1.0)", "options.extra = {}"),
    ("getattr(model, 'ga' + str('in'))", "setattr(model, 'ga' + str('in'), {})"),
    ("vars(options)['value']", "vars(options)['value'] = {}"),
    ("items[0]", "list_argument[0] = {}"),
    ("argument.value", "object_argument.value = {}"),
    ("float(os.environ.get('OARLOCK_FUZZ', 1))", "os.environ['OARLOCK_FUZZ'] = str({})"),
]  # fmt: skip
"""Pairs of an expression and a template that assigns to it."""
SCALAR_INPUTS = [
    ("get_helper_global()", "HELPER_GLOBAL = {}"),
    ("get_default()", "get_default.__defaults__ = ({},)"),
    ("get_default()", "get_default.__kwdefaults__['keyword'] = {}"),
    ("derived.method()", "Base.method = lambda self: {}"),
    ("derived.method()", "derived.method = lambda: {}"),
    ("len(flags)", "flags ^= {{{}}}"),
    ("sum(queue)", "queue.append({})"),
    ("len(log)", "log.append({})"),
    ("sum(table['nested']['items'])", "table['nested'] = dict(items=[1.0, {}])"),
    ("float(holder.pair[0].numpy()[0])", "holder.pair[0][0] = {}"),
]
"""These are assigned only between calls."""
TENSOR_VARIABLES = [
    *((name, f"{name} = {{}}") for name in (
        "model.buffer", "model.state", "slotted.tensor", "table['tensor']", "tensors[0]",
    )),
    ("TENSOR", "set_global('TENSOR', {})"),
    ("get_tensor_cell()", "set_tensor_cell({})"),
    ("holder.pair[1]", "holder.pair = (holder.pair[1], {})"),
]  # fmt: skip
LAYER_CALLS = [
    ("model.linear({})", "model.linear = nn.Linear(2, 2)"),
    ("model.linear({})", "model.linear.bias = model.create_parameter([2])"),
    ("model.linear({})", "model.linear.weight.stop_gradient ^= True"),
    ("model.linear({})", "model.linear.weight.set_value(model.linear.weight * 0.5)"),
    (
        "model.linear({})",
        "handles.append(model.linear.register_forward_post_hook(lambda _, x, y: y + SCALAR))",
    ),
    ("model.scale({})", "SUBLAYER_GLOBAL += 0.5"),
    ("model.scale({})", "model.scale.forward = lambda x: x - 1"),
    ("model.activation({})", "model.activation.negative_slope = 0.25"),
    ("model.dropout({})", "model.train(not model.training)"),
    ("model.norm(({}).reshape([2, 1])).flatten()", "model.train(not model.training)"),
    ("({} * weight)", "weight.stop_gradient ^= True"),
    ("({} + paddle.to_tensor(array))", "array += 1"),
    ("({} + paddle.rand([2]))", "paddle.seed(5)"),
]
IMPURE_SCALARS = [
    "next(counter)", "next(iterator)", "random.random()", "python_generator.random()", "float(np.random.rand())",
    "float(numpy_generator.random())", "float(y.sum())", "[value for value, _ in zip(iterator, 'a')][0]",
]  # fmt: skip
SIDE_EFFECTS = [
    "log.append(len(log))", "tensors.append(y * 2)", "print('called')", "queue.append(2.0)",
    "flags.add(len(flags) + 1)",
    "items.append(1.0)", "argument.value += 1", "table[len(table)] = 1", "model.empty = y.detach()", "array[1] += 1",
    "x.add_(paddle.ones([2])) if x.stop_gradient else None", "paddle.seed(7)", "paddle.rand([3])",
    "table.pop('absent', None)", "model.eval()",
]  # fmt: skip
PARAMETER_UPDATE = "for p in (weight, *model.parameters()): p.set_value(p * 0.5 + 0.25)"
STATE_NAMES = """
    SCALAR HELPER_GLOBAL TENSOR model options derived slotted module table defaults flags queue log tensors array holder
    list_argument object_argument weight
"""


class Program(NamedTuple):
    source: str
    steps: list[tuple[str, str, str]]
    """For each call, a statement that runs before it, its first argument, and a statement that precedes `backward`."""


class ProgramGenerator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.mutations = ["pass"]
        self.has_side_effects = self.random.random() < 0.4

    def create_number(self):
        return self.random.choice(["0.5", "1.0", "2.0", "-1.0", "3"])

    def create_scalar(self):
        if self.has_side_effects and self.random.random() < 0.15:
            return self.random.choice(IMPURE_SCALARS)
        expression, assignment = self.random.choice(SCALAR_VARIABLES + SCALAR_INPUTS)
        self.mutations.append(assignment.format(self.create_number()))
        return expression

    def choose_tensor_variable(self):
        expression, assignment = self.random.choice(TENSOR_VARIABLES)
        other = self.random.choice(TENSOR_VARIABLES)[0]
        values = [f"vector({self.create_number()} * 1.0)", other, f"{other}.detach()", "last_input.detach()"]
        self.mutations.append(assignment.format(self.random.choice(values)))
        self.mutations.append(f"{expression}.detach()[0] = {self.create_number()}")
        return expression, assignment

    def create_tensor(self, depth=2):
        kind = self.random.randrange(7 if depth else 3)
        if kind < 2:
            return "xy"[kind]
        if kind == 2:
            return self.choose_tensor_variable()[0]
        operand = self.create_tensor(depth - 1)
        if kind == 3:
            return f"({operand} {self.random.choice('+*')} {self.create_scalar()})"
        if kind == 4:
            return f"({operand} {self.random.choice('+-*')} {self.create_tensor(depth - 1)})"
        if kind == 5:
            return operand + self.random.choice(
                [
                    ".tanh()",
                    ".detach()",
                    ".clone()",
                    ".square()",
                    ".reshape([-1])",
                    "[:]",
                    ".astype('float32')",
                ]
            )
        call, mutation = self.random.choice(LAYER_CALLS)
        self.mutations.append(mutation)
        return call.format(operand)

    def create_block(self, depth):
        return textwrap.indent(
            "\n".join(self.create_statement(depth) for _ in range(self.random.randint(1, 2))), "    "
        )

    def create_statement(self, depth=2):
        kind = self.random.randrange(11 if depth else 7)
        if kind < 3:
            in_place = self.random.choice([""] * 6 + ["\ny = y * 2\ny.add_(x)", "\ny = y + 1\ny[0] = 0.5"])
            return f"y = {self.create_tensor()}{in_place}"
        if kind == 3:
            suffix = self.random.choice(["", ".detach()", ".detach()", ".detach() * 0.5"])
            return self.choose_tensor_variable()[1].format(self.create_tensor(1) + suffix)
        if kind == 4:
            target, value = self.choose_tensor_variable()[0], self.create_tensor(1)
            template = self.random.choice(["{}.set_value({} * 0.5)", "{}.detach().add_({}.detach())"])
            return template.format(target, value) if self.random.random() < 0.5 else f"y = y + {target}"
        if kind == 5:
            value = f"{self.create_scalar()} * 0.5 + 1" if self.has_side_effects else self.create_number()
            return self.random.choice(SCALAR_VARIABLES)[1].format(value)
        if kind == 6:
            return (
                self.random.choice(SIDE_EFFECTS)
                if self.has_side_effects
                else f"y = y * {self.create_scalar()}"
            )
        body = self.create_block(depth - 1)
        if kind == 7:
            test = (
                "y.sum() > 0"
                if self.has_side_effects and self.random.random() < 0.3
                else f"{self.create_scalar()} > 1"
            )
            return f"if {test}:\n{body}\nelse:\n{self.create_block(depth - 1)}"
        if kind == 8:
            manager = self.random.choice(
                ["paddle.no_grad()", "contextlib.suppress(BaseException)", "count_depth()"]
            )
            return f"with {manager}:\n{body}"
        if kind == 9:
            return f"for _ in range(2):\n{body}"
        trigger = self.random.choice(
            ["pass", "table['absent']", "y = y * float(x.max())", f"1 / ({self.create_scalar()} - 1)"]
        )
        handler = self.random.choice(["except Exception", "except BaseException", "except", "finally"])
        ending = self.random.choice(["", "", "\n    return y"])
        return f"try:\n{body}\n    {trigger}\n{handler}:\n{self.create_block(depth - 1)}{ending}"

    def create_program(self):
        statements = ["y = x * 1.5", *(self.create_statement() for _ in range(self.random.randint(1, 4)))]
        result = self.random.choice(["y", "y", "[y, {tensor}]", "dict(y=y, z={tensor}, number={scalar})"])
        statements.append(
            "return " + result.format(tensor=self.create_tensor(1), scalar=self.create_scalar())
        )
        source = "def function(x, items, argument):\n" + textwrap.indent("\n".join(statements), "    ")
        fresh_input = f"vector({{}}, stop_gradient={self.random.random() < 0.4})"
        steps = []
        for index in range(CALL_COUNT):
            mutation = self.random.choice(self.mutations) if index and self.random.random() < 0.6 else "pass"
            inputs = [fresh_input.format(round(self.random.uniform(-2, 2), 2))] * 8 + [
                "last_input",
                "model.state",
            ]
            update = PARAMETER_UPDATE if self.random.random() < 0.2 else "pass"
            steps.append((mutation, self.random.choice(inputs), update))
        return Program(source, steps)


def describe_state(item, identities):
    """Plain data. `identities` numbers the tensors and storages in order of appearance, which shows their aliasing."""
    if isinstance(item, paddle.Tensor):
        aliases = [identities.setdefault(id(each), len(identities)) for each in (item, item._storage)]
        gradient = item.grad.numpy() if item.is_leaf and item.grad is not None else None
        return [type(item).__name__, aliases, item.stop_gradient, item.numpy(), gradient]
    if isinstance(item, dict):
        return [
            [key, describe_state(value, identities)] for key, value in item.items() if key != "_full_name"
        ]
    if isinstance(item, list | tuple | deque):
        return [describe_state(value, identities) for value in item]
    if isinstance(item, set):
        return sorted(item)
    if isinstance(item, np.ndarray):
        return item.copy()
    if isinstance(item, paddle.nn.Layer):
        return describe_state(
            {key: value for key, value in vars(item).items() if "hooks" not in key}, identities
        )
    if callable(item):
        return "callable"
    if hasattr(item, "__slots__"):
        return describe_state([getattr(item, name) for name in item.__slots__], identities)
    return describe_state(vars(item), identities) if hasattr(item, "__dict__") else item


def call_function(function, namespace, input_expression, update):
    x = namespace["last_input"] = eval(input_expression, namespace)
    try:
        result = function(x, namespace["list_argument"], namespace["object_argument"])
    except (KeyError, ZeroDivisionError, ValueError) as error:
        return type(error).__name__
    outputs = (
        result.values() if isinstance(result, dict) else result if isinstance(result, list) else [result]
    )
    loss = sum((y * y).sum() for y in outputs if isinstance(y, paddle.Tensor))
    exec(update, namespace)
    if not loss.stop_gradient:
        loss.backward(retain_graph=True)
    return result


def run_program(program, decorate):
    """Yields a description of all the state after each call."""
    random.seed(0)
    np.random.seed(0)
    paddle.seed(0)
    namespace = {"__name__": "program"}
    exec(COMPILED_PRELUDE, namespace)
    exec(program.source, namespace)
    function = decorate(namespace["function"])
    retained = [namespace["vector"](1.0), *(eval(name, namespace) for name, _ in TENSOR_VARIABLES)]
    namespace["last_input"] = retained[0]
    for mutation, input_expression, update in program.steps:
        exec(mutation, namespace)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            retained += [
                call_function(function, namespace, input_expression, update),
                namespace["last_input"],
            ]
        state = {name: namespace[name] for name in STATE_NAMES.split()}
        hidden_state = eval(
            "get_cell(), get_tensor_cell(), Base.value, Derived.value, os.environ.get('OARLOCK_FUZZ'), next(counter),"
            "next(iterator), random.random(), python_generator.random(), np.random.rand(), numpy_generator.random(),"
            "paddle.rand([1]).item(), paddle.is_grad_enabled()",
            namespace,
        )
        yield describe_state(
            state | {"retained": retained, "hidden": hidden_state, "printed": output.getvalue()}, {}
        )


def assert_same_state(actual, expected, path):
    if isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), f"{path}: {actual} != {expected}"
        label = f"{path} {expected[0]}" if expected and isinstance(expected[0], str) else path
        for pair in zip(actual, expected, strict=True):
            assert_same_state(*pair, label)
    elif isinstance(expected, np.ndarray | float):
        assert type(actual) is type(expected), f"{path}: {actual} != {expected}"
        if not np.array_equal(actual, expected):
            tolerance = 1e-4 * max(1, np.abs(np.nan_to_num(expected)).max())
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=path)
    else:
        assert (type(actual), actual) == (type(expected), expected), f"{path}: {actual} != {expected}"


def check_program(seed):
    """Returns the count of calls that replayed a trace."""
    program, place = ProgramGenerator(seed).create_program(), "reference" if seed % NATIVE_INTERVAL else "cpu"
    compile_trace, expected_history = traces.Compiled, []
    with (
        mock.patch.object(traces, "Compiled", lambda *arguments: compile_trace(*arguments[:-1], place)),
        mock.patch.object(traces.Trace, "replay", autospec=True, side_effect=traces.Trace.replay) as replay,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", FallbackWarning)
        warnings.simplefilter("ignore", SyntaxWarning)  # `return` in a `finally` block.
        try:
            # Where eager mode cannot compute a gradient after an in-place write, the comparison ends.
            with mock.patch.dict(os.environ), contextlib.suppress(GradientError):
                expected_history.extend(run_program(program, lambda function: function))
            with mock.patch.dict(os.environ):
                actual_history = run_program(program, paddle.jit.to_static)
                for index, expected in enumerate(expected_history):
                    assert_same_state(next(actual_history), expected, f"call {index}:")
        except Exception as error:
            error.add_note(f"seed {seed}\n{program.source}\n" + "\n".join(map(str, program.steps)))
            raise
    return replay.call_count


COMPILED_PRELUDE = compile(PRELUDE, "<prelude>", "exec")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=5000, help="the count of programs")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first program")
    arguments, totals = parser.parse_args(), Counter(failed=0)
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        try:
            replay_count = check_program(seed)
        except Exception as error:
            print(repr(error)[:600], *error.__notes__, sep="\n", end="\n\n", flush=True)
            totals.update(failed=1)
        else:
            totals.update(passed=1, compiled_programs=int(replay_count > 0), compiled_calls=replay_count)
    print(dict(totals))
    return int(totals["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
