"""The native code that walks a table of steps and shares each step's tasks among threads.

Each thread has a queue: one word that holds a range of tasks. A thread takes from the front of its own
and from the back of the others'. The caller works too, and can finish a step alone, so a worker that is
asleep or descheduled delays nothing that it has not begun.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from oarlock.backends.common.views import Home
from oarlock.backends.cpu.float_mode import set_float_mode, use_float_mode
from oarlock.codegen.builder import Builder
from oarlock.codegen.target import Target
from oarlock.codegen.values import ADDRESS, Index, Ptr, Type, Val
from oarlock.ir.dtypes import int32, int64

# The pool's shared state, as offsets in 8-byte words. What different threads write lies 128 bytes apart.
LINE = 16
WAIT, WAKE, CORES, CLOSED = range(4)
TAKEN, RUNS = LINE, LINE + 1
JOB = 2 * LINE
JOB_KEEPS_DENORMALS = JOB + 8
PENDING = 3 * LINE
THREADS = 4 * LINE
# Within each thread's line.
QUEUE, ASLEEP, LOCK, POOL, NUMBER = range(5)

# A run's status block. Its first four words say why a kernel stopped the run.
BUDGET, PAUSED, POSITION, UNIT, KEEP_DENORMALS = range(4, 9)
STATUS_WORDS = 16

STEP_HEADER = 6
CYCLES_PER_THREAD = 3000
"""Less work than this is done sooner than another core could be told of it."""
TASKS_PER_THREAD = 4
SPINS = 1 << 14
"""How often an idle worker polls before it sleeps: a few tenths of a millisecond."""
NEIGHBOURS = 4
"""Queues that a worker looks at. The caller looks at all."""

_FIELD = 20
_MASK = (1 << _FIELD) - 1


def _line(pool: Ptr, thread: Index) -> Ptr:
    return pool + (pool.address.builder.index(thread) * LINE + THREADS)


def _unpacked(queue: Val) -> tuple[Val, Val, Val]:
    """The next task, the end of the range, and how many threads the job may use."""
    return queue & _MASK, (queue >> _FIELD) & _MASK, queue >> 2 * _FIELD


def _has_tasks(queue: Val) -> Val:
    first, end, _ = _unpacked(queue)
    return first < end


def _pause(b: Builder, spins: Val) -> None:
    if b.target.is_x86:
        b.call("llvm.x86.sse2.pause")
    with b.when((spins & 255).eq(255)):
        b.call("sched_yield", returns=int32)


def _take_tasks(b: Builder, pool: Ptr, me: Val, threads: Val, queues: Val, is_worker: bool) -> None:
    for distance in b.loop(queues):
        cell, own = _line(pool, (me + distance) % threads) + QUEUE, distance.eq(0)
        queue, done = b.var(b.atomic("load", cell)), b.var(0)
        # The job may have changed since `threads` was read; the word itself says who may take from it.
        for _ in b.repeat(lambda: _has_tasks(queue.value) & (me < _unpacked(queue.value)[2])):  # noqa: B023
            first, end, _ = _unpacked(seen := queue.value)
            rest = b.select(own, seen + 1, seen - (1 << _FIELD))
            queue.value = b.atomic("cmpxchg", cell, seen, rest)
            with b.when(queue.value.eq(seen)):
                if is_worker:
                    set_float_mode(b, pool[JOB_KEEPS_DENORMALS])
                _run_task(b, pool + JOB, me, b.select(own, first, end - 1))
                queue.value = rest
                done.value += 1
        with b.when(done.value > 0):
            b.atomic("add", pool + PENDING, -done.value)


def _run_task(b: Builder, job: Ptr, me: Val, task: Val) -> None:
    code, arguments, bases, between, first, units, ranges, parts = (job[index] for index in range(8))
    part, piece = task % parts, task // parts
    own_bases = b.pointer(bases, int64) + me * between
    start, stop = first + piece * units // ranges, first + (piece + 1) * units // ranges
    b.call(code, own_bases, b.pointer(arguments, int64), start, stop, part, parts)


@dataclass(frozen=True)
class Worker:
    """A worker thread's whole life. Its argument is its line of the pool."""

    def build(self, name: str, target: Target) -> Builder:
        b = Builder(name, [ADDRESS], target)
        line = Ptr(b.parameters[0], int64)
        pool, me = b.pointer(line[POOL], int64), line[NUMBER]
        spins = b.var(0)
        for _ in b.repeat(lambda: b.atomic("load", pool + CLOSED).eq(0)):
            queue = b.atomic("load", line + QUEUE)
            with b.when(_has_tasks(queue)):
                threads = _unpacked(queue)[2]
                _take_tasks(b, pool, me, threads, b.min(threads, NEIGHBOURS), is_worker=True)
                spins.value = 0
            _pause(b, spins.value)
            spins.value += 1
            with b.when(spins.value >= SPINS):
                # A job posted just now may miss this worker. The next one wakes it.
                b.atomic("xchg", line + ASLEEP, 1)
                b.call(pool[WAIT], b.pointer(line[LOCK], int64), b.value(1, Type(int32)), returns=int32)
                spins.value = 0
        return b


