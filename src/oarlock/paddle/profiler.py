"""`paddle.profiler`: the times of a loop's steps, and of the ranges that a program marks. It does not see operators."""

from __future__ import annotations

import enum
import json
import os
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import ContextDecorator
from pathlib import Path
from typing import Any, NamedTuple

from oarlock.errors import UnsupportedError
from oarlock.formats.atomic import replacing
from oarlock.paddle.checks import asserted, require_choice
from oarlock.paddle.missing import lazily

__getattr__ = lazily(__name__)

ProfilerState = enum.Enum("ProfilerState", "CLOSED READY RECORD RECORD_AND_RETURN", start=0)
ProfilerTarget = enum.Enum("ProfilerTarget", "CPU GPU XPU CUSTOM_DEVICE", start=0)
_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


class _Range(NamedTuple):
    name: str
    start: float
    seconds: float
    thread: int


_recording: set[Profiler] = set()


class RecordEvent(ContextDecorator):
    def __init__(self, name: str, event_type: object = None) -> None:
        self.name, self._starts = name, list[float]()

    def begin(self) -> None:
        self._starts.append(time.perf_counter())

    def end(self) -> None:
        start = self._starts.pop()
        for profiler in list(_recording):
            profiler._ranges.append(
                _Range(self.name, start, time.perf_counter() - start, threading.get_native_id())
            )

    def __enter__(self) -> RecordEvent:
        self.begin()
        return self

    def __exit__(self, *error: object) -> None:
        self.end()


def make_scheduler(
    *, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerState]:
    asserted(
        min(closed, ready, record - 1, repeat, skip_first) >= 0,
        "record",
        "be positive, and the rest from 0",
        record,
    )

    def state_at(step: int) -> ProfilerState:
        cycle, at = divmod(step - skip_first, closed + ready + record)
        if cycle < 0 or 0 < repeat <= cycle:
            return ProfilerState.CLOSED
        return ProfilerState(
            sum(at >= first for first in (closed, closed + ready, closed + ready + record - 1))
        )

    return state_at


def export_chrome_tracing(dir_name: str, worker_name: str | None = None) -> Callable[[Profiler], None]:
    def export(profiler: Profiler) -> None:
        name = f"{worker_name or f'pid_{os.getpid()}'}_time_{time.time_ns()}.paddle_trace.json"
        profiler.export(Path(dir_name, name))

    return export


class Profiler:
    def __init__(
        self,
        *,
        targets: Any = None,
        scheduler: Any = None,
        on_trace_ready: Callable[[Profiler], None] | None = None,
        timer_only: bool = False,
        **operator_options: Any,
    ) -> None:
        if asked := [name for name, value in operator_options.items() if value]:
            raise UnsupportedError(f"the profiler does not see operators, so it has no {', '.join(asked)}")
        if isinstance(scheduler, tuple | list):
            first = max(scheduler[0], 0)
            scheduler = make_scheduler(closed=first, ready=0, record=scheduler[1] - first, repeat=1)
        self.scheduler = scheduler or (lambda step: ProfilerState.RECORD)
        self.on_trace_ready = on_trace_ready or export_chrome_tracing("./profiler_log/")
        self.timer_only, self.step_num = timer_only, 0
        self._ranges: list[_Range] = []
        self._steps: list[tuple[float, int | None]] = []

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        records = self.scheduler(self.step_num).value >= ProfilerState.RECORD.value
        if records and not self.timer_only and self not in _recording:
            self._ranges = []
            _recording.add(self)
        self._began = time.perf_counter()

    def _end_step(self, last: bool) -> float:
        seconds = time.perf_counter() - self._began
        if self in _recording:
            self._ranges.append(_Range("ProfileStep", self._began, seconds, threading.get_native_id()))
            if last:
                _recording.remove(self)
                self.on_trace_ready(self)
        return seconds

    def step(self, num_samples: int | None = None) -> None:
        goes_on = self.scheduler(self.step_num + 1).value >= ProfilerState.RECORD.value
        last = self.scheduler(self.step_num) is ProfilerState.RECORD_AND_RETURN or not goes_on
        self._steps.append((self._end_step(last), num_samples))
        self.step_num += 1
        self.start()

    def stop(self) -> None:
        self._end_step(last=True)

    def step_info(self, unit: str | None = None) -> str:
        """The averages since it was last asked."""
        steps, self._steps = self._steps, []
        if not steps:
            return ""
        seconds, samples = sum(step[0] for step in steps), sum(step[1] or 0 for step in steps)
        rate = f"{(samples or len(steps)) / seconds:.3f} {(unit or 'samples') if samples else 'steps'}/s"
        return f" batch_cost: {seconds / len(steps):.5f} s ips: {rate}"

    def export(self, path: str | Path = "", format: str = "json") -> None:
        require_choice("format", format, ["json"])
        events = [
            {
                "name": name,
                "ph": "X",
                "ts": start * 1e6,
                "dur": seconds * 1e6,
                "pid": os.getpid(),
                "tid": thread,
            }
            for name, start, seconds, thread in self._ranges
        ]
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())

    def summary(
        self,
        sorted_by: object = None,
        op_detail: bool = True,
        thread_sep: bool = False,
        time_unit: str = "ms",
        views: object = None,
    ) -> None:
        """One table, with the most time first."""
        require_choice("time_unit", time_unit, _UNITS)
        times: dict[str, list[float]] = {}
        for name, _, seconds, thread in self._ranges:
            times.setdefault(f"{name} ({thread})" if thread_sep else name, []).append(
                seconds * _UNITS[time_unit]
            )
        print(f"{'Name':<32}{'Calls':>8}{f'Total ({time_unit})':>14}{'Mean':>12}{'Max':>12}")
        for name, each in sorted(times.items(), key=lambda row: -sum(row[1])):
            print(
                f"{name:<32}{len(each):>8}{sum(each):>14.3f}{statistics.fmean(each):>12.3f}{max(each):>12.3f}"
            )
