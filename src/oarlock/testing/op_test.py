"""`OpTest`, as Paddle's operator tests use it. Under `oarlock python` this module is `op_test`."""

from __future__ import annotations

import random
import unittest
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeVar

import numpy as np

from oarlock.backends import missing
from oarlock.errors import UnsupportedError
from oarlock.ir.dtypes import BFLOAT16, FLOATS, HALVES, Array, float16, float64
from oarlock.paddle import static
from oarlock.paddle.autograd import as_list
from oarlock.paddle.device import CPUPlace, Place, name_of
from oarlock.paddle.dtypes import from_numpy, to_numpy
from oarlock.paddle.modes import mode_set
from oarlock.testing.comparing import assert_close, assert_gradient_close
from oarlock.testing.running import (
    Arrays,
    Mode,
    Runner,
    Subject,
    central_differences,
    legacy_subject,
    widened,
)

C = TypeVar("C")

OTHER_EXECUTORS = {
    *("check_pir", "check_prim", "check_prim_pir", "only_check_prim", "check_cinn", "check_pir_onednn"),
    *("check_auto_parallel", "check_symbol_infer", "check_new_ir", "check_eager", "inplace_atol"),
}
"""Keywords that choose among Paddle's executors. Oarlock has one, so they choose nothing."""

LEADING_TYPES = (
    "float64",
    "float32",
    "float16",
    "int64",
    "int32",
    "uint16",
    "int16",
    "int8",
    "uint8",
    "bool",
)
"""A check sets the case's `dtype` to the first of these that an input has."""


def convert_float_to_uint16(x: Any, data_format: str = "NCHW") -> Array:
    """bfloat16 bits, by truncation."""
    return np.asarray(np.asarray(x, np.float32).view(np.uint32) >> 16, np.uint16)


def convert_uint16_to_float(x: Any) -> Array:
    return from_numpy(np.asarray(x, np.uint16)).astype(np.float32)


def skip_check_grad_ci(reason: str | None = None) -> Callable[[C], C]:
    """In Paddle it excuses a class from the rule that it must check a gradient. Its tests still run."""
    if not isinstance(reason, str):
        raise AssertionError("the reason must be given, as a string")
    return lambda test_class: test_class


skip_check_inplace_ci = skip_check_grad_ci


def paddle_static_guard() -> AbstractContextManager[None]:
    return mode_set(static=True)


def randomize_probability(batch_size: int, class_num: int, dtype: str = "float32") -> Array:
    weights = np.random.uniform(0.1, 1.0, (batch_size, class_num)).astype(dtype)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def check_out_dtype(
    api_fn: Callable[..., Any],
    in_specs: Sequence[Any],
    expect_dtypes: Sequence[str],
    target_index: int = 0,
    **configs: Any,
) -> None:
    """Each spec is `(shape,)` or `(shape, type)`. The result must take each type that one input is given."""
    for expected in expect_dtypes:
        types = [
            expected if at == target_index else (*spec, "float32")[1] for at, spec in enumerate(in_specs)
        ]
        with paddle_static_guard(), static.program_guard(static.Program()):
            inputs = [static.data(f"x{at}", spec[0], types[at]) for at, spec in enumerate(in_specs)]
            if (found := api_fn(*inputs, **configs).dtype.name) != expected:
                raise ValueError(f"the result must be {expected}, like input {target_index}, got {found}")


def get_device_place() -> Place:
    return CPUPlace()


def get_places() -> list[Place]:
    return [CPUPlace()]


def is_custom_device() -> bool:
    return False


def _named(slots: dict[str, Any]) -> tuple[dict[str, list[str]], Arrays]:
    """The variables in each slot, and each variable's array."""
    names: dict[str, list[str]] = {}
    arrays: Arrays = {}
    for slot, held in slots.items():
        variadic = isinstance(held, list) and all(
            isinstance(pair, tuple | list) and isinstance(pair[0], str) for pair in held
        )
        pairs = held if variadic else [] if held is None else [(slot, held)]
        names[slot] = [name for name, _ in pairs]
        # A pair is an array and its sequence offsets, which no operator here reads.
        arrays |= {name: from_numpy(np.asarray(x[0] if isinstance(x, tuple) else x)) for name, x in pairs}
    return names, arrays


