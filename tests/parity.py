"""Runs short snippets on real Paddle and on Oarlock, and compares values, shapes, types, gradients and errors.

    test_scans = parity.test_of('''
        paddle.cumsum(f(3, 4), axis=1)
        x = c(3, 4); x[0] = 1; x
        paddle.rand([2, 3])  # eager, random
    ''', modes="eager static")

Each line is a snippet, and deeper lines continue it. Its last expression is its result: tensors, arrays and plain
values, in any nest of lists and dicts. It sees `paddle`, `nn`, `F`, `np` and the makers in `Inputs`. The gradient of
a weighted sum of its float results is compared for every tensor from `f` and `pos`. Where Paddle raises, we must
raise the same built-in kind of error.

Paddle always runs eagerly, in one process that forks for each table. Our modes are `eager`, `static` (on the
reference place) and `compiled` (static, on cpu). A comment on a snippet's first line holds options: modes that replace
the table's, `nograd`, `random` (no values are compared), `tol=1e-3`, and `raises` (Paddle must raise, so that a typo
cannot pass).

`python -m tests.parity SNIPPET...` shows what each side gives.
"""

import ast
import atexit
import functools
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).parent.parent
ORACLE = ROOT / ".venv-oracle" / "bin" / "python"
MODES = ("eager", "static", "compiled")
TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float16": 4e-3, "bfloat16": 3e-2}
"""Of the largest value. Other types get 1e-5."""


class Inputs:
    """Makers of seeded tensors, which a static program is fed."""

    def __init__(self, paddle, static, gradients, open_rows=False):
        self.paddle, self.static, self.gradients = paddle, static, gradients
        self.random, self.open_rows = np.random.default_rng(0), open_rows
        self.feeds, self.variables, self.tracked = {}, [], []

    def arr(self, *shape, low=-2, high=2, dtype="float32"):
        """A NumPy array."""
        drawn = np.asarray(self.random.uniform(low, high, shape))
        if "complex" in dtype:
            drawn = np.asarray(drawn + 1j * self.random.uniform(low, high, shape))
        return drawn.astype(dtype)

    def t(self, data, dtype=None, grad=False):
        """A tensor of these elements. Python's floats become float32."""
        array = np.asarray(data, "float32" if dtype == "bfloat16" else dtype)
        if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):
            array = array.astype("float32")
        if self.static:
            self.feeds[name := f"x{len(self.feeds)}"] = array
            shape = (-1, *array.shape[1:]) if self.open_rows and array.ndim > 1 else array.shape
            self.variables.append(tensor := self.paddle.static.data(name, shape, array.dtype.name))
        else:
            tensor = self.paddle.to_tensor(array)
        if grad and self.gradients:
            tensor.stop_gradient = False
            self.tracked.append(tensor)
        return tensor.astype(dtype) if dtype == "bfloat16" else tensor

    def f(self, *shape, low=-2, high=2, dtype="float32", grad=True):
        """Floats whose gradient is compared."""
        return self.t(
            self.arr(*shape, low=low, high=high, dtype=dtype.replace("bfloat16", "float32")), dtype, grad
        )

    def pos(self, *shape, low=0.5, **options):
        return self.f(*shape, low=low, **options)

    def c(self, *shape, **options):
        """Floats with no gradient."""
        return self.f(*shape, grad=False, **options)

    def i(self, *shape, low=0, high=10, dtype="int64"):
        return self.t(self.random.integers(low, high, shape), dtype)

    def b(self, *shape):
        return self.i(*shape, high=2, dtype="bool")


class Held(NamedTuple):
    """A tensor's or an array's elements."""

    dtype: str
    array: np.ndarray


class Raised(NamedTuple):
    kind: type
    message: str


def options_of(snippet):
    return re.findall(r"[\w=.-]+", snippet.partition("\n")[0].partition("  # ")[2])


def _type_name(dtype):
    return str(dtype).rpartition(".")[2].lower()


def _mapped(function, item):
    if isinstance(item, dict):
        return {key: _mapped(function, part) for key, part in item.items()}
    if isinstance(item, list | tuple):
        return [_mapped(function, part) for part in item]
    return function(item)


def namespace(inputs):
    names = {name: getattr(inputs, name) for name in ("arr", "t", "f", "pos", "c", "i", "b")}
    return names | {
        "paddle": inputs.paddle,
        "nn": inputs.paddle.nn,
        "F": inputs.paddle.nn.functional,
        "np": np,
    }


