"""The checks that only read a wheel. Each returns what it saw, or raises `CheckFailed`."""

import csv
import re
import tomllib
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm.binaries.device_code import Code, strict_device_code
from farm.binaries.elf import DamagedLibrary
from farm.combos import Arch
from farm.combos.tag import manylinux_of
from farm.gate import contents
from farm.gate.finish import LICENCE_NAMES
from farm.gate.unpacked import UnpackedWheel
from farm.store.proof import CheckResult
from farm.system import process

_LIBRARIES = tomllib.loads(Path(__file__).with_name("libraries.toml").read_text(encoding="utf-8"))
_LISTING_LIMIT = 600
_WITH_TORCH: list[str] = _LIBRARIES["torch"] + _LIBRARIES["nvidia"] + _LIBRARIES["amd"]


class CheckFailed(Exception):
    """What is wrong with the wheel, in a sentence."""


def finding(check: str, run: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(check=check, passed=True, detail=run())
    except CheckFailed as flaw:
        return CheckResult(check=check, passed=False, detail=str(flaw))


def identity(subject: UnpackedWheel) -> str:
    name, metadata, tags = subject.name, subject.metadata, contents.read_headers(subject.info / "WHEEL")
    for what, found, expected in (
        ("METADATA's name", canonicalize_name(metadata.get("Name", "")), name.name),
        ("METADATA's version", metadata.get("Version"), name.full_version),
        ("The metadata folder", subject.info.name.lower(), f"{name.stem}.dist-info"),
        ("WHEEL's build tag", tags.get("Build", "0"), str(name.revision)),
    ):
        if found != expected:
            raise CheckFailed(f"{what} is {found}, but the file name says {expected}.")
    if name.compatibility not in tags.get_all("Tag", []):
        raise CheckFailed(f"WHEEL's tag is {tags.get('Tag')}, but the file name says {name.compatibility}.")
    on_torch = [each.specifier for each in subject.requirements if canonicalize_name(each.name) == "torch"]
    pinned = any(clause.operator.startswith("==") for specifier in on_torch for clause in specifier)
    if not (pinned and subject.required_torch) or name.tag.torch not in (None, subject.required_torch):
        raise CheckFailed(f"METADATA must require torch=={name.tag.torch or 'X.Y'}.*, and does not.")
    require_named_requirements(subject)
    return f"{name.pin}, requiring torch {subject.required_torch}"


def record(subject: UnpackedWheel) -> str:
    lines = (subject.info / "RECORD").read_text(encoding="utf-8", errors="replace").splitlines()
    listed = {row[0]: tuple(row[1:]) for row in csv.reader(lines) if row}
    files = {str(path.relative_to(subject.tree)): path for path in subject.tree.rglob("*") if path.is_file()}
    for name in sorted((listed.keys() | files.keys()) - {f"{subject.info.name}/RECORD"}):
        if name not in files or name not in listed:
            raise CheckFailed(f"{name} is missing from {'the wheel' if name in listed else 'RECORD'}.")
        if listed[name] != contents.record_fields(files[name]):
            raise CheckFailed(f"{name} does not have the hash and size that RECORD gives.")
    return f"{len(files)} files"


def licence(subject: UnpackedWheel) -> str:
    files = [path for path in subject.info.rglob("*") if path.is_file() and path.stat().st_size]
    found = [
        path.name
        for path in files
        if path.is_relative_to(subject.info / "licenses")
        or any(fnmatch(path.name, name) for name in LICENCE_NAMES)
    ]
    if not found:
        raise CheckFailed("The wheel holds no licence. Name upstream's file in the recipe's license_files.")
    return ", ".join(sorted(set(found)))


def bundled(subject: UnpackedWheel) -> str:
    names = {path.name for path in subject.tree.rglob("*.so*")} | {
        each.soname or "" for each in subject.binaries
    }
    theirs = sorted(
        name for name in names if any(fnmatch(name, p) for p in _WITH_TORCH + _LIBRARIES["driver"])
    )
    if theirs:
        raise CheckFailed(f"It bundles {', '.join(theirs)}, which must come from torch or the driver.")
    return "no library of torch's, NVIDIA's or AMD's"


def require_named_requirements(subject: UnpackedWheel) -> None:
    """An installer fetches whatever an address names, be it a file of the builder's or of the user's."""
    declared = {str(Requirement(line)) for line in subject.release.requires} if subject.release else set()
    for requirement in subject.all_requirements:
        if requirement.url and str(requirement) not in declared:
            raise CheckFailed(
                f"It requires {requirement.name} from an address that its recipe does not give. "
                f"Name {requirement.name} in the recipe's `requires`, which replaces upstream's line."
            )


def search_paths(subject: UnpackedWheel) -> str:
    for binary in subject.binaries:
        if fixed := [entry for entry in binary.search_path if not contents.is_relocatable(entry)]:
            raise CheckFailed(f"{subject.path_of(binary)} has {':'.join(fixed)!r} in its RPATH.")
    return "no build path"


def platform(subject: UnpackedWheel) -> str:
    from auditwheel.error import AuditwheelError
    from auditwheel.wheel_abi import analyze_wheel_abi

    provided = frozenset([*_WITH_TORCH, *(subject.release.system_libraries if subject.release else ())])
    try:
        audit = analyze_wheel_abi(
            None, None, subject.wheel, provided, disable_isa_ext_check=False, allow_graft=False
        )
    except AuditwheelError as error:
        raise CheckFailed(
            f"auditwheel finds no {subject.name.platform} code in it: {error.message.splitlines()[0]}"
        ) from None
    found = manylinux_of(audit.overall_policy.name)
    if found and found[0] <= subject.name.glibc and found[1] == subject.name.machine:
        return f"auditwheel allows {audit.overall_policy.name}"
    outside = sorted(audit.external_refs[audit.policies.lowest.name].libs)
    symbols = sorted(max(names, key=_numbers) for names in audit.versioned_symbols.values() if names)
    cause = (
        f"it needs {', '.join(outside)}, which system_libraries does not declare"
        if outside
        else f"it needs {', '.join(symbols)}"
    )
    raise CheckFailed(
        f"auditwheel finds it to be {audit.overall_policy.name}, not {subject.name.platform}: {cause}."
    )


def _numbers(symbol_version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", symbol_version)]


def device_code(subject: UnpackedWheel, cuobjdump: Callable[[], Path]) -> dict[str, set[str]]:
    """The targets in each binary, by its path in the wheel: `sm90`, `sm90a`, `ptx90` or `gfx90a`."""
    found: dict[str, set[str]] = {}
    for binary in subject.binaries:
        path = subject.path_of(binary)
        try:
            codes = strict_device_code(binary)
        except DamagedLibrary as error:
            raise CheckFailed(f"{path} is damaged: {error}.") from None
        if binary.section(".hip_fatbin"):
            found[path] = {str(code) for code in codes if code.arch.kind == "rocm"}
        if binary.section(".nv_fatbin") or binary.section("__nv_relfatbin"):
            found[path] = found.get(path, set()) | _nvidia_targets(binary.path, cuobjdump())
    return found


def _nvidia_targets(binary: Path, cuobjdump: Path) -> set[str]:
    """By NVIDIA's own tool, which knows the suffixes of every CUDA release."""
    command: process.Command = [cuobjdump, "--list-elf", "--list-ptx", "--all-fatbin", binary]
    listing = process.run(command, env=process.clean_environment(), timeout=_LISTING_LIMIT).output
    targets = re.findall(r"^(ELF|PTX) file .*\.sm_(\d+[af]?)\.(?:cubin|ptx)$", listing, re.MULTILINE)
    return {("sm" if kind == "ELF" else "ptx") + target for kind, target in targets}


def architectures(subject: UnpackedWheel, found: dict[str, set[str]]) -> str:
    tagged = " and ".join(map(str, subject.name.tag.archs))
    if subject.release and not subject.release.device_code:
        if found:
            raise CheckFailed(f"The recipe says device_code = false, but {next(iter(found))} has some.")
        return "no device code, as the recipe says"
    if not found:
        raise CheckFailed(f"It holds no GPU code at all, though its tag says {tagged}.")
    for binary, targets in found.items():
        if any(target.startswith("ptx") for target in targets):
            raise CheckFailed(f"{binary} holds PTX, and a wheel is to hold machine code only.")
        if set(map(Arch.parse, targets)) != set(subject.name.tag.archs):
            held = " and ".join(sorted(targets)) or "no GPU"
            raise CheckFailed(f"{binary} holds code for {held}, but the tag says {tagged}.")
    return f"{tagged}, and no PTX"


def coverage(companion: UnpackedWheel, found: dict[str, set[str]]) -> str:
    """Upstream built it for many GPUs. Those of the tag must be among them."""
    for binary, targets in found.items():
        built = [Code.parse(target) for target in targets if not target.startswith("ptx")]
        for arch in companion.name.tag.archs:
            if not any(code.runs_on(arch) for code in built):
                raise CheckFailed(f"{binary} holds no code for {arch}.")
    held = ", ".join(sorted({target for targets in found.values() for target in targets}))
    return f"upstream's own binaries, for {held}" if held else "no device code"
