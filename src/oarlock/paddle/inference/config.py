"""`paddle.inference.Config`: which model to load, and where to run it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from oarlock.errors import InputError, UnsupportedError
from oarlock.formats import files
from oarlock.formats.program import Program
from oarlock.paddle.device import backend_of

PrecisionType = Enum("PrecisionType", "Float32 Int8 Half Bfloat16", start=0)
PlaceType = Enum("PlaceType", {"UNK": -1, "CPU": 0, "GPU": 1, "XPU": 2, "CUSTOM": 4})

Location = str | os.PathLike[str]


@cache
def _say_precision_is_kept() -> None:
    warnings.warn("a lower precision was requested; Oarlock runs the model in float32", stacklevel=3)


def _switch(name: str, default: bool = True) -> Callable[..., None]:
    """A switch that only tunes Paddle's internals. It is remembered so that its getter answers as expected."""

    def flip(self: Config, *args: bool, **kwargs: bool) -> None:
        self._switches[name] = bool(next(iter((*args, *kwargs.values())), default))

    return flip


def _getter(name: str, default: bool) -> Callable[[Config], bool]:
    return lambda self: self._switches.get(name, default)


def _no_device(device: str) -> Callable[..., NoReturn]:
    def refuse(self: Config, *args: object, **kwargs: object) -> NoReturn:
        raise UnsupportedError(f"Oarlock cannot run on {device}; leave this call out")

    return refuse


class _Passes:
    """Paddle's list of graph passes. Oarlock has its own, so this one stays empty."""

    def all_passes(self) -> list[str]:
        return []

    def _accept(self, *args: object) -> None: ...

    append_pass = insert_pass = delete_pass = set_passes = turn_on_debug = _accept


