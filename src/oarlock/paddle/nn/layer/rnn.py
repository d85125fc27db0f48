"""Recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock.errors import AssertedError, InputError, UnsupportedError
from oarlock.ir.graph import Value
from oarlock.ops.arguments import need_choice
from oarlock.ops.cells import CELLS
from oarlock.ops.creation import full
from oarlock.ops.elementwise import where
from oarlock.ops.movement import concat, flip, narrow, stack
from oarlock.ops.recurrent import cell_step, recurrent_layer
from oarlock.ops.reshaping import along, squeeze, transpose, unsqueeze
from oarlock.paddle.autograd import as_list
from oarlock.paddle.dtypes import float_or
from oarlock.paddle.nn.functional.common import linear
from oarlock.paddle.nn.functional.dropping import dropout
from oarlock.paddle.nn.initializer import Constant, Uniform
from oarlock.paddle.nn.layer.container import LayerList
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.parameters import ParamAttr
from oarlock.paddle.utils import layers_utils as nests
from oarlock.runtime.dispatch import apply

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _batch_of(x: Value, axis: int, shape: tuple[int, ...], value: float, dtype: object) -> Value:
    return full((x.shape[axis], *shape[shape[0] == -1 :]), value, dtype)


class RNNCellBase(Layer):
    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """A filled tensor for each shape in a nest of shapes, with the batch as a new first axis."""

        try:
            types = nests.flatten(self.state_dtype if dtype is None else dtype)
        except NotImplementedError:
            types = [None]

        def filled(sizes: Any) -> Any:
            if isinstance(sizes, dict):
                return {key: filled(sizes[key]) for key in sorted(sizes)}
            if not all(isinstance(size, int) for size in sizes):
                return type(sizes)(map(filled, sizes))
            element = float_or(types.pop(0) if len(types) > 1 else types[0])
            made = apply(
                _batch_of, (nests.flatten(batch_ref)[0], batch_dim_idx, tuple(sizes), init_value, element)
            )
            made.stop_gradient = True
            return made

        return filled(self.state_shape if shape is None else shape)

    @property
    def state_shape(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define state_shape")

    @property
    def state_dtype(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define state_dtype")


class _Cell(RNNCellBase):
    def __init__(self, mode: str, input_size: int, hidden_size: int, *attrs: Any, proj_size: int = 0) -> None:
        super().__init__()
        if not 0 <= proj_size < hidden_size:
            raise InputError(
                f"hidden_size must be positive and above proj_size, got {hidden_size} and {proj_size}"
            )
        self._mode, self.input_size, self.hidden_size, self.proj_size = (
            mode,
            input_size,
            hidden_size,
            proj_size,
        )
        gates, first = (
            CELLS[mode].gates * hidden_size,
            Uniform(-1 / math.sqrt(hidden_size), 1 / math.sqrt(hidden_size)),
        )
        shapes = (gates, input_size), (gates, proj_size or hidden_size), (gates,), (gates,)
        for name, shape, attr in zip(_WEIGHTS, shapes, attrs, strict=True):
            # False leaves a weight of ones, or a bias of zeros, that is not trained.
            given = (
                ParamAttr(initializer=Constant(len(shape) - 1), trainable=False) if attr is False else attr
            )
            self.add_parameter(name, self.create_parameter(shape, given, None, len(shape) == 1, first))
        if proj_size:
            self.weight_ho = self.create_parameter(
                (hidden_size, proj_size), attrs[1], default_initializer=first
            )

    @property
    def state_shape(self) -> Any:
        return (
            ((self.proj_size or self.hidden_size,), (self.hidden_size,))
            if self._mode == "LSTM"
            else (self.hidden_size,)
        )

    def _weights(self) -> list[Any]:
        return [getattr(self, name) for name in _WEIGHTS]

    def forward(self, inputs: Any, states: Any = None) -> tuple[Any, Any]:
        states = self.get_initial_states(inputs, dtype=inputs.dtype) if states is None else states
        hidden, *memory = apply(cell_step, (inputs, as_list(states), self._weights(), self._mode))
        if self.proj_size:
            hidden = linear(hidden, self.weight_ho)
        return hidden, (hidden, *memory) if memory else hidden

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


def _simple_mode(activation: str) -> str:
    need_choice(activation, ("tanh", "relu"), "the activation")
    return f"RNN_{activation.upper()}"


class SimpleRNNCell(_Cell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(_simple_mode(activation), input_size, hidden_size, *attrs)
        self.activation = activation


class LSTMCell(_Cell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("LSTM", input_size, hidden_size, *attrs, proj_size=proj_size)


class GRUCell(_Cell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            "GRU", input_size, hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        )


def _whole_sequence(
    x: Value, states: list[Value], weights: list[Value], mode: str, axis: int, reverse: bool
) -> tuple[Value, Any]:
    x = transpose(flip(x, axis) if reverse else x, (axis, 1 - axis, 2))
    y, last = recurrent_layer(x, [unsqueeze(state, 0) for state in states], weights, None, mode)
    y, last = transpose(y, (axis, 1 - axis, 2)), tuple(squeeze(state, 0) for state in last)
    return flip(y, axis) if reverse else y, last if mode == "LSTM" else last[0]


def _at_step(x: Value, axis: int, step: int) -> Value:
    return squeeze(narrow(x, axis, step, 1), axis)


def _while_running(new: Value, old: Value, lengths: Value, step: int) -> Value:
    return where(along(lengths, 0, new.ndim) > step, new, old)


def rnn(
    cell: Any,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Any = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Past a sequence's length its states stay as they are, and its outputs are whatever the cell gives."""
    axis = 0 if time_major else 1
    plain = type(cell) in (SimpleRNNCell, LSTMCell, GRUCell) and not (
        cell._forward_pre_hooks or cell._forward_post_hooks
    )
    if plain and not cell.proj_size and sequence_length is None:
        arguments = inputs, as_list(initial_states), cell._weights(), cell._mode, axis, is_reverse
        outputs, states = apply(_whole_sequence, arguments)
        return outputs, states
    steps, order = nests.flatten(inputs)[0].shape[axis], -1 if is_reverse else 1
    if steps < 0:
        raise UnsupportedError(
            "a cell that runs step by step needs a fixed number of steps; use LSTM, GRU or SimpleRNN"
        )
    states = (
        cell.get_initial_states(inputs, batch_dim_idx=1 - axis) if initial_states is None else initial_states
    )
    outputs = []
    for step in range(steps)[::order]:
        output, new = cell(nests.map_structure(_applying(_at_step, axis, step), inputs), states, **kwargs)
        states = (
            new
            if sequence_length is None
            else nests.map_structure(_applying(_while_running, sequence_length, step), new, states)
        )
        outputs.append(output)
    return nests.map_structure(lambda *parts: apply(stack, (parts, axis)), *outputs[::order]), states


