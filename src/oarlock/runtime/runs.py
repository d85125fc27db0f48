"""Runs a static program through the same compiler as a loaded model."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from oarlock.errors import InputError
from oarlock.formats.program import Program, TensorSpec
from oarlock.ir.dtypes import Array
from oarlock.runtime.session import Session
from oarlock.runtime.static import Slot, needed, supplies

REMEMBERED_RUNS = 8


class Runs:
    """The compiled forms of one program, by what is fetched."""

    def __init__(self, testing: bool = False) -> None:
        self.testing = testing
        self.loaded: dict[str, Array] = {}
        """A saved model's weights. For as long as a run is given these very arrays, they are compiled in."""
        self._sessions: OrderedDict[object, tuple[list[Slot], dict[object, Session]]] = OrderedDict()

    def supplied(self, fetched: Sequence[Slot]) -> list[Slot]:
        key = tuple(fetched)
        if key not in self._sessions:
            slots = {slot.key: slot for slot in supplies(fetched, self.testing)}
            self._sessions[key] = list(slots.values()), {}
            while len(self._sessions) > REMEMBERED_RUNS:
                self._sessions.popitem(last=False)
        return self._sessions[key][0]

    def run(self, fetched: Sequence[Slot], values: Mapping[str, Array], place: str) -> list[Array]:
        slots = self.supplied(fetched)
        if missing := [slot.key for slot in slots if slot.key not in values]:
            raise InputError(
                f"the program needs {missing}: feed each, or run the startup program for a parameter"
            )
        constant = all(values.get(name, array) is array for name, array in self.loaded.items())
        weights = self.loaded if constant else {}
        specs = tuple(
            _for_shape(slot.spec, values[slot.key].shape)
            for slot in slots
            if slot.spec and slot.key not in weights
        )
        sessions = self._sessions[tuple(fetched)][1]
        if (specs, place) not in sessions:
            steps = needed(fetched, self.testing)
            instructions = [each for step in steps for each in step.instructions(self.testing)]
            outputs = [(slot.key, slot.key) for slot in fetched]
            program = Program("", list(specs), [], instructions, outputs, dict(weights))
            sessions[specs, place] = Session(program, place, strict=True, keep_denormals=True)
        return sessions[specs, place].run({spec.name: values[spec.name] for spec in specs}, None)


def _for_shape(spec: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
    """As in Paddle, a feed may have any shape that the operators accept."""
    fits = len(shape) == len(spec.shape) and all(
        own in (None, n) for own, n in zip(spec.shape, shape, strict=True)
    )
    return spec if fits else spec._replace(shape=(None,) * len(shape))
