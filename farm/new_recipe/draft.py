"""A recipe while it is being worked out, and its text."""

import json
import textwrap
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from farm.catalog import Build, Recipe
from farm.combos import FALLBACK, join_archs
from farm.errors import SourceError

UNKNOWN = "TODO"
_WIDTH = 110
_ORDER_OF_KEYS = (
    *("version", "source", "modules", "package_needs_gpu", "env", "build_options", "assume_gpu"),
    *("build_requires", "toolchain_packages", "system_libraries", "requires", "drop_requires"),
    *("license_files", "assertion", "cost"),
)


@dataclass(frozen=True)
class Draft:
    name: str
    summary: str = UNKNOWN
    license: str = UNKNOWN
    homepage: str | None = None
    release: Mapping[str, Any] = field(default_factory=dict)
    """The keys of its one release."""
    reasons: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The comments above each key."""
    todo: tuple[str, ...] = ()

    def setting(self, key: str, value: Any, reason: str = "") -> "Draft":
        return replace(self, release={**self.release, key: value}).explaining(key, reason)

    def adding(self, key: str, item: Any, reason: str = "") -> "Draft":
        """With one more item in a list."""
        return self if item in self.items(key) else self.setting(key, [*self.items(key), item], reason)

    def explaining(self, key: str, reason: str) -> "Draft":
        reasons = self.reasons.get(key, ())
        if not reason or reason in reasons:
            return self
        return replace(self, reasons={**self.reasons, key: (*reasons, reason)})

    def with_todo(self, text: str) -> "Draft":
        return replace(self, todo=(*self.todo, _printable(text)))

    def items(self, key: str) -> list[Any]:
        return list(self.release.get(key, ()))

    def build(self) -> Build:
        """Through its text, so that what is tried is what will be written."""
        try:
            recipe = Recipe.model_validate(tomllib.loads(self.text()))
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise SourceError(
                f"{error['loc'][-1]}, as upstream has it, is not valid: {error['msg']}"
            ) from None
        recipe._folder = Path()  # A draft names no file.
        return Build(recipe, recipe.release[0], FALLBACK)

    def text(self) -> str:
        lines = ["# Written by `wheelfarm new`."]
        for text in self.todo:
            lines += _comment(f"TODO: {text}")
        for key in ("name", "summary", "license", "homepage"):
            if value := getattr(self, key):
                lines.append(f"{key} = {_toml(value)}")
        lines += ["", "[[release]]"]
        for key in sorted(self.release, key=_ORDER_OF_KEYS.index):
            if self.release[key]:
                for reason in self.reasons.get(key, ()):
                    lines += _comment(reason)
                lines += _assignment(key, self.release[key])
        row = {"cuda": FALLBACK.runtime.version, "torch": FALLBACK.torch, "python": FALLBACK.python}
        lines += ["", "[[release.matrix]]", *(f'{key} = "{value}"' for key, value in row.items())]
        return "\n".join([*lines, f'arch = "{join_archs(FALLBACK.archs)}"', ""])


def _assignment(key: str, value: Any) -> list[str]:
    line = f"{key} = {_toml(value)}"
    if len(line) <= _WIDTH or not isinstance(value, list):
        return [line]
    return [f"{key} = [", *(f"    {_toml(item)}," for item in value), "]"]


def _toml(value: Any) -> str:
    """On one line. JSON's texts, numbers and truth values are valid in TOML."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(_printable(value) if isinstance(value, str) else value, ensure_ascii=False)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_printable(text), _WIDTH - 2, break_on_hyphens=False)]


def _printable(text: str) -> str:
    """Upstream's words end up here. A line break would end a comment, and let them write a key."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
