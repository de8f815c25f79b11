"""Which builds a change to recipes, or to the facts, adds or alters."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from farm.catalog import Build, Recipe, Selection, expand, load_recipe
from farm.combos.combination import ALL_AXES
from farm.combos.data import FACTS
from farm.combos.status import BuildStatus
from farm.errors import BadInput
from farm.fetch import archive
from farm.planning import Planned, plan
from farm.store import Store
from farm.system import process

ALTERED = (
    "Its source or recipe changed, but its file name did not. "
    "If it is already published, raise the release's revision."
)

_Digests = dict[str, str | None]
"""By file name, a digest of all that goes into the wheel; None for a build that is refused."""


class AlteredBuild(Planned):
    """A build that existed before the change, under the same file name but with other inputs."""


def plan_changes(
    recipes: Sequence[Recipe], selection: Selection, store: Store | None, ref: str
) -> list[Planned]:
    """The builds of the recipes' matrices that differ from the commit where HEAD branched off `ref`.

    The selection only narrows them: it adds no combination that the matrices lack.
    """
    roots = {recipe.folder: _repository_root(recipe.folder) for recipe in recipes}
    before: _Digests = {}
    for root in set(roots.values()):
        recipes_in_root = [recipe for recipe in recipes if roots[recipe.folder] == root]
        before |= _earlier_digests(root, recipes_in_root, ref)
    planned = plan(recipes, selection.of_any_combination, store)
    after = _digests(item.build for item in planned)

    changed = []
    for item in planned:
        filename = item.build.filename
        if not _is_selected(item.build, selection):
            continue
        is_unchanged = filename in before and before[filename] == after[filename]
        # Two builds that clash are each unchanged, or fine, when taken alone.
        is_clash = item.status == BuildStatus.REFUSED and not item.build.refusal
        if is_unchanged and not is_clash:
            continue
        if before.get(filename) and item.status == BuildStatus.MISSING:
            item = AlteredBuild(item.build, item.status, ALTERED)
        changed.append(item)
    return changed


def _is_selected(build: Build, selection: Selection) -> bool:
    for axis in ALL_AXES:
        chosen = getattr(selection, axis)
        if chosen and getattr(build.combination, axis) not in chosen:
            return False
    return True


def _digests(builds: Iterable[Build]) -> _Digests:
    digests: _Digests = {}
    # A digest reads files, and is the same for all builds of one release and one torch.
    computed: dict[object, str] = {}
    for build in builds:
        key = (id(build.release), build.combination.torch)
        if key not in computed:
            computed[key] = build.source_digest + build.recipe_digest
        digests[build.filename] = None if build.obstacle else computed[key]
    return digests


def _git(folder: Path, *arguments: str | Path) -> process.Finished:
    return process.run(["git", *arguments], cwd=folder)


def _repository_root(folder: Path) -> Path:
    top_level = _git(folder, "rev-parse", "--show-toplevel")
    # An installed catalogue can lie in an ignored folder of some repository, such as its .venv.
    if top_level.status != 0 or _git(folder, "check-ignore", ".").status == 0:
        raise BadInput(
            f"git does not track {folder}, so --changed-since cannot tell what has changed. "
            "Name recipe folders in a clone, or install wheelfarm from its clone with `pip install -e .`."
        )
    return Path(top_level.output.strip())


def _merge_base(root: Path, ref: str) -> str:
    # Without --end-of-options, git would take a ref that begins with a hyphen for an option.
    merge_base = _git(root, "merge-base", "--end-of-options", ref.strip(), "HEAD")
    if merge_base.status != 0:
        raise BadInput(
            f"{root} has no commit {ref!r} that shares a history with HEAD. "
            "Check the name; in a shallow clone, fetch more history with `git fetch --unshallow`."
        )
    return merge_base.output.strip()


def _input_paths(root: Path, recipes: Sequence[Recipe]) -> list[Path]:
    """The files and folders of the repository on which the recipes' builds depend, relative to its root."""
    paths = [FACTS]
    for recipe in recipes:
        paths.append(recipe.folder)
        paths += [recipe.folder / release.source.path for release in recipe.release if release.source.path]
    resolved = [path.resolve() for path in paths]
    return [path.relative_to(root) for path in resolved if path.is_relative_to(root)]


def _earlier_digests(root: Path, recipes: Sequence[Recipe], ref: str) -> _Digests:
    commit = _merge_base(root, ref)
    # `git archive` fails on a path that the commit lacks.
    paths = [path for path in _input_paths(root, recipes) if _git(root, "ls-tree", commit, "--", path).output]
    if not paths:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        tar = Path(scratch) / "tar"
        old_tree = Path(scratch) / "tree"
        digests_file = Path(scratch) / "digests"
        # `unpack` takes off a single top folder, so the archive is given one.
        export: process.Command = ["git", "archive", "--prefix=top/", f"--output={tar}", commit, "--", *paths]
        process.output_of(export, doing=f"read {ref}", cwd=root)
        archive.unpack(tar, old_tree, ref)

        # The facts are read once, on import, so those of that time need a process of their own.
        env = dict(os.environ)
        for path in paths:
            if root / path == FACTS.resolve():
                env["WHEELFARM_COMPATIBILITY"] = str(old_tree / path)
        old_folders = [old_tree / recipe.folder.relative_to(root) for recipe in recipes]
        command: process.Command = [sys.executable, "-m", __name__, digests_file, *old_folders]
        process.output_of(command, doing=f"plan {ref}", env=env)
        return dict(json.loads(digests_file.read_bytes()))


def _write_digests(digests_file: str, *recipe_folders: str) -> None:
    builds = []
    for folder in recipe_folders:
        with suppress(BadInput):  # it did not exist, or was broken: then all its builds are new
            builds += expand(load_recipe(Path(folder)))
    Path(digests_file).write_text(json.dumps(_digests(builds)))


if __name__ == "__main__":
    _write_digests(*sys.argv[1:])
