"""Take things out of a store, checked against their hashes: for exports, and to mirror it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from farm.combos.channel import Channel, long_tag
from farm.errors import BadInput, FarmError
from farm.folders import work_folder
from farm.store import layout
from farm.store.ledger import Entry, Ledger
from farm.store.objects import Damaged, Objects
from farm.store.record import Event
from farm.store.store import Conflict, Store, same_bytes

_AT_ONCE = 4


def verified(objects: Objects, key: str, sha256: str) -> Iterator[bytes]:
    """An object's chunks, and then `Damaged` if they were not the right ones."""
    seen = hashlib.sha256()
    for chunk in objects.stream(key):
        seen.update(chunk)
        yield chunk
    if seen.hexdigest() != sha256:
        raise Damaged(f"{key} in {objects.location} does not match its hash.")


def fetch(objects: Objects, key: str, sha256: str, to: Path) -> None:
    with to.open("wb") as file:
        file.writelines(verified(objects, key, sha256))


def fetch_wheels(store: Store, filenames: Sequence[str], folder: Path) -> list[Path]:
    for name in filenames:
        if not (record := store.record(name)):
            raise FarmError(f"{name} is not in the store at {store.location}.")
        fetch(store.objects, layout.wheel(name, record.sha256), record.sha256, folder / name)
    return [folder / name for name in filenames]


@dataclass(frozen=True)
class Mirrored:
    copied: int
    present: int
    events: int
    problems: list[str]


def mirror(
    source: Store,
    target: Store,
    channels: Sequence[Channel] = (),
    told: Callable[[str], object] = lambda filename: None,
) -> Mirrored:
    """Add the channels' wheels to `target`, with their logs, yanks and evidence. No channels: everything."""
    if source.location == target.location:
        raise BadInput(f"{source.location} cannot be mirrored into itself. Give another store.")
    ours, theirs = source.ledger(), target.ledger()
    chosen, have = _chosen(ours, channels), {entry.filename: entry.sha256 for entry in theirs.entries()}
    # A name that holds other bytes there must not gain this wheel's evidence.
    clashing = {entry.filename for entry in chosen if have.get(entry.filename, entry.sha256) != entry.sha256}
    wanted = {entry.filename for entry in chosen}
    events = [
        event
        for event in ours.events_beyond(theirs)
        if event.filename not in clashing and (not channels or event.filename in wanted)
    ]
    target.make()
    # Events first: a yanked wheel must not be on offer in the mirror for even a moment.
    noted = [_attempt(partial(_copy_event, source, target, event)) for event in events]
    absent = [entry for entry in chosen if have.get(entry.filename) != entry.sha256]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        copied = list(pool.map(_attempt, (partial(_copy_wheel, source, target, e, told) for e in absent)))
    problems = [problem for problem in (*noted, *copied) if problem]
    return Mirrored(copied.count(None), len(chosen) - len(absent), noted.count(None), problems)


def _attempt(step: Callable[[], None]) -> str | None:
    """One bad wheel does not hold up the others."""
    try:
        step()
    except (Conflict, Damaged) as problem:
        return str(problem)
    return None


def _chosen(ledger: Ledger, channels: Sequence[Channel]) -> list[Entry]:
    if not channels:
        return list(ledger.entries())
    tags = {entry: long_tag(entry.filename.split("-")[1], entry.requires_dist) for entry in ledger.entries()}
    if empty := [str(channel) for channel in channels if not any(map(channel.lists, tags.values()))]:
        held = ", ".join(sorted({str(tag) for tag in tags.values() if tag and tag.torch})[:20]) or "none"
        raise BadInput(f"No wheel fits {', '.join(empty)}. The store's tags include: {held}.")
    return [entry for entry, tag in tags.items() if any(channel.lists(tag) for channel in channels)]


def _copy_wheel(source: Store, target: Store, entry: Entry, told: Callable[[str], object]) -> None:
    if existing := target.record(entry.filename):
        same_bytes(existing, entry.sha256)
    if not (record := source.record(entry.filename)):
        raise Damaged(f"The record of {entry.filename} is missing from {source.location}.")
    for key, sha256 in record.contents.items():
        _copy_object(source, target, key, sha256)
    # The record's own bytes, so that keys from a later release survive.
    content = b"".join(source.objects.stream(layout.record(record.filename)))
    target.commit(record, content)
    told(entry.filename)


def _copy_event(source: Store, target: Store, event: Event) -> None:
    if event.log:
        _copy_object(source, target, layout.log(event.log), event.log)
    target.append(event)


def _copy_object(source: Store, target: Store, key: str, sha256: str) -> None:
    if target.objects.size(key) is None:
        with work_folder() as scratch:
            fetch(source.objects, key, sha256, scratch / "object")
            target.objects.create(key, scratch / "object")
