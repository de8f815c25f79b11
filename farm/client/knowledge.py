"""The rules, loaded: general ones from this folder, and each package's from its recipe's folder."""

from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from farm.catalog.fields import Table
from farm.catalog.loading import CATALOGUE, RECIPE_FILE, _explain, _read, load_recipe
from farm.client.rules import GeneralRules, PackageRules
from farm.errors import BadInput

RULES_FILE = "doctor.toml"
T = TypeVar("T", bound=Table)


def load_rules(folder: Path) -> PackageRules:
    """The rules in a recipe's folder; none if it has no such file. Raises BadInput for invalid ones."""
    return _load(PackageRules, folder / RULES_FILE) if (folder / RULES_FILE).exists() else PackageRules()


def _load(model: type[T], file: Path) -> T:
    try:
        return model.model_validate(_read(file))
    except ValidationError as invalid:
        errors = [error for error in invalid.errors() if error["type"] != "too_short"] or invalid.errors()
        raise BadInput("\n".join(f"{file}: {_explain(error)}" for error in errors[:10])) from None


@cache
def general() -> GeneralRules:
    return _load(GeneralRules, Path(__file__).with_name("rules.toml"))


@cache
def packages() -> dict[str, PackageRules]:
    """Every package in the catalogue. A recipe's modules count, so a plain one needs no rules."""
    folders = sorted({file.parent for file in CATALOGUE.glob("*/*.toml")})
    written = {folder.name: load_rules(folder) for folder in folders}
    parts = {part for rules in written.values() for part in rules.distributions}
    return {name: _with_modules(name, rules) for name, rules in written.items() if name not in parts}


def _with_modules(name: str, rules: PackageRules) -> PackageRules:
    files = (CATALOGUE / each / RECIPE_FILE for each in (name, *rules.distributions))
    releases = [release for file in files if file.exists() for release in load_recipe(file).release]
    modules = tuple(
        dict.fromkeys([*rules.modules, *(module for each in releases for module in each.modules)])
    )
    imports = rules.imports if "imports" in rules.model_fields_set else modules
    return rules.model_copy(update={"modules": modules, "imports": imports})


@cache
def providers() -> dict[str, str]:
    """Each known module's package."""
    return {module: name for name, rules in reversed(packages().items()) for module in rules.modules}


def family(distribution: str) -> str:
    """The package that a distribution is a part of, which is most often itself."""
    return next(
        (name for name, rules in packages().items() if distribution in rules.distributions), distribution
    )