def evaluated(snippet, inputs):
    names, (*statements, last) = namespace(inputs), ast.parse(snippet).body
    exec(compile(ast.Module(statements, []), "<snippet>", "exec"), names)
    return eval(compile(ast.Expression(last.value), "<snippet>", "eval"), names)


def _gradients(paddle, inputs, tensors):
    floats = [y for y in tensors if re.search("float|complex", _type_name(y.dtype))]
    outputs = [(phase, y) for phase, y in enumerate(floats) if not y.stop_gradient]
    if not outputs or not inputs.tracked:
        return [None] * len(inputs.tracked)
    losses = []
    for phase, y in outputs:
        y = paddle.as_real(y) if "complex" in _type_name(y.dtype) else y
        y = y.astype("float64").flatten()
        losses.append((y * paddle.cos(paddle.arange(0, y.numel()).astype("float64") + phase)).sum())
    if inputs.static:
        return paddle.static.gradients([sum(losses)], inputs.tracked)
    sum(losses).backward()
    return [x.grad for x in inputs.tracked]


def outcome(paddle, snippet, mode="eager"):
    """The snippet's result and gradients, as plain data."""
    inputs = Inputs(paddle, mode != "eager", "nograd" not in options_of(snippet))
    paddle.seed(0)
    result, tensors = evaluated(snippet, inputs), []
    _mapped(lambda item: paddle.is_tensor(item) and tensors.append(item), result)
    gradients = _gradients(paddle, inputs, tensors)
    tensors += [g for g in gradients if g is not None]
    if inputs.static:
        executor = paddle.static.Executor("reference" if mode == "static" else "cpu")
        executor.run(paddle.static.default_startup_program())
        arrays = executor.run(paddle.static.default_main_program(), inputs.feeds, tensors)
    else:
        arrays = [tensor.numpy() for tensor in tensors]
    fetched = {id(tensor): array for tensor, array in zip(tensors, arrays, strict=True)}

    def plain(item):
        if id(item) in fetched:
            array, name = fetched[id(item)], _type_name(item.dtype)
            return Held(name, (array.astype("uint32") << 16).view("float32") if name == "bfloat16" else array)
        if isinstance(item, np.ndarray | np.generic):
            return Held(f"NumPy's {item.dtype}", np.asarray(item))
        return item if type(item) in (type(None), bool, int, float, complex, str, bytes) else str(item)

    return {"result": _mapped(plain, result), "gradient": _mapped(plain, gradients)}


def ours(snippet, mode):
    from oarlock import paddle

    if mode == "eager":
        return outcome(paddle, snippet)
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            return outcome(paddle, snippet, mode)
    finally:
        paddle.disable_static()


def _serve():
    """Real Paddle's process. Each line of its input names a table's folder, and it replies when that is answered."""
    replies = os.dup(1)
    os.dup2(2, 1)
    import paddle

    paddle.disable_signal_handler()
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        _answer(paddle, Path(line.rstrip("\n")))
        os.write(replies, b"done\n")


def _answer(paddle, folder):
    """A fresh child runs the snippets, and another takes over if one of them kills it."""
    for index, _ in enumerate(snippets := pickle.loads((folder / "snippets").read_bytes())):
        if (folder / str(index)).exists():
            continue
        if os.fork():
            os.wait()
            continue
        for at, snippet in list(enumerate(snippets))[index:]:
            (folder / str(at)).write_bytes(pickle.dumps(Raised(SystemExit, "it crashed or hung")))
            signal.alarm(120)
            try:
                answer = outcome(paddle, snippet)
            except Exception as error:
                kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
                answer = Raised(kind, str(error).strip()[-500:])
            (folder / str(at)).write_bytes(pickle.dumps(answer))
        os._exit(0)


@functools.cache
def _oracle():
    """Paddle starts slowly, so one process serves every table."""
    log = tempfile.TemporaryFile("w+")  # noqa: SIM115
    command, pipe = [ORACLE, "-c", "import tests.parity as p; p._serve()"], subprocess.PIPE
    process = subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=log, text=True)

    @atexit.register
    def stop_oracle():
        with log, process:
            process.kill()

    return process, log


