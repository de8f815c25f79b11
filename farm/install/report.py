"""From doctor's findings to what the user reads."""

from dataclasses import asdict, replace
from typing import Any

from farm.doctor.checks import torch_findings
from farm.doctor.examine import Report
from farm.doctor.problem import Problem
from farm.errors import BadInput, FarmError
from farm.install.advice import Advisor
from farm.install.finder import WheelFinder
from farm.install.index import TOKEN_VARIABLE
from farm.install.request import read_requests
from farm.install.resolver import choose

_PLACEHOLDERS = {
    " PACKAGE ": "PACKAGE is the one that failed, which the log does not name.",
    " SOURCE": "SOURCE is the folder or address that the package was built from.",
    "--arch GPU": "GPU is the one that this is for, such as sm90 or H100.",
    f"${{{TOKEN_VARIABLE}}}": f"Set {TOKEN_VARIABLE} to the index's token.",
}


def advised(report: Report, advisor: Advisor) -> Report:
    """With every command spelled out. An index that is down costs the advice its wheels, and no more."""
    notes = list(report.notes)
    try:
        findings = [_with_wheel(finding, advisor) for finding in report.findings]
    except FarmError as error:
        notes.append(f"The index was not consulted. {error}")
        advisor = replace(advisor, index=None)
        findings = [advisor.complete(finding) for finding in report.findings]
    commands = " ".join(finding.command for finding in findings)
    notes += [note for mark, note in _PLACEHOLDERS.items() if mark in commands]
    if not advisor.index and "--build" in commands:
        notes.append("--build compiles. With --index URL in its place, a prebuilt wheel is installed.")
    return replace(report, findings=findings, notes=notes)


def _with_wheel(finding: Problem, advisor: Advisor) -> Problem:
    index, machine = advisor.index, advisor.machine
    if not (index and machine and finding.package and "{install}" in finding.command):
        return advisor.complete(finding)
    if not machine.archs or any(torch_findings(machine)):
        return advisor.complete(finding)
    try:
        choice = choose(
            read_requests(finding.install or [finding.package], index), WheelFinder(machine, index)
        )
    except BadInput:
        remedy = f"{finding.remedy} The index has none that fits."
        return advisor.complete(replace(finding, remedy=remedy), build=True)
    wheels = " and ".join(offer.filename for offer in choice.wheels.values())
    return advisor.complete(replace(finding, remedy=f"{finding.remedy} The index has {wheels}."))


def as_text(report: Report, nothing_found: str) -> str:
    head = [str(report.machine)] if report.machine else []
    head += [f"Examined {', '.join(report.examined)}."] if report.examined else []
    mends: dict[tuple[str | None, str, str], list[Problem]] = {}
    for finding in report.findings:
        mends.setdefault((finding.package, finding.remedy, finding.command), []).append(finding)
    blocks = [_block(number, findings) for number, findings in enumerate(mends.values(), 1)]
    return "\n\n".join(filter(None, ["\n".join(head), *(blocks or [nothing_found]), "\n".join(report.notes)]))


def _block(number: int, findings: list[Problem]) -> str:
    """Causes that one command mends stand together."""
    lines = []
    for each in findings:
        lines += [
            each.cause,
            each.evidence and f"> {f'line {each.line}: ' if each.line else ''}{each.evidence}",
        ]
    lines += [findings[0].remedy, f"    {findings[0].command}"]
    return f"{number}. " + "\n   ".join(dict.fromkeys(filter(None, lines)))


def as_data(report: Report) -> dict[str, Any]:
    findings = [
        {key: value for key, value in asdict(each).items() if key != "install"} for each in report.findings
    ]
    facts = report.machine.as_facts() if report.machine else None
    return {"facts": facts, "examined": report.examined, "findings": findings, "notes": report.notes}