def _applying(function: Callable[..., Value], *last: Any) -> Callable[..., Any]:
    return lambda *first: apply(function, (*first, *last))


class RNN(Layer):
    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> Any:
        return rnn(
            self.cell, inputs, initial_states, sequence_length, self.time_major, self.is_reverse, **kwargs
        )


class BiRNN(Layer):
    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        if cell_fw.input_size != cell_bw.input_size:
            raise InputError(
                f"the cells must have one input size, got {cell_fw.input_size} and {cell_bw.input_size}"
            )
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> Any:
        firsts = (None, None) if initial_states is None else initial_states
        if len(firsts) != 2:
            raise AssertedError(f"there must be a first state for each direction, got {len(firsts)}")
        forth, back = (
            rnn(cell, inputs, first, sequence_length, self.time_major, reverse, **kwargs)
            for cell, first, reverse in zip((self.cell_fw, self.cell_bw), firsts, (False, True), strict=True)
        )
        return nests.map_structure(lambda *both: apply(concat, (both, -1)), forth[0], back[0]), (
            forth[1],
            back[1],
        )


def _layer(
    x: Value, states: list[Value], weights: list[Value], lengths: Value | None, mode: str, axis: int
) -> tuple[Value, tuple[Value, ...]]:
    y, last = recurrent_layer(transpose(x, (axis, 1 - axis, 2)), states, weights, lengths, mode)
    return transpose(y, (axis, 1 - axis, 2)), last


