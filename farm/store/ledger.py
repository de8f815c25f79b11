"""The whole store in memory: a snapshot, then the events since."""

import gzip
import io
import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from farm.combos.channel import long_tag
from farm.store import journal, layout
from farm.store.objects import Damaged
from farm.store.proof import Evidence
from farm.store.record import Event, Record
from farm.store.snapshot import Head, ProjectLine, read_snapshot

if TYPE_CHECKING:
    from farm.store.store import Store

_READERS = 16
_LONGEST_WAIT = 300.0
_ROW_LENGTH = 12
"""A snapshot's row holds this many of `Entry`'s fields. Released readers fail on a longer row."""


class Entry(NamedTuple):
    """As much of a record as a listing needs, with later events applied."""

    filename: str
    sha256: str
    size: int
    metadata_sha256: str
    published: str
    evidence: Evidence
    summary: str
    requires_python: str | None
    requires_dist: tuple[str, ...]
    modules: tuple[str, ...]
    held: bool
    yanked: str | None = None
    archs: tuple[str, ...] = ()
    """What the gate found in its binaries, with any suffix: `sm100a`. Empty for a foreign wheel.

    It may also be empty where the tag has only GPUs before sm90, for which there are no suffixes.
    """

    @classmethod
    def of(cls, record: Record) -> "Entry":
        copied = {name: getattr(record, name) for name in cls._fields if name not in ("yanked", "archs")}
        return cls(**copied, archs=record.proof.archs if record.proof else ())

    def after(self, event: Event) -> "Entry":
        if event.kind == "yank":
            return self._replace(yanked=event.reason or "No reason was given.")
        if event.kind == "gpu" and event.proof and not event.proof.failures:
            return self._replace(evidence="gpu-tested", held=False)
        return self._replace(held=False) if event.kind == "release" else self


class Project(NamedTuple):
    """Never changed once shown, only replaced: other threads may read it, and cache by its identity."""

    wheels: dict[str, Entry]
    events: dict[str, tuple[Event, ...]]
    """By file name, also for builds that failed."""


