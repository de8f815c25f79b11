"""`install` and `doctor`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from farm.cli import options as o
from farm.cli.keys import PublicKey
from farm.cli.options import option
from farm.cli.output import result, say
from farm.errors import BadInput
from farm.system.signing import PublicKeys

commands = typer.Typer()


class Tool(StrEnum):
    pip = "pip"
    uv = "uv"


IndexUrl = Annotated[str | None, option("index", "The index's root.", "URL")]
Python = Annotated[
    str | None, option("python", "An interpreter or an environment's folder. Default: the active one.", "EXE")
]
Facts = Annotated[Path | None, option("facts", "Another machine, as `doctor --json` describes it.", "FILE")]
Gpus = Annotated[list[str] | None, option("arch", "The GPUs that this is for: sm90, 9.0 or H100.", "GPU")]
Timeout = Annotated[int, option("timeout", "How long one import may take.", "SECONDS", min=1, max=3600)]


@commands.command()
def install(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="Packages or modules, with any version.")
    ],
    index: IndexUrl = None,
    python: Python = None,
    facts: Facts = None,
    arch: Gpus = None,
    variant: Annotated[
        list[str] | None, option("variant", "Prefer this variant: hdim64, or local.", "NAME")
    ] = None,
    dry_run: Annotated[bool, option("dry-run", "Print the pip command and install nothing.")] = False,
    requirements: Annotated[
        Path | None, option("requirements", "Write a hashed requirements file and install nothing.", "FILE")
    ] = None,
    installer: Annotated[
        Tool | None, option("installer", "Default: the environment's pip, or else uv.", case_sensitive=False)
    ] = None,
    build: Annotated[bool, option("build", "Compile for this environment where no wheel fits.")] = False,
    toolchain: Annotated[
        o.Kind | None,
        option("toolchain", "For --build. Default: managed where possible.", case_sensitive=False),
    ] = None,
    jobs: o.Jobs = None,
    store: o.StoreLocation = None,
    timeout: Timeout = 60,
    as_json: o.Json = False,
    public_key: PublicKey = None,
) -> None:
    """Choose the wheels that fit this machine, install them and import them."""
    from farm.cli import installing

    _at_most_one(python=python, facts=facts)
    if not index and not build:
        raise BadInput("Say where the wheels come from: --index URL, or --build to compile them here.")
    if build and (facts or requirements):
        raise BadInput(
            "--build compiles for the environment at hand, and its wheels are on no index. For --facts or "
            "--requirements, make them with `wheelfarm build` and serve them first."
        )
    if toolchain is o.Kind.container:
        raise BadInput(
            "--build compiles with the managed or the host toolchain. For a container, use `wheelfarm build`."
        )
    keys = PublicKeys.read(public_key) if public_key else None
    builder = installing.LocalBuilder(toolchain, jobs, store, dry_run) if build else None
    session = installing.prepare(
        names,
        index,
        python,
        facts,
        arch or (),
        variant or (),
        builder,
        timeout,
        dry_run or bool(requirements),
    )
    if keys:
        is_hashed = bool(requirements) or not dry_run
        session = installing.with_checked_signatures(session, keys, is_hashed=is_hashed)
    if requirements:
        installing.write_requirements(session, requirements, as_json=as_json)
    elif dry_run:
        installing.print_command(session, as_json=as_json)
    else:
        installing.carry_out(session, installer, timeout, as_json=as_json)


@commands.command()
def doctor(
    python: Python = None,
    facts: Facts = None,
    log: Annotated[
        str | None, option("log", "Explain a traceback or build log; - reads it in.", "FILE")
    ] = None,
    index: IndexUrl = None,
    arch: Gpus = None,
    timeout: Timeout = 60,
    as_json: o.Json = False,
) -> None:
    """Say what is wrong with an environment or in a log, and how to mend it."""
    from farm.doctor import logs
    from farm.doctor.examine import Report, examine_facts, examine_python
    from farm.doctor.facts import read_facts, with_gpus
    from farm.install import report
    from farm.install.advice import Advisor
    from farm.install.index import Index
    from farm.system.probe import find_python

    _at_most_one(python=python, facts=facts, log=log)
    source, interpreter, nothing = Index(index) if index else None, None, "No problem found."
    if log is not None:
        if log == "-" and sys.stdin is None:
            raise BadInput("--log - reads standard input, which is closed. Give the log's file.")
        if log == "-" and sys.stdin.isatty():
            say("Paste the log, then press Ctrl-D.")
        found = Report(None, logs.explain(sys.stdin.buffer) if log == "-" else logs.explain_file(Path(log)))
        nothing = (
            "No known cause: no rule matches this log. `wheelfarm doctor` examines the environment itself."
        )
    elif facts:
        found = examine_facts(with_gpus(read_facts(facts), arch or ()))
    else:
        interpreter = find_python(python)
        found = examine_python(interpreter, arch or (), timeout)
    advisor = Advisor(found.machine, interpreter, found.has_pip, source, bool(arch), found.distributions)
    found = report.advised(found, advisor)
    summary = f"Problems found: {len(found.findings)}." if found.findings else nothing
    result(report.as_text(found, nothing), {"summary": summary, **report.as_data(found)}, as_json=as_json)
    raise typer.Exit(1 if found.findings else 0)


def _at_most_one(**given: object) -> None:
    if len(named := [f"--{name}" for name, value in given.items() if value is not None]) > 1:
        raise BadInput(f"{' and '.join(named)} each say what to look at. Give one of them.")
