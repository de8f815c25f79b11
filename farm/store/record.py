"""What the store says of a wheel: its record, written once, and the events that follow."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from farm.store import layout
from farm.store.proof import Evidence, Origin, Proof, Stored

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Filename = Annotated[str, AfterValidator(layout.checked)]


def now(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Record(Stored):
    """A wheel as it was published. `Ledger` adds what has happened to it since."""

    filename: Filename
    sha256: Sha256
    size: int
    metadata_sha256: Sha256
    published: str
    evidence: Evidence
    summary: str = ""
    requires_python: str | None = None
    requires_dist: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    proof: Proof | None = None
    origin: Origin | None = None
    log: Sha256 | None = None
    attachments: dict[Annotated[str, Field(pattern="^[a-z]+$")], Sha256] = Field(default_factory=dict)
    """The hashes of its `provenance` and its `sbom`."""
    held: bool = False
    """Whether the store required GPU evidence before it is listed."""

    @property
    def contents(self) -> dict[str, str]:
        """The key of each object that this record vouches for, with its hash."""
        return {
            layout.wheel(self.filename, self.sha256): self.sha256,
            layout.metadata(self.filename, self.sha256): self.metadata_sha256,
            **{layout.attachment(sha256): sha256 for sha256 in self.attachments.values()},
            **({layout.log(self.log): self.log} if self.log else {}),
        }


class Event(Stored):
    """`publish`, `yank`, `gpu`, `release` or `failure`. Later kinds and keys are kept, not read."""

    model_config = ConfigDict(extra="allow")

    kind: str
    time: str = ""
    filename: Filename | None = None
    reason: str = ""
    gpu: str = ""
    proof: Proof | None = None
    log: Sha256 | None = None

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()
