"""Versions and requirements as installed packages state them, which is not always validly."""

from collections.abc import Iterable
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from farm.combos import Machine, Minor
from farm.combos.wheel_info import WheelInfo


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:  # also a number with thousands of digits, which is no InvalidVersion
        return None


def parse_requirements(lines: Iterable[str]) -> list[Requirement]:
    """Those that can be read: installed packages are not all well made."""
    found = []
    for line in lines:
        with suppress(InvalidRequirement, RecursionError):
            found.append(Requirement(line))
    return found


def within(text: str, versions: SpecifierSet) -> bool:
    version = parse_version(text)
    return not versions or (version is not None and versions.contains(version, prereleases=True))


def is_ours(text: str) -> bool:
    """Whether a version has a tag of our scheme."""
    version = parse_version(text)
    return version is not None and WheelInfo.of(version).is_ours


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def is_met(requirement: Requirement, machine: Machine) -> bool:
    installed = machine.packages.get(name_of(requirement))
    return installed is not None and within(installed, requirement.specifier)


def applicable(lines: Iterable[str], machine: Machine, extras: Iterable[str] = ()) -> list[Requirement]:
    """The requirements that hold on that machine, without their markers."""
    setting = {
        "python_version": str(Minor.of(machine.python)),
        "python_full_version": machine.python,
        "platform_machine": machine.machine,
        "platform_system": "Linux",
        "sys_platform": "linux",
    }
    found = []
    for each in parse_requirements(lines):
        marker, each.marker = each.marker, None
        # A marker can parse and yet not be evaluated, as `os_name ~= "posix"`. It is unreadable too.
        with suppress(ValueError, KeyError):
            if not marker or any(marker.evaluate(setting | {"extra": extra}) for extra in ("", *extras)):
                found.append(each)
    return found
