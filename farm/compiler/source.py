"""A release's source, checked and patched, in a folder of its own."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from farm.catalog import Build, Recipe, Source
from farm.catalog.build import is_source, patch_text
from farm.errors import Refused, SourceError
from farm.fetch import archive, download, network
from farm.system import boundary, process
from farm.system.folders import cache_root, made_once


def describe(source: Source) -> str:
    """Such as `pypi:flash-attn`, for messages and for the wheel's record."""
    kind = next(kind for kind in ("pypi", "url", "git", "path") if getattr(source, kind))
    return network.without_credentials(f"{kind}:{getattr(source, kind)}")


def require_self_contained(recipe: Recipe) -> None:
    """A recipe from a stranger must not bring this machine's files into its build."""
    if outside := next(_taken_from_outside(recipe), None):
        raise Refused(
            f"{recipe.name} takes {network.without_credentials(outside)} from outside its folder. "
            "An untrusted recipe may use only its own files, downloads by checksum, git over https "
            "and requirements by name."
        )


def _taken_from_outside(recipe: Recipe) -> Iterator[str]:
    yield from (str(recipe.folder / link) for link in boundary.links_out(recipe.folder))
    for release in recipe.release:
        source = release.source
        if source.path and not boundary.real_path(recipe.folder / source.path).is_relative_to(recipe.folder):
            yield source.path
        if source.git and not source.git.startswith("https://"):
            yield source.git
        # The installer would read these addresses, and it runs outside the sandbox.
        yield from (line for line in (*release.build_requires, *release.requires) if Requirement(line).url)


def prepare(build: Build, destination: Path, *, untrusted: bool = False) -> None:
    source, recipe = build.release.source, build.recipe
    if source.path:
        boundary.copy_tree(recipe.folder / source.path, destination, is_source, beside=recipe.folder)
    elif source.git:
        tree = checkout(source.git, source.commit or "", untrusted=untrusted)
        boundary.copy_tree(tree, destination, lambda name: name.name != ".git")
    else:
        archive.unpack(_archive(source), destination, describe(source))
    for patch in build.release.patches:
        apply_patch(recipe.folder / patch, destination, within=recipe.folder)
    # After the patches, since a patch can make a link or remove one.
    boundary.require_links_inside(destination, describe(source), " Remove it, with a patch if need be.")
    if not any((destination / source.subdir / name).exists() for name in ("setup.py", "pyproject.toml")):
        raise SourceError(
            f"{describe(source)} has no setup.py or pyproject.toml in {source.subdir!r}. "
            "Set the source's subdir to the folder that has one."
        )


def _archive(source: Source) -> Path:
    sha256 = source.sha256 or ""
    if source.pypi:
        return download.from_index(source.pypi, sha256)
    return download.from_url(source.url or "", sha256)


def _git(arguments: list[str], doing: str, cwd: Path | None = None, *, untrusted: bool = False) -> str:
    env = network.download_environment() | {"GIT_TERMINAL_PROMPT": "0"}
    if untrusted:
        # A submodule could name a private repository, which this user's ssh key or password would open.
        env["GIT_ALLOW_PROTOCOL"] = "https"
        arguments = ["-c", "credential.helper=", *arguments]
    return process.output_of(["git", *arguments], doing=doing, cwd=cwd, env=env)


def remote_commits(url: str, *patterns: str) -> dict[str, str]:
    """By the full name of each ref that ends in one of the patterns."""
    listing = _git(["ls-remote", "--", url, *patterns], f"reach {network.without_credentials(url)}")
    # An annotated tag is listed before its commit, which so takes its place.
    return {ref: commit for commit, ref in re.findall(r"(?m)^([0-9a-f]{40})\t([^^\n]+)", listing)}


def checkout(url: str, commit: str, *, untrusted: bool = False) -> Path:
    # git takes submodules from this machine's folders only if told to. A local source may.
    local_submodules = "always" if url.startswith(("/", "file:")) else "never"
    submodules = ["submodule", "update", "--quiet", "--init", "--recursive"]
    doing = f"fetch commit {commit} of {network.without_credentials(url)}"

    def fetch(folder: Path) -> None:
        # In a folder of its own, so that no file of the repository can stand in for the mark `.whole`.
        (folder / "tree").mkdir()
        for step in (
            ["init", "--quiet"],
            ["remote", "add", "--", "origin", url],
            ["fetch", "--quiet", "--depth=1", "origin", commit],
            ["checkout", "--quiet", commit],
            ["-c", f"protocol.file.allow={local_submodules}", *submodules],
        ):
            _git(step, doing, folder / "tree", untrusted=untrusted)

    # An untrusted recipe must not get a private commit by naming one that another build has fetched.
    name = f"{'untrusted-checkout' if untrusted else 'checkout'}-{commit}"
    return made_once(cache_root() / "sources" / name, fetch) / "tree"


def apply_patch(patch: Path, folder: Path, within: Path | None = None) -> None:
    """`within` is the folder that the patch must really lie in. git itself writes through no link."""
    # git must find no repository. Inside one above the folder, it would skip the patch's paths.
    # From one that came with the source, it would take settings that name programs to run.
    env = process.clean_environment() | {"GIT_DIR": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull}
    text = patch_text(patch, within or patch.parent, errors="surrogateescape")
    clean = folder.parent / "patch"
    clean.write_text(text.rstrip("\n") + "\n", errors="surrogateescape")
    finished = process.run(["git", "apply", "--ignore-whitespace", clean], cwd=folder, env=env)
    if finished.status != 0:
        raise SourceError(
            f"{patch} does not apply:\n{finished.tail()}\nRemake it against this release's source."
        )
