"""Which wheel a user should get, and which others with it."""

from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm.combos import Minor
from farm.combos.channel import Channel
from index_server.contents import IndexContents, ListedWheel, Package


def fitting_wheels(package: Package, channel: Channel, python: Minor) -> list[ListedWheel]:
    return [wheel for wheel in package.listed(channel) if python in wheel.pythons]


def best(wheels: list[ListedWheel]) -> ListedWheel | None:
    """The one that pip takes for the plain name. It is yanked only if all are."""

    def rank(wheel: ListedWheel) -> tuple[Any, ...]:
        return not wheel.entry.yanked, not wheel.version.is_prerelease, wheel.version, wheel.revision

    return max(wheels, key=rank, default=None)


def with_companions(
    library: IndexContents, wheel: ListedWheel, channel: Channel, python: Minor
) -> list[ListedWheel]:
    """Requirements that this channel also holds are named too, or they would be compiled from an sdist."""
    wheels = [wheel]
    for needing in wheels:
        for requirement in map(Requirement, needing.entry.requires_dist):
            package = library.packages.get(canonicalize_name(requirement.name))
            if package and not requirement.marker and all(each.name != package.name for each in wheels):
                offered = fitting_wheels(package, channel, python)
                companion = best([each for each in offered if each.version in requirement.specifier])
                wheels += [companion] if companion and not companion.entry.yanked else []
    return wheels


def with_own_companions(library: IndexContents, wheel: ListedWheel) -> list[ListedWheel]:
    """For the GPUs and the Python that the wheel itself is for."""
    if not (tag := wheel.tag) or not tag.torch or not wheel.python:
        return [wheel]
    return with_companions(library, wheel, Channel(tag.runtime, tag.archs, tag.torch), wheel.python)
