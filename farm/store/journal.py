"""Events, numbered from 1 without gaps.

A conditional write gives each number to one writer. So the order needs no clock, and a reader
learns that nothing is new from one request, however large the store is.

A writer first makes sure that no event is missing or unreadable. It would otherwise fill a gap with its
own event, which readers that are further on never see, and nothing would show that an event was lost.
"""

import hashlib
import re
import shlex
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pydantic import ValidationError

from farm.errors import BadInput
from farm.store import layout, snapshot
from farm.store.objects import Damaged, Objects, Unavailable, get_document, list_versions
from farm.store.proof import Stored
from farm.store.record import Event, EventKind, EventNumber

_KINDS_WITH_A_FILENAME = (
    EventKind.PUBLISH,
    EventKind.YANK,
    EventKind.GPU,
    EventKind.RELEASE,
    EventKind.FAILURE,
)
_READERS = 16
_EVENTS_AT_ONCE = 1024
_PROBLEMS_SHOWN = 10


class _LastEvent(Stored):
    """What the latest writer saw. Without it, the loss of the newest event would leave no trace."""

    number: EventNumber = 0
    checked: EventNumber = 0
    """The events up to this one were readable when their versions had `digest`."""
    digest: str = ""


@dataclass(frozen=True)
class Scan:
    """The state of all events."""

    last: int
    """The highest number that is known to have been used."""
    missing: list[range]
    unreadable: list[int]
    digest: str

    @property
    def problems(self) -> list[str]:
        return [*map(describe_missing, self.missing), *map(describe_unreadable, self.unreadable)]


def describe_missing(gap: range) -> str:
    if len(gap) == 1:
        return f"{layout.event(gap[0])} is missing."
    return f"{layout.event(gap[0])} is missing, and so is every event up to {layout.event(gap[-1])}."


def describe_unreadable(number: int) -> str:
    return f"{layout.event(number)} is not an event: it is cut short, damaged or cannot be read."


def damage_report(location: str, problems: list[str]) -> str:
    shown = problems[:_PROBLEMS_SHOWN]
    if len(problems) > len(shown):
        shown.append(f"There are {len(problems) - len(shown)} more problems.")
    return "\n".join([f"The store at {location} is damaged.", *shown, repair_advice(location)])


def repair_advice(location: str) -> str:
    command = f"wheelfarm store check --repair --store {shlex.quote(location)}"
    return f"Restore what is damaged from a backup, or run `{command}`."


class Journal:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._previous: Scan | None = None
        self._lock = threading.Lock()
        self._batch: _LastEvent | None = None

    def append(self, event: Event) -> int:
        """Give the event the next number. Raises `Damaged` if an earlier one is missing or unreadable."""
        content = event.encode()
        if not layout.fits_a_document(content) or _parse(content).kind == EventKind.UNREADABLE:
            raise BadInput(f"This {event.kind} event lacks a file name or is too large to be read again.")
        with self._lock:
            last = self._batch or self._checked_last()
            while not self._objects.create(layout.event(last.number + 1), content):
                last = self._checked_last()
            last = last.model_copy(update={"number": last.number + 1})
            if self._batch:
                self._batch = last
            with suppress(Unavailable):  # The event is safe, and the next writer notes a higher number.
                self._objects.replace(layout.LAST_EVENT, last.model_dump_json().encode())
        return last.number

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Scan the events once for many appends, and again only when another writer takes a number."""
        self._batch = self._checked_last()
        try:
            yield
        finally:
            self._batch = None

    def require_whole(self) -> None:
        self._checked_last()

    def read(self, number: int) -> Event | None:
        try:
            content = get_document(self._objects, layout.event(number))
        except Damaged:
            return Event(kind=EventKind.UNREADABLE)
        return None if content is None else _parse(content)

    def last(self) -> int:
        """The highest number that is known to have been used, even if that event is lost."""
        return max([self.last_noted(), snapshot.position(self._objects), *self.versions()])

    def last_noted(self) -> int:
        return self._noted().number

    def versions(self, after: int = 0) -> dict[int, str]:
        """The number of each event that exists, with a text that changes whenever its bytes do."""
        found = {}
        for key, version in list_versions(self._objects, layout.EVENTS, layout.event(after)).items():
            if match := re.fullmatch(r"events/([0-9]{12})\.json", key):
                found[int(match[1])] = version
        return found

    def scan(self, *, read_all: bool = False) -> Scan:
        """Find every missing or unreadable event. If no old one has changed, only the new ones are read."""
        # These come before the listing, so that they cannot name an event that was written after it.
        noted, position = self._noted(), snapshot.position(self._objects)
        versions = self.versions()
        last = max([noted.number, position, *versions])
        # A listing that is made while others write may hold an event and lack the one before it.
        for gap in gaps(versions, 1, last):
            for number in gap:
                if self.read(number) is None:
                    break
                versions[number] = "unlisted"

        checked, suspects = (0, []) if read_all else self._already_checked(versions, noted)
        unread = sorted({*suspects, *(number for number in versions if number > checked)})
        unreadable = []
        with ThreadPoolExecutor(_READERS) as pool:
            # In parts, since each waiting task takes memory.
            for start in range(0, len(unread), _EVENTS_AT_ONCE):
                part = unread[start : start + _EVENTS_AT_ONCE]
                results = zip(part, pool.map(self._is_readable, part), strict=True)
                unreadable += [number for number, is_readable in results if not is_readable]
        scan = self._previous = Scan(last, gaps(versions, 1, last), unreadable, _digest(versions, last))
        return scan

    def _already_checked(self, versions: dict[int, str], noted: _LastEvent) -> tuple[int, list[int]]:
        """Up to which number the events are as some scan saw them, and which of those it could not read."""
        previous = self._previous
        if (
            previous
            and previous.last >= noted.checked
            and previous.digest == _digest(versions, previous.last)
        ):
            return previous.last, previous.unreadable
        if noted.digest == _digest(versions, noted.checked):
            return noted.checked, []
        return 0, []

    def _is_readable(self, number: int) -> bool:
        event = self.read(number)
        return event is not None and event.kind != EventKind.UNREADABLE

    def _checked_last(self) -> _LastEvent:
        scan = self.scan()
        if scan.problems:
            report = damage_report(self._objects.location, scan.problems)
            raise Damaged(f"{report}\nUntil then it takes no new events, since they would hide the damage.")
        return _LastEvent(number=scan.last, checked=scan.last, digest=scan.digest)

    def _noted(self) -> _LastEvent:
        # The first release did not write this file, and the next writer replaces a damaged one.
        with suppress(Damaged, ValidationError):
            return _LastEvent.model_validate_json(get_document(self._objects, layout.LAST_EVENT) or "{}")
        return _LastEvent()


def gaps(numbers: Iterable[int], first: int, last: int) -> list[range]:
    """What `numbers` lacks from `first` to `last`. Ranges, since a stray file may have a huge number."""
    found, expected = [], first
    for number in [*sorted(numbers), last + 1]:
        if number > expected:
            found.append(range(expected, number))
        expected = number + 1
    return found


def _parse(content: bytes) -> Event:
    try:
        event = Event.model_validate_json(content)
    except ValidationError:
        # One event that we cannot read must not hide those after it.
        return Event(kind=EventKind.UNREADABLE)
    if event.kind in _KINDS_WITH_A_FILENAME and not event.filename:
        return Event(kind=EventKind.UNREADABLE)
    return event


def _digest(versions: dict[int, str], last: int) -> str:
    lines = (f"{number} {versions[number]}\n" for number in sorted(versions) if number <= last)
    return hashlib.sha256("".join(lines).encode()).hexdigest()
