"""The three ways in which `install` ends: with a pip command, a requirements file, or an installation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from farm.cli.options import Kind
from farm.cli.output import result, say
from farm.doctor.examine import Report, examine_python
from farm.doctor.facts import read_facts, with_gpus
from farm.errors import BadInput, FarmError, Refused
from farm.install import building, installer, own_store, report, requirements
from farm.install.advice import Advisor
from farm.install.candidate import Candidate
from farm.install.finder import WheelFinder
from farm.install.index import Index
from farm.install.request import InstallRequest, Variants, read_requests
from farm.install.resolver import WheelSet
from farm.install.steps import Target, plan, probe_target
from farm.install.token import TOKEN_VARIABLE
from farm.store import layout, open_store
from farm.store.copying import fetch
from farm.system.probe import find_python
from farm.system.signing import NotSigned, PublicKeys
from farm.units import size


@dataclass(frozen=True)
class LocalBuilder:
    """What `--build` adds: wheels from the user's own store, compiled first where it has none."""

    toolchain: Kind | None
    jobs: int | None
    store: str | None
    dry_run: bool
    keys: PublicKeys | None = None
    index: Index | None = None
    """Kernel packs are taken from it. With `keys`, they must be signed."""

    def build(self, target: Target, variants: Variants, request: InstallRequest) -> list[Candidate]:
        store = open_store(self.store)
        # This comes before the choice of a build, since a stored wheel needs no compiler and no recipe.
        if stored := own_store.fitting_wheels(request, target.machine, variants, store):
            return stored

        # These are slow to import, and most installs compile nothing.
        from farm import pipeline, planning
        from farm.cli import running
        from farm.install.pack_builds import fit_to_packs
        from farm.install.pack_sources import IndexPacks

        assert target.python  # --build cannot be combined with --facts.
        build = building.choose(request, target.python, target.machine, variants, self.toolchain)
        settings = pipeline.BuildSettings(self.jobs)
        if self.index:
            packs = IndexPacks(self.index, self.keys)
            fitted = fit_to_packs(build, target.machine, target.torch_headers, packs)
            build, settings = fitted.build, replace(settings, kernels_from=(packs,))
            if fitted.cost:
                say(fitted.cost)
            elif fitted.reasons and self.dry_run:  # a real build gives them itself
                say("\n".join(fitted.reasons))
        if self.dry_run:
            return building.planned_wheels(build)
        (outcome,) = running.build_all(planning.standings([build], store), store, settings)
        if not outcome.record:
            # `build_all` has printed the reason.
            error = Refused if outcome.status == "refused" else FarmError
            raise error("Nothing was installed.")
        return own_store.built_wheels(build, store)

    def fetch(self, wheel: Candidate, to: Path) -> None:
        fetch(open_store(self.store).objects, layout.wheel(wheel.filename, wheel.sha256), wheel.sha256, to)


@dataclass(frozen=True)
class InstallSession:
    """The wheels that were chosen, with all that is needed to fetch them and to report on them."""

    target: Target
    wheel_set: WheelSet
    advisor: Advisor
    builder: LocalBuilder | None

    def lines(self) -> list[str]:
        lines = [f"For {self.target.machine}:"]
        for wheel in self.wheel_set.wheels.values():
            line = f"  {wheel.filename}  {wheel.evidence}"
            if wheel.size:  # A wheel that is yet to be built has none.
                line += f", {size(wheel.size)}"
            lines.append(line)
        return [*lines, *self.wheel_set.notes]

    def data(self, **more: object) -> dict[str, Any]:
        """What `--json` prints."""
        keys = {"filename", "sha256", "size", "evidence", "modules"}
        wheels = []
        for wheel in self.wheel_set.wheels.values():
            wheels.append({"pin": wheel.pin, **wheel.model_dump(include=keys)})
        facts = self.target.machine.as_facts()
        return {"facts": facts, "wheels": wheels, "notes": self.wheel_set.notes, **more}

    def is_from_own_store(self, wheel: Candidate) -> bool:
        """Only with --build. Otherwise an index could skip the signature by leaving out an address."""
        return self.builder is not None and not wheel.url

    def fetch(self, wheel: Candidate, to: Path) -> None:
        if self.builder and self.is_from_own_store(wheel):
            self.builder.fetch(wheel, to)
        elif self.advisor.index:
            self.advisor.index.download(wheel, to)


def prepare(
    names: Sequence[str],
    url: str | None,
    python: str | None,
    facts: Path | None,
    archs: Sequence[str],
    variant: Sequence[str],
    builder: LocalBuilder | None,
    timeout: int,
    installs_nothing: bool,
) -> InstallSession:
    """Read the options, examine the environment and choose the wheels."""
    # What is quick to refuse comes before the probe, which takes seconds to import torch.
    index = Index(url) if url else None
    described_machine = read_facts(facts) if facts else None
    # --build makes a wheel for this very build of torch, so it accepts one too.
    variants = Variants.parse(variant, local=builder is not None)
    requests = read_requests(names, index)

    if described_machine and installs_nothing:
        target = Target(with_gpus(described_machine, archs))
    else:
        target = probe_target(find_python(python), described_machine, archs, timeout)
    advisor = Advisor(
        target.machine, target.python, target.has_pip, index, arch_was_given=bool(archs or facts)
    )
    finder = WheelFinder(target.machine, index, variants)
    if builder:
        builder = replace(builder, index=index)
    build = partial(builder.build, target, variants) if builder else None
    wheel_set = plan(requests, finder, target, advisor, build)
    return InstallSession(target, wheel_set, advisor, builder)


