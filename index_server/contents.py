"""What the index knows at one moment: the store's wheels beside the catalogue's recipes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from urllib.parse import quote

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from farm.catalog import Build, Recipe, expand
from farm.combos import FALLBACK, Combination, Minor, Tag
from farm.combos.channel import Channel, long_tag, required_torch
from farm.combos.fit import accepts
from farm.errors import FarmError
from farm.store import Entry, Event, Project
from farm.store.layout import project_of

_PYTHONS = [Minor(3, minor) for minor in range(6, 30)]
_version = lru_cache(maxsize=16384)(Version)


class Unknown(FarmError):
    """There is no such package, wheel or channel."""


@dataclass(frozen=True, slots=True)
class ListedWheel:
    """Parsed on demand, since most wheels of a large store are never asked for."""

    entry: Entry

    @property
    def name(self) -> str:
        return project_of(self.entry.filename)

    @property
    def version(self) -> Version:
        return _version(self.entry.filename.split("-")[1])

    @property
    def release(self) -> Version:
        return _version(self.version.public)

    @property
    def revision(self) -> int:
        build = parse_wheel_filename(self.entry.filename)[2]
        return build[0] if build else 0

    @property
    def tag(self) -> Tag | None:
        return long_tag(self.entry.filename.split("-")[1], self.entry.requires_dist, self.entry.archs)

    @property
    def torch(self) -> Minor | None:
        return self.tag.torch if self.tag else required_torch(self.entry.requires_dist)

    @property
    def pythons(self) -> tuple[Minor, ...]:
        return _pythons(*self.entry.filename.split("-")[-3:-1])

    @property
    def python(self) -> Minor | None:
        """The one to show it under, if it serves several."""
        return FALLBACK.python if FALLBACK.python in self.pythons else next(iter(self.pythons), None)

    @property
    def combination(self) -> Combination | None:
        """What a plain, tagged wheel was built for."""
        if (tag := self.tag) and tag.torch and not tag.variant and self.python:
            return Combination(tag.runtime, tag.torch, self.python, tag.archs)
        return None

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def path(self) -> str:
        return f"{self.name}/{quote(self.entry.filename)}"


@lru_cache(maxsize=256)
def _pythons(interpreter: str, abi: str) -> tuple[Minor, ...]:
    tags = parse_tag(f"{interpreter}-{abi}-any")
    return tuple(python for python in _PYTHONS if any(accepts(python, tag) for tag in tags))


class Package:
    def __init__(self, name: str, project: Project | None, recipe: Recipe | None) -> None:
        self.name, self.project, self.recipe = name, project, recipe
        self.published, self.events = project or ({}, {})
        held = any(entry.held for entry in self.published.values())
        self.entries = (
            {name: each for name, each in self.published.items() if not each.held} if held else self.published
        )

    @cached_property
    def wheels(self) -> list[ListedWheel]:
        wheels = map(ListedWheel, self.entries.values())
        return sorted(wheels, key=lambda wheel: (wheel.release, wheel.entry.filename))

    @cached_property
    def tags(self) -> set[Tag]:
        return {tag for entry in self.entries.values() if (tag := ListedWheel(entry).tag)}

    @cached_property
    def built(self) -> set[Combination]:
        return {each for wheel in self.wheels if not wheel.entry.yanked and (each := wheel.combination)}

    @cached_property
    def buildable(self) -> set[Combination]:
        return {build.combination for build in self.builds if not build.obstacle}

    @cached_property
    def builds(self) -> list[Build]:
        return expand(self.recipe) if self.recipe else []

    @cached_property
    def modules(self) -> list[str]:
        releases = self.recipe.release if self.recipe else ()
        planned = {module for release in releases for module in release.modules}
        return sorted(planned.union(*{entry.modules for entry in self.entries.values()}))

    @property
    def summary(self) -> str:
        if self.recipe:
            return self.recipe.summary
        return next((entry.summary for entry in reversed(self.entries.values()) if entry.summary), "")

    def listed(self, channel: Channel | None) -> list[ListedWheel]:
        if channel is None:
            return self.wheels
        tags = set(filter(channel.lists, self.tags))
        return [wheel for wheel in self.wheels if wheel.tag in tags] if tags else []

    def failure(self, filename: str) -> Event | None:
        """The last failure of a build that has not succeeded since."""
        events = () if filename in self.published else self.events.get(filename, ())
        return next((event for event in reversed(events) if event.kind == "failure"), None)


class IndexContents:
    def __init__(
        self,
        projects: Mapping[str, Project],
        recipes: Mapping[str, Recipe],
        before: "IndexContents | None" = None,
    ) -> None:
        self.projects = projects
        self.packages: dict[str, Package] = {}
        for name in sorted({*projects, *recipes}):
            old, project = before.packages.get(name) if before else None, projects.get(name)
            unchanged = old and old.project is project
            self.packages[name] = old if old and unchanged else Package(name, project, recipes.get(name))

    def package(self, name: str) -> Package:
        if found := self.packages.get(canonicalize_name(name.strip())):
            return found
        raise Unknown(f"This index has no package {name!r}.")

    def wheel(self, name: str, filename: str) -> ListedWheel:
        if entry := self.package(name).entries.get(filename):
            return ListedWheel(entry)
        raise Unknown(f"This index has no wheel {filename!r}.")

    def listed(self, channel: Channel | None) -> Iterator[Package]:
        """The packages with a wheel in the channel, or with any wheel."""
        for package in self.packages.values():
            if any(map(channel.lists, package.tags)) if channel else package.entries:
                yield package

    @property
    def wheel_count(self) -> int:
        return sum(len(package.entries) for package in self.packages.values())
