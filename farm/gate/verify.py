"""Check that a wheel's contents match its file name: run every check and report what each found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from farm.catalog import Recipe, Release, matches
from farm.catalog.needs import needed_files
from farm.combos import Arch, WheelName
from farm.combos.arch import exact_archs
from farm.errors import BadInput
from farm.fetch import tools
from farm.gate import inspection, trial
from farm.gate.inspection import run_check
from farm.gate.unpacked import UnpackedWheel
from farm.hashing import file_digest
from farm.store.archive import private_wheel
from farm.store.proof import CheckResult, Proof
from farm.system import processors
from farm.system.folders import work_folder
from farm.toolchain.provision import VerifyEnvironment

_MANAGED = VerifyEnvironment()


@dataclass(frozen=True)
class GateResult:
    proof: Proof
    companions: tuple[Path, ...]
    gpu: Arch | None = None
    """Where the GPU checks ran."""
    hashes: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By file name, the SHA-256 of each wheel that was checked. Empty only if `verify` did not make this."""

    @property
    def complaint(self) -> str:
        """A line for each check that failed."""
        return "\n".join(f"{failure.check}: {failure.detail}" for failure in self.proof.failures)

    def is_about(self, filename: str, sha256: str) -> bool:
        """Whether the checks saw these bytes. A result that a program made by hand is taken at its word."""
        return not self.hashes or self.hashes.get(filename) == sha256


def verify(
    wheel: Path, recipe: Recipe | None, environment: VerifyEnvironment = _MANAGED, *, gpu: bool = False
) -> GateResult:
    """Run the gate on a wheel. The companions and needed wheels that its recipe names must lie beside it."""
    name = WheelName.parse(wheel.name)
    if gpu:
        trial.require_own_processor(name)
    gpu_checks = recipe.gpu_checks if gpu and recipe else []
    if gpu and not gpu_checks:
        raise BadInput(
            f"There are no GPU checks for {name.name}: they are the test_*.py files of its --recipe."
        )
    cuobjdump = partial(tools.cuobjdump, host=bool(environment.host))
    with work_folder() as work:
        unpacked = _unpack_a_copy(wheel, work, _release(recipe, name))
        companion_files = _companion_files(unpacked, wheel.parent)
        companions = [_unpack_a_copy(file, work, None) for file in companion_files]
        hashes = {copy.wheel.name: file_digest(copy.wheel) for copy in (unpacked, *companions)}
        # These have been through the gate themselves, and are here only so that the wheel can be imported.
        needed = [_unpack_a_copy(file, work, None) for file in _needed_files(unpacked, wheel.parent)]

        results, targets = _inspect(unpacked, cuobjdump, environment)
        for companion in companions:
            optional = _optional_binaries(unpacked, companion.name.name)
            check = partial(_inspect_companion, companion, optional, cuobjdump, targets)
            results.append(run_check(companion.name.name, check))

        ran_on = None
        # Without a torch there is nothing to import it under, and `identity` has already failed.
        if unpacked.combination:
            if not all(result.passed for result in results):
                gpu_checks = []  # A wheel that is refused anyway needs no GPU.
            trial_results, ran_on = trial.run(
                [unpacked], [*companions, *needed], environment, work, gpu_checks, exact=exact_archs(targets)
            )
            results += trial_results
        proof = Proof(
            findings=tuple(results),
            modules=unpacked.modules,
            archs=tuple(sorted(targets)),
            emulated=not processors.is_native(name.machine),
        )
        return GateResult(proof, tuple(companion_files), ran_on, hashes)


def _unpack_a_copy(wheel: Path, work: Path, release: Release | None) -> UnpackedWheel:
    """The checks read the file several times. With a copy, all of them see the bytes that are hashed."""
    return UnpackedWheel.unpack(private_wheel(wheel, work), work / wheel.stem, release)


def _release(recipe: Recipe | None, name: WheelName) -> Release | None:
    if not recipe:
        return None
    if recipe.name != name.name:
        raise BadInput(f"{recipe.folder} is the recipe of {recipe.name}, not of {name.name}.")
    return recipe.release_at(name.version)


def _companion_files(unpacked: UnpackedWheel, folder: Path) -> list[Path]:
    release, combination = unpacked.release, unpacked.combination
    if not (release and combination):
        return []
    names = [replace(unpacked.name, name=companion.pypi) for companion in release.companions_for(combination)]
    files = [folder / str(name) for name in names]
    if missing := [file.name for file in files if not file.exists()]:
        raise BadInput(
            f"{unpacked.wheel.name} works only with {' and '.join(missing)}. Put them in its folder."
        )
    return files


def _optional_binaries(unpacked: UnpackedWheel, companion_name: str) -> tuple[str, ...]:
    """The recipe's patterns for one of the wheel's companions."""
    release, combination = unpacked.release, unpacked.combination
    companions = release.companions_for(combination) if release and combination else []
    return next(each.optional_binaries for each in companions if each.pypi == companion_name)


def _needed_files(unpacked: UnpackedWheel, folder: Path) -> list[Path]:
    return needed_files(unpacked.name, unpacked.release, folder) if unpacked.release else []


def _inspect(
    unpacked: UnpackedWheel, cuobjdump: Callable[[], Path], environment: VerifyEnvironment
) -> tuple[list[CheckResult], set[str]]:
    """The checks that only read the wheel, and the targets that its binaries hold, such as `sm90a`."""
    targets: set[str] = set()
    torch_brings_libstdcxx = environment.brings_libstdcxx_for(unpacked.name.tag)

    def architectures() -> str:
        found = inspection.device_code(unpacked, cuobjdump)
        targets.update(inspection.all_targets(found))
        if unpacked.is_adopted:  # It may hold PTX, which is no architecture.
            targets.difference_update(inspection.ptx_targets(found))
        return inspection.architectures(unpacked, found)

    results = [
        run_check("identity", lambda: inspection.identity(unpacked)),
        run_check("record", lambda: inspection.record(unpacked)),
        run_check("licence", lambda: inspection.licence(unpacked)),
        run_check("architectures", architectures),
        run_check("platform", lambda: inspection.platform(unpacked, torch_brings_libstdcxx)),
        run_check("bundled", lambda: inspection.bundled(unpacked)),
        run_check("rpath", lambda: inspection.search_paths(unpacked)),
    ]
    return results, targets


def _inspect_companion(
    companion: UnpackedWheel, optional: tuple[str, ...], cuobjdump: Callable[[], Path], targets: set[str]
) -> str:
    """A wheel runs only where its companions do, so their code such as `sm100a` is added to its `targets`."""
    for check in (inspection.identity, inspection.record, inspection.licence, inspection.bundled):
        check(companion)
    inspection.require_processor(companion)
    found = inspection.device_code(companion, cuobjdump)
    found = {path: code for path, code in found.items() if not matches(path, optional)}
    exact = exact_archs(inspection.all_targets(found))
    targets.update(f"{arch}a" for arch in exact if arch in companion.name.tag.archs)
    return inspection.coverage(companion, found)