def with_checked_signatures(session: InstallSession, keys: PublicKeys, *, is_hashed: bool) -> InstallSession:
    """Check each wheel's name, hash and requirements, as the index lists them, against its signature.

    `is_hashed` says whether the download will be checked against that hash.
    """
    index = session.advisor.index
    for wheel in session.wheel_set.wheels.values():
        # The user's own store is trusted, and what --build puts there is not signed.
        if not index or session.is_from_own_store(wheel):
            continue
        try:
            keys.verify(index.signature(wheel), wheel.filename, wheel.sha256, wheel.requires_dist)
        except NotSigned as error:
            raise NotSigned(f"{error}\nNothing was installed. Tell whoever runs {index.root}.") from None
    notes = [*session.wheel_set.notes, "The signature of each wheel from the index is good."]
    if not is_hashed:
        notes.append("pip checks no signature. --requirements FILE pins the signed hashes.")
    return replace(session, wheel_set=replace(session.wheel_set, notes=tuple(notes)))


def print_command(session: InstallSession, *, as_json: bool) -> None:
    """All but the command is a comment, so that the output can go to a shell."""
    index = session.advisor.index
    remarks = session.lines()
    command = None
    if index and all(wheel.url for wheel in session.wheel_set.wheels.values()):
        pip_install = _pip_install(session.advisor)
        command = installer.pip_command(session.wheel_set, session.target.machine, index, pip_install)
        if index.needs_token:
            remarks.append(f"Set {TOKEN_VARIABLE} to the index's token.")
    else:
        remarks.append(
            "There is no pip command for a wheel that is on no index. Leave --dry-run out to install it."
        )
    # A note may quote the index. A line break in it would end the comment, and the shell would run the rest.
    lines = [f"# {' '.join(remark.splitlines())}" for remark in remarks]
    if command:
        lines.append(command)
    result("\n".join(lines), session.data(command=command), as_json=as_json)


def _pip_install(advisor: Advisor) -> str:
    """A plain `pip install` for the active environment, and one that names the Python for any other."""
    if advisor.python == find_python(None) and advisor.has_pip:
        advisor = replace(advisor, python=None)
    return advisor.pip("install")


def write_requirements(session: InstallSession, file: Path, *, as_json: bool) -> None:
    assert session.advisor.index  # --requirements cannot be combined with --build.
    text = requirements.requirements_file(session.wheel_set, session.target.machine, session.advisor.index)
    if not requirements.may_overwrite(file):
        raise BadInput(f"{file} was not written by wheelfarm, and is left as it is. Choose another name.")
    file.write_text(text, encoding="utf-8")
    command = session.advisor.index.with_escaped_token(f"pip install --no-deps -r {file}")
    lines = [*session.lines(), f"Wrote {file}. Install it with: {command}"]
    result("\n".join(lines), session.data(requirements=str(file)), as_json=as_json)


def install_and_check(session: InstallSession, tool: str | None, timeout: int, *, as_json: bool) -> None:
    """Install the wheels, then have doctor read their binaries and import their modules."""
    target = session.target
    assert target.python  # Only a dry run and --requirements go without one.
    if tool == "pip" and not target.has_pip:
        raise BadInput(f"{target.python} has no pip. Leave --installer out, and uv is used.")
    say("\n".join(session.lines()))
    uses_uv = tool == "uv" or not target.has_pip
    installer.Installer(target.python, uses_uv).install(session.wheel_set, target.machine, session.fetch)

    checked = examine_python(target.python, target.machine.gpus, timeout, only=session.wheel_set.imports)
    checked = report.advised(checked, session.advisor)
    # The machine and the wheels have been printed already.
    details = report.as_text(replace(checked, machine=None, examined=[]), nothing_found="")
    data = session.data(
        notes=[*session.wheel_set.notes, *checked.notes],
        installed=True,
        findings=report.as_data(checked)["findings"],
    )
    result(f"{_summary(session, checked)}\n{details}".strip(), data, as_json=as_json)
    raise typer.Exit(1 if checked.problems else 0)


def _summary(session: InstallSession, checked: Report) -> str:
    pins = ", ".join(wheel.pin for wheel in session.wheel_set.wheels.values())
    installed = f"Installed {pins} into {session.target.python}"
    if checked.problems:
        return f"{installed}, but:"
    imported = []
    for modules in session.wheel_set.imports.values():
        imported += [module for module in modules if module not in checked.need_driver]
    return f"{installed}, and imported {', '.join(dict.fromkeys(imported)) or 'nothing'}."
