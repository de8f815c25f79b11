"""Channels: which wheels fit a CUDA, a set of GPUs and a torch."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from farm.combos.arch import KNOWN_ARCHS, Archs, exact_archs, unserved
from farm.combos.facts import TORCH_BUILDS
from farm.combos.tag import Tag
from farm.combos.versions import Minor, Runtime
from farm.errors import BadInput

_LATE = 999


@dataclass(frozen=True)
class Channel:
    """Named like a long tag, but its architectures are the user's GPUs."""

    runtime: Runtime
    gpus: Archs
    torch: Minor
    variant: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Channel":
        tag = Tag.parse(text)
        if tag.torch is None:
            raise BadInput(f"{text!r} names no torch. A channel does, as in {tag}.torch2.11.")
        return cls(tag.runtime, tag.archs, tag.torch, tag.variant)

    def lists(self, tag: Tag | None) -> bool:
        """Whether a wheel with this `long_tag` belongs here. It depends on nothing that can change."""
        return (
            tag is not None
            and (tag.torch, tag.runtime, tag.variant) == (self.torch, self.runtime, self.variant)
            and not unserved(self.gpus, tag.archs, tag.exact)
        )

    def __str__(self) -> str:
        return str(Tag(self.runtime, self.gpus, self.torch, self.variant))


def channels_of(tag: Tag) -> set[Channel]:
    """The channel of a wheel's own name, and that of each known GPU it runs on."""
    if tag.torch is None:
        return set()
    gpus = [tag.archs, *((gpu,) for gpu in (*KNOWN_ARCHS, *tag.archs))]
    channels = (Channel(tag.runtime, each, tag.torch, tag.variant) for each in gpus)
    return {channel for channel in channels if channel.lists(tag)}


@lru_cache(maxsize=16384)
def long_tag(version: str, requires_dist: tuple[str, ...], targets: tuple[str, ...] = ()) -> Tag | None:
    """The tag in a wheel's version, if it has one of ours. A short tag gains the torch that it requires.

    `targets` are those that the gate found in the wheel.
    """
    try:
        tag = Tag.parse(Version(version).local or "")
    except BadInput:
        return None
    return replace(tag, torch=tag.torch or required_torch(requires_dist), exact=exact_archs(targets))


@lru_cache(maxsize=1024)
def required_torch(requires_dist: tuple[str, ...]) -> Minor | None:
    """The torch minor that these requirements allow, if there is just one."""
    allowed = SpecifierSet(prereleases=True)
    for requirement in map(Requirement, requires_dist):
        if canonicalize_name(requirement.name) == "torch" and "extra" not in str(requirement.marker):
            allowed &= requirement.specifier
    named = [clause.version.removesuffix(".*") for clause in allowed]
    minors = {(version.major, version.minor) for version in _probes(named) if version in allowed}
    return Minor(*minors.pop()) if len(minors) == 1 else None


def _probes(named: list[str]) -> Iterable[Version]:
    """The named versions, and the first and a late release of the minors around them."""
    for text in named:
        try:
            version = Version(text)
        except ValueError:  # `===` takes any text
            continue
        yield version
        major, minor = version.major, version.minor
        around = [f"{major}.{near}" for near in range(max(minor - 1, 0), minor + 2)]
        yield from (
            Version(f"{each}.{patch}") for each in (*around, "0.0", f"{_LATE}.0") for patch in (0, _LATE)
        )


def torch_index(tag: Tag) -> str | None:
    """Where the torch for this tag is published, unless the default index has it."""
    if build := tag.torch and TORCH_BUILDS.get((tag.torch, tag.runtime)):
        return build.index
    return None if tag.variant else tag.runtime.torch_index
