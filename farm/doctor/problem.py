"""A problem, its cause, and how to fix it."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from farm.doctor.rules import Rule, StandardCommand

THE_RIGHT_WHEEL = "Install the wheel for this torch and machine."


@dataclass(frozen=True)
class Problem:
    kind: str
    """A stable name for scripts, such as `wrong-gpu`. A recipe's rules can add their own."""
    cause: str
    remedy: str = THE_RIGHT_WHEEL
    command: str = StandardCommand.INSTALL.placeholder
    """It holds placeholders until `Advisor` fills them in for the user's Python and index."""
    package: str | None = None
    install: tuple[str, ...] = ()
    """What the install command asks for, where that is not the package itself."""
    evidence: str | None = None
    """The log's line, or the file that was read."""
    line: int | None = None

    @classmethod
    def of(cls, rule: Rule, package: str | None, values: Mapping[str, str]) -> "Problem":
        """The problem that a rule describes, with the values that it captured written into its text."""
        # The values come from a log, and the user will paste the command into a shell.
        quoted = {name: shlex.quote(value) for name, value in values.items()}
        left_for_later = {command.value: command.placeholder for command in StandardCommand}
        return cls(
            kind=rule.name,
            cause=rule.cause.format_map(values),
            remedy=rule.remedy.format_map(values),
            command=rule.command.format_map(quoted | left_for_later),
            package=package,
            install=rule.install,
        )

    def runs(self, command: StandardCommand) -> bool:
        """Whether the fix includes this command. Ask before the placeholders are filled in."""
        return command.placeholder in self.command


def distinct(problems: Iterable[Problem]) -> list[Problem]:
    """The first of each kind for each package: thirty modules of one wheel are one mistake."""
    first: dict[tuple[str, str | None], Problem] = {}
    for problem in problems:
        first.setdefault((problem.kind, problem.package), problem)
    return list(first.values())
