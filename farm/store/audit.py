"""Hold a store to its hashes, and its listing to its records."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from farm.store import layout
from farm.store.copying import verified
from farm.store.ledger import Ledger
from farm.store.objects import Damaged
from farm.store.record import Event, Record, now
from farm.store.store import Store

_AT_ONCE = 8
_REPAIRABLE = "`wheelfarm store check --repair` mends this."


@dataclass(frozen=True)
class Audit:
    wheels: int
    problems: list[str]
    leftovers: list[str]
    """Keys that no record names: an upload in progress, or one whose publisher was killed."""


def audit(store: Store) -> Audit:
    """Read every byte. It is safe while others publish, given the order in which it looks."""
    uploads, before = [*store.objects.keys("wheels/"), *store.objects.keys(".tmp/")], store.ledger()
    records, problems = _records(store)
    contents = {key: sha256 for record in records for key, sha256 in record.contents.items()}
    contents |= {layout.log(event.log): event.log for event in before.events() if event.log}
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        problems += filter(None, pool.map(partial(_damage, store), contents, contents.values()))
    problems += _journal_problems(store)
    problems += _listing_problems(records, before, store.ledger())
    return Audit(len(records), problems, [key for key in uploads if key not in contents])


def repair(store: Store) -> None:
    """Make the listing whole again from the records and the events that remain. Nothing is deleted."""
    for number in _gaps(store):
        store.objects.create(layout.event(number), Event(kind="lost", time=now()).encode())
    known, rebuilt = store.ledger(), Ledger(store)
    rebuilt.refresh()
    # The old snapshot may be the last to remember a lost yank.
    for event in known.events_beyond(rebuilt):
        store.journal.append(event)
    listed = {entry.filename for entry in rebuilt.entries()}
    for record in _records(store)[0]:
        if record.filename not in listed:
            store.journal.append(Event(kind="publish", time=now(), filename=record.filename))
    rebuilt.refresh()
    store.objects.replace(layout.SNAPSHOT, rebuilt.snapshot())


def _records(store: Store) -> tuple[list[Record], list[str]]:
    def read(key: str) -> Record | str | None:
        try:
            return store.record_at(key)
        except Damaged as problem:
            return str(problem)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = list(pool.map(read, store.objects.keys("records/")))
    return [each for each in found if isinstance(each, Record)], [e for e in found if isinstance(e, str)]


def _damage(store: Store, key: str, sha256: str) -> str | None:
    try:
        deque(verified(store.objects, key, sha256), maxlen=0)
    except Damaged as problem:
        return f"{problem} Restore it from a backup."
    return None


def _numbers(store: Store) -> set[int]:
    stems = (key.removeprefix("events/").removesuffix(".json") for key in store.objects.keys("events/"))
    return {int(stem) for stem in stems if stem.isdecimal()}


def _gaps(store: Store) -> list[int]:
    # A snapshot that is ahead of the events would make readers skip the next ones written.
    last = store.ledger().position
    numbers = _numbers(store)
    absent = (number for number in range(1, max({last, *numbers}) + 1) if number not in numbers)
    return [number for number in absent if store.journal.read(number) is None]


def _journal_problems(store: Store) -> Iterator[str]:
    yield from (f"{layout.event(number)} is missing. {_REPAIRABLE}" for number in _gaps(store))
    numbers = sorted(_numbers(store))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for number, event in zip(numbers, pool.map(store.journal.read, numbers), strict=True):
            if event and event.kind == "unreadable":
                yield f"{layout.event(number)} is not an event. Restore it, or delete it and use --repair."


def _listing_problems(records: list[Record], before: Ledger, after: Ledger) -> Iterator[str]:
    recorded = {(record.filename, record.sha256) for record in records}
    for filename, _ in sorted({(entry.filename, entry.sha256) for entry in before.entries()} - recorded):
        yield f"{filename} is listed, but its record is missing or differs. Restore it from a backup."
    for filename, _ in sorted(recorded - {(entry.filename, entry.sha256) for entry in after.entries()}):
        yield f"{filename} has a record, but is not listed. {_REPAIRABLE}"
