"""The rules, loaded: general ones from this folder, and each package's from its recipe's folder."""

from functools import cache
from pathlib import Path

from farm.catalog.loading import CATALOGUE, RECIPE_FILE, load_recipe, load_table
from farm.doctor.rules import GeneralRules, PackageRules

RULES_FILE = "doctor.toml"


def load_rules(folder: Path) -> PackageRules:
    """The rules in a recipe's folder; none if it has no such file. Raises BadInput for invalid ones."""
    return load_table(PackageRules, folder / RULES_FILE) if (folder / RULES_FILE).exists() else PackageRules()


@cache
def general() -> GeneralRules:
    return load_table(GeneralRules, Path(__file__).with_name("rules.toml"))


@cache
def packages() -> dict[str, PackageRules]:
    """Every package in the catalogue. A recipe's modules count, so a plain one needs no rules."""
    folders = sorted(
        {file.parent for name in (RECIPE_FILE, RULES_FILE) for file in CATALOGUE.glob(f"*/{name}")}
    )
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
