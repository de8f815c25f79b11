"""Versions and requirements as installed packages state them, which is not always validly."""

from collections.abc import Iterable
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from farm.combos import Machine
from farm.combos.wheel_info import WheelInfo


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:  # also a number with thousands of digits, which is no InvalidVersion
        return None


def parse_requirements(lines: Iterable[str]) -> list[Requirement]:
    """Those that can be read. One badly made package must not stop the examination of the others."""
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement, RecursionError):  # The latter is for thousands of brackets.
            requirements.append(Requirement(line))
    return requirements


def within(text: str, versions: SpecifierSet) -> bool:
    """Whether a version is in the range. An invalid one is only in the range that allows everything."""
    if not versions:
        return True
    version = parse_version(text)
    # Pre-releases count, since a container's or a nightly torch is one.
    return version is not None and versions.contains(version, prereleases=True)


def has_wheelfarm_tag(text: str) -> bool:
    """Whether a version ends in a tag such as `+cu130sm90.torch2.11`."""
    version = parse_version(text)
    return version is not None and WheelInfo.of(version).is_ours


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def is_met(requirement: Requirement, machine: Machine) -> bool:
    """Whether the package is installed at a version that the requirement allows. Extras are ignored."""
    installed = machine.packages.get(name_of(requirement))
    return installed is not None and within(installed, requirement.specifier)


def applicable(lines: Iterable[str], machine: Machine, extras: Iterable[str] = ()) -> list[Requirement]:
    """The requirements that apply on that machine, without their markers."""
    # packaging would otherwise judge the markers by the Python that runs wheelfarm.
    environments = [machine.marker_environment | {"extra": extra} for extra in ("", *extras)]
    requirements = []
    for requirement in parse_requirements(lines):
        marker = requirement.marker
        requirement.marker = None
        # A marker can parse and yet not be evaluated, as `os_name ~= "posix"`. It is unreadable too.
        with suppress(ValueError, KeyError):
            if not marker or any(map(marker.evaluate, environments)):
                requirements.append(requirement)
    return requirements
