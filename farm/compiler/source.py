"""A release's source, checked and patched, in a folder of its own."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from farm import process
from farm.catalog import Build, Recipe, Source
from farm.catalog.build import is_source
from farm.errors import Faulty, Refused
from farm.folders import cache_root, made_once
from farm.toolchain import archive, download, network


def describe(source: Source) -> str:
    kind = next(kind for kind in ("pypi", "url", "git", "path") if getattr(source, kind))
    return network.without_credentials(f"{kind}:{getattr(source, kind)}")


def require_self_contained(recipe: Recipe) -> None:
    """A recipe from a stranger must not bring this machine's files into its build."""
    sources = [release.source for release in recipe.release]
    paths = [*recipe.folder.rglob("*"), *(recipe.folder / source.path for source in sources if source.path)]
    outside = [str(path) for path in paths if not path.resolve().is_relative_to(recipe.folder)]
    outside += [s.git for s in sources if s.git and not s.git.startswith("https://")]
    if outside:
        raise Refused(
            f"{recipe.name} takes {outside[0]} from outside its folder. "
            "An untrusted recipe may use only its own files, downloads by checksum and git over https."
        )


def prepare(build: Build, destination: Path) -> None:
    source = build.release.source
    if source.path:
        _copy(build.recipe.folder / source.path, destination, is_source)
    elif source.git:
        _copy(checkout(source.git, source.commit or ""), destination, _is_checked_out)
    else:
        archive.unpack(_archive(source), destination, describe(source))
    if not any((destination / source.subdir / name).exists() for name in ("setup.py", "pyproject.toml")):
        raise Faulty(
            f"{describe(source)} has no setup.py or pyproject.toml in {source.subdir!r}. "
            "Set the source's subdir to the folder that has one."
        )
    for patch in build.release.patches:
        apply_patch(build.recipe.folder / patch, destination)


def _archive(source: Source) -> Path:
    sha256 = source.sha256 or ""
    return (
        download.from_index(source.pypi, sha256)
        if source.pypi
        else download.from_url(source.url or "", sha256)
    )


def _is_checked_out(relative: Path) -> bool:
    return relative.name != ".git" and relative != Path(".whole")


def _copy(folder: Path, destination: Path, keep: Callable[[Path], bool]) -> None:
    def ignored(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if not keep(Path(parent, name).relative_to(folder))]

    shutil.copytree(folder, destination, ignore=ignored, ignore_dangling_symlinks=True)


def _git(arguments: list[str], doing: str, cwd: Path | None = None) -> str:
    env = network.download_environment() | {"GIT_TERMINAL_PROMPT": "0"}
    return process.output_of(["git", *arguments], doing=doing, cwd=cwd, env=env)


def remote_commits(url: str, *patterns: str) -> dict[str, str]:
    """By the full name of each ref that ends in one of the patterns."""
    listing = _git(["ls-remote", "--", url, *patterns], f"reach {network.without_credentials(url)}")
    # An annotated tag is listed before its commit, which so takes its place.
    return {ref: commit for commit, ref in re.findall(r"(?m)^([0-9a-f]{40})\t([^^\n]+)", listing)}


def checkout(url: str, commit: str) -> Path:
    def fetch(folder: Path) -> None:
        is_local = url.startswith(("/", "file:"))
        for step in (
            ["init", "--quiet"],
            ["remote", "add", "--", "origin", url],
            ["fetch", "--quiet", "--depth=1", "origin", commit],
            ["checkout", "--quiet", commit],
            # git takes submodules from this machine's folders only if told to. A local source may.
            [
                "-c",
                f"protocol.file.allow={'always' if is_local else 'never'}",
                "submodule",
                "update",
                "--quiet",
                "--init",
                "--recursive",
            ],
        ):
            _git(step, f"fetch commit {commit} of {network.without_credentials(url)}", folder)

    return made_once(cache_root() / "sources" / f"git-{commit}", fetch)


def apply_patch(patch: Path, folder: Path) -> None:
    # Inside somebody's repository, git would take the paths to be that repository's and skip them.
    env = process.clean_environment() | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    clean = folder.parent / "patch"
    clean.write_text(
        patch.read_text("utf-8-sig", "surrogateescape").rstrip("\n") + "\n", errors="surrogateescape"
    )
    finished = process.run(["git", "apply", "--ignore-whitespace", clean], cwd=folder, env=env)
    if finished.status != 0:
        raise Faulty(f"{patch} does not apply:\n{finished.tail()}\nRemake it against this release's source.")
