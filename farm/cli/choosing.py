"""From the words on a command line to recipes and a selection."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from farm import local
from farm.catalog import Host, Recipe, Selection, catalogue
from farm.catalog.stacks import recipes_named
from farm.cli.options import Kind
from farm.cli.output import say
from farm.combos import Arch, Archs, Minor, Runtime, parse_archs, parse_python
from farm.combos.arch import has_suffix, split_archs
from farm.combos.processors import ARM, parse_processor, processors_for, this_processor
from farm.combos.versions import parse_torch_build
from farm.errors import BadInput
from farm.planning import Planned, plan
from farm.store import Store

T = TypeVar("T")
Words = Sequence[str] | None


def recipes(names: Words, *, untrusted: bool = False) -> list[Recipe]:
    """A stack stands for its packages, and no name for the whole catalogue."""
    found = [] if names else catalogue()
    for name in dict.fromkeys(names or ()):
        found += recipes_named(name)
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
    *,
    platform: Words = None,
    builds_here: bool = True,
) -> Selection:
    """`builds_here` is false where other machines build, so that this one's processor has no say."""
    interpreter = _interpreter(python, toolchain)
    # The name goes onto docker's command line, where it must not be taken for an option.
    if image and (toolchain is not Kind.container or not re.fullmatch(r"\w[\w.:/@-]*", image)):
        raise BadInput("--image takes the name of an image, and goes with --toolchain container.")
    torch_builds = _values(torch, parse_torch_build)
    runtimes = _values(cuda, Runtime.cuda) + _values(rocm, Runtime.rocm)
    chosen = Selection(
        runtime=_runtimes(runtimes, torch_builds),
        torch=tuple(dict.fromkeys(version for version, _ in torch_builds)),
        python=() if interpreter else _values(python, parse_python),
        archs=_values(arch, _archs),
        trim=_values(trim, _size),
        container=(image or "") if toolchain is Kind.container else None,
        stand_in=stand_in,
        platform=processors_for(_values(arch, str), _values(platform, parse_processor)),
    )
    if toolchain is Kind.host:
        return local.on_host(chosen, _host(interpreter, chosen, recipes))
    # An Arm machine cannot build for x86-64, which would be the default.
    if builds_here and not chosen.platform and sys.platform == "linux" and this_processor() == ARM:
        return replace(chosen, platform=(ARM,))
    return chosen


def planned(
    recipes: Sequence[Recipe], chosen: Selection, store: Store | None, changed_since: str | None
) -> list[Planned]:
    if changed_since is None:
        return plan(recipes, chosen, store)
    from farm.ci.changes import plan_changes

    return plan_changes(recipes, chosen, store, changed_since)


def _runtimes(
    given: tuple[Runtime, ...], torch_builds: Sequence[tuple[Minor, Runtime | None]]
) -> tuple[Runtime, ...]:
    """Those of --cuda and --rocm, or the one in a torch version such as 2.11.0+cu130."""
    implied = {runtime: torch for torch, runtime in torch_builds if runtime}
    if not implied:
        return given
    # Every torch is combined with every runtime, which would build pairs that nobody named.
    if len(implied) > 1:
        titles = " and ".join(runtime.title for runtime in implied)
        raise BadInput(f"--torch names builds for {titles}. Run the command once for each of them.")
    ((runtime, torch),) = implied.items()
    for other in given:
        if other != runtime:
            raise BadInput(
                f"--torch {torch}+{runtime} is for {runtime.title}, not for {other.title}. "
                f"Leave --{other.kind} out, or write --torch {torch}."
            )
    return (runtime,)


def _archs(text: str) -> Archs:
    archs = parse_archs(text)
    for written in filter(has_suffix, split_archs(text)):
        arch = Arch.parse(written)
        say(
            f"--arch {written.strip()} is read as {arch}, and the wheel is tagged {arch}. The suffix changes "
            "nothing: upstream's build decides which files are compiled for such a target."
        )
    return archs


def _host(python: Path | None, chosen: Selection, recipes: Sequence[Recipe]) -> Host:
    from farm.toolchain.host import describe

    releases = [release for recipe in recipes for release in recipe.release]
    kind = chosen.runtime[0].kind if chosen.runtime else releases[0].matrix[0].kind
    return describe(python, kind, any(release.links_torch for release in releases))


def _interpreter(python: Words, toolchain: Kind) -> Path | None:
    """The path that --python gives in place of a version, if it does."""
    if not python or not any("/" in word for word in python):
        return None
    if toolchain is not Kind.host or len(python) > 1:
        raise BadInput(
            "--python takes versions, such as 3.12, or with --toolchain host one interpreter's path."
        )
    return Path(python[0]).expanduser()


def _values(words: Words, parse: Callable[[str], T]) -> tuple[T, ...]:
    """The distinct values of an option that may be repeated, or hold a list."""
    parts = re.split("[,;]", ",".join(words or ()))
    return tuple(dict.fromkeys(parse(part) for part in parts if part.strip()))


def _size(text: str) -> int:
    # A size may come with its name, as it stands in a tag: hdim64.
    found = re.fullmatch(r"[a-z]*(\d{1,9})", text.strip().lower())
    if not found:
        raise BadInput(f"{text!r} is not a size. Write --trim 64,128.")
    return int(found[1])