class RNNBase(LayerList):
    """Each parameter has two names, such as `weight_ih_l0` and `0.cell.weight_ih`, and checkpoints hold both."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__()
        need_choice(direction, ("forward", "bidirect", "bidirectional"), "the direction")
        self.mode, self.input_size, self.hidden_size, self.num_layers = (
            mode,
            input_size,
            hidden_size,
            num_layers,
        )
        self.time_major, self.dropout, self.proj_size = time_major, dropout, proj_size
        self.num_directions = 1 if direction == "forward" else 2
        attrs = dict(zip(_WEIGHTS, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr), strict=True))
        options = {f"{key}_attr": attr for key, attr in attrs.items()}
        options |= {"LSTM": {"proj_size": proj_size}, "GRU": {}}.get(mode, {"activation": mode[4:].lower()})
        kind, names = {"LSTM": LSTMCell, "GRU": GRUCell}.get(mode, SimpleRNNCell), []
        for layer in range(num_layers):
            width = self.num_directions * (proj_size or hidden_size) if layer else input_size
            cells = [kind(width, hidden_size, **options) for _ in range(self.num_directions)]
            self.append(
                RNN(cells[0], False, time_major) if len(cells) == 1 else BiRNN(cells[0], cells[1], time_major)
            )
            kept = [key for key in _WEIGHTS if key.startswith("weight") or attrs[key] is not False]
            names += [f"{key}_l{layer}{suffix}" for suffix in ("", "_reverse")[: len(cells)] for key in kept]
        # Paddle pairs these by position, even where a missing bias or a projection makes the names lie.
        for key, parameter in zip(names, self.parameters(), strict=False):
            self.add_parameter(key, parameter)

    def flatten_parameters(self) -> None:
        """The kernel packs the weights itself."""

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None) -> Any:
        states, finals, count = as_list(initial_states), [], self.num_directions
        if any(state.shape[:1] != [len(self) * count] for state in states):
            raise InputError(
                f"a state must be [{len(self) * count}, N, H], got {[state.shape for state in states]}"
            )
        for index, layer in enumerate(self):
            x = dropout(inputs, self.dropout, training=self.training) if index else inputs
            own = (
                states if len(self) == 1 else [state[index * count : (index + 1) * count] for state in states]
            )
            if self.proj_size:
                firsts = [tuple(state[d] for state in own) or None for d in range(count)]
                inputs, ends = layer(x, firsts if count == 2 else firsts[0], sequence_length)
                finals.append(
                    [apply(stack, (parts,)) for parts in zip(*(ends if count == 2 else [ends]), strict=True)]
                )
                continue
            weights = [weight for cell in layer.children() for weight in cell._weights()]
            inputs, last = apply(
                _layer, (x, own, weights, sequence_length, self.mode, 0 if self.time_major else 1)
            )
            finals.append(last)
        joined = tuple(
            parts[0] if len(parts) == 1 else apply(concat, (parts,)) for parts in zip(*finals, strict=True)
        )
        return inputs, joined if self.mode == "LSTM" else joined[0]

    def extra_repr(self) -> str:
        usual = {"num_layers": 1, "time_major": False, "dropout": 0}
        unusual = "".join(
            f", {key}={getattr(self, key)}" for key in usual if getattr(self, key) != usual[key]
        )
        return f"{self.input_size}, {self.hidden_size}{unusual}"


class LSTM(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("proj_size"):
            raise TypeError("only LSTM takes proj_size")
        super().__init__("GRU", *args[:10], **kwargs)


class SimpleRNN(RNNBase):
    def __init__(self, *args: Any, activation: str = "tanh", **kwargs: Any) -> None:
        """`activation` comes after `dropout`."""
        activation = args[6] if len(args) > 6 else activation
        super().__init__(_simple_mode(activation), *args[:6], *args[7:11], **kwargs)
        self.activation = activation
