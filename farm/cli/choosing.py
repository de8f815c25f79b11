"""From the words on a command line to recipes and a selection."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from farm import local
from farm.catalog import Host, Recipe, Selection, catalogue
from farm.catalog.stacks import recipes_named
from farm.cli.options import Kind
from farm.combos import Runtime, parse_archs, parse_python, parse_torch
from farm.errors import BadInput
from farm.planning import Planned, plan
from farm.store import Store

T = TypeVar("T")
Words = Sequence[str] | None


def recipes(names: Words, *, untrusted: bool = False) -> list[Recipe]:
    """A stack stands for its packages."""
    found = [each for name in dict.fromkeys(names) for each in recipes_named(name)] if names else catalogue()
    if untrusted:
        from farm.compiler.source import require_self_contained

        # Now, because a plan reads the files that a recipe names.
        for recipe in found:
            require_self_contained(recipe)
    return found


def selection(
    cuda: Words,
    rocm: Words,
    torch: Words,
    python: Words,
    arch: Words,
    trim: Words,
    toolchain: Kind,
    recipes: Sequence[Recipe],
    image: str | None = None,
    stand_in: bool = False,
) -> Selection:
    interpreter = _interpreter(python, toolchain)
    if image and (toolchain is not Kind.container or not re.fullmatch(r"\w[\w.:/@-]*", image)):
        raise BadInput("--image takes the name of an image, and goes with --toolchain container.")
    chosen = Selection(
        runtime=_values(cuda, Runtime.cuda) + _values(rocm, Runtime.rocm),
        torch=_values(torch, parse_torch),
        python=() if interpreter else _values(python, parse_python),
        archs=_values(arch, parse_archs),
        trim=_values(trim, _size),
        container=(image or "") if toolchain is Kind.container else None,
        stand_in=stand_in,
    )
    return local.on_host(chosen, _host(interpreter, chosen, recipes)) if toolchain is Kind.host else chosen


def planned(
    recipes: Sequence[Recipe], chosen: Selection, store: Store | None, changed_since: str | None
) -> list[Planned]:
    if changed_since is None:
        return plan(recipes, chosen, store)
    from farm.ci.changes import plan_changes

    return plan_changes(recipes, chosen, store, changed_since)


def _host(python: Path | None, chosen: Selection, recipes: Sequence[Recipe]) -> Host:
    from farm.toolchain.host import describe

    releases = [release for recipe in recipes for release in recipe.release]
    kind = chosen.runtime[0].kind if chosen.runtime else releases[0].matrix[0].kind
    return describe(python, kind, any(release.links_torch for release in releases))


def _interpreter(python: Words, toolchain: Kind) -> Path | None:
    if not python or not any("/" in word for word in python):
        return None
    if toolchain is not Kind.host or len(python) > 1:
        raise BadInput(
            "--python takes versions, such as 3.12, or with --toolchain host one interpreter's path."
        )
    return Path(python[0]).expanduser()


def _values(words: Words, parse: Callable[[str], T]) -> tuple[T, ...]:
    parts = [part for word in words or () for part in re.split("[,;]", word) if part.strip()]
    return tuple(dict.fromkeys(map(parse, parts)))


def _size(text: str) -> int:
    if not (found := re.fullmatch(r"[a-z]*(\d{1,9})", text.strip().lower())):
        raise BadInput(f"{text!r} is not a size. Write --trim 64,128.")
    return int(found[1])
