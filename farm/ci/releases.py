"""Upstream's releases that a recipe lacks, each as a copy of the recipe's latest."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import tomlkit
from packaging.version import InvalidVersion, Version

from farm.catalog import Recipe, Release, Source, expand, load_recipe
from farm.catalog.loading import RECIPE_FILE
from farm.ci.news import News
from farm.compiler import source
from farm.deep_check.whole_release import problems_of
from farm.errors import BadInput, FarmError, SourceError
from farm.fetch import download
from farm.system.folders import work_folder

# They are true of the old release alone.
_NOT_COPIED = ("proven", "ran_on_gpu", "revision", "preferred")


def new_releases(recipe: Recipe) -> Iterator[News]:
    """At most one for each PyPI project or git repository from which the recipe takes its sources."""
    latest_by_upstream = {}
    for release in sorted(recipe.release, key=lambda release: release.version):
        upstream = release.source.pypi or release.source.git
        if upstream:  # a url or a folder has no list of releases
            latest_by_upstream[upstream] = release
    for latest in latest_by_upstream.values():
        try:
            news = _news_after(recipe, latest)
        except FarmError as error:  # one upstream that is down must not hide the others' releases
            news = News(recipe.name, [f"Could not look for new releases: {error}"])
        if news:
            yield news


def _news_after(recipe: Recipe, latest: Release) -> News | None:
    pins = _upstream_pins(latest.source)
    candidates = [version for version in pins if version > latest.version and _is_wanted(recipe, version)]
    if not candidates:
        return None
    version = max(candidates)
    pin_key = "sha256" if latest.source.pypi else "commit"
    new_source = latest.source.model_copy(update={pin_key: pins[version]})
    broken_patches = _broken_patches(recipe, latest.model_copy(update={"source": new_source}))
    if broken_patches is None:
        return None
    companion_hashes = [_companion_hash(companion.pypi, version) for companion in latest.companion]

    def append_release(text: str) -> str:
        # The table is taken from a parse of its own, so that the file's text stays as its author wrote it.
        table = tomlkit.parse(text)["release"][recipe.release.index(latest)]
        table["version"] = str(version)
        table["source"][pin_key] = pins[version]
        for companion, sha256 in zip(table.get("companion", ()), companion_hashes, strict=True):
            companion["sha256"] = sha256
        for name in _NOT_COPIED:
            table.pop(name, None)
        new_table = tomlkit.dumps({"release": [table]})
        return f"{text.rstrip()}\n\n{new_table.strip()}\n"

    def deep_check(on_step: Callable[[str], None]) -> list[str]:
        # From the file, so that the check sees the release as it was written.
        try:
            written = load_recipe(recipe.folder)
            return problems_of(written, written.release[-1], on_step)
        except BadInput as error:
            return [str(error)]

    notes = [f"{patch} no longer applies." for patch in broken_patches]
    notes.append(f"It is a copy of {latest.version}. Read what changed in upstream's setup.py.")
    return News(f"{recipe.name} {version}", notes, recipe.folder / RECIPE_FILE, append_release, deep_check)


def _is_wanted(recipe: Recipe, version: Version) -> bool:
    if version.is_prerelease or any(release.version == version for release in recipe.release):
        return False
    return recipe.follow is None or version in recipe.follow


def _upstream_pins(upstream: Source) -> dict[Version, str]:
    """Each version that upstream has released, with its sdist's checksum or its tag's commit."""
    pins_by_name = {}
    if upstream.pypi:
        for file in download.listing(upstream.pypi):
            if file.package_type == "sdist" and not file.is_yanked:
                pins_by_name[file.version or ""] = file.digests.get("sha256", "")
    else:
        for ref, commit in source.remote_commits(upstream.git or "", "refs/tags/*").items():
            pins_by_name[ref.removeprefix("refs/tags/")] = commit
    pins = {}
    for name, pin in pins_by_name.items():
        with suppress(InvalidVersion):  # a tag such as `nightly`
            pins[Version(name)] = pin
    return pins


def _companion_hash(project: str, version: Version) -> str:
    for file in download.listing(project):
        if file.version == str(version) and file.filename.endswith(("_x86_64.whl", "-any.whl")):
            return file.digests.get("sha256", "")
    raise FarmError(f"{project} has no wheel of {version}, which the recipe needs as a companion.")


def _broken_patches(recipe: Recipe, release: Release) -> list[str] | None:
    """The patches that no longer apply. None if upstream has dropped this extension from its source."""
    unpatched = release.model_copy(update={"patches": ()})
    build = replace(expand(recipe)[0], release=unpatched)
    broken = []
    with work_folder() as folder:
        try:
            source.prepare(build, folder / "src")
        except SourceError:
            return None
        for patch in release.patches:
            try:
                source.apply_patch(recipe.folder / patch, folder / "src")
            except SourceError:
                broken.append(str(patch))
    return broken