class OpTest(unittest.TestCase):
    """`setUp` fills `op_type`, `inputs`, `outputs` and perhaps `attrs`, in the legacy spelling."""

    op_type: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    dtype: Any = None
    _generators: ClassVar[tuple[Any, Any]]

    @classmethod
    def setUpClass(cls) -> None:
        cls._generators = np.random.get_state(), random.getstate()
        cls.outputs = {}
        np.random.seed(123)
        random.seed(124)

    @classmethod
    def tearDownClass(cls) -> None:
        np.random.set_state(cls._generators[0])
        random.setstate(cls._generators[1])

    @staticmethod
    def np_dtype_to_base_dtype(input: Any) -> Any:
        return input

    def is_bfloat16_op(self) -> bool:
        return bool(self.dtype == np.uint16)

    def is_float16_op(self) -> bool:
        return bool(self.dtype == np.float16)

    def default_place(self) -> Place:
        return CPUPlace()

    def _get_places(self) -> list[Place]:
        return [self.default_place()]

    def _case(self, place: Place | str, options: Collection[str] = ()) -> tuple[Subject, Arrays, Arrays]:
        """The operator, its inputs and its expected outputs. What cannot run is skipped, and says why."""
        if unknown := set(options) - OTHER_EXECUTORS:
            raise TypeError(f"unknown keywords: {', '.join(sorted(unknown))}")
        if reason := missing(name_of(place)):
            self.skipTest(reason)
        (inputs, feeds), (outputs, expected) = _named(getattr(self, "inputs", {})), _named(self.outputs)
        if complex_inputs := [name for name, array in feeds.items() if array.dtype.kind == "c"]:
            self.skipTest(f"complex numbers are not supported ({', '.join(complex_inputs)})")
        present = {to_numpy(array).dtype.name for array in feeds.values()}
        self.dtype = next((np.dtype(name) for name in LEADING_TYPES if name in present), self.dtype)
        try:
            return legacy_subject(self.op_type, inputs, outputs, getattr(self, "attrs", {})), feeds, expected
        except UnsupportedError as error:
            self.skipTest(f"Oarlock has no operator {error}")

    def _modes(self, place: Place | str, check_dygraph: bool) -> list[tuple[Mode, str | None]]:
        eager = check_dygraph and not getattr(self, "use_custom_device", False) and name_of(place) == "cpu"
        return [("static", name_of(place)), *[("eager", None)] * eager]  # type: ignore[list-item]

    def tolerances(self, dtype: Any, atol: float) -> tuple[float, float]:
        """The absolute and the relative tolerance for a result of this type."""
        if dtype in HALVES:
            least = 1e-3 if dtype == float16 else 1e-2
            return max(atol, least), least
        return 0.0 if dtype == float64 else atol, 1e-5

    def check_output(self, *args: Any, **kwargs: Any) -> None:
        self.check_output_with_place(self.default_place(), *args, **kwargs)

    def check_output_with_place(
        self,
        place: Place | str,
        atol: float = 1e-5,
        rtol: float = 1e-5,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool = False,
        check_dygraph: bool = True,
        **options: Any,
    ) -> None:
        """As in Paddle, the result's type decides the relative tolerance."""
        subject, feeds, expected = self._case(place, options)
        slots = {name: slot for slot, names in _named(self.outputs)[0].items() for name in names}
        checked = [name for name in expected if not {name, slots[name]} & set(no_check_set or ())]
        for mode, backend in self._modes(place, check_dygraph):
            results = Runner(subject, mode, backend)(feeds)
            if not results.keys() & set(checked):
                self.fail(f"{self.op_type} computes none of the outputs {checked}")
            for name in checked:
                if name not in results:
                    warnings.warn(
                        f"{self.op_type}: output {name} is not computed, so it was not checked", stacklevel=2
                    )
                    continue
                what = f"{self.op_type} in {mode} mode: output {slots[name]}" + f" ({name})" * (
                    name != slots[name]
                )
                assert_close(
                    what,
                    results[name],
                    expected[name],
                    *self.tolerances(results[name].dtype, atol),
                    equal_nan,
                )

    def calc_output(self, place: Place | str) -> list[Array]:
        subject, feeds, _ = self._case(place)
        return list(map(to_numpy, Runner(subject, "static", name_of(place))(feeds).values()))

    def check_output_customized(self, checker: Callable[[list[Array]], None], **options: Any) -> None:
        self.check_output_with_place_customized(checker, self.default_place(), **options)

    def check_output_with_place_customized(
        self, checker: Callable[[list[Array]], None], place: Place | str, **options: Any
    ) -> None:
        checker(sorted(self.calc_output(place), key=lambda array: array.shape[:1]))

    def check_grad(self, *args: Any, **kwargs: Any) -> None:
        self.check_grad_with_place(self.default_place(), *args, **kwargs)

    def check_grad_with_place(
        self,
        place: Place | str,
        inputs_to_check: Sequence[str] | str,
        output_names: Sequence[str] | str,
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float = 0.005,
        in_place: bool = False,
        max_relative_error: float = 0.005,
        user_defined_grads: Sequence[Array] | None = None,
        user_defined_grad_outputs: Sequence[Array] | Array | None = None,
        check_dygraph: bool = True,
        numeric_place: Place | None = None,
        atol: float = 1e-5,
        **options: Any,
    ) -> None:
        """Checks the gradient of the average of the named outputs' means, or of those given.

        Differences are taken in float64 whatever the inputs' type, so they hold no rounding noise of its own.
        """
        subject, feeds, _ = self._case(place, options)
        wanted, named = as_list(inputs_to_check), as_list(output_names)
        if not wanted or any(feeds[name].dtype not in FLOATS for name in wanted):
            self.skipTest(f"only floats have gradients, got {[str(feeds[name].dtype) for name in wanted]}")
        precise, wide = Runner(subject, "static", "cpu"), widened(feeds)
        outputs = precise(wide)
        upstream = {
            name: np.full(outputs[name].shape, 1 / max(outputs[name].size * len(named), 1)) for name in named
        }
        if user_defined_grad_outputs is not None:
            given = (from_numpy(np.asarray(g)).astype(float64) for g in as_list(user_defined_grad_outputs))
            upstream = {name: g.reshape(outputs[name].shape) for name, g in zip(named, given, strict=True)}
        if all(feeds[name].dtype == float64 for name in wanted):
            numeric_grad_delta, max_relative_error = 1e-5, 1e-7
        if user_defined_grads is None and any(feeds[name].dtype in HALVES for name in wanted):
            # So few values make for ties, where a difference has no meaning. The rule is checked in wider types.
            expected = list(Runner(subject, "static", "cpu", upstream, wanted)(wide).values())
        elif user_defined_grads is None:
            expected = [
                central_differences(precise, wide, upstream, name, numeric_grad_delta) for name in wanted
            ]
        else:
            expected = [from_numpy(np.asarray(gradient)) for gradient in user_defined_grads]
        for mode, backend in self._modes(place, check_dygraph):
            found = Runner(subject, mode, backend, upstream, wanted)(feeds)
            for name, reference in zip(wanted, expected, strict=False):
                what = f"{self.op_type} in {mode} mode: the gradient of {name}"
                if found[name].dtype in BFLOAT16:
                    assert_close(what, found[name], reference, max(atol, 1e-2), max(max_relative_error, 1e-2))
                else:
                    assert_gradient_close(what, found[name], reference, max_relative_error)
