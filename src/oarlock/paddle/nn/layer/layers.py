"""`Layer`: calling one, its hooks, its state and its type."""

from __future__ import annotations

import itertools
import re
import textwrap
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from oarlock.errors import InputError, OperandTypeError
from oarlock.ir.dtypes import FLOATS, as_dtype
from oarlock.paddle.autograd import as_list
from oarlock.paddle.base import unique_name
from oarlock.paddle.base.dygraph.base import in_declarative_mode as in_declarative_mode
from oarlock.paddle.device import backend_of
from oarlock.paddle.dtypes import get_default_dtype
from oarlock.paddle.nn.initializer import Initializer
from oarlock.paddle.nn.layer.members import Members
from oarlock.paddle.parameters import new_parameter, retype
from oarlock.paddle.static.programs import global_scope
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import create_tensor

Hook = Callable[..., Any]
_hook_numbers = itertools.count()


class HookRemoveHelper:
    def __init__(self, hooks: OrderedDict[int, Hook], hook: Hook, first: bool = False) -> None:
        self._hooks, self._hook_id = hooks, next(_hook_numbers)
        hooks[self._hook_id] = hook
        hooks.move_to_end(self._hook_id, last=not first)

    def remove(self) -> None:
        self._hooks.pop(self._hook_id, None)


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class _Helper:
    """Layers written for Paddle ask this for the default type."""

    get_default_dtype = staticmethod(get_default_dtype)


