"""Which listed wheel a user should get, and which others with it."""

from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm.combos import Machine, Minor
from farm.combos.channel import Channel
from farm.combos.processors import DEFAULT_PROCESSOR
from farm.combos.rank import rank
from index_server.contents import IndexContents, ListedWheel, Package


def fitting_wheels(
    package: Package, channel: Channel, python: Minor, processor: str = DEFAULT_PROCESSOR
) -> list[ListedWheel]:
    """Yanked wheels are among them."""
    machine = channel.machine_with(python, processor)
    return [wheel for wheel in package.listed(channel) if channel.serves(wheel.info, machine)]


def best(wheels: Iterable[ListedWheel], machine: Machine | None = None) -> ListedWheel | None:
    """The one that `wheelfarm install` takes. It is yanked only if all are."""
    ranked_for = machine or Machine.described()
    return max(wheels, key=lambda wheel: rank(wheel.info, ranked_for), default=None)


def with_companions(
    contents: IndexContents,
    wheel: ListedWheel,
    channel: Channel,
    python: Minor,
    processor: str = DEFAULT_PROCESSOR,
) -> list[ListedWheel]:
    """Requirements that this channel also holds are named too, or they would be compiled from an sdist."""
    chosen = {wheel.name: wheel}
    unread = [wheel]
    while unread:
        for requirement in map(Requirement, unread.pop(0).info.requires_dist):
            package = contents.packages.get(canonicalize_name(requirement.name))
            # Whether a requirement with a marker applies is for the installer to say.
            if not package or package.name in chosen or requirement.marker:
                continue
            fitting = fitting_wheels(package, channel, python, processor)
            allowed = [other for other in fitting if other.version in requirement.specifier]
            companion = best(allowed, channel.machine)
            if companion and companion.info.is_available:
                chosen[package.name] = companion
                unread.append(companion)
    return list(chosen.values())


def with_own_companions(contents: IndexContents, wheel: ListedWheel) -> list[ListedWheel]:
    """For the GPUs, the Python and the processor that the wheel itself is for."""
    tag, python = wheel.tag, wheel.python
    if not (tag and tag.torch and python):
        return [wheel]
    processor = min(wheel.info.processors, default=DEFAULT_PROCESSOR)
    return with_companions(contents, wheel, Channel(tag.runtime, tag.archs, tag.torch), python, processor)