class Ledger:
    def __init__(self, store: "Store") -> None:
        self.projects: dict[str, Project] = {}
        self.position = 0
        """The number of the last event read."""
        self.skipped: list[str] = []
        """A sentence for each missing or unreadable event that was passed over."""
        self.lost: list[int] = []
        """The events, after the snapshot, that a repair has marked as lost."""
        self.damaged_records: dict[str, str] = {}
        """By file name, a sentence for each published wheel whose record is missing or unreadable."""
        self._store = store
        self._changed: dict[str, Project] = {}
        self._awaited: dict[str, tuple[float, float]] = {}
        """Announced wheels without a record yet, each with when it was first and last looked for."""
        self._general: list[Event] = []
        self._shared: dict[Any, Any] = {}

    @classmethod
    def load(cls, store: "Store") -> "Ledger":
        ledger = cls(store)
        try:
            ledger._restore()
        except Damaged:
            ledger = cls(store)  # A snapshot only saves time: the events say it all again.
        ledger.read_past_gaps()
        return ledger

    @property
    def problems(self) -> list[str]:
        """The damage that makes this listing incomplete. `Journal.scan` also looks behind the snapshot."""
        return [*self.skipped, *self.damaged_records.values()]

    @property
    def unfinished(self) -> list[str]:
        """Wheels that were announced and have no record, with no sign that they ever had one."""
        listed = {layout.canonical(entry.filename) for entry in self.entries()} if self._awaited else set()
        waiting = (name for name in self._awaited if name not in self.damaged_records)
        return [name for name in waiting if layout.canonical(name) not in listed]

    def entries(self) -> Iterator[Entry]:
        return (entry for project in self.projects.values() for entry in project.wheels.values())

    def events(self) -> Iterator[Event]:
        """What has happened to wheels and builds, in order for each file name."""
        histories = (events for project in self.projects.values() for events in project.events.values())
        return (event for events in histories for event in events)

    def events_beyond(self, other: "Ledger") -> Iterator[Event]:
        there = Counter(event.encode() for event in other.events())
        for event in self.events():
            there[event.encode()] -= 1
            if there[event.encode()] < 0:
                yield event

    def read_past_gaps(self) -> None:
        """Like `refresh`, but it lists the events, so that a missing one does not hide a later yank."""
        noted = self._store.journal.last_noted()
        numbers = self._store.journal.versions(after=self.position)
        with ThreadPoolExecutor(_READERS) as pool:
            for gap in journal.gaps(numbers, self.position + 1, max([noted, *numbers])):
                # This may read into the gap, if the listing lacked an event that was just being written.
                self._read_events(pool)
                if self.position < gap[-1]:
                    self.skipped.append(journal.describe_missing(range(self.position + 1, gap.stop)))
                    self.position = gap[-1]
        self.refresh()

    def refresh(self) -> None:
        """Take in what is new. If nothing is, that costs one request."""
        with ThreadPoolExecutor(_READERS) as pool:
            self._read_events(pool)
            self._read_records(pool)
        self.show()

    def show(self) -> None:
        """Put all that was taken in into `projects`, in one step."""
        if self._changed:
            self.projects, self._changed = self.projects | self._changed, {}

    def _read_events(self, pool: ThreadPoolExecutor) -> None:
        batch = 1
        while True:
            numbers = range(self.position + 1, self.position + 1 + batch)
            for event in pool.map(self._store.journal.read, numbers):
                if event is None:
                    return
                self._apply(event)
                self.position += 1
                if event.kind == journal.UNREADABLE:
                    self.skipped.append(journal.describe_unreadable(self.position))
                elif event.kind == journal.LOST:
                    self.lost.append(self.position)
            batch = min(batch * 2, 2 * _READERS)

    def _read_records(self, pool: ThreadPoolExecutor) -> None:
        # The record of a killed publisher never comes, so we look ever more rarely.
        now = time.monotonic()
        waits = self._awaited.items()
        due = [name for name, (first, last) in waits if now - last >= min((last - first) / 4, _LONGEST_WAIT)]
        for filename, found in zip(due, pool.map(self._entry, due), strict=True):
            self.damaged_records.pop(filename, None)
            if isinstance(found, Entry):
                self.add(found)
                del self._awaited[filename]
                continue
            if found:
                self.damaged_records[filename] = str(found)
            self._awaited[filename] = self._awaited[filename][0], now

    def _entry(self, filename: str) -> Entry | Damaged | None:
        try:
            record = self._store.record_files.exact(filename)
        except Damaged as problem:
            return problem
        if record:
            return Entry.of(record)
        # The first release wrote no receipts. But only a published wheel can be yanked or run on a GPU.
        name = layout.project_of(filename)
        project = self._changed.get(name) or self.projects.get(name, Project({}, {}))
        if any(event.kind in ("yank", "gpu", "release") for event in project.events.get(filename, ())):
            return self._store.record_files.missing(filename)
        return None

    def _apply(self, event: Event) -> None:
        if not (filename := event.filename):
            self._general.append(event)
        elif event.kind == "publish":
            self._awaited[filename] = (time.monotonic(),) * 2
        else:
            wheels, events = self._editable(layout.project_of(filename))
            events[filename] = (*events.get(filename, ()), event)
            if filename in wheels:
                wheels[filename] = wheels[filename].after(event)

    def add(self, entry: Entry) -> None:
        """Take in a wheel whose record exists. It waits for `show`."""
        wheels, events = self._editable(layout.project_of(entry.filename))
        for event in events.get(entry.filename, ()):
            entry = entry.after(event)
        wheels[entry.filename] = entry

    def _editable(self, name: str) -> Project:
        if name not in self._changed:
            old = self.projects.get(name, Project({}, {}))
            self._changed[name] = Project(dict(old.wheels), dict(old.events))
        return self._changed[name]

    def snapshot(self) -> bytes:
        """A head line, then a line for each project."""
        head = {"position": self.position, "awaited": list(self._awaited)}
        buffer = io.BytesIO()
        with gzip.open(buffer, "wt", compresslevel=1, encoding="utf-8") as file:
            print(json.dumps(head | {"events": _plain(self._general)}), file=file)
            for name, (wheels, events) in self.projects.items():
                line = {
                    "name": name,
                    "wheels": [entry[:_ROW_LENGTH] for entry in wheels.values()],
                    "archs": [entry.archs for entry in wheels.values()],
                    "events": _plain([event for some in events.values() for event in some]),
                }
                print(json.dumps(line), file=file)
        return buffer.getvalue()

    def _restore(self) -> None:
        for line in read_snapshot(self._store.objects):
            for event in line.events:
                self._apply(event)
            if isinstance(line, Head):
                self.position = line.position
                self._awaited = dict.fromkeys(line.awaited, (time.monotonic(),) * 2)
            else:
                self._restore_wheels(line)

    def _restore_wheels(self, line: ProjectLine) -> None:
        wheels = self._editable(line.name).wheels
        for row, archs in zip(line.wheels, line.archs or [()] * len(line.wheels), strict=True):
            entry = wheels[row[0]] = self._row(row, archs)
            # The first release wrote no `archs`, so they are read from the record where they matter.
            if line.archs is None and _may_have_suffixed_archs(entry):
                self._awaited[entry.filename] = (time.monotonic(),) * 2

    def _row(self, row: Sequence[Any], archs: tuple[str, ...]) -> Entry:
        yanked = row[11] if len(row) > 11 else None
        # Most wheels of a project repeat these values; one copy of each halves the memory.
        repeated = (*row[5:10], bool(row[10]), yanked, archs)
        return Entry(*row[:5], *self._shared.setdefault(repeated, repeated))


def _may_have_suffixed_archs(entry: Entry) -> bool:
    """Targets such as `sm90a` and `sm100f` exist from sm90 on."""
    if entry.evidence == "foreign":
        return False
    tag = long_tag(entry.filename.split("-")[1], ())
    return tag is not None and any(arch.family == "sm" and arch.number >= 90 for arch in tag.archs)


def _plain(events: list[Event]) -> list[dict[str, Any]]:
    return [event.model_dump(mode="json", exclude_defaults=True) for event in events]
