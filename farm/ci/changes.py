"""Which builds a change to recipes, or to the facts, adds or alters."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from farm.catalog import Build, Recipe, Selection, expand, load_recipe
from farm.combos.combination import AXES
from farm.combos.data import FACTS
from farm.errors import BadInput
from farm.fetch import archive
from farm.planning import Planned, plan
from farm.store import Store
from farm.system import process

ALTERED = "Its inputs changed, but not its file name: where it is published, raise the release's revision."


def plan_changes(
    recipes: Sequence[Recipe], selection: Selection, store: Store | None, ref: str
) -> list[Planned]:
    """The recipes' own rows that differ from where HEAD left `ref`. The selection only narrows them."""
    roots = {recipe.folder: _repository(recipe.folder) for recipe in recipes}
    before: dict[str, str] = {}
    for root in set(roots.values()):
        before |= _earlier(root, [recipe for recipe in recipes if roots[recipe.folder] == root], ref)
    planned = plan(recipes, selection.of_any_combination, store)
    now, changed = _inputs(item.build for item in planned), []
    for item in planned:
        c, then = item.build.combination, before.get(item.build.filename)
        is_chosen = all(getattr(c, axis) in (getattr(selection, axis) or [getattr(c, axis)]) for axis in AXES)
        is_clash = item.status == "refused" and not item.build.refusal
        if is_chosen and (then != now[item.build.filename] or is_clash):
            is_altered = then not in (None, "refused") and item.status == "missing"
            changed.append(replace(item, reason=ALTERED) if is_altered else item)
    return changed


def _inputs(builds: Iterable[Build]) -> dict[str, str]:
    found, known = {}, dict[object, str]()
    for build in builds:
        if (key := (id(build.release), build.combination.torch)) not in known:
            known[key] = build.source_digest + build.recipe_digest
        found[build.filename] = "refused" if build.obstacle else known[key]
    return found


def _git(root: Path, *arguments: str | Path) -> process.Finished:
    return process.run(["git", *arguments], cwd=root)


def _repository(folder: Path) -> Path:
    top = _git(folder, "rev-parse", "--show-toplevel")
    if top.status != 0 or _git(folder, "check-ignore", ".").status == 0:
        raise BadInput(
            f"git does not follow {folder}, so nothing says what has changed. "
            "Name recipe folders in a clone, or install wheelfarm from its clone with `pip install -e .`."
        )
    return Path(top.output.strip())


def _earlier(root: Path, recipes: Sequence[Recipe], ref: str) -> dict[str, str]:
    if (base := _git(root, "merge-base", "--end-of-options", ref.strip(), "HEAD")).status != 0:
        raise BadInput(
            f"{root} has no commit {ref!r} that shares a history with HEAD. A shallow clone must fetch it."
        )
    commit = base.output.strip()
    sources = [r.folder / each.source.path for r in recipes for each in r.release if each.source.path]
    wanted = [path.resolve() for path in (*(recipe.folder for recipe in recipes), *sources, FACTS)]
    inside = [path.relative_to(root) for path in wanted if path.is_relative_to(root)]
    if not (existed := [path for path in inside if _git(root, "ls-tree", commit, "--", path).output]):
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        tar, tree, answer = (Path(scratch) / name for name in ("tar", "tree", "answer"))
        export: process.Command = [
            "git",
            "archive",
            "--prefix=top/",
            f"--output={tar}",
            commit,
            "--",
            *existed,
        ]
        process.output_of(export, doing=f"read {ref}", cwd=root)
        archive.unpack(tar, tree, ref)
        # The facts are read once, on import, so those of that time need a process of their own.
        facts = [tree / path for path in existed if root / path == FACTS.resolve()]
        env = os.environ | ({"WHEELFARM_COMPATIBILITY": str(facts[0])} if facts else {})
        folders = [tree / recipe.folder.relative_to(root) for recipe in recipes]
        process.output_of([sys.executable, "-m", __name__, answer, *folders], doing=f"plan {ref}", env=env)
        return dict(json.loads(answer.read_bytes()))


def _main(answer: str, *folders: str) -> None:
    builds = []
    for folder in folders:
        with suppress(BadInput):  # it did not exist, or was broken: then all its builds are new
            builds += expand(load_recipe(Path(folder)))
    Path(answer).write_text(json.dumps(_inputs(builds)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