@functools.cache
def theirs(snippets):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("snippets").write_bytes(pickle.dumps(snippets))
        process, log = _oracle()
        print(name, file=process.stdin, flush=True)
        if not process.stdout.readline():
            log.seek(0)
            raise AssertionError(f"real Paddle ended: {log.read()[-4000:]}")
        return {snippet: pickle.loads((folder / str(at)).read_bytes()) for at, snippet in enumerate(snippets)}


def compare(where, got, wanted, options):
    if where.startswith("gradient") and (got is None) != (wanted is None):
        assert not (got or wanted).array.any(), f"{where} is {got}, and Paddle's is {wanted}"
    elif isinstance(wanted, Held) and isinstance(got, Held):
        types = [f"{held.dtype}{list(held.array.shape)}" for held in (got, wanted)]
        assert types[0] == types[1], f"{where} is {types[0]}, and Paddle's is {types[1]}"
        if "random" in options:
            return
        if wanted.array.dtype.kind not in "fc":
            return np.testing.assert_array_equal(got.array, wanted.array, where)
        asked = [float(option[4:]) for option in options if option.startswith("tol=")]
        tolerance = asked[0] if asked else TOLERANCES.get(wanted.dtype, 1e-5)
        scale = float(np.abs(wanted.array[np.isfinite(wanted.array)]).max(initial=0.1))
        np.testing.assert_allclose(got.array, wanted.array, 0, tolerance * scale, err_msg=where)
    elif type(wanted) in (list, dict) and type(got) is type(wanted):
        keys = [list(side) if isinstance(side, dict) else list(range(len(side))) for side in (got, wanted)]
        assert set(keys[0]) == set(keys[1]), f"{where} has the entries {keys[0]}, and Paddle's has {keys[1]}"
        for key in keys[1]:
            compare(f"{where}[{key!r}]", got[key], wanted[key], options)
    elif type(wanted) is type(got) is float:
        compare(where, Held("float", np.array(got)), Held("float", np.array(wanted)), options)
    else:
        assert type(got) is type(wanted) and got == wanted, f"{where} is {got!r}, and Paddle's is {wanted!r}"


def check(snippet, mode, expected):
    options = options_of(snippet)
    if not isinstance(expected, Raised):
        assert "raises" not in options, "Paddle does not raise"
        for part, got in ours(snippet, mode).items():
            compare(part, got, expected[part], options)
        return
    assert "raises" in options, f"Paddle raises {expected.kind.__name__}: {expected.message}"
    try:
        ours(snippet, mode)
    except expected.kind:
        return
    except Exception as error:
        raise AssertionError(f"we raise {error!r}, and Paddle raises {expected}") from error
    raise AssertionError(f"we raise nothing, and Paddle raises {expected}")


def snippets_in(table):
    """A table is a text, or a list of snippets."""
    if not isinstance(table, str):
        return tuple(textwrap.dedent(snippet).strip() for snippet in table)
    parts = re.split(r"\n(?=[^\s)\]}])", textwrap.dedent(table).strip())
    return tuple(part.strip() for part in parts if not part.startswith("#"))


def after(start, table):
    """Each snippet of the table, joined into one line, after the lines of `start` and with no gradients compared."""
    parts = [snippet.replace("\n   ", "").partition("  # ") for snippet in snippets_in(table)]
    return [f"{code[:60]!r}  # nograd {options}{start}{code}" for code, _, options in parts]


def test_of(table, modes="eager"):
    """A test with one case for each snippet and mode."""
    import pytest

    snippets = snippets_in(table)
    cases = [
        pytest.param(snippet, mode, id=f"{mode}-{' '.join(snippet.split())[:100]}")
        for snippet in snippets
        for mode in [option for option in options_of(snippet) if option in MODES] or modes.split()
    ]

    @pytest.mark.parametrize(("snippet", "mode"), cases)
    def test(oracle_python, snippet, mode):
        check(snippet, mode, theirs(snippets)[snippet])

    test.snippets = snippets
    return test


test_of.__test__ = False

if __name__ == "__main__":
    from tests import parity

    for text, answer in parity.theirs(tuple(sys.argv[1:])).items():
        print(f"{text}\n  Paddle:  {answer}")
        try:
            print(f"  Oarlock: {parity.ours(text, 'eager')}")
        except Exception as failure:
            print(f"  Oarlock: {failure!r}")
