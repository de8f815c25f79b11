"""Something new upstream, with the edit that takes it up."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class News:
    title: str
    notes: list[str]
    """What a reviewer must look at."""
    file: Path | None = None
    edit: Callable[[str], str] = str

    def write(self) -> None:
        if self.file:
            self.file.write_text(self.edit(self.file.read_text("utf-8-sig")), encoding="utf-8")
