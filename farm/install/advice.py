"""Spell out the commands that mend things, for the user's Python, index and machine."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from farm.combos import Machine, Minor, Runtime, join_archs
from farm.combos.channel import required_torch
from farm.combos.facts import PUBLISHED
from farm.doctor import knowledge
from farm.doctor.problem import Problem
from farm.doctor.torches import suitable_torch
from farm.doctor.versions import parse_requirements, parse_version
from farm.install.index import Index
from farm.system.probe import Distribution


@dataclass(frozen=True)
class Advisor:
    machine: Machine | None = None
    python: Path | None = None
    """Nothing where the user is to run the command in the environment that it is about."""
    has_pip: bool = True
    index: Index | None = None
    arch_was_given: bool = False
    distributions: Mapping[str, Distribution] = field(default_factory=dict)

    def complete(self, finding: Problem, *, build: bool = False) -> Problem:
        commands = {
            "install": self.install(finding.package, finding.install, build=build),
            "pip_install": self.pip("install"),
            "pip_uninstall": self.pip("uninstall") + (" -y" if self.has_pip else ""),
            "install_torch": self.install_torch(),
            "doctor": " ".join(["wheelfarm doctor", *self._target()]),
        }
        command = finding.command
        for name, text in commands.items():
            command = command.replace(f"{{{name}}}", text)
        return replace(finding, command=command)

    def pip(self, verb: str) -> str:
        if not self.python:
            return f"pip {verb}"
        python = shlex.quote(str(self.python))
        return f"{python} -m pip {verb}" if self.has_pip else f"uv pip {verb} --python {python}"

    def install(self, package: str | None, wanted: Sequence[str] = (), *, build: bool = False) -> str:
        rules = knowledge.packages().get(package or "")
        names = shlex.join(wanted or (rules and rules.install) or [package or "PACKAGE"])
        if package and not rules and not (self.index and package in self.index.modules):
            return f"{self.pip('install')} {self._from_elsewhere(package)}"
        source = ["--index", self.index.word()] if self.index else []
        source += ["--build"] if build or not self.index else []
        return " ".join(["wheelfarm install", names, *source, *self._target(), *self._arch()])

    def _from_elsewhere(self, package: str) -> str:
        """pip's options for a package that neither the catalogue nor the index has."""
        name, machine, installed = shlex.quote(package), self.machine, self.distributions.get(package)
        afresh = "--force-reinstall --no-deps --no-cache-dir --no-build-isolation"
        if not (machine and installed and installed.from_index):
            return f"{afresh} SOURCE"
        pinned = required_torch(tuple(map(str, parse_requirements(installed.requires))))
        if not (pinned and machine.runtime and machine.has_release_torch and "torch" in machine.packages):
            return f"{afresh} --no-binary {name} {name}"
        # Each of its releases is for one torch, so holding torch makes the installer find the right one.
        index = f"--extra-index-url {machine.runtime.torch_index}"
        return f"--upgrade {name} {shlex.quote('torch===' + machine.packages['torch'])} {index}"

    def _target(self) -> list[str]:
        return ["--python", shlex.quote(str(self.python))] if self.python else []

    def _arch(self) -> list[str]:
        if not self.machine or (self.machine.archs and not self.arch_was_given):
            return []
        return ["--arch", join_archs(self.machine.archs, "+") or "GPU"]

    def install_torch(self) -> str:
        """The torch nearest to the installed one that this machine can run."""
        machine = self.machine
        reinstall = f"{self.pip('install')} --force-reinstall"
        if machine and (rocm := _rocm_torch(machine)):
            return f"{reinstall} 'torch=={rocm[0]}.*' --index-url {rocm[1].torch_index}"
        if not machine or not (build := suitable_torch(machine) or suitable_torch(machine, any_driver=True)):
            return f"{reinstall} torch"
        has = parse_version(machine.torch or "")
        version = has.base_version if has and Minor.of(str(has)) == build.torch else build.version
        return f"{reinstall} torch=={version}+{build.runtime} --index-url {build.runtime.torch_index}"


def _rocm_torch(machine: Machine) -> tuple[Minor, Runtime] | None:
    """The newest ROCm of the installed torch, or else of the newest torch, if this is a machine for ROCm."""
    is_amd = machine.archs[0].family == "gfx" if machine.archs else bool(machine.torch_hip)
    python, torch = Minor.of(machine.python), machine.torch and Minor.of(machine.torch)
    pairs = [pair for pair, pythons in PUBLISHED.items() if pair[1].kind == "rocm" and python in pythons]
    return max(pairs, key=lambda pair: (pair[0] == torch, pair), default=None) if is_amd else None
