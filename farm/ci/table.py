"""The table in docs/catalogue.md: what has been built of each release, and what has run on a GPU."""

from collections.abc import Iterable

from farm.catalog import Recipe, Release, Source
from farm.combos import Tag

_HEADINGS = ("recipe", "release", "source", "built, and checked on a GPU", "built only")


def catalogue_table(recipes: Iterable[Recipe]) -> str:
    rows = [_HEADINGS, ("---",) * len(_HEADINGS)]
    for recipe in recipes:
        releases = sorted(recipe.release, key=lambda release: release.version, reverse=True)
        rows += [_built_row(recipe, release) for release in releases if release.proven]
        # A recipe may have a dozen of these, so they share a row.
        if unbuilt := [release for release in releases if not release.proven]:
            versions = ", ".join(str(release.version) for release in unbuilt)
            sources = ", ".join(dict.fromkeys(_origin(release.source, recipe) for release in unbuilt))
            rows.append((f"`{recipe.name}`", versions, sources, "**never built**", ""))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _built_row(recipe: Recipe, release: Release) -> tuple[str, str, str, str, str]:
    built_only = [tag for tag in release.proven if tag not in release.ran_on_gpu]
    origin = _origin(release.source, recipe)
    return f"`{recipe.name}`", str(release.version), origin, _listed(release.ran_on_gpu), _listed(built_only)


def _listed(tags: Iterable[Tag]) -> str:
    return ", ".join(f"`{tag}`" for tag in tags)


def _origin(source: Source, recipe: Recipe) -> str:
    if source.pypi:
        return "PyPI" if source.pypi == recipe.name else f"{source.pypi}'s sdist"
    if source.git:
        return "git"
    return "an archive" if source.url else "a folder"
