"""Generates random eager programs while running them on real Paddle. `tests/eager_programs.py` replays them.

Each exclusion rule is decided from Paddle's state alone. It drops one statement, and the program continues.
"""

import collections
import contextlib
import os
import pickle
import random
import re
import sys
import warnings

import numpy as np

EXCLUSION_RULES = {
    "stale_alias": "autograd on a tensor that a recorded write changed through an alias (Paddle ignores the write)",
    "overlapping_write": "a write whose source partly overlaps its destination (Paddle reads overwritten elements)",
    "shared_metadata": "an in-place change of shape or layout with a detach() alias (Paddle changes both)",
    "hook_id_reuse": "removing a hook after an in-place operator (Paddle looks its id up in another node)",
    "strided_index_put": "list indexing that assigns to a non-contiguous view (Paddle writes to other elements)",
    "index_put_gradient": "list indexing that assigns a tracked float64 tensor (Paddle reads uninitialized memory)",
    "missing_node": "backward() on a leaf whose flag came from a no_grad assignment (Paddle skips it until first use)",
    "retained_view": "retain_grads on a view (Paddle lets the next gradient kernel overwrite the retained gradient)",
    "crash": "Paddle crashes",
}
SHAPES = [(4,), (3,), (2, 3), (3, 3), (2, 2), (2, 2, 3)]
UNARY = ["{} * 2", "{} + 1", "-{}", "{}.tanh()", "{}.sin()", "{}.sigmoid()", "{}.square()", "{}.clone()", "F.relu({})",
         "({} * 0.1).exp()", "F.softmax({})", "{}.sum(-1, keepdim=True)", "F.dropout({}, training=False)",
         "{}.cast('float64')", "{}.contiguous()", "paddle.concat([{0}, {0}])", "{}.split(1)[0]"]  # fmt: skip
UNARY_IN_PLACE = [
    "scale_(0.5)",
    "tanh_()",
    "sigmoid_()",
    "zero_()",
    "fill_(1.5)",
    "clip_(-0.75, 0.75)",
    "sin_()",
]
HOOKS = ["None", "g * 2", "g + 1", "g * 0", "g * g"]
OPTIMIZERS = ["SGD(0.125", "Momentum(0.125, 0.5", "Adam(0.125, epsilon=0.25", "AdamW(0.125, epsilon=0.25",
              "Adagrad(0.125, 0.25", "RMSProp(0.125, epsilon=0.25", "Adamax(0.125, epsilon=0.25"]  # fmt: skip


class Interpreter:
    """Executes statements on either implementation. Tensors are named t0, t1 and so on."""

    def __init__(self, paddle):
        self.paddle, self.hook_calls = paddle, collections.defaultdict(list)
        self.variables = {
            "paddle": paddle,
            "F": paddle.nn.functional,
            "np": np,
            "create_hook": self.create_hook,
        }
        self.variables |= {"create_array": create_array, "create_parameter": self.create_parameter}

    def create_hook(self, name, function):
        def hook(gradient):
            self.hook_calls[name].append(gradient.numpy().copy())
            return function(gradient)

        return hook

    def create_parameter(self, array):
        initializer = self.paddle.nn.initializer.Assign(array)
        return self.paddle.create_parameter(list(array.shape), "float64", default_initializer=initializer)

    def execute(self, statement):
        """Returns the observable state after the statement, or the built-in class of its error."""
        try:
            exec(statement, self.variables)
        except Exception as error:
            self.error_message = str(error)
            error_class = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
            # Paddle raises its fatal errors as SystemError.
            return {"error": "RuntimeError" if error_class is SystemError else error_class.__name__}
        state = {f"calls of {name}": list(calls) for name, calls in self.hook_calls.items()}
        for name, value in self.variables.items():
            if re.fullmatch(r"t\d+", name):
                state[name] = value.numpy().copy()
                state[f"{name}.stop_gradient"], state[f"{name}.is_leaf"] = value.stop_gradient, value.is_leaf
                state[f"{name}.grad"] = None if value.grad is None else value.grad.numpy().copy()
            elif name.startswith("result"):
                state[name] = value
            elif re.fullmatch(r"h\d+", name):
                state.setdefault(f"calls of {name}", [])
        return state


