"""Events, numbered from 1 without gaps.

A conditional write gives each number to one writer. So the order needs no clock, and a reader
learns that nothing is new from one request, however large the store is.
"""

from pydantic import ValidationError

from farm.store import layout
from farm.store.objects import Objects
from farm.store.record import Event


class Journal:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._known = 0

    def append(self, event: Event) -> int:
        while True:
            number = self.last() + 1
            if self._objects.create(layout.event(number), event.encode()):
                self._known = number
                return number

    def read(self, number: int) -> Event | None:
        if (content := self._objects.get(layout.event(number))) is None:
            return None
        try:
            return Event.model_validate_json(content)
        except ValidationError:
            # One event that we cannot read must not hide those after it.
            return Event(kind="unreadable")

    def last(self) -> int:
        """The newest event's number, by doubling and then halving the step."""
        last, step = self._known, 1
        while self._exists(last + step):
            last, step = last + step, step * 2
        while step := step // 2:
            if self._exists(last + step):
                last += step
        self._known = last
        return last

    def _exists(self, number: int) -> bool:
        return self._objects.size(layout.event(number)) is not None