def _snake_case(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Layer(Members):
    _helper = _Helper()

    def __init__(self, name_scope: str | None = None, dtype: Any = "float32") -> None:
        super().__init__()
        self.training, self._dtype = True, dtype
        self._full_name = unique_name.generate(name_scope or _snake_case(type(self).__name__))
        self._forward_pre_hooks: OrderedDict[int, Hook] = OrderedDict()
        self._forward_post_hooks: OrderedDict[int, Hook] = OrderedDict()
        self._state_dict_hooks: OrderedDict[int, Hook] = OrderedDict()
        self._hooks_with_kwargs: set[int] = set()
        self._hooks_always_called: set[int] = set()

    def full_name(self) -> str:
        return self._full_name

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: object = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        device: Any = None,
    ) -> Any:
        backend_of(device)
        return new_parameter(self._full_name, shape, attr, dtype, is_bias, default_initializer)

    def create_tensor(
        self, name: str | None = None, persistable: bool | None = None, dtype: object = None
    ) -> Any:
        tensor = create_tensor(get_default_dtype() if dtype is None else dtype)
        tensor.name = (
            f"{self._full_name}.{name}" if name else unique_name.generate(f"{self._full_name}._generated_var")
        )
        tensor.persistable = bool(persistable)
        return tensor

    create_variable = create_tensor

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks or self._forward_post_hooks:
            return self._call_with_hooks(inputs, kwargs)
        return self.forward(*inputs, **kwargs)

    def _call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outputs, waiting = None, dict(self._forward_post_hooks)

        def after(key: int) -> Any:
            more = (kwargs,) if key in self._hooks_with_kwargs else ()
            changed = waiting.pop(key)(self, inputs, *more, outputs)
            return outputs if changed is None else changed

        try:
            for key, hook in list(self._forward_pre_hooks.items()):
                if key in self._hooks_with_kwargs:
                    inputs, kwargs = hook(self, inputs, kwargs) or (inputs, kwargs)
                elif (changed := hook(self, inputs)) is not None:
                    inputs = changed if isinstance(changed, tuple) else (changed,)
            outputs = self.forward(*inputs, **kwargs)
            for key in list(waiting):
                outputs = after(key)
        finally:
            for key in [key for key in waiting if key in self._hooks_always_called]:
                try:
                    outputs = after(key)
                except Exception as error:
                    warnings.warn(f"a hook failed while another error was on its way: {error}", stacklevel=3)
        return outputs

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookRemoveHelper:
        handle = HookRemoveHelper(self._forward_pre_hooks, hook, prepend)
        if with_kwargs:
            self._hooks_with_kwargs.add(handle._hook_id)
        return handle

    def register_forward_post_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookRemoveHelper:
        handle = HookRemoveHelper(self._forward_post_hooks, hook, prepend)
        if with_kwargs:
            self._hooks_with_kwargs.add(handle._hook_id)
        if always_call:
            self._hooks_always_called.add(handle._hook_id)
        return handle

    register_forward_hook = register_forward_post_hook

    def register_state_dict_hook(self, hook: Hook) -> HookRemoveHelper:
        return HookRemoveHelper(self._state_dict_hooks, hook)

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise InputError(f"the mode must be a bool, got {mode!r}")
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        return Layer.train(self, False)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient(set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            parameter.clear_gradient(not set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    def _state_dict_impl(
        self,
        destination: Any = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        include_non_persistable_buffer: bool = False,
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> Any:
        state = OrderedDict() if destination is None else destination
        hidden = () if include_non_persistable_buffer else self._non_persistable_buffer_names_set
        for name, tensor in (self._parameters | self._buffers).items():
            if tensor is not None and (name in self._parameters or name not in hidden):
                state[structured_name_prefix + name] = tensor if keep_vars else tensor.detach()
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                prefix = f"{structured_name_prefix}{name}."
                layer._state_dict_impl(
                    state, True, prefix, include_non_persistable_buffer, use_hook, keep_vars
                )
        for hook in self._state_dict_hooks.values() if use_hook else ():
            state = state if (changed := hook(state)) is None else changed
        return state

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Takes `_state_dict_impl`'s arguments, or PyTorch's `destination`, `prefix` and `keep_vars`."""
        if "prefix" not in kwargs and not (len(args) > 1 and isinstance(args[1], str)):
            return self._state_dict_impl(*args, **kwargs)
        given = dict(zip(("destination", "prefix", "keep_vars"), args, strict=False), **kwargs)
        return self._state_dict_impl(
            structured_name_prefix=given.pop("prefix"), **({"keep_vars": False} | given)
        )

    def to_static_state_dict(
        self,
        destination: Any = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> Any:
        return self._state_dict_impl(
            destination, include_sublayers, structured_name_prefix, True, use_hook, keep_vars
        )

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Gives the names that got no value, and those that were not used. A value of another shape is in both."""
        missing, matched = [], {}
        for path, tensor in self._state_dict_impl(use_hook=False).items():
            key = path if use_structured_name else getattr(tensor, "name", path)
            value = state_dict.get(key)
            shape = (
                None if value is None else list(value.shape if hasattr(value, "shape") else np.shape(value))
            )
            if shape == tensor.shape:
                matched[key] = tensor, value
            else:
                missing.append(key)
                cause = "it is not given" if value is None else f"its shape is {shape}, not {tensor.shape}"
                warnings.warn(f"{key} is not loaded: {cause}", stacklevel=2)
        for tensor, value in matched.values():
            if isinstance(tensor, Tensor):
                tensor.set_value(value)  # type: ignore[attr-defined]
            else:
                global_scope().var(tensor.name).set(np.asarray(value))
        return missing, [key for key in state_dict if key not in matched]

    set_dict = load_dict = set_state_dict

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """As in Paddle, the values are copied whatever `assign` says."""
        missing, unexpected = self.set_state_dict(state_dict)
        if strict and (missing or unexpected):
            raise RuntimeError(
                f"the state does not fit {type(self).__name__}: missing {missing}, unexpected {unexpected}"
            )
        return _IncompatibleKeys(missing, unexpected)

    def _to_impl(
        self,
        device: Any = None,
        dtype: Any = None,
        include_sublayers: bool = True,
        floating_only: bool = False,
    ) -> Self:
        """Tensors stay in the host's memory on every place, so `device` is only checked."""
        backend_of(device)
        if dtype is None:
            return self
        for layer in self.sublayers(include_self=True) if include_sublayers else [self]:
            layer._dtype = as_dtype(dtype).name
            for tensor in layer.parameters(False) + layer.buffers(False):
                if not floating_only or as_dtype(tensor.dtype) in FLOATS:
                    retype(tensor, dtype)
        return self

    def to(
        self,
        device: Any = None,
        dtype: Any = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        return self._to_impl(device, dtype)

    def cpu(self) -> Self:
        return self.to("cpu")

    def astype(self, dtype: Any = None) -> Self:
        if dtype is None:
            raise InputError("astype needs a type")
        return self.to(dtype=dtype)

    def _floats_to(self, dtype: str, excluded: Any) -> Self:
        if not isinstance(excluded, type | list | tuple | None):
            raise OperandTypeError(f"excluded_layers must be a class or a list of them, got {excluded!r}")
        for layer in self.sublayers(include_self=True):
            if type(layer) not in as_list(excluded):
                layer._to_impl(dtype=dtype, include_sublayers=False, floating_only=True)
        return self

    def _halved(self, dtype: str, excluded: Any) -> Self:
        from oarlock.paddle.nn.layer.norm import BatchNorm

        return self._floats_to(dtype, BatchNorm if excluded is None else excluded)

    def float(self, excluded_layers: Any = None) -> Self:
        return self._floats_to("float32", excluded_layers)

    def float16(self, excluded_layers: Any = None) -> Self:
        return self._halved("float16", excluded_layers)

    def bfloat16(self, excluded_layers: Any = None) -> Self:
        return self._halved("bfloat16", excluded_layers)

    def double(self) -> Self:
        return self.astype("float64")

    def half(self) -> Self:
        return self.astype("float16")

    def type(self, dst_type: Any) -> Self:
        return self.astype(dst_type)

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        def block(text: str) -> str:
            return f"\n{textwrap.indent(text, '  ')}\n"

        own = self.extra_repr()
        held = "\n".join(f"({name}): {layer!r}" for name, layer in self._sub_layers.items())
        own = block(own) if "\n" in own else own
        return f"{self.__class__.__name__}({own}{held and block(held)})"
