"""Take things out of a store, checked against their hashes: for exports, and to mirror it."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from farm.combos.channel import Channel
from farm.combos.wheel_info import WheelInfo
from farm.errors import BadInput, FarmError
from farm.store import layout
from farm.store.journal import repair_advice
from farm.store.ledger import Entry, Ledger
from farm.store.objects import Damaged, Objects, create_verified
from farm.store.record import Event
from farm.store.store import Conflict, Store, same_bytes
from farm.system.folders import work_folder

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
        fetch(store.objects, layout.wheel(record.filename, record.sha256), record.sha256, folder / name)
    return [folder / name for name in filenames]


def read_listing(store: Store) -> tuple[Ledger, list[str]]:
    """As much of the listing as can be read, and a sentence for each thing that cannot."""
    # A record is written after its event, so each of these is in a ledger that is read afterwards.
    record_keys = set(store.objects.keys(layout.RECORDS))
    ledger = Ledger.load(store)
    advice = repair_advice(store.location)
    problems = [f"{each} {advice}" for each in (*ledger.skipped, *store.journal.scan().problems)]
    problems += ledger.damaged_records.values()
    listed = {layout.record(entry.filename): entry.filename for entry in ledger.entries()}
    for key in sorted(listed.keys() - record_keys):
        if store.objects.size(key) is None:
            problems.append(str(store.record_files.missing(listed[key])))
    for key in sorted(record_keys - listed.keys()):
        try:
            if record := store.record_at(key):
                ledger.add(Entry.of(record))
                problems.append(f"{record.filename} has a record, and its event is lost. {advice}")
        except Damaged as problem:
            problems.append(str(problem))
    ledger.show()
    problems += filter(None, (_doubtful_record(store, filename) for filename in ledger.unfinished))
    return ledger, list(dict.fromkeys(problems))


def _doubtful_record(store: Store, filename: str) -> str | None:
    """The first release wrote no claim and no receipt, so its lost record looks like an unwritten one."""
    if store.objects.size(layout.claim(filename)) is not None:
        return None
    uploads = store.objects.keys(f"wheels/{layout.project_of(filename)}/")
    if not (upload := next((key for key in uploads if key.endswith(f"/{filename}")), None)):
        return None
    return (
        f"{layout.record(filename)} is missing: it is lost, or its publisher was killed. "
        f"Restore it or publish the wheel again. If the wheel is not wanted, delete {upload}."
    )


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
    (source_ledger, problems), target_ledger = read_listing(source), Ledger.load(target)
    chosen = _chosen(source_ledger, channels)
    in_target = {(entry.filename, entry.sha256) for entry in target_ledger.entries()}
    absent = [entry for entry in chosen if (entry.filename, entry.sha256) not in in_target]
    in_source = {(entry.filename, entry.sha256) for entry in source_ledger.entries()}
    spellings = _by_canonical_name(source_ledger.entries())
    # The target's own wheels keep their names, however those are spelled.
    own = _by_canonical_name(e for e in target_ledger.entries() if (e.filename, e.sha256) not in in_source)
    taken = {entry: own[name][0] for entry in absent if (name := layout.canonical(entry.filename)) in own}
    clashing = {entry.filename for entry, other in taken.items() if entry.sha256 != other.sha256}
    problems += (
        f"{entry.filename} is not copied: the target already has {other.filename}, "
        f"with {'other bytes' if entry.filename in clashing else 'the same bytes'}, and files never change."
        for entry, other in taken.items()
    )
    wanted = {entry.filename for entry in chosen}
    events = [
        event
        for event in source_ledger.events_beyond(target_ledger)
        # A name that holds other bytes there must not gain this wheel's evidence.
        if event.filename not in clashing and (not channels or event.filename in wanted)
    ]

    def copy_wheel(entry: Entry) -> str | None:
        beside = [each.filename for each in spellings[layout.canonical(entry.filename)]]
        return _attempt(partial(_copy_wheel, source, target, entry, beside, told))

    target.make()
    with target.journal.batch(), ThreadPoolExecutor(_AT_ONCE) as pool:
        # Events first: a yanked wheel must not be on offer in the mirror for even a moment.
        noted = [_attempt(partial(_copy_event, source, target, event)) for event in events]
        copied = list(pool.map(copy_wheel, (entry for entry in absent if entry not in taken)))
    problems = list(dict.fromkeys(filter(None, (*problems, *noted, *copied))))
    return Mirrored(copied.count(None), len(chosen) - len(absent), noted.count(None), problems)


def _by_canonical_name(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in entries:
        found.setdefault(layout.canonical(entry.filename), []).append(entry)
    return found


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
    tags = {entry: WheelInfo.listed(entry).tag for entry in ledger.entries()}
    distinct_tags = set(tags.values())
    # An empty channel is most likely a typing mistake, and must not pass for a finished mirror.
    empty = [str(channel) for channel in channels if not any(map(channel.lists, distinct_tags))]
    if empty:
        examples = sorted({str(tag) for tag in distinct_tags if tag and tag.torch})[:20]
        raise BadInput(
            f"No wheel fits {', '.join(empty)}. The store's tags include: {', '.join(examples) or 'none'}."
        )
    listed = {tag for channel in channels for tag in filter(channel.lists, distinct_tags)}
    return [entry for entry, tag in tags.items() if tag in listed]


def _copy_wheel(
    source: Store, target: Store, entry: Entry, beside: list[str], told: Callable[[str], object]
) -> None:
    if existing := target.record_files.exact(entry.filename):
        same_bytes(existing, entry.sha256)
    if not (record := source.record_files.exact(entry.filename)):
        raise source.record_files.missing(entry.filename)
    for key, sha256 in record.contents.items():
        _copy_object(source, target, key, sha256)
    # The record's own bytes, so that keys from a later release survive.
    content = b"".join(source.objects.stream(layout.record(record.filename)))
    target.commit(record, content, beside=beside)
    told(entry.filename)


def _copy_event(source: Store, target: Store, event: Event) -> None:
    if event.log:
        _copy_object(source, target, layout.log(event.log), event.log)
    target.append(event)


def _copy_object(source: Store, target: Store, key: str, sha256: str) -> None:
    with suppress(Damaged):
        deque(verified(target.objects, key, sha256), maxlen=0)
        return
    with work_folder() as scratch:
        fetch(source.objects, key, sha256, scratch / "object")
        create_verified(target.objects, key, scratch / "object", sha256)
