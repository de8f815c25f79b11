"""Wheels, records and logs, written once, and events appended after them."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name
from pydantic import ValidationError

from farm.errors import BadInput, FarmError
from farm.folders import default_store, file_digest
from farm.store import layout
from farm.store.folder import Folder
from farm.store.inspection import inspect
from farm.store.journal import Journal
from farm.store.ledger import Ledger
from farm.store.objects import Damaged, Objects, Unavailable
from farm.store.proof import Evidence, Origin, Proof
from farm.store.record import Event, Record, now

SNAPSHOT_EVERY = 128
MAX_REASON = 4000


class Conflict(FarmError):
    """The file name is taken by other bytes."""


def open_store(location: str | None) -> "Store":
    """A folder or `s3://bucket/prefix`. Nothing is created until something is written."""
    location = (location or "").strip()
    scheme, is_url, _ = location.partition("://")
    if not is_url:
        return Store(Folder(Path(location) if location else default_store()))
    if scheme.lower() != "s3":
        raise BadInput(f"{location!r} is not a store. Give a folder or s3://bucket/prefix.")
    from farm.store.bucket import Bucket

    return Store(Bucket(location))


class Store:
    def __init__(self, objects: Objects) -> None:
        self.objects, self.location = objects, objects.location
        self.journal = Journal(objects)
        # In this order, since another process may be making the store at this moment.
        if not self.exists() and not objects.is_empty() and not self.exists():
            raise BadInput(
                f"{self.location} is not empty, and is not a store: it has no {layout.MARKER}. Choose "
                "an empty or new place, and add existing wheels with `wheelfarm publish --foreign`."
            )

    def exists(self) -> bool:
        """Whether anything was ever written here. Refuses a format that we cannot read."""
        if (marker := self.objects.get(layout.MARKER)) is None:
            return False
        try:
            found = int(json.loads(marker)["format"])
        except (ValueError, TypeError, KeyError):
            raise Damaged(f"{self.location}/{layout.MARKER} is damaged. Restore it from a backup.") from None
        if found > layout.FORMAT:
            raise BadInput(
                f"{self.location} is a store of format {found}, and this wheelfarm reads up to format "
                f"{layout.FORMAT}. Upgrade wheelfarm."
            )
        return True

    def make(self) -> None:
        if self.exists():
            return
        marker = json.dumps({"format": layout.FORMAT}).encode()
        self.objects.create(layout.MARKER, marker)
        # Some S3 servers ignore the condition without a word, and would let writers overwrite each other.
        if self.objects.create(layout.MARKER, marker):
            self.objects.delete(layout.MARKER)
            raise Unavailable(
                f"The server of {self.location} ignores conditional writes (If-None-Match), so files "
                "could be overwritten. Upgrade it, or use a folder."
            )

    def record(self, filename: str) -> Record | None:
        return self.record_at(layout.record(layout.checked(filename)))

    def records(self, name: str) -> Iterator[Record]:
        with ThreadPoolExecutor(16) as pool:
            keys = self.objects.keys(f"records/{canonicalize_name(name)}/")
            return filter(None, list(pool.map(self.record_at, keys)))

    def record_at(self, key: str) -> Record | None:
        try:
            content = self.objects.get(key)
            return None if content is None else Record.model_validate_json(content)
        except ValidationError:
            raise Damaged(f"{self.location}/{key} is not a record. Restore it from a backup.") from None

    def ledger(self) -> Ledger:
        """Every wheel, with its yanks and GPU evidence applied, and the failed builds."""
        return Ledger.load(self)

    def publish(
        self,
        wheel: Path,
        *,
        evidence: Evidence,
        proof: Proof | None = None,
        origin: Origin | None = None,
        log: Path | None = None,
        attachments: Mapping[str, bytes] | None = None,
    ) -> tuple[Record, bool]:
        """The wheel's record, and whether it is new. Other bytes under a taken name are a `Conflict`."""
        found, sha256 = inspect(wheel), file_digest(wheel)
        if existing := self.record(wheel.name):
            return same_bytes(existing, sha256), False
        self.make()
        self.objects.create(layout.wheel(wheel.name, sha256), wheel)
        self.objects.create(layout.metadata(wheel.name, sha256), found.metadata)
        record = Record(
            filename=wheel.name,
            sha256=sha256,
            size=wheel.stat().st_size,
            metadata_sha256=hashlib.sha256(found.metadata).hexdigest(),
            published=now(),
            evidence=evidence,
            summary=found.fields.get("summary", "")[:300],
            requires_python=found.fields.get("requires_python"),
            requires_dist=tuple(found.fields.get("requires_dist", ())),
            modules=proof.modules if proof and proof.modules else found.modules,
            proof=proof,
            origin=origin,
            log=self.keep_log(log),
            attachments={kind: self._attach(content) for kind, content in (attachments or {}).items()},
            held=self.requires_gpu(),
        )
        return self.commit(record, record.model_dump_json(indent=1).encode())

    def commit(self, record: Record, content: bytes) -> tuple[Record, bool]:
        """List a wheel whose contents are in place.

        The event comes first and only tells readers to look for the record. So whenever a publisher
        dies, a wheel is either not published or both recorded and listed.
        """
        number = self.journal.append(Event(kind="publish", time=now(), filename=record.filename))
        added = self.objects.create(layout.record(record.filename), content)
        self._snapshot_if_due(number)
        winner = record if added else self.record(record.filename) or record
        if winner.sha256 != record.sha256:
            with suppress(Unavailable):  # A publisher needs no right to delete.
                self.objects.delete(layout.wheel(record.filename, record.sha256))
                self.objects.delete(layout.metadata(record.filename, record.sha256))
        return same_bytes(winner, record.sha256), added

    def add_gpu_evidence(self, filename: str, gpu: str, proof: Proof) -> None:
        """A proof without failures makes the wheel `gpu-tested`. One with failures is only shown."""
        self.append(Event(kind="gpu", time=now(), filename=self._published(filename), gpu=gpu, proof=proof))

    def requires_gpu(self) -> bool:
        try:
            return bool(json.loads(self.objects.get(layout.POLICY) or "{}").get("require") == "gpu-tested")
        except (ValueError, AttributeError):
            raise Damaged(
                f"{self.location}/{layout.POLICY} is damaged. Run `wheelfarm store require`."
            ) from None

    def require_gpu(self, required: bool) -> None:
        """It holds back only wheels published from now on, since lock files point at the others."""
        self.make()
        self.objects.replace(
            layout.POLICY, json.dumps({"require": "gpu-tested" if required else None}).encode()
        )
        for entry in () if required else self.ledger().entries():
            if entry.held:
                self.append(Event(kind="release", time=now(), filename=entry.filename))

    def add_failure(self, filename: str, reason: str, log: Path | str | None) -> None:
        """`log` is a file, or what `keep_log` gave for one."""
        filename, reason = layout.checked(filename), reason[:MAX_REASON]
        self.make()
        kept = log if isinstance(log, str) else self.keep_log(log)
        self.append(Event(kind="failure", time=now(), filename=filename, reason=reason, log=kept))

    def yank(self, filename: str, reason: str) -> None:
        if not (reason := " ".join(reason.split())) or len(reason) > MAX_REASON:
            raise BadInput(f"Give a reason of 1 to {MAX_REASON} characters: installers show it to users.")
        self.append(Event(kind="yank", time=now(), filename=self._published(filename), reason=reason))

    def append(self, event: Event) -> None:
        self._snapshot_if_due(self.journal.append(event))

    def _snapshot_if_due(self, number: int) -> None:
        if number % SNAPSHOT_EVERY == 0:
            with suppress(Unavailable):  # The event is safe, and a later writer makes the next snapshot.
                self.objects.replace(layout.SNAPSHOT, self.ledger().snapshot())

    def _published(self, filename: str) -> str:
        if not (record := self.record(filename)):
            raise BadInput(f"{filename} is not in the store at {self.location}. Check its name, and --store.")
        return record.filename

    def _attach(self, content: bytes) -> str:
        sha256 = hashlib.sha256(content).hexdigest()
        self.objects.create(layout.attachment(sha256), content)
        return sha256

    def keep_log(self, log: Path | bytes | None) -> str | None:
        if log is None:
            return None
        sha256 = file_digest(log) if isinstance(log, Path) else hashlib.sha256(log).hexdigest()
        self.objects.create(layout.log(sha256), log)
        return sha256

    def last_failures_log(self, filename: str) -> str:
        logs = [event.log for event in self.ledger().events() if event.filename == filename and event.log]
        if not logs:
            raise BadInput(f"{self.location} has no log of a failure of {filename}.")
        return b"".join(self.objects.stream(layout.log(logs[-1]))).decode(errors="replace")


def same_bytes(record: Record, sha256: str) -> Record:
    if record.sha256 != sha256:
        raise Conflict(
            f"{record.filename} is already published with other bytes, and files never change. "
            "Raise the release's `revision` (the wheel's build tag) to publish a correction."
        )
    return record
