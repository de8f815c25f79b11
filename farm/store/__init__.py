"""Wheels, records and logs, in a folder or in S3. docs/store.md describes the format."""

from farm.store.ledger import Entry, Ledger, Project
from farm.store.objects import Damaged, Unavailable
from farm.store.proof import Effort, Evidence, Finding, Origin, Proof
from farm.store.record import Event, Record
from farm.store.store import Conflict, Store, open_store

__all__ = [
    "Conflict",
    "Damaged",
    "Effort",
    "Entry",
    "Event",
    "Evidence",
    "Finding",
    "Ledger",
    "Origin",
    "Project",
    "Proof",
    "Record",
    "Store",
    "Unavailable",
    "open_store",
]
