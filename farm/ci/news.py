"""Something new upstream, with the edit that takes it up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

FAILURE_MARK = "TODO: this release fails `check --deep`. Mend it, and remove this comment."
_MOST_LINES = 12


@dataclass(frozen=True)
class News:
    title: str
    notes: list[str]
    """What a reviewer must look at."""
    file: Path | None = None
    """None where there is nothing to edit, and only the notes say why."""
    edit: Callable[[str], str] = str
    """From the file's text to its new text."""
    deep_check: Callable[[Callable[[str], None]], list[str]] = lambda on_step: []
    """Gives the problems of what `write` has added."""
    problems: tuple[str, ...] = ()

    def write_and_check(self, on_step: Callable[[str], None]) -> "News":
        """What fails stays in the file, with a mark, for a reviewer to mend."""
        self.write()
        checked = replace(self, problems=tuple(self.deep_check(on_step)))
        checked._mark_problems()
        return checked

    def write(self) -> None:
        if self.file:
            text = self.file.read_text("utf-8-sig")
            self.file.write_text(self.edit(text), encoding="utf-8")

    def _mark_problems(self) -> None:
        """Put them in a comment above the file's last release, which is the one that `write` added."""
        if not (self.file and self.problems):
            return
        before, header, after = self.file.read_text("utf-8").rpartition("[[release]]")
        lines = [FAILURE_MARK, *"\n".join(self.problems).splitlines()[:_MOST_LINES]]
        # They quote upstream's script, and TOML allows no control character in a comment.
        comment = "".join(f"# {''.join(filter(str.isprintable, line))}".rstrip() + "\n" for line in lines)
        self.file.write_text(before + comment + header + after, encoding="utf-8")
