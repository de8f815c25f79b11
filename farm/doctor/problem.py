"""A problem, its cause, and how to mend it."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from farm.doctor.rules import COMMANDS, Rule

THE_RIGHT_WHEEL = "Install the wheel for this torch and machine."


@dataclass(frozen=True)
class Problem:
    kind: str
    cause: str
    remedy: str = THE_RIGHT_WHEEL
    command: str = "{install}"
    """With the names of `COMMANDS` in braces, until `Advisor` spells them out for the user's setting."""
    package: str | None = None
    install: tuple[str, ...] = ()
    evidence: str | None = None
    """The log's line, or the file that was read."""
    line: int | None = None

    @classmethod
    def of(cls, rule: Rule, package: str | None, values: Mapping[str, str]) -> "Problem":
        words = {name: shlex.quote(value) for name, value in values.items()}
        command = rule.command.format_map(words | {name: f"{{{name}}}" for name in COMMANDS})
        cause, remedy = rule.cause.format_map(values), rule.remedy.format_map(values)
        return cls(rule.name, cause, remedy, command, package, rule.install)


def distinct(findings: Iterable[Problem]) -> list[Problem]:
    """The first of each kind for each package: thirty modules of one wheel are one mistake."""
    first: dict[tuple[str, str | None], Problem] = {}
    for finding in findings:
        first.setdefault((finding.kind, finding.package), finding)
    return list(first.values())
