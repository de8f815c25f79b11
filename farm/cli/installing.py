"""The three ends of `install`: a command, a requirements file, or the wheels installed and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from farm.cli.options import Kind
from farm.cli.output import result, say
from farm.doctor.examine import examine_python
from farm.doctor.facts import read_facts, with_gpus
from farm.errors import BadInput, FarmError, Refused
from farm.install import building, installer, report
from farm.install.advice import Advisor
from farm.install.finder import WheelFinder
from farm.install.index import TOKEN_VARIABLE, Candidate, Index
from farm.install.request import InstallRequest, Variants, read_requests
from farm.install.resolver import WheelSet
from farm.install.steps import Target, plan, probe_target
from farm.store import layout, open_store
from farm.store.copying import fetch
from farm.system.probe import find_python
from farm.system.signing import NotSigned, PublicKeys
from farm.units import size


@dataclass(frozen=True)
class LocalBuilder:
    toolchain: Kind | None
    jobs: int | None
    store: str | None
    dry_run: bool

    def build(self, target: Target, variants: Variants, want: InstallRequest) -> list[Candidate]:
        from farm import pipeline, planning
        from farm.cli import running

        assert target.python
        build = building.choose(want, target.python, target.machine, variants, self.toolchain)
        if self.dry_run:
            return building.promised(build)
        store = open_store(self.store)
        (outcome,) = running.build_all(
            planning.standings([build], store), store, pipeline.BuildSettings(self.jobs)
        )
        if not outcome.record:
            raise (Refused if outcome.status == "refused" else FarmError)("Nothing was installed.")
        return building.offers(build, store)

    def fetch(self, offer: Candidate, to: Path) -> None:
        fetch(open_store(self.store).objects, layout.wheel(offer.filename, offer.sha256), offer.sha256, to)


@dataclass(frozen=True)
class InstallSession:
    target: Target
    choice: WheelSet
    advisor: Advisor
    builder: LocalBuilder | None

    def lines(self) -> list[str]:
        wheels = self.choice.wheels.values()
        rows = [
            f"  {each.filename}  {each.evidence}{f', {size(each.size)}' if each.size else ''}"
            for each in wheels
        ]
        return [f"For {self.target.machine}:", *rows, *self.choice.notes]

    def data(self, **more: object) -> dict[str, Any]:
        keys = {"filename", "sha256", "size", "evidence", "modules"}
        wheels = [{"pin": each.pin, **each.model_dump(include=keys)} for each in self.choice.wheels.values()]
        return {"facts": self.target.machine.as_facts(), "wheels": wheels, "notes": self.choice.notes, **more}

    def fetch(self, offer: Candidate, to: Path) -> None:
        if self.builder and not offer.url:
            self.builder.fetch(offer, to)
        elif self.advisor.index:
            self.advisor.index.download(offer, to)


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
    """What is quick to refuse comes before the import of torch."""
    index, described = Index(url) if url else None, read_facts(facts) if facts else None
    variants, wants = Variants.parse(variant, local=bool(builder)), read_requests(names, index)
    if described and installs_nothing:
        target = Target(with_gpus(described, archs))
    else:
        target = probe_target(find_python(python), described, archs, timeout)
    advisor = Advisor(target.machine, target.python, target.has_pip, index, bool(archs or facts))
    build = partial(builder.build, target, variants) if builder else None
    return InstallSession(
        target,
        plan(wants, WheelFinder(target.machine, index, variants), target, advisor, build),
        advisor,
        builder,
    )


def with_checked_signatures(session: InstallSession, keys: PublicKeys, *, is_hashed: bool) -> InstallSession:
    """Check the index's listing against the signatures. `is_hashed`: the download is checked against it."""
    index = session.advisor.index
    for offer in session.choice.wheels.values():
        # One without an address is taken from the user's own store, where --build has put it.
        if index and (offer.url or not session.builder):
            try:
                keys.verify(index.signature(offer), offer.filename, offer.sha256, offer.requires_dist)
            except NotSigned as problem:
                raise NotSigned(
                    f"{problem}\nNothing was installed. Tell whoever runs {index.root}."
                ) from None
    notes = ["The signature of each wheel from the index is good."]
    if not is_hashed:
        notes.append("pip checks no signature. --requirements FILE pins the signed hashes.")
    return replace(session, choice=replace(session.choice, notes=(*session.choice.notes, *notes)))


def print_command(session: InstallSession, *, as_json: bool) -> None:
    """All but the command is a comment, so that the output can go to a shell."""
    index, lines, command = session.advisor.index, session.lines(), None
    if index and all(offer.url for offer in session.choice.wheels.values()):
        command = installer.pip_command(session.choice, session.target.machine, index, _pip(session))
        lines += [f"Set {TOKEN_VARIABLE} to the index's token."] if index.needs_token else []
    else:
        lines.append(
            "There is no pip command for a wheel that is on no index. Leave --dry-run out to build it."
        )
    comments = [f"# {' '.join(line.splitlines())}" for line in lines]
    result("\n".join(filter(None, [*comments, command])), session.data(command=command), as_json=as_json)


def _pip(session: InstallSession) -> str:
    advisor = session.advisor
    return (
        replace(advisor, python=None) if advisor.python == find_python(None) and advisor.has_pip else advisor
    ).pip("install")


def write_requirements(session: InstallSession, file: Path, *, as_json: bool) -> None:
    assert session.advisor.index
    text = installer.requirements_file(session.choice, session.target.machine, session.advisor.index)
    if _is_someone_elses(file):
        raise BadInput(f"{file} was not written by wheelfarm, and is left as it is. Choose another name.")
    file.write_text(text, encoding="utf-8")
    lines = [*session.lines(), f"Wrote {file}. Install it with: pip install --no-deps -r {file}"]
    result("\n".join(lines), session.data(requirements=str(file)), as_json=as_json)


def _is_someone_elses(file: Path) -> bool:
    if not file.is_file():
        return False
    heading = installer.HEADING.encode()
    with file.open("rb") as opened:
        return opened.read(len(heading)) not in (b"", heading)


def carry_out(session: InstallSession, tool: str | None, timeout: int, *, as_json: bool) -> None:
    target, wheels = session.target, session.choice.wheels
    assert target.python
    if tool == "pip" and not target.has_pip:
        raise BadInput(f"{target.python} has no pip. Leave --installer out, and uv is used.")
    say("\n".join(session.lines()))
    uses_uv = tool == "uv" or not target.has_pip
    installer.Installer(target.python, uses_uv).install(session.choice, target.machine, session.fetch)
    modules = session.choice.imports
    checked = report.advised(
        examine_python(target.python, target.machine.gpus, timeout, modules), session.advisor
    )
    done = f"Installed {', '.join(offer.pin for offer in wheels.values())} into {target.python}"
    imported = [
        name
        for each in modules.values()
        for name in each
        if not any(note.startswith(f"{name} ") for note in checked.notes)
    ]
    verdict = (
        "but:" if checked.findings else f"and imported {', '.join(dict.fromkeys(imported)) or 'nothing'}."
    )
    text = report.as_text(replace(checked, machine=None, examined=[]), "")
    data = session.data(installed=True, findings=report.as_data(checked)["findings"])
    result(
        f"{done}, {verdict}\n{text}".strip(),
        data | {"notes": [*data["notes"], *checked.notes]},
        as_json=as_json,
    )
    raise typer.Exit(1 if checked.findings else 0)
