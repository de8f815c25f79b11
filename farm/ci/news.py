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
    """None where there is nothing to edit, and only the notes say why."""
    edit: Callable[[str], str] = str
    """From the file's text to its new text."""

    def write(self) -> None:
        if self.file:
            text = self.file.read_text("utf-8-sig")
            self.file.write_text(self.edit(text), encoding="utf-8")
