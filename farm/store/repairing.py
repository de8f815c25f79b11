"""Make a damaged store writable again. Nothing is deleted, and whatever is lost is said."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

from farm.store import layout, snapshot
from farm.store.journal import Scan
from farm.store.ledger import Ledger
from farm.store.objects import Damaged
from farm.store.record import Event, EventKind, now
from farm.store.store import Store

_MOST_LOST_EVENTS = 1000
_MOST_LOST_EVENTS_PER_OBJECT = 10


def repair(store: Store) -> list[str]:
    """Rebuild the listing from the records, their receipts, the events and the snapshot. Says what it did."""
    scan = store.journal.scan(read_all=True)
    _require_plausible(store, scan)
    done = [*_restore_records(store), *_replace_lost_events(store, scan)]
    remembered, rebuilt = Ledger.load(store), Ledger(store)
    rebuilt.refresh()
    listed = {entry.filename for entry in rebuilt.entries()}
    with store.journal.batch():
        # The old snapshot may be the last to remember a lost yank.
        for event in remembered.events_beyond(rebuilt):
            store.journal.append(event)
            done.append(f"Recovered a {event.kind} event of {event.filename} from the snapshot.")
        for record in store.all_records()[0]:
            if record.filename not in listed:
                store.journal.append(Event(kind=EventKind.PUBLISH, time=now(), filename=record.filename))
                done.append(f"Listed {record.filename} again, from its record.")
    rebuilt.refresh()
    # A wheel that only the old snapshot knows stays listed, so that `check` goes on reporting its record.
    listed = {entry.filename for entry in rebuilt.entries()}
    for entry in remembered.entries():
        if entry.filename not in listed:
            rebuilt.add(entry)
    rebuilt.show()
    done += _keep_damaged_snapshot(store)
    store.objects.replace(layout.SNAPSHOT, rebuilt.snapshot())
    return done


def _require_plausible(store: Store, scan: Scan) -> None:
    """A stray file with a huge number must not make us write billions of stand-ins."""
    missing = sum(map(len, scan.missing))
    existing = scan.last - missing + sum(1 for _ in store.objects.keys(layout.RECORDS))
    if missing <= _MOST_LOST_EVENTS + _MOST_LOST_EVENTS_PER_OBJECT * existing:
        return
    source = layout.event(scan.last)
    if store.journal.last_noted() == scan.last:
        source = layout.LAST_EVENT
    elif snapshot.position(store.objects) == scan.last:
        source = layout.SNAPSHOT
    raise Damaged(
        f"{source} in {store.location} implies that {missing:,} events are missing, far more than such a "
        "store can have had. Move that file out of the store, or restore the events, and repair it again."
    )


def _restore_records(store: Store) -> Iterator[str]:
    for receipt in list(store.objects.keys(layout.RECEIPTS)):
        try:
            record = store.record_files.receipt_at(receipt)
        except Damaged:
            continue  # `check` reports a record that stays missing or damaged.
        if record is None:
            continue
        key = layout.record(record.filename)
        with suppress(Damaged):
            if store.record_at(key):
                continue
        kept = _set_aside(store, key)
        store.objects.replace(key, b"".join(store.objects.stream(receipt)))
        yield f"Restored {key} from its receipt.{kept}"


def _replace_lost_events(store: Store, scan: Scan) -> Iterator[str]:
    stand_in = Event(kind=EventKind.LOST, time=now()).encode()
    for number in scan.unreadable:
        kept = _set_aside(store, layout.event(number))
        store.objects.replace(layout.event(number), stand_in)
        yield f"Marked {layout.event(number)} as lost.{kept}"
    for gap in scan.missing:
        for number in gap:
            if store.objects.create(layout.event(number), stand_in):
                yield f"Marked {layout.event(number)} as lost."


def _keep_damaged_snapshot(store: Store) -> list[str]:
    try:
        snapshot.check(store.objects)
    except Damaged:
        return [f"Replaced the damaged {layout.SNAPSHOT}.{_set_aside(store, layout.SNAPSHOT)}"]
    return []


def _set_aside(store: Store, key: str) -> str:
    """Keep a copy of what is about to be overwritten, and give a sentence that says where it is."""
    try:
        content = store.objects.get(key)
    except Damaged as problem:
        raise Damaged(
            f"{problem} A repair would overwrite it, and cannot keep a copy. "
            "Make it readable or move it out of the store, and repair the store again."
        ) from None
    if content is None:
        return ""
    copy = layout.damaged(key, hashlib.sha256(content).hexdigest())
    store.objects.create(copy, content)
    return f" Its damaged bytes are kept as {copy}."
