"""Predictors, and the handles that feed and read them."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

import numpy as np

from oarlock.backends.cpu.copying import copy_of
from oarlock.errors import InputError
from oarlock.ir.dtypes import Array, as_dtype
from oarlock.paddle import tensor
from oarlock.paddle.inference.bindings import Bindings
from oarlock.paddle.inference.config import Config
from oarlock.runtime.session import Session

DataType = Enum("DataType", "BOOL UINT8 INT8 INT16 INT32 INT64 FLOAT16 BFLOAT16 FLOAT32 FLOAT64")


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return as_dtype(dtype.name.lower()).itemsize


class Predictor:
    """Threads may share a predictor. `Bindings` decides which inputs and outputs each of them sees."""

    def __init__(self, session: Session, threads: int | None) -> None:
        self._session, self._threads, self._bindings = session, threads, Bindings()
        self._input_names = [spec.name for spec in session.program.inputs]
        self._output_names = [name for name, _ in session.program.outputs]

    def get_input_names(self) -> list[str]:
        return list(self._input_names)

    def get_output_names(self) -> list[str]:
        return list(self._output_names)

    def get_input_handle(self, name: str) -> Tensor:
        return Tensor(self, _known(name, self.get_input_names(), "input"), is_input=True)

    def get_output_handle(self, name: str) -> Tensor:
        return Tensor(self, _known(name, self.get_output_names(), "output"), is_input=False)

    def run(self, inputs: Sequence[object] | None = None) -> list[tensor.Tensor] | None:
        """With a list of tensors it also returns the outputs. In both forms the handles hold inputs and outputs."""
        names, bindings = self._input_names, self._bindings
        if inputs is None:
            feeds = bindings.consume_inputs(names)
        elif len(inputs) == len(names):
            arrays = (x._array if isinstance(x, tensor.Tensor) else np.asarray(x) for x in inputs)
            bindings.set_consumed_inputs(feeds := dict(zip(names, arrays, strict=True)))
        else:
            raise InputError(f"the model takes the inputs {names}, got a list of {len(inputs)}")
        try:
            results = self._session.run(feeds, self._threads)
        except BaseException:
            bindings.set_outputs({}, unread=False)
            raise
        bindings.set_outputs(dict(zip(self._output_names, results, strict=True)), unread=inputs is None)
        return None if inputs is None else list(map(tensor.Tensor.of, results))

    def clone(self, stream: object = None) -> Predictor:
        """The clone shares the weights and the code. It has its own state, which starts from the saved values."""
        return Predictor(self._session.clone(), self._threads)

    def try_shrink_memory(self) -> None:
        self._session.shrink()

    clear_intermediate_tensor = try_shrink_memory


def _known(name: str, names: list[str], kind: str) -> str:
    if name not in names:
        raise InputError(f"the model has no {kind} {name!r}; it has {names}")
    return name


class Tensor:
    """A handle on one input or output."""

    def __init__(self, predictor: Predictor, name: str, is_input: bool) -> None:
        self._predictor, self._name, self._is_input = predictor, name, is_input

    def copy_from_cpu(self, data: Array) -> None:
        if not isinstance(data, np.ndarray):
            raise TypeError(
                f"copy_from_cpu takes a NumPy array for {self._name!r}, got {type(data).__name__}"
            )
        self._set(copy_of(np.asarray(data), self._predictor._threads))

    def share_external_data(self, data: tensor.Tensor) -> None:
        self._set(data._array)

    def _set(self, array: Array) -> None:
        if not self._is_input:
            raise InputError(f"{self._name!r} is an output and cannot be fed")
        self._predictor._bindings.set_input(self._name, array)

    def reshape(self, shape: Sequence[int]) -> None:
        """As in Paddle's Python API, the array that is fed next decides the shape."""

    def _held(self) -> Array | None:
        bindings = self._predictor._bindings
        return bindings.get_input(self._name) if self._is_input else bindings.get_output(self._name)

    def copy_to_cpu(self) -> Array:
        array = self._held() if self._is_input else self._predictor._bindings.consume_output(self._name)
        if array is None:
            remedy = "feed it" if self._is_input else "call run()"
            raise InputError(f"{self._name!r} holds nothing yet; {remedy} first")
        return copy_of(array, self._predictor._threads)

    def shape(self) -> list[int]:
        return [] if (array := self._held()) is None else list(array.shape)

    def type(self) -> DataType:
        declared = {spec.name: spec.dtype for spec in self._predictor._session.program.inputs}
        array = self._held()
        return DataType[
            (declared.get(self._name, np.dtype("float32")) if array is None else array.dtype).name.upper()
        ]

    def lod(self) -> list[list[int]]:
        return []


def create_predictor(config: Config) -> Predictor:
    return Predictor(Session(config.read_program(), config.place, strict=False).prepared(), config.threads)


class PredictorPool:
    def __init__(self, config: Config, size: int = 1) -> None:
        first = create_predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]