class Config:
    Precision = PrecisionType

    def __init__(self, model: Location | Config | None = None, params: Location | None = None) -> None:
        self._model = self._params = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self.threads: int | None = None
        self.place = "cpu"
        self._pool_size = self._xpu = 0
        self._switches: dict[str, bool] = {}
        if isinstance(model, Config):
            vars(self).update(vars(model), _switches=dict(model._switches))
        elif model is not None:
            self.set_model(model, params)

    def set_model(self, model: Location, params: Location | None = None) -> None:
        """Takes the program's file and the weights' file, a folder and a prefix, or a folder alone."""
        self._model, self._params, self._buffers = os.fspath(model), os.fspath(params or ""), None
        if self._params and os.path.isdir(model) and not os.path.isfile(self._params):
            self._model = str(files.find_program(Path(model, self._params)))
            self._params = str(Path(self._model).with_suffix(files.WEIGHTS_SUFFIX))

    def set_prog_file(self, path: Location) -> None:
        self._model = os.fspath(path)

    def set_params_file(self, path: Location) -> None:
        self._params = os.fspath(path)

    def set_model_buffer(self, program: bytes, program_size: int, params: bytes, params_size: int) -> None:
        self._buffers = bytes(program[:program_size]), bytes(params[:params_size])

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def model_dir(self) -> str:
        return self._model if os.path.isdir(self._model) else ""

    def prog_file(self) -> str:
        return "" if self.model_dir() else self._model

    def params_file(self) -> str:
        return self._params

    def read_program(self) -> Program:
        if self._buffers:
            program = files.parse_program("the program in memory", self._buffers[0])
            files.parse_weights(program, "the weights in memory", self._buffers[1])
            return program
        if not self._model:
            raise InputError("the Config names no model; give it the program's file and the weights' file")
        return files.read_model(files.find_program(self._model), Path(self._params) if self._params else None)

    def set_cpu_math_library_num_threads(self, cpu_math_library_num_threads: int) -> None:
        """A ceiling. Unset, a run uses every core that the process may use."""
        self.threads = max(int(cpu_math_library_num_threads), 1)

    def cpu_math_library_num_threads(self) -> int:
        return self.threads or 1

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: Enum = PrecisionType.Float32
    ) -> None:
        """The memory that a run needs is planned, so the pool's size is only remembered."""
        self.place, self._pool_size = backend_of(f"gpu:{device_id}"), memory_pool_init_size_mb
        if precision_mode != PrecisionType.Float32:
            _say_precision_is_kept()

    def disable_gpu(self) -> None:
        self.place = "cpu" if self.use_gpu() else self.place

    def enable_xpu(self, *args: object, **kwargs: object) -> None:
        """Its arguments tune a Kunlunxin card's caches."""
        self.place = backend_of(f"xpu:{self._xpu}")

    def set_xpu_device_id(self, device_id: int = 0) -> None:
        self._xpu = device_id
        if self.use_xpu():
            self.enable_xpu()

    def enable_custom_device(
        self, device_type: str, device_id: int = 0, precision: Enum = PrecisionType.Float32
    ) -> None:
        self.place = backend_of(f"{device_type}:{device_id}")
        if precision != PrecisionType.Float32:
            _say_precision_is_kept()

    def enable_openvino_engine(self, inference_precision: Enum = PrecisionType.Float32) -> None:
        options = {"Float32": "", "Half": ":f16", "Bfloat16": ":bf16"}
        if inference_precision.name not in options:
            raise UnsupportedError(
                f"the openvino place takes {', '.join(options)}, got {inference_precision.name}"
            )
        self.place = backend_of("openvino" + options[inference_precision.name])

    def use_gpu(self) -> bool:
        return self.place.startswith("gpu")

    def use_xpu(self) -> bool:
        return self.place.startswith("xpu")

    def openvino_engine_enabled(self) -> bool:
        return self.place.startswith("openvino")

    def gpu_device_id(self) -> int:
        return int(self.place.partition(":")[2] or 0) if self.use_gpu() else 0

    def xpu_device_id(self) -> int:
        return self._xpu

    def memory_pool_init_size_mb(self) -> int:
        return self._pool_size

    def summary(self) -> str:
        return f"model: {self._model}\nweights: {self._params}\nplace: {self.place}\nthreads: {self.threads or 'all'}\n"

    def pass_builder(self) -> _Passes:
        return _Passes()

    def _lower_precision(self, *args: object, **kwargs: object) -> None:
        _say_precision_is_kept()

    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = enable_mkldnn_int8 = enable_onednn_int8 = (
        _lower_precision
    )
    enable_low_precision_io = _lower_precision

    def _accept(self, *args: Any, **kwargs: Any) -> None:
        """It tunes something of Paddle's that Oarlock does not have, and cannot change an answer."""

    delete_pass = enable_custom_passes = set_optimization_level = switch_ir_debug = enable_profile = _accept
    set_mkldnn_cache_capacity = set_onednn_cache_capacity = set_mkldnn_op = set_onednn_op = (
        set_bfloat16_op
    ) = _accept
    disable_mkldnn_fc_passes = disable_onednn_fc_passes = enable_memory_optim = enable_new_executor = _accept
    set_optim_cache_dir = enable_save_optim_model = use_optimized_model = enable_cinn = _accept
    enable_ort_optimization = exp_disable_mixed_precision_ops = exp_enable_mixed_precision_ops = _accept

    enable_mkldnn = enable_onednn = _switch("onednn")
    disable_mkldnn = disable_onednn = _switch("onednn", False)
    mkldnn_enabled = onednn_enabled = _getter("onednn", True)
    enable_onnxruntime, disable_onnxruntime = _switch("onnxruntime"), _switch("onnxruntime", False)
    onnxruntime_enabled = _getter("onnxruntime", False)
    switch_ir_optim, ir_optim = _switch("ir_optim"), _getter("ir_optim", True)
    enable_new_ir, new_ir_enabled = _switch("new_ir"), _getter("new_ir", False)
    disable_glog_info, glog_info_disabled = _switch("quiet"), _getter("quiet", False)
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _switch("feed_ops"), _getter("feed_ops", False)
    switch_specify_input_names, specify_input_name = _switch("input_names"), _getter("input_names", False)

    tensorrt_engine_enabled = _getter("device", False)
    mkldnn_int8_enabled = onednn_int8_enabled = _getter("int8", False)
    enable_tensorrt_engine, enable_ipu = _no_device("TensorRT"), _no_device("an IPU")