def busy_steps(b: Builder, table: Ptr, words: Val, bases: Ptr) -> Iterator[Ptr]:
    """The steps that have work to do. Setting the status word ends the run after the current one."""
    status, position = b.pointer(bases[Home.STATUS], int64), b.var(0)
    for _ in b.repeat(lambda: (position.value < words) & b.atomic("load", status).eq(0)):
        step = table + position.value
        with b.when((step[2] > 0) & (step[3] > 0)):
            yield step
        position.value += step[0]


def run_alone(b: Builder, step: Ptr, bases: Ptr, start: Val, stop: Val) -> None:
    b.call(step[1], bases, step + STEP_HEADER, start, stop, b.index(0), b.index(1))


def _divided(b: Builder, step: Ptr, units: Val, threads: Val) -> tuple[Val, Val]:
    """Into how many ranges of units, and how many parts of each."""
    available, pieces = step[4], step[5]
    parts = b.var(b.min(available, threads))

    def uneven() -> Val:
        count = parts.value
        return (threads % count).ne(0) | ((available % count).ne(0) & (available < 4 * count))

    for _ in b.repeat(lambda: (units >= threads) & uneven()):
        parts.value -= 1
    each = b.select(available > 1, 1, b.clamp(pieces // threads, 1, TASKS_PER_THREAD))
    return b.min(units, threads // parts.value * each), parts.value


@dataclass(frozen=True)
class Walk:
    """Runs a table. `bases` has a row for each of at most `ceiling` threads, `between` words apart.

    Where the status block gives a budget of cycles, it returns paused once that is spent, if need be within
    a step. Called again, it goes on from there.
    """

    def build(self, name: str, target: Target) -> Builder:
        b = Builder(name, [ADDRESS, ADDRESS, ADDRESS, int64, int64, int64], target)
        pool, table, bases = (Ptr(address, int64) for address in b.parameters[:3])
        words, between, ceiling = b.parameters[3:]
        status = b.pointer(bases[Home.STATUS], int64)
        budget = b.select(status[BUDGET] > 0, status[BUDGET], 1 << 61)
        position, unit, spent = b.var(status[POSITION]), b.var(status[UNIT]), b.var(0)

        def unfinished() -> Val:
            return (position.value < words) & b.atomic("load", status).eq(0)

        b.atomic("add", pool + RUNS, 1)
        with use_float_mode(b, status[KEEP_DENORMALS]):
            for _ in b.repeat(lambda: unfinished() & (spent.value < budget)):
                step, start = table + position.value, unit.value
                units, cycles = step[2], step[3]
                unit.value = units
                with b.when((units > 0) & (cycles > 0)):
                    # Every other run in progress keeps a core busy.
                    idle = pool[CORES] + 1 - b.atomic("load", pool + RUNS)
                    useful = b.min(cycles // CYCLES_PER_THREAD, units * step[4])
                    threads = b.max(b.min(b.min(ceiling, idle), useful), 1)
                    spent.value += (duration := cycles // threads)
                    with b.when(duration > budget):
                        each = units // (duration // budget + 1) // threads + 1
                        unit.value = b.min(start + each * threads, units)
                    self._run(b, pool, step, bases, between, threads, start, unit.value)
                with b.when(unit.value >= units):
                    position.value += step[0]
                    unit.value = 0
        b.atomic("add", pool + RUNS, -1)
        paused = unfinished()
        status[PAUSED] = b.convert(paused, int64)
        status[POSITION], status[UNIT] = (b.select(paused, place.value, 0) for place in (position, unit))
        return b

    def _run(
        self, b: Builder, pool: Ptr, step: Ptr, bases: Ptr, between: Val, threads: Val, start: Val, stop: Val
    ) -> None:
        shared = b.var(0)
        with b.when(threads > 1):
            shared.value = 1 - b.atomic("xchg", pool + TAKEN, 1)
        with b.when(shared.value.eq(1)):
            self._share(b, pool, step, bases, between, threads, start, stop - start)
            b.atomic("store", pool + TAKEN, 0)
        with b.otherwise():
            run_alone(b, step, bases, start, stop)

    def _share(
        self, b: Builder, pool: Ptr, step: Ptr, bases: Ptr, between: Val, threads: Val, start: Val, units: Val
    ) -> None:
        ranges, parts = _divided(b, step, units, threads)
        tasks, addresses = ranges * parts, [b.convert(p.address, int64) for p in (step + STEP_HEADER, bases)]
        for index, word in enumerate((step[1], *addresses, between, start, units, ranges, parts)):
            pool[JOB + index] = word
        keep_denormals = b.pointer(bases[Home.STATUS], int64)[KEEP_DENORMALS]
        # An unconditional store would evict the word from the workers' caches.
        with b.when(pool[JOB_KEEPS_DENORMALS].ne(keep_denormals)):
            pool[JOB_KEEPS_DENORMALS] = keep_denormals
        b.atomic("store", pool + PENDING, tasks)
        for thread in b.loop(threads):
            first, end = ((index * tasks + threads - 1) // threads for index in (thread, thread + 1))
            line = _line(pool, thread)
            b.atomic("store", line + QUEUE, first | end << _FIELD | threads << 2 * _FIELD)
            with b.when(b.atomic("load", line + ASLEEP).ne(0)):
                b.atomic("store", line + ASLEEP, 0)
                b.call(pool[WAKE], b.pointer(line[LOCK], int64))
        _take_tasks(b, pool, b.index(0), threads, threads, is_worker=False)
        spins = b.var(0)
        for _ in b.repeat(lambda: b.atomic("load", pool + PENDING) > 0):
            _pause(b, spins.value)
            spins.value += 1


@dataclass(frozen=True)
class EachPiece:
    """A kernel whose unit is a piece of a batch, which one thread takes through a whole table.

    Its arguments are the table, its length, the number of arrays, and the bytes of each array in a piece.
    """

    def build(self, name: str, target: Target) -> Builder:
        b = Builder(name, [ADDRESS, ADDRESS, int64, int64, int64, int64], target)
        bases, arguments = (Ptr(address, int64) for address in b.parameters[:2])

        def advance(pieces: Val) -> None:
            for array in b.loop(arguments[2]):
                bases[array + Home.ARRAYS] += pieces * arguments[array + 3]

        for piece in b.loop(*b.parameters[2:4]):
            advance(piece)
            for step in busy_steps(b, b.pointer(arguments[0], int64), arguments[1], bases):
                run_alone(b, step, bases, b.index(0), step[2])
            advance(-piece)
        return b