def create_array(seed, shape):
    return np.random.default_rng(seed).uniform(-1.5, 1.5, shape)


def get_addresses(tensor):
    offsets = np.tensordot(tensor.strides, np.indices(tensor.shape), 1)
    return tensor.data_ptr() + offsets * tensor.element_size()


class ExcludedStatement(Exception):
    """Its argument is a key of EXCLUSION_RULES."""


class ProgramGenerator:
    def __init__(self, paddle, seed):
        self.paddle, self.random, self.interpreter = paddle, random.Random(seed), Interpreter(paddle)
        self.variables, self.steps, self.exclusions = self.interpreter.variables, [], set()
        self.names, self.parameters, self.optimizers, self.hooks = [], [], [], {}
        self.bases = {}
        """For each tensor, the tensor that it is a view of for autograd, or itself."""
        self.originals = {}
        """For each tensor, the one that it shares all autograd state with (`x[:]`), or itself."""
        self.stale_names, self.detached_names, self.rewritten_hooks = set(), set(), set()

    def generate_steps(self):
        """Yields after each statement."""
        generators, weights = zip(*self.get_weighted_generators(), strict=True)
        initial = [self.add_leaf] * self.random.randint(1, 3) + [self.add_unary]
        body = self.random.choices(generators, weights, k=self.random.randint(6, 28))
        for generate in [*initial, *body, self.add_total_backward]:
            try:
                generate()
            except ExcludedStatement as exclusion:
                self.exclusions.add(exclusion.args[0])
            yield
            if self.steps and "error" in self.steps[-1][1]:
                return

    def get_weighted_generators(self):
        return [
            (self.add_leaf, 2), (self.add_unary, 6), (self.add_binary, 8), (self.add_view, 8), (self.add_detach, 2),
            (self.add_in_place, 5), (self.add_setitem, 5), (self.add_in_place_reshape, 1), (self.add_data_write, 2),
            (self.add_stop_gradient, 6), (self.add_hook, 5), (self.add_hook_removal, 1), (self.add_retain_grads, 2),
            (self.add_backward, 6), (self.add_grad_call, 2), (self.add_grad_change, 6), (self.add_optimizer_step, 3),
        ]  # fmt: skip

    def run(self, statement, no_grad=False):
        statement = f"with paddle.no_grad(): {statement}" if no_grad else statement
        state = self.interpreter.execute(statement)
        if "error" in state and "modified by an inplace operation" in self.interpreter.error_message:
            state["without_version_check"] = self.replay_without_version_check(statement)
        self.steps.append((statement, state))
        for key in (f"{name}.{field}" for name in self.stale_names for field in ("stop_gradient", "is_leaf")):
            state.pop(key, None)
            state.get("without_version_check", {}).pop(key, None)
        return "error" not in state

    def replay_without_version_check(self, statement):
        """The state that results if backward reads a copy of each saved tensor from before its in-place change."""
        interpreter, records = Interpreter(self.paddle), []

        def pack(tensor):
            records.append([tensor.detach(), tensor.inplace_version, self.copy_storage(tensor)])
            return records[-1]

        def unpack(record):
            return record[0] if record[0].inplace_version == record[1] else record[2]

        for earlier_statement, _ in self.steps:
            with self.paddle.autograd.saved_tensors_hooks(pack, unpack):
                interpreter.execute(earlier_statement)
        return interpreter.execute(statement)

    def copy_storage(self, tensor):
        """Paddle reads an unpacked tensor's storage at the offset and the strides of the packed one."""
        indices = (get_addresses(tensor) - tensor.data_ptr() + tensor.offset) // tensor.element_size()
        storage = np.zeros(256 + int(indices.max()), tensor.numpy().dtype)
        storage[indices] = tensor.numpy()
        return self.paddle.to_tensor(storage)

    def is_chosen(self, probability):
        return self.random.random() < probability

    def choose_tensor(self, predicate=lambda tensor: True, no_grad=False, preferred=lambda tensor: True):
        """Usually one that satisfies `preferred`, so that few programs end early in an error."""
        names = [name for name in self.names if predicate(self.variables[name])]
        preferred_names = [name for name in names if preferred(self.variables[name])]
        if not (names := preferred_names if self.is_chosen(0.97) else names):
            return None
        name = self.random.choice(names)
        if name in self.stale_names and not no_grad:
            raise ExcludedStatement("stale_alias")
        return name

    def choose_operand(self, shape, no_grad):
        name = self.choose_tensor(lambda tensor: list(tensor.shape) == list(shape), no_grad)
        return name if name and self.is_chosen(0.8) else f"paddle.to_tensor({self.format_array(shape)})"

    def choose_destination(self, no_grad):
        return self.choose_tensor(
            no_grad=no_grad, preferred=lambda x: no_grad or x.stop_gradient or not x.is_leaf
        )

    def choose_index(self, shape):
        entries = []
        for size in shape[: self.random.randint(1, len(shape))]:
            start = self.random.randrange(size)
            entries.append(self.random.choice([f"{start}", f"{start}:", f":{start + 1}", "::2", ":"]))
        if len(entries) == len(shape) and all(entry.isdigit() for entry in entries):
            entries[-1] += ":"
        return ", ".join(entries)

    def format_array(self, shape):
        return f"create_array({self.random.randrange(1000)}, {tuple(shape)})"

    def define_tensor(self, expression, no_grad=False, viewed=None):
        name = f"t{len(self.names)}"
        if self.run(f"{name} = {expression}", no_grad):
            self.names.append(name)
            self.bases[name] = self.originals[name] = name
            if viewed and self.variables[name]._is_shared_buffer_with(self.variables[viewed]):
                if self.variables[name].get_tensor() is self.variables[viewed].get_tensor():
                    self.originals[name], self.bases[name] = self.originals[viewed], self.bases[viewed]
                elif not no_grad:
                    self.bases[name] = self.bases[viewed]
        return name

    def add_leaf(self):
        array = self.format_array(self.random.choice(SHAPES))
        if self.is_chosen(0.4):
            self.parameters.append(self.define_tensor(f"create_parameter({array})"))
        else:
            self.define_tensor(f"paddle.to_tensor({array}, stop_gradient={self.is_chosen(0.3)})")

    def add_unary(self):
        name, no_grad = self.choose_tensor(lambda x: x.size < 50), self.is_chosen(0.1)
        expression = self.random.choice(UNARY).format(name)
        if "contiguous" in expression and not self.variables[name].is_contiguous():
            self.exclude_if_detached(name)
        self.define_tensor(expression, no_grad, name)

    def exclude_if_detached(self, name):
        if self.originals[name] in self.detached_names:
            raise ExcludedStatement("shared_metadata")

    def add_binary(self):
        name, no_grad = self.choose_tensor(), self.is_chosen(0.1)
        shape = self.variables[name].shape
        if len(shape) == 2 and self.is_chosen(0.3):
            self.define_tensor(f"{name} @ {self.choose_operand([shape[1]] * 2, no_grad)}", no_grad)
        else:
            self.define_tensor(
                f"{name} {self.random.choice('+-**')} {self.choose_operand(shape, no_grad)}", no_grad
            )

    def add_view(self):
        name, no_grad = self.choose_tensor(), self.is_chosen(0.25)
        shape = self.variables[name].shape
        views = [f"[{self.choose_index(shape)}]"] * 4 + [".reshape([-1])", ".flatten()"]
        views += [".unsqueeze(0)"] * (len(shape) < 3) + [".unbind(0)[-1]"] * (len(shape) > 1)
        views += [".transpose([1, 0])", ".diagonal()"] * (len(shape) == 2)
        self.define_tensor(name + self.random.choice(views), no_grad, name)

    def add_detach(self):
        name = self.choose_tensor(no_grad=True)
        self.detached_names |= {
            self.originals[name],
            self.define_tensor(name + self.random.choice([".detach()", ".data"])),
        }

    def run_write(self, statement, name, no_grad, source=None, index="..."):
        destination = eval(f"addresses[{index}]", {"addresses": get_addresses(self.variables[name])})
        if source in self.names:
            addresses = get_addresses(self.variables[source])
            if np.isin(addresses, destination).any() and not np.array_equal(addresses, destination):
                raise ExcludedStatement("overlapping_write")
        is_tracked = any(not self.variables[x].stop_gradient for x in (name, source) if x in self.names)
        if is_tracked and not no_grad:
            self.invalidate_hooks(name)
            for other in self.names:
                tensor = self.variables[other]
                if (
                    self.bases[other] == self.bases[name]
                    and self.originals[other] != self.originals[name]
                    and (self.originals[other] == self.bases[name] or not tensor.stop_gradient)
                    and (tensor.stop_gradient or not tensor.is_leaf)
                    and np.isin(get_addresses(tensor), destination).any()
                ):
                    self.stale_names.add(other)
        self.run(statement, no_grad)

    def invalidate_hooks(self, name):
        self.rewritten_hooks |= {hook for hook, owner in self.hooks.items() if owner == self.originals[name]}

    def add_in_place(self):
        if not (name := self.choose_destination(no_grad := self.is_chosen(0.3))):
            return
        if self.is_chosen(0.5):
            self.run_write(f"{name}.{self.random.choice(UNARY_IN_PLACE)}", name, no_grad)
        else:
            source = self.choose_operand(self.variables[name].shape, no_grad)
            method = self.random.choice(["add_", "subtract_", "multiply_"])
            self.run_write(f"{name}.{method}({source})", name, no_grad, source)

    def add_setitem(self):
        if not (name := self.choose_destination(no_grad := self.is_chosen(0.3))):
            return
        shape = self.variables[name].shape
        index = (
            f"[{self.random.randrange(shape[0])}]"
            if (is_advanced := self.is_chosen(0.2))
            else self.choose_index(shape)
        )
        if is_advanced and not self.variables[name].is_contiguous():
            raise ExcludedStatement("strided_index_put")
        source = self.choose_operand(eval(f"array[{index}].shape", {"array": np.empty(shape)}), no_grad)
        source = source if self.is_chosen(0.6) else "0.25"
        if is_advanced and not no_grad and source in self.names and not self.variables[source].stop_gradient:
            raise ExcludedStatement("index_put_gradient")
        self.run_write(f"{name}[{index}] = {source}", name, no_grad, source, "..." if is_advanced else index)

    def add_in_place_reshape(self):
        if name := self.choose_destination(no_grad=False):
            self.exclude_if_detached(name)
            if self.variables[name].is_contiguous() and self.variables[name].ndim < 3:
                self.invalidate_hooks(name)
                self.run(f"{name}.{self.random.choice(['reshape_([-1])', 'unsqueeze_(0)', 'flatten_()'])}")

    def add_data_write(self):
        name = self.choose_tensor(no_grad=True)
        array = self.format_array(self.variables[name].shape)
        calls = [f"set_value(paddle.to_tensor({array}))", f"copy_(paddle.to_tensor({array}), True)"]
        calls += [f"set_value({array})"] * (self.originals[name] == name in self.parameters)
        self.run(f"{name}.{self.random.choice(calls)}")

    def add_stop_gradient(self):
        name = self.choose_tensor()
        stop_gradient = self.variables[name].stop_gradient != self.is_chosen(0.9)
        if name in self.parameters and self.is_chosen(0.5):
            self.run(f"{name}.trainable = {not stop_gradient}")
        elif self.is_chosen(0.1) and list(self.originals.values()).count(self.originals[name]) == 1:
            self.invalidate_hooks(name)
            self.run(f"{name}.detach_()")
        else:
            self.run(f"{name}.stop_gradient = {stop_gradient}")
            if stop_gradient and self.is_chosen(0.4):
                self.run(f"{name}.stop_gradient = False")

    def add_hook(self):
        if name := self.choose_tensor(preferred=lambda x: not x.stop_gradient):
            hook = f"h{len(self.hooks)}"
            self.hooks[hook] = self.originals[name]
            self.run(
                f"{hook} = {name}.register_hook(create_hook({hook!r}, lambda g: {self.random.choice(HOOKS)}))"
            )

    def add_hook_removal(self):
        if self.hooks:
            if (hook := self.random.choice(list(self.hooks))) in self.rewritten_hooks:
                raise ExcludedStatement("hook_id_reuse")
            self.run(f"result = {hook}.remove()")

    def add_retain_grads(self):
        name = self.choose_tensor()
        if self.bases[name] != self.originals[name]:
            raise ExcludedStatement("retained_view")
        self.run(f"{name}.retain_grads()", self.is_chosen(0.1))

    def add_backward(self):
        if name := self.choose_tensor(preferred=lambda x: not x.stop_gradient):
            if not self.variables[name].stop_gradient and self.variables[name].grad_fn is None:
                raise ExcludedStatement("missing_node")
            weights = f"paddle.to_tensor({self.format_array(self.variables[name].shape)})"
            calls = [
                f"{name}.backward(",
                f"{name}.backward({weights}, ",
                f"({name} * {weights}).sum().backward(",
            ]
            self.run(f"{self.random.choice(calls)}retain_graph={self.is_chosen(0.9)})")

    def add_total_backward(self):
        names = [name for name in self.names if name not in self.stale_names]
        if terms := [
            f"{name}.sum() * {index + 1}" for index, name in enumerate(names) if self.is_chosen(0.7)
        ]:
            self.run(f"({' + '.join(terms)}).backward()")

    def add_grad_call(self):
        output = self.choose_tensor(preferred=lambda x: not x.stop_gradient and not x.is_leaf)
        variable = self.choose_tensor(lambda x: not x.stop_gradient)
        if output and variable and self.originals[output] != self.originals[variable]:
            call = f"paddle.grad({output}, {variable}, retain_graph=True, allow_unused=True)"
            self.run(f"result = [None if g is None else g.numpy() for g in {call}]")

    def add_grad_change(self):
        if self.is_chosen(0.4):
            if name := self.choose_tensor(preferred=lambda x: x.is_leaf and not x.stop_gradient):
                source = self.choose_operand(self.variables[name].shape, no_grad=True)
                has_gradient = source in self.names and self.variables[source].grad is not None
                self.run(f"{name}.grad = {source}{'.grad' * has_gradient}")
        elif name := self.choose_tensor(lambda x: x.grad is not None, preferred=lambda x: x.is_leaf):
            change = self.random.choice(["clear_grad()"] * 3 + ["clear_gradient(False)", "grad = None"])
            is_cleared = self.is_chosen(0.7)
            self.run(f"{name}.{change if is_cleared else 'grad.scale_(0.5, 1.0)'}", no_grad=not is_cleared)

    def add_optimizer_step(self):
        if self.parameters and not self.optimizers:
            self.optimizers.append("optimizer")
            constructor, parameters = self.random.choice(OPTIMIZERS), ", ".join(self.parameters)
            self.run(f"optimizer = paddle.optimizer.{constructor}, parameters=[{parameters}])")
        if self.optimizers:
            self.run("optimizer.step()")
            if self.is_chosen(0.5):
                self.run(f"optimizer.clear_grad({self.is_chosen(0.7)})")


def generate_program(paddle, seed):
    """Runs in a child process, which reports after each statement, so a crash loses only the rest of one program."""
    read_descriptor, write_descriptor = os.pipe()
    if not (child_id := os.fork()):
        try:
            with open(write_descriptor, "wb") as pipe:
                generator, sent_count = ProgramGenerator(paddle, seed), 0
                for _ in generator.generate_steps():
                    pickle.dump((generator.steps[sent_count:], generator.exclusions), pipe)
                    sent_count = len(generator.steps)
                    pipe.flush()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    os.close(write_descriptor)
    steps, exclusions = [], set()
    with open(read_descriptor, "rb") as pipe, contextlib.suppress(EOFError):
        while True:
            new_steps, exclusions = pickle.load(pipe)
            steps += new_steps
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
    assert exit_code <= 0, f"the generator failed on seed {seed}"
    return {"seed": seed, "steps": steps, "exclusions": exclusions | ({"crash"} if exit_code else set())}


def main(first_seed, program_count, output_path):
    import paddle

    paddle.disable_signal_handler()
    warnings.simplefilter("ignore")
    with open(output_path, "wb") as file:
        for seed in range(int(first_seed), int(first_seed) + int(program_count)):
            pickle.dump(generate_program(paddle, seed), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
