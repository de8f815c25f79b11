"""Hold a wheel to its name: run every check and report what each found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from farm.catalog import Recipe, Release
from farm.combos import Arch, WheelName
from farm.combos.arch import exact_archs
from farm.errors import BadInput
from farm.fetch import tools
from farm.gate import inspection, trial
from farm.gate.inspection import finding
from farm.gate.unpacked import UnpackedWheel
from farm.store.proof import CheckResult, Proof
from farm.system.folders import work_folder
from farm.toolchain.provision import VerifyEnvironment

_MANAGED = VerifyEnvironment()
_Code = dict[str, set[str]]


@dataclass(frozen=True)
class GateResult:
    proof: Proof
    companions: tuple[Path, ...]
    gpu: Arch | None = None
    """Where the GPU checks ran."""

    @property
    def complaint(self) -> str:
        return "\n".join(f"{each.check}: {each.detail}" for each in self.proof.failures)


def verify(
    wheel: Path, recipe: Recipe | None, venue: VerifyEnvironment = _MANAGED, *, gpu: bool = False
) -> GateResult:
    """The companions that its recipe names must lie beside the wheel."""
    name = WheelName.parse(wheel.name)
    if gpu and not (recipe and recipe.gpu_checks):
        raise BadInput(
            f"There are no GPU checks for {name.name}: they are the test_*.py files of its --recipe."
        )
    cuobjdump = partial(tools.cuobjdump, host=bool(venue.host))
    with work_folder() as work:
        subject = UnpackedWheel.unpack(wheel, work / "tree", _release(recipe, name))
        companions = [UnpackedWheel.unpack(file, work / file.stem, None) for file in _beside(subject)]
        code: _Code = {}
        findings, ran_on = list(_inspect(subject, cuobjdump, code)), None
        targets = set().union(*code.values())
        for companion in companions:
            findings.append(
                finding(companion.name.name, partial(_inspect_companion, companion, cuobjdump, targets))
            )
        if subject.combination:
            checks = recipe.gpu_checks if gpu and recipe and all(each.passed for each in findings) else []
            tried, ran_on = trial.run([subject], companions, venue, work, checks, exact=exact_archs(targets))
            findings += tried
        proof = Proof(findings=tuple(findings), modules=subject.modules, archs=tuple(sorted(targets)))
        return GateResult(proof, tuple(each.wheel for each in companions), ran_on)


def _beside(subject: UnpackedWheel) -> list[Path]:
    release, combination = subject.release, subject.combination
    companions = release.companions_for(combination) if release and combination else []
    files = [subject.wheel.with_name(str(replace(subject.name, name=each.pypi))) for each in companions]
    if missing := [file.name for file in files if not file.exists()]:
        raise BadInput(
            f"{subject.wheel.name} works only with {' and '.join(missing)}. Put them in its folder."
        )
    return files


def _inspect_companion(companion: UnpackedWheel, cuobjdump: Callable[[], Path], targets: set[str]) -> str:
    """A wheel runs only where its companions do, so their code such as `sm100a` is added to its `targets`."""
    for check in (inspection.identity, inspection.record, inspection.licence, inspection.bundled):
        check(companion)
    code = inspection.device_code(companion, cuobjdump)
    exact = exact_archs(set().union(*code.values()))
    targets.update(f"{arch}a" for arch in exact if arch in companion.name.tag.archs)
    return inspection.coverage(companion, code)


def _release(recipe: Recipe | None, name: WheelName) -> Release | None:
    if recipe and recipe.name != name.name:
        raise BadInput(f"{recipe.folder} is the recipe of {recipe.name}, not of {name.name}.")
    return next(
        (release for release in (recipe.release if recipe else ()) if release.version == name.version), None
    )


def _inspect(subject: UnpackedWheel, cuobjdump: Callable[[], Path], code: _Code) -> Iterator[CheckResult]:
    """It also fills `code`."""

    def architectures() -> str:
        code.update(inspection.device_code(subject, cuobjdump))
        return inspection.architectures(subject, code)

    yield finding("identity", lambda: inspection.identity(subject))
    yield finding("record", lambda: inspection.record(subject))
    yield finding("licence", lambda: inspection.licence(subject))
    yield finding("architectures", architectures)
    yield finding("platform", lambda: inspection.platform(subject))
    yield finding("bundled", lambda: inspection.bundled(subject))
    yield finding("rpath", lambda: inspection.search_paths(subject))
