"""Read a snapshot: a head line, then a line for each project. `Ledger.snapshot` writes it."""

import gzip
import io
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated

from pydantic import Field, model_validator

from farm.inputs import count_json_values
from farm.store import layout
from farm.store.objects import Damaged, Objects
from farm.store.proof import Evidence, Sha256, Size, Stored, Strings
from farm.store.record import Event, EventNumber, Filename, Requirements, Time

_MAX_LINE_BYTES = 32 * 1024**2
_MAX_BYTES = 512 * 1024**2
_MAX_RATIO = 100
_MAX_LINE_VALUES = 2_000_000
_MAX_VALUES_PER_PACKED_BYTE = 2

# `layout.checked` on each of 200,000 rows would slow the index's start. So a pattern checks the shape
# of a name, and `ProjectLine` checks each project, version and set of tags once.
_TAGS = r"[A-Za-z0-9_+!]+(\.[A-Za-z0-9_+!]+)*"
_RowName = Annotated[
    str,
    Field(
        max_length=layout.MAX_FILENAME,
        pattern=rf"^[A-Za-z0-9._]+-[A-Za-z0-9._+!]+(-[0-9][A-Za-z0-9._+!]*)?(-{_TAGS}){{3}}\.whl$",
    ),
]
_Row = tuple[
    _RowName,
    Sha256,
    Size,
    Sha256,
    Time,
    Evidence,
    str,
    str | None,
    Requirements,
    Strings,
    bool | None,
    str | None,
]
# A row may end before its last field, `yanked`.
_ShortRow = tuple[
    _RowName, Sha256, Size, Sha256, Time, Evidence, str, str | None, Requirements, Strings, bool | None
]


class Head(Stored):
    position: EventNumber
    awaited: list[Filename] = Field(fail_fast=True)
    events: list[Event] = Field(fail_fast=True)


class ProjectLine(Stored):
    name: str
    wheels: list[Annotated[_Row | _ShortRow, Field(union_mode="left_to_right")]] = Field(fail_fast=True)
    archs: Annotated[list[Strings], Field(fail_fast=True)] | None = None
    """The first release did not write them."""
    events: list[Event] = Field(fail_fast=True)

    @model_validator(mode="after")
    def _holds_its_own_wheels(self) -> "ProjectLine":
        projects = {_project_of(*row[0].split("-")[:2]) for row in self.wheels}
        for tags in {row[0].split("-", 2)[2] for row in self.wheels}:
            layout.checked(f"a-1-{tags}")
        projects |= {layout.project_of(event.filename) for event in self.events if event.filename}
        if projects != {self.name}:
            raise ValueError("a project's line is empty, or holds the wheels of another")
        if self.archs is not None and len(self.archs) != len(self.wheels):
            raise ValueError("a project's wheels and archs differ in number")
        return self


@lru_cache(maxsize=4096)
def _project_of(name: str, version: str) -> str:
    return layout.project_of(layout.checked(f"{name}-{version}-a-b-c.whl"))


def read_snapshot(objects: Objects) -> Iterator[Head | ProjectLine]:
    """The lines, or none if there is no snapshot. Raises `Damaged`, perhaps only after the last line."""
    if (content := objects.get(layout.SNAPSHOT)) is None:
        return
    try:
        lines = _lines(content)
        yield Head.model_validate_json(next(lines, b""))
        yield from map(ProjectLine.model_validate_json, lines)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        raise Damaged(f"{layout.SNAPSHOT} in {objects.location} is damaged.") from None


def check(objects: Objects) -> None:
    """Raises `Damaged` unless all of the snapshot can be read."""
    for _ in read_snapshot(objects):
        pass


def position(objects: Objects) -> int:
    """The number of the last event that the snapshot holds, or 0 if it cannot tell."""
    try:
        head = next(read_snapshot(objects), None)
    except Damaged:
        return 0
    return head.position if isinstance(head, Head) else 0


def _lines(content: bytes) -> Iterator[bytes]:
    # A few kilobytes of gzip can unpack to gigabytes.
    bytes_left = min(_MAX_BYTES, max(_MAX_LINE_BYTES // 4, _MAX_RATIO * len(content)))
    values_left = max(layout.MAX_DOCUMENT_VALUES, _MAX_VALUES_PER_PACKED_BYTE * len(content))
    with gzip.open(io.BytesIO(content)) as file:
        while line := file.readline(_MAX_LINE_BYTES + 1):
            values = count_json_values(line)
            bytes_left -= len(line)
            values_left -= values
            if bytes_left < 0 or values_left < 0 or len(line) > _MAX_LINE_BYTES or values > _MAX_LINE_VALUES:
                raise ValueError("it unpacks past the limit")
            yield line
