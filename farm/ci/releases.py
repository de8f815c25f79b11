"""Upstream's releases that a recipe lacks, each as a copy of the recipe's latest."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import tomlkit
from packaging.version import InvalidVersion, Version

from farm.catalog import Recipe, Release, Source, expand
from farm.catalog.loading import RECIPE_FILE
from farm.ci.news import News
from farm.compiler import source
from farm.errors import FarmError, SourceError
from farm.fetch import download
from farm.system.folders import work_folder

# They are true of the old release alone.
_NOT_COPIED = ("proven", "revision")


def new_releases(recipe: Recipe) -> Iterator[News]:
    by_age = sorted(recipe.release, key=lambda release: release.version)
    for origin, latest in {each.source.pypi or each.source.git: each for each in by_age}.items():
        try:
            if origin and (news := _news(recipe, latest)):
                yield news
        except FarmError as error:
            yield News(recipe.name, [f"Not looked at: {error}"])


def _news(recipe: Recipe, latest: Release) -> News | None:
    taken = [release.version for release in recipe.release]
    pins = {
        version: pin
        for version, pin in _pins(latest.source).items()
        if version > latest.version and version not in taken and not version.is_prerelease
        if recipe.follow is None or version in recipe.follow
    }
    if not pins:
        return None
    version, key = max(pins), "sha256" if latest.source.pypi else "commit"
    release = latest.model_copy(update={"source": latest.source.model_copy(update={key: pins[version]})})
    if (notes := _trial(recipe, release)) is None:
        return None
    companions = [_wheel_of(each.pypi, version) for each in latest.companion]

    def add(text: str) -> str:
        # A second reading, to have a table that belongs to no other.
        table = tomlkit.parse(text)["release"][recipe.release.index(latest)]
        table["version"], table["source"][key] = str(version), pins[version]
        for companion, sha256 in zip(table.get("companion", ()), companions, strict=True):
            companion["sha256"] = sha256
        for name in _NOT_COPIED:
            table.pop(name, None)
        return f"{text.rstrip()}\n\n{tomlkit.dumps({'release': [table]}).strip()}\n"

    notes.append(f"It is a copy of {latest.version}. Read what changed in upstream's setup.py.")
    return News(f"{recipe.name} {version}", notes, recipe.folder / RECIPE_FILE, add)


def _pins(origin: Source) -> dict[Version, str]:
    if origin.pypi:
        sdists = [f for f in download.listing(origin.pypi) if f.package_type == "sdist" and not f.is_yanked]
        named = [(file.version or "", file.digests.get("sha256", "")) for file in sdists]
    else:
        tags = source.remote_commits(origin.git or "", "refs/tags/*")
        named = [(ref.removeprefix("refs/tags/"), commit) for ref, commit in tags.items()]
    pins = {}
    for name, pin in named:
        with suppress(InvalidVersion):
            pins[Version(name)] = pin
    return pins


def _wheel_of(project: str, version: Version) -> str:
    for file in download.listing(project):
        if file.version == str(version) and file.filename.endswith(("_x86_64.whl", "-any.whl")):
            return file.digests.get("sha256", "")
    raise FarmError(f"{project} has no wheel of {version}, which the recipe needs as a companion.")


def _trial(recipe: Recipe, release: Release) -> list[str] | None:
    """The patches that no longer apply; or nothing, if upstream has dropped this extension."""
    build, notes = replace(expand(recipe)[0], release=release.model_copy(update={"patches": ()})), []
    with work_folder() as work:
        try:
            source.prepare(build, work / "src")
        except SourceError:
            return None
        for patch in release.patches:
            try:
                source.apply_patch(recipe.folder / patch, work / "src")
            except SourceError:
                notes.append(f"{patch} no longer applies.")
    return notes
