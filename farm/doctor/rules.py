"""What `rules.toml` and a recipe's `doctor.toml` may say. docs/doctor.md describes each key."""

import operator
import re
from collections.abc import Collection
from string import Formatter
from typing import Annotated, Literal, Self

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from farm.catalog import fields as f
from farm.catalog.fields import Many, Table
from farm.combos import Machine
from farm.doctor.patterns import Pattern
from farm.doctor.versions import is_ours, parse_version, within

COMMANDS = ("install", "pip_install", "pip_uninstall", "install_torch", "doctor")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _comparisons(versions: SpecifierSet) -> SpecifierSet:
    if not all(each.operator in _COMPARISONS for each in versions):
        raise ValueError(f"only {', '.join(_COMPARISONS)} can be used here.")
    return versions


Patterns = Many[Annotated[Pattern, PlainValidator(lambda text: Pattern(str(text)))]]
Versions = Annotated[f.Range, BeforeValidator(lambda text: "" if text == "*" else text)]


class Rule(Table):
    name: f.Name
    cause: str = Field(min_length=1)
    remedy: str = Field(min_length=1)
    command: str = "{install}"
    install: Many[f.Dependency] = ()
    """What `{install}` asks for, where that is not the package itself."""

    def _uses_only(self, values: Collection[str]) -> Self:
        for text, known in (
            (self.cause, values),
            (self.remedy, values),
            (self.command, [*values, *COMMANDS]),
        ):
            for _, name, layout, conversion in Formatter().parse(text):
                # Any other would fail, or pad the value to gigabytes, only once the rule applies.
                if conversion not in (None, "r", "s") or not re.fullmatch(r"[<^>]?\d{0,2}", layout or ""):
                    raise ValueError(f"{{{name}}} has a format that cannot be used. Write the name alone.")
                if name is not None and name not in known:
                    raise ValueError(
                        f"{{{name}}} has no value here. There are: {', '.join(known) or 'none'}."
                    )
        return self


class LogRule(Rule):
    match: Patterns = Field(min_length=1)
    near: Patterns = ()
    unless: Patterns = ()

    @model_validator(mode="after")
    def _values_are_captured(self) -> Self:
        captured = set.intersection(*(set(pattern.names) for pattern in self.match))
        derived = {"module": "package", "symbol": "reading"}
        return self._uses_only(sorted(captured | {derived[name] for name in captured & derived.keys()}))


class Condition(Table):
    """Holds when all of its keys do."""

    installed: dict[f.Name, Versions] = Field(min_length=1)
    tagged: bool | None = None
    absent: Many[f.Name] = ()
    differ: Many[f.Name] = ()
    outside: dict[f.Name, Annotated[f.Range, AfterValidator(_comparisons)]] = Field(default_factory=dict)
    lacks: Many[f.Module] = ()
    cuda: f.Range | None = None
    platform: Many[Literal["cuda", "rocm", "cpu"]] = ()
    gpu_below: f.OneArch | None = None

    def values(self, machine: Machine, modules: Collection[str] | None) -> dict[str, str] | None:
        """What the rule's text may use, if this holds. `modules` is None where nobody could look."""
        has, runtime, below = machine.packages, machine.runtime, self.gpu_below
        missing = [module for module in self.lacks if modules is not None and module not in modules]
        old = [gpu for gpu in machine.archs if below and gpu.family == below.family and gpu < below]
        version = has.get(next(iter(self.installed)), "")
        holds = (
            self.tagged in (None, is_ours(version)),
            all(name in has and within(has[name], versions) for name, versions in self.installed.items()),
            not has.keys() & set(self.absent),
            not self.differ or len({has[name] for name in self.differ if name in has}) > 1,
            all(_outside(has.get(name, ""), versions) for name, versions in self.outside.items()),
            not self.lacks or missing,
            not self.cuda or (runtime and runtime.kind == "cuda" and str(runtime.version) in self.cuda),
            not self.platform or (runtime.kind if runtime else "cpu") in self.platform,
            not below or old,
        )
        if not all(holds):
            return None
        return {
            "version": version,
            "found": ", ".join(
                f"{name} {has[name]}" for name in (*self.differ, *self.outside) if name in has
            ),
            "range": " and ".join(
                sorted((str(s) for each in self.outside.values() for s in each), reverse=True)
            ),
            "modules": ", ".join(missing),
            "runtime": runtime.title if runtime else "the CPU",
            "gpu": " and ".join(map(str, old)),
        }


class Check(Rule):
    when: Many[Condition] = Field(min_length=1)

    @model_validator(mode="after")
    def _values_are_known(self) -> Self:
        return self._uses_only(("version", "found", "range", "modules", "runtime", "gpu"))


class PackageRules(Table):
    distributions: Many[f.Name] = ()
    modules: Many[f.Module] = ()
    imports: Many[f.Module] = ()
    load_binaries: bool = True
    signs: Many[str] = ()
    install: Many[f.Dependency] = ()
    log: Many[LogRule] = ()
    check: Many[Check] = ()


class GeneralRules(Table):
    constant_symbols: Many[str]
    symbol_ages: dict[str, str]
    log: Many[LogRule]


def _outside(text: str, versions: SpecifierSet) -> bool:
    """As a program compares two `Version`s, where, unlike in a requirement, 2.8.3+tag is above 2.8.3."""
    version = parse_version(text)
    return version is not None and not all(
        _COMPARISONS[s.operator](version, Version(s.version)) for s in versions
    )
