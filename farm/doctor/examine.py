"""Examine an environment, or the facts of one, and say what is wrong with it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from farm.combos import Machine
from farm.doctor import checks, knowledge
from farm.doctor.extensions import Extension, binary_findings, find_extensions, torch_symbols
from farm.doctor.facts import with_gpus
from farm.doctor.logs import explain_text
from farm.doctor.problem import Problem, distinct
from farm.system.probe import Distribution, ImportFailure, Interpreter, examine, survey


@dataclass
class Report:
    machine: Machine | None
    findings: list[Problem]
    notes: list[str] = field(default_factory=list)
    examined: list[str] = field(default_factory=list)
    has_pip: bool = True
    distributions: dict[str, Distribution] = field(default_factory=dict)


def examine_facts(machine: Machine) -> Report:
    tags = (finding for name in machine.packages for finding in checks.tag_findings(name, machine))
    findings = [*_machine_findings(machine), *checks.package_findings(machine), *tags]
    note = "Facts hold no binaries, so only versions and tags were examined."
    return Report(machine, distinct(findings), [note, *_gpu_note(machine)])


def examine_python(
    python: Path, archs: Sequence[str], timeout: int, only: Mapping[str, Sequence[str]] | None = None
) -> Report:
    """`only` narrows it to some distributions, and names more of their modules to import."""
    cases = (case for rules in knowledge.packages().values() for check in rules.check for case in check.when)
    on_disk = survey(python, [*knowledge.providers(), *(name for case in cases for name in case.lacks)])
    installed = {name: each for name, each in on_disk.distributions.items() if only is None or name in only}
    extensions = find_extensions(installed)
    loads = _loads(extensions, on_disk)
    loads |= {
        name: (knowledge.family(owner), None) for owner, names in (only or {}).items() for name in names
    }
    with ThreadPoolExecutor(1) as meanwhile:
        if extensions:
            meanwhile.submit(torch_symbols, on_disk)  # half a second, which torch's import hides
        found = examine(python, {name: path for name, (_, path) in loads.items()}, timeout=timeout)
    machine = with_gpus(found.machine, archs)
    found = found.model_copy(update={"machine": machine})

    inner = [name.rpartition(".")[2] for each in extensions for name in each.libraries if "." in name]
    findings = list(checks.package_findings(machine, {*on_disk.modules, *inner}))
    if only is None:
        is_unnamed = "torch" in found.failures and not machine.torch  # too broken to give its version
        findings[:0] = [*_torch_failures(found), *([] if is_unnamed else _machine_findings(machine))]
    else:
        findings = [each for each in findings if each.package in set(map(knowledge.family, only))]
    for extension in extensions:
        findings += binary_findings(extension, found)
        tags = checks.tag_findings(extension.name, machine, installed[extension.name].requires)
        findings += [each for each in tags if each.kind != "wrong-gpu" or not extension.libraries]
    examined = sorted(map(str, extensions))
    report = Report(machine, findings, _gpu_note(machine), examined, "pip" in found.modules, installed)
    _add_load_failures(report, found, loads)
    return replace(report, findings=distinct(report.findings))


def _machine_findings(machine: Machine) -> list[Problem]:
    return [
        *checks.torch_findings(machine),
        *checks.torch_code_findings(machine),
        *checks.nvcc_findings(machine),
    ]


def _gpu_note(machine: Machine) -> list[str]:
    note = "No GPU was found, so no binary was held to one. Name the GPU that this is for with --arch."
    return [] if machine.gpus else [note]


def _loads(extensions: list[Extension], on_disk: Interpreter) -> dict[str, tuple[str, Path | None]]:
    """What to import, each with its package, and with its file unless it goes by name."""
    loads: dict[str, tuple[str, Path | None]] = {}
    for package, rules in knowledge.packages().items():
        loads |= {name: (package, None) for name in rules.imports if name in on_disk.modules}
    for extension in extensions:
        known = knowledge.packages().get(extension.package)
        for name, library in extension.libraries.items() if not known or known.load_binaries else ():
            is_module = f"PyInit_{name.rpartition('.')[2]}" in library.exported
            if is_module or extension.is_known:
                by_name = is_module and "." not in name
                loads.setdefault(name, (extension.package, None if by_name else library.path))
        if extension.is_known and not known:
            loads |= dict.fromkeys(on_disk.distributions[extension.name].tops, (extension.package, None))
    return loads


def _torch_failures(found: Interpreter) -> Iterator[Problem]:
    machine = found.machine
    if failure := found.failures.get("torch"):
        broken = Problem(
            "broken-torch", f"torch {failure}", "Install torch again.", "{install_torch}", "torch"
        )
        yield _explained(broken, failure)
    elif found.gpu_error and machine.driver and machine.runtime and not any(checks.torch_findings(machine)):
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        cause = f"The driver lists GPUs, but torch cannot use them. {found.gpu_error}"
        if hidden is None:
            yield Problem(
                "unusable-gpu", cause, "See what the driver says of them.", "nvidia-smi -q", "torch"
            )
        else:
            remedy = f"CUDA_VISIBLE_DEVICES is {hidden!r}. If that was not meant, unset it."
            yield Problem("unusable-gpu", cause, remedy, "unset CUDA_VISIBLE_DEVICES", "torch")


def _add_load_failures(
    report: Report, found: Interpreter, loads: Mapping[str, tuple[str, Path | None]]
) -> None:
    """For a package whose binaries have told the cause, a failed import is only its symptom."""
    diagnosed = {each.package for each in report.findings if each.kind != "wrong-gpu"}
    for name, (package, path) in loads.items():
        if not (failure := found.failures.get(name)) or package in diagnosed:
            continue
        if "libcuda.so" in failure.detail and not found.machine.driver:
            report.notes.append(
                f"{name} needs the NVIDIA driver, so it could not be imported on this machine."
            )
        # A library loaded without its package may lack what that would have prepared.
        elif not path or failure.kind != "error" or "GLIBCXX" in failure.detail:
            broken = Problem(f"import-{failure.kind}", f"{name} {failure}", package=package)
            report.findings.append(_explained(broken, failure))


def _explained(finding: Problem, failure: ImportFailure) -> Problem:
    """With the cause that a log rule knows for the error, if one does."""
    if failure.kind == "hang":
        return replace(finding, remedy=f"{finding.remedy} If it is only slow, raise --timeout.")
    # As its traceback would: some errors mean one thing under an extension, and another under torch.
    context = "\nfrom torch._C import *" if finding.package == "torch" else ""
    known = next(iter(explain_text(failure.detail + context)), None)
    if not known or known.command == "{doctor}" or (context and "{install}" in known.command):
        return finding
    cause = f"{finding.cause.partition(':')[0]}. {known.cause}"
    return replace(
        known, cause=cause, package=known.package or finding.package, evidence=failure.detail, line=None
    )
