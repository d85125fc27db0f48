"""Calls a library from `oarlock build` as C would, for the race and the tests."""

import ctypes
import re

import numpy as np


class Refused(Exception):
    """Its arguments are the status and the library's words for it."""


class CLibrary:
    def __init__(self, folder, output_types, threads=0, name="model"):
        self.code, self.name, self.types = ctypes.CDLL(str(folder / f"lib{name}.so")), name, output_types
        self.rank = int(re.search(r"_MAX_RANK = (\d+)", (folder / f"{name}.h").read_text())[1])
        self.model = ctypes.c_void_p()
        self.call("open", bytes(folder / f"{name}.weights"), threads, ctypes.byref(self.model))
        self._outputs = {}

    def call(self, function, *arguments):
        if status := getattr(self.code, f"{self.name}_{function}")(*arguments):
            explain = getattr(self.code, f"{self.name}_explain")
            explain.restype = ctypes.c_char_p
            raise Refused(status, explain(status).decode())

    def tensors(self, arrays):
        rows = [[array.ctypes.data, *array.shape, *[1] * (self.rank - array.ndim)] for array in arrays]
        return np.array(rows, np.int64).ctypes

    def __call__(self, *arrays):
        """Outputs have the greatest rank, and are overwritten by the next call with the same shapes."""
        inputs, key = self.tensors(arrays), tuple(array.shape for array in arrays)
        if key not in self._outputs:
            shapes = np.zeros((len(self.types), 1 + self.rank), np.int64)
            self.call("shapes", self.model, inputs, shapes.ctypes)
            self._outputs = {key: list(map(np.empty, shapes[:, 1:], self.types))}
        self.call("run", self.model, inputs, self.tensors(self._outputs[key]))
        return self._outputs[key]

    def close(self):
        getattr(self.code, f"{self.name}_close")(self.model)
