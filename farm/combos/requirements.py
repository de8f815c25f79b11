"""What a wheel's metadata asks of torch and Python."""

from collections.abc import Iterator
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from farm.combos.versions import Minor

_LATE = 999
"""A number that no real release reaches."""


def is_of_an_extra(requirement: Requirement) -> bool:
    return "extra" in str(requirement.marker or "")


@lru_cache(maxsize=1024)
def torch_requirements(requires_dist: tuple[str, ...]) -> tuple[Requirement, ...]:
    """The requirements that name torch. The result is shared, so callers must not change it."""
    found = []
    for line in requires_dist:
        try:
            requirement = Requirement(line)
        except (InvalidRequirement, RecursionError):  # Other builders' wheels are not all well made.
            continue
        if canonicalize_name(requirement.name) == "torch":
            found.append(requirement)
    return tuple(found)


@lru_cache(maxsize=1024)
def required_torch(requires_dist: tuple[str, ...]) -> Minor | None:
    """The torch minor that these requirements allow, if there is just one."""
    allowed = SpecifierSet(prereleases=True)
    for requirement in torch_requirements(requires_dist):
        if not is_of_an_extra(requirement):
            allowed &= requirement.specifier
    minors = _allowed_minors(allowed)
    return minors.pop() if len(minors) == 1 else None


@lru_cache(maxsize=1024)
def allows(specifier: str, version: str) -> bool:
    """Whether a version meets a specifier. One without a patch number, as `2.11`, stands for any patch."""
    allowed = SpecifierSet(specifier, prereleases=True)
    if not allowed:
        return True
    try:
        parsed = Version(version)
    except ValueError:  # also a number with thousands of digits, which is no InvalidVersion
        return False
    if parsed in allowed:
        return True
    if len(parsed.release) != 2 or parsed.is_prerelease:
        return False
    patches = [sample for sample in _samples(allowed) if sample.release[:2] == parsed.release]
    # `==2.0.1+cu118` is met by a torch 2.0 for CUDA 11.8, and by none for another.
    return any(patch in allowed and patch.local in (None, parsed.local) for patch in patches)


def _allowed_minors(allowed: SpecifierSet) -> set[Minor]:
    return {Minor(sample.major, sample.minor) for sample in _samples(allowed) if sample in allowed}


def _samples(allowed: SpecifierSet) -> Iterator[Version]:
    """Versions on both sides of each of its bounds, since a specifier cannot list what it allows."""
    for clause in allowed:
        try:
            bound = Version(clause.version.removesuffix(".*"))
        except ValueError:  # `===` takes any text
            continue
        yield bound
        near = [f"{bound.major}.{minor}" for minor in range(max(bound.minor - 1, 0), bound.minor + 2)]
        for release in (*near, "0.0", f"{_LATE}.0"):
            yield Version(f"{release}.0")
            yield Version(f"{release}.{_LATE}")
