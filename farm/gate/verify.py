"""Hold a wheel to its name: run every check and report what each found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from farm.catalog import Recipe, Release
from farm.combos import Arch, WheelName
from farm.errors import BadInput
from farm.folders import work_folder
from farm.gate import inspection, trial
from farm.gate.subject import Subject
from farm.store.proof import Finding, Proof
from farm.toolchain import tools
from farm.toolchain.environments import Environment
from farm.toolchain.provision import trial_environment


@dataclass(frozen=True)
class Verdict:
    proof: Proof
    gpu: Arch | None = None
    """Where the GPU checks ran."""

    @property
    def complaint(self) -> str:
        return "\n".join(f"{finding.check}: {finding.detail}" for finding in self.proof.failures)


def verify(
    wheel: Path, recipe: Recipe | None, *, host: Environment | None = None, gpu: bool = False
) -> Verdict:
    """Try the wheel in `host`, or else in a managed environment."""
    name = WheelName.parse(wheel.name)
    if gpu and not (recipe and recipe.gpu_checks):
        raise BadInput(
            f"There are no GPU checks for {name.name}: they are the test_*.py files of its --recipe."
        )
    with work_folder() as work:
        subject = Subject.unpack(wheel, work / "tree", _release(recipe, name))
        code = inspection.device_code(subject, tools.cuobjdump(host=bool(host)))
        findings, ran_on = list(_inspect(subject, code)), None
        if combination := subject.combination:
            requirements = [*subject.other_requirements, *(["pytest"] if gpu else [])]
            environment = trial_environment(combination, requirements, host)
            site = trial.install(subject, work / "site")
            findings.append(_finding("imports", lambda: trial.imports(subject, environment, site)))
            if gpu and recipe and all(finding.passed for finding in findings):
                number, ran_on = trial.gpu_for(subject, environment)
                findings.append(
                    _finding("gpu", lambda: trial.gpu_checks(environment, site, recipe.gpu_checks, number))
                )
        archs = tuple(sorted({target for targets in code.values() for target in targets}))
        return Verdict(Proof(findings=tuple(findings), modules=subject.modules, archs=archs), ran_on)


def _release(recipe: Recipe | None, name: WheelName) -> Release | None:
    if recipe and recipe.name != name.name:
        raise BadInput(f"{recipe.folder} is the recipe of {recipe.name}, not of {name.name}.")
    return next(
        (release for release in (recipe.release if recipe else ()) if release.version == name.version), None
    )


def _inspect(subject: Subject, code: dict[str, set[str]]) -> Iterator[Finding]:
    yield _finding("identity", lambda: inspection.identity(subject))
    yield _finding("record", lambda: inspection.record(subject))
    yield _finding("licence", lambda: inspection.licence(subject))
    yield _finding("architectures", lambda: inspection.architectures(subject, code))
    yield _finding("platform", lambda: inspection.platform(subject))
    yield _finding("bundled", lambda: inspection.bundled(subject))
    yield _finding("rpath", lambda: inspection.search_paths(subject))


def _finding(check: str, run: Callable[[], str]) -> Finding:
    try:
        return Finding(check=check, passed=True, detail=run())
    except inspection.Flaw as flaw:
        return Finding(check=check, passed=False, detail=str(flaw))
