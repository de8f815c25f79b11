"""What the user asks to install: packages, modules, stacks, recipes' folders and variants."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from farm.catalog import Recipe, find_recipe
from farm.catalog.stacks import find_stack
from farm.combos.wheel_info import WheelInfo
from farm.doctor import knowledge
from farm.errors import BadInput
from farm.install.index import Index

MAX_WANTS = 100


@dataclass(frozen=True)
class InstallRequest:
    requirement: Requirement
    module: str | None = None
    """Asked for by this name, so the wheel must hold it."""
    recipe: Recipe | None = None
    """What `--build` would build, if it is not simply the catalogue's."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


@dataclass(frozen=True)
class Variants:
    trims: frozenset[str] = frozenset()
    local: bool = False
    """Whether a wheel for this very build of torch is welcome."""

    @classmethod
    def parse(cls, words: Sequence[str], *, local: bool) -> "Variants":
        parts = [part.strip(" .").lower() for word in words for part in word.split(",") if part.strip()]
        if odd := next((part for part in parts if not re.fullmatch("[a-z][a-z0-9]*", part)), None):
            raise BadInput(
                f"{odd!r} is not a variant. Give the last segment of a tag, such as hdim64, or local."
            )
        claims = [WheelInfo(variant=part.removesuffix("local")) for part in parts]
        return cls(
            frozenset(filter(None, (c.trim for c in claims))), local or any("local" in p for p in parts)
        )

    def admit(self, claims: WheelInfo) -> bool:
        return (not claims.trim or claims.trim in self.trims) and (not claims.torch_variant or self.local)


def read_requests(words: Sequence[str], index: Index | None) -> list[InstallRequest]:
    # A comma before a letter parts two names, unless it is between extras.
    texts = [text.strip() for word in words for text in re.split(r",(?=\s*[A-Za-z]|\s*$)(?![^\[]*\])", word)]
    if not 0 < len(texts := list(filter(None, texts))) <= MAX_WANTS:
        raise BadInput(f"Name from 1 to {MAX_WANTS} packages to install.")
    return [want for text in texts for want in _of_stack(text, index) or [_want(text, index)]]


def _of_stack(text: str, index: Index | None) -> list[InstallRequest]:
    """Its packages at their releases. A companion for only some CUDAs comes as another's requirement."""
    wants = []
    for recipe in stack.recipes if (stack := find_stack(text)) else ():
        (release,) = recipe.release
        wants.append(InstallRequest(Requirement(f"{recipe.name}=={release.version}"), recipe=recipe))
        wants += [
            _want(f"{each.pypi}=={release.version}", index) for each in release.companion if not each.cuda
        ]
    return wants


def _want(text: str, index: Index | None) -> InstallRequest:
    if "/" in text and "://" not in text:
        recipe = find_recipe(text)
        return InstallRequest(Requirement(recipe.name), recipe=recipe)
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        requirement = None
    if not requirement or requirement.url or requirement.marker:
        raise BadInput(
            f"{text!r} is not a package. Write flash-attn, 'flash-attn==2.8.3' or a module's name."
        )
    name, module = _package(requirement.name, index)
    requirement.name = name
    # A package may need an extra in order to be of use with torch.
    usual = knowledge.packages()[name].install if name in knowledge.packages() else ()
    requirement.extras = requirement.extras or {extra for each in usual for extra in Requirement(each).extras}
    return InstallRequest(requirement, module)


def _package(written: str, index: Index | None) -> tuple[str, str | None]:
    listed = index.modules if index else {}
    modules = {name: rules.modules for name, rules in knowledge.packages().items()}
    if (name := canonicalize_name(written)) in listed or knowledge.family(name) in modules:
        return name, None
    if name == "torch":
        raise BadInput(
            "wheelfarm never installs or changes torch. Install it first, and then its extensions."
        )
    # `apex.normalization` is in the package that holds `apex`.
    for spelling in (name, canonicalize_name(written.partition(".")[0])):
        for package, held in [*listed.items(), *modules.items()]:
            if module := next((each for each in held if canonicalize_name(each) == spelling), None):
                return package, module
    names = sorted(listed or modules)
    close = get_close_matches(name, [*names, *modules], n=1)
    hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(names[:30])}."
    where = index.root if index else "The catalogue"
    raise BadInput(f"{where} has no package or module called {written!r}. {hint}")
