"""Why uv could not install something, as errors that a caller can tell apart."""

import re

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from farm.errors import FarmError, SourceError

_NAME = r"[A-Za-z0-9][\w.-]*"
_CLAUSE = r"[<>=!~]=*[\w.*+!]*[\w*]"
# uv words an index that is down, or that wants a password, as if it had no such package.
_INDEX_AT_FAULT = re.compile(r"could not be queried|network (was|connectivity is) disabled")
_NO_TORCH = re.compile(r"Because (there is no version of torch=|torch was not found|torch=\S+ has no )")


class NoSuchTorch(FarmError):
    """The index has no wheel of this torch for this Python, which is no fault of the other requirements."""


class Unsatisfiable(SourceError):
    """The requirements cannot be installed together, and trying again would give the same."""


class OnlySdist(Unsatisfiable):
    """No version of a project that would do has a wheel."""

    def __init__(self, message: str, requirement: Requirement) -> None:
        super().__init__(message)
        self.requirement = requirement


def error_for(doing: str, output: str) -> FarmError:
    """`doing` completes "Could not ..."."""
    explanation = "\n".join(output.strip().splitlines()[-20:])
    message = f"Could not {doing}:\n{explanation}"
    text = " ".join(output.split())  # uv wraps its lines
    if "No solution found" not in text or _INDEX_AT_FAULT.search(text):
        return FarmError(message)
    if _NO_TORCH.search(text):
        return NoSuchTorch(message)
    if found := re.search(rf"Wheels are required for `({_NAME})`", text):
        return OnlySdist(message, _as_required(found[1], text))
    return Unsatisfiable(message)


def _as_required(project: str, explanation: str) -> Requirement:
    """With the versions that uv says are asked for. Often another requirement is the one that asks."""
    wanted = Requirement(project)
    asked = rf"(?:depends? on|you require) ({_NAME})(?:\[[^]]*\]|\{{[^}}]*\}})?((?:{_CLAUSE},?)*)"
    for name, versions in re.findall(asked, explanation):
        if canonicalize_name(name.rstrip(".")) == canonicalize_name(project):
            try:
                wanted.specifier &= Requirement(project + versions.rstrip(",")).specifier
            except InvalidRequirement:  # then the newest is built, and the installer judges it
                continue
    return wanted
