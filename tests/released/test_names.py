"""A program that was written for a release still runs. CONTRIBUTING.md says how to keep a name working."""

import io
import subprocess
import sys
import tarfile
from dataclasses import dataclass, replace
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import NamedTuple

import pytest
import typer.main

from farm._released import aliases, tables
from farm.cli import app
from tests.released.flag_list import flags
from tests.released.lookup import has_member, incompatibility, problem_with, real_signature


def test_every_released_name_is_there_and_takes_the_calls_that_it_took(release):
    lines = (release / "names.txt").read_text().splitlines()
    problems = [f"{line}: {problem}" for line in lines if (problem := problem_with(line))]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("today", "is_compatible"),
    [
        (lambda a, b=1, new=2, *, c=3: None, True),
        (lambda a, b, *, c=3: None, False),
        (lambda a, renamed=1, *, c=3: None, False),
        (lambda a, new=2, b=1, *, c=3: None, False),
        (lambda a, *, b=1, c=3: None, False),
        (lambda a, b=1, *, c=3, new: None, False),
        (lambda a, b=1: None, False),
    ],
)
def test_the_comparison_of_signatures_sees_each_kind_of_break(today, is_compatible):
    assert (incompatibility("(a, b=..., *, c=...)", today) is None) == is_compatible


def test_every_released_command_flag_and_variable_is_there(release):
    released = set((release / "flags.txt").read_text().splitlines())
    assert released - set(flags(typer.main.get_command(app))) == set()


def test_every_moved_module_and_name_resolves():
    for released, today in tables.MODULES.items():
        import_module(released)
        import_module(today)
    for released, today in tables.NAMES.items():
        # This also fails where the module has a name of that spelling today, which hides the entry.
        assert resolve_name(released) is resolve_name(today), released


def test_every_renamed_member_resolves():
    for location, members in tables.MEMBERS.items():
        owner = resolve_name(location)
        for released, today in members.items():
            assert hasattr(owner, released), f"{location}.{released}"
            assert ":" in today or has_member(owner, today), f"{location}.{today}"


def test_every_renamed_parameter_resolves():
    for location, parameters in tables.PARAMETERS.items():
        signature, renamed = real_signature(resolve_name(location))
        assert parameters.items() <= renamed.items(), location
        assert set(parameters.values()) <= signature.parameters.keys(), location


def test_a_program_whose_first_import_is_a_removed_module_runs(old_store):
    """In a new process, since here the import hook has long been installed."""
    program = """
from farm.client.index import Offer
from farm.folders import *
from farm.store import Finding, open_store
import farm.process, farm.install.index, sys

assert Offer is farm.install.index.Candidate
assert cache_root().name == "wheelfarm" and len(digest("text")) == 64
assert farm.process.run(["echo", "ran"]).output.strip() == "ran"
records = [record for record in open_store(sys.argv[1]).records("demo") if record.proof]
print(all(isinstance(record.proof.findings[0], Finding) for record in records), len(records))
"""
    assert subprocess.check_output([sys.executable, "-c", program, old_store], text=True) == "True 3\n"


def test_a_name_that_was_never_released_is_still_an_error():
    with pytest.raises(ImportError):
        from farm.folders import no_such_name  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import_module("farm.client.no_such_module")


def test_a_renamed_field_is_given_read_and_replaced_by_its_released_name():
    from farm.pipeline import Settings

    steps = []
    settings = Settings(jobs=2, tell=steps.append)
    settings.tell("by the released name")
    settings.on_step("by today's")
    assert steps == ["by the released name", "by today's"]
    assert replace(settings, tell=print).on_step is print


def test_a_renamed_field_is_set_by_its_released_name():
    from farm.compiler.jobs import Tally

    tally, error = Tally(), OSError()
    tally.mishap = error
    assert tally.internal_error is error


def test_a_renamed_method_is_called_by_its_released_name():
    from rich.console import Console

    from farm.cli.progress import Display

    output = io.StringIO()
    Display("demo", Console(file=output), None).tell("linking")
    assert output.getvalue() == "demo: linking\n"


def test_a_renamed_exception_is_caught_by_its_released_name():
    from farm.errors import Faulty, SourceError

    with pytest.raises(Faulty):
        raise SourceError("It does not compile.")


def test_an_adapter_does_the_work_of_a_removed_function(tmp_path):
    from farm.compiler.transfer import read_entries, write_entries

    (tmp_path / "object").write_bytes(b"code")
    with tarfile.open(tmp_path / "cache.tar", "w") as tar:
        write_entries(tar, [("a" * 40, tmp_path / "object")])
    assert list(read_entries(tmp_path / "cache.tar", "the cache")) == [("a" * 40, b"code")]


def released_total(self):
    return self.first + self.second


def test_each_kind_of_entry_works_on_each_kind_of_class_and_function(monkeypatch):
    """The real entries of PARAMETERS need a compiler to be called, so these are made for the test."""

    class Pair(NamedTuple):
        first: int
        second: int

    @dataclass
    class Counter:
        count: int

        @classmethod
        def starting(cls, value):
            return cls(value)

        def add(self, amount):
            return self.count + amount

    module = ModuleType("sample")
    vars(module).update(Pair=Pair, Counter=Counter, double=lambda number: 2 * number)
    adapters = ModuleType("sample_adapters")
    adapters.total = released_total
    monkeypatch.setitem(sys.modules, "sample_adapters", adapters)
    monkeypatch.setitem(tables.MEMBERS, "sample:Pair", {"left": "first", "total": "sample_adapters:total"})
    monkeypatch.setitem(tables.PARAMETERS, "sample:double", {"n": "number"})
    monkeypatch.setitem(tables.PARAMETERS, "sample:Counter.starting", {"at": "value"})
    monkeypatch.setitem(tables.PARAMETERS, "sample:Counter.add", {"by": "amount"})
    aliases.add_to(module)

    pair = Pair(left=1, second=2)
    assert (pair.left, pair.first, pair.total()) == (1, 1, 3)
    assert module.double(n=2) == module.double(number=2) == module.double(2) == 4
    assert Counter.starting(at=1).add(by=2) == 3
