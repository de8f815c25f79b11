"""Turn the wheel that upstream's script made into the one that was planned."""

import csv
import os
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import NormalizedName, canonicalize_name

from farm.binaries.elf import SharedLibrary
from farm.catalog import Build
from farm.combos import WheelName
from farm.errors import SourceError
from farm.gate import contents
from farm.system import boundary, process

LICENCE_NAMES = ("LICEN[CS]E*", "COPYING*", "Licen[cs]e*", "licen[cs]e*")
_MAX_LICENCE_BYTES = 16 * 1024**2
_EPOCH = (1980, 1, 1, 0, 0, 0)


def finish(raw: Path, build: Build, source: Path, folder: Path, companions: Sequence[Path] = ()) -> Path:
    """Write the tagged wheel into `folder`."""
    tree = folder / "tree"
    contents.unpack(raw, tree)
    info = contents.dist_info(tree)
    _add_licences(build, source, info)
    for companion in companions:
        _borrow_licences(companion, info)
    for binary in contents.binaries(tree):
        _set_search_path(binary, tree, build)
    return retag(tree, build.wheel, build, folder)


def retag(tree: Path, name: WheelName, build: Build, folder: Path) -> Path:
    info = contents.dist_info(tree)
    if (data := info.with_suffix(".data")).exists():
        data.rename(tree / f"{name.stem}.data")
    info = info.rename(tree / f"{name.stem}.dist-info")
    _write_metadata(name, build, info)
    _write_tags(name, info)
    return pack(tree, folder / str(name))


def _borrow_licences(companion: Path, info: Path) -> None:
    """A part that upstream ships without its licence comes under that of the whole."""
    with ZipFile(companion) as archive:
        for member in map(PurePosixPath, archive.namelist()):
            if member.parts[0].endswith(".dist-info") and any(map(member.match, LICENCE_NAMES)):
                (info / "licenses").mkdir(exist_ok=True)
                if not (target := info / "licenses" / member.name).exists():
                    target.write_bytes(archive.read(str(member)))


def _add_licences(build: Build, source: Path, info: Path) -> None:
    """An extension in a subfolder comes under the licence at the root."""
    named = [source / name for name in build.release.license_files]
    if missing := [file for file in named if not file.is_file()]:
        raise SourceError(
            f"license_files names {missing[0].relative_to(source)}, which the source does not have."
        )
    project = source / build.release.source.subdir
    folders = [folder for folder in (project, *project.parents) if folder.is_relative_to(source)]
    found = [
        file for folder in folders for name in LICENCE_NAMES for file in folder.glob(name) if file.is_file()
    ]
    for file in (*named, *found):
        # The build script has run, and could have left a link.
        text = boundary.read_file(file, source, _MAX_LICENCE_BYTES)
        target = info / "licenses" / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(text)


def _write_metadata(name: WheelName, build: Build, info: Path) -> None:
    metadata = contents.read_headers(info / "METADATA")
    ours = [f"torch=={build.combination.torch}.*"]
    if name == build.wheel:
        ours += [*_runtime_package(build), *build.release.requires, *(each.pin for each in build.companions)]
    replaced, family = (
        set(map(_project, ours)),
        {each.name: each for each in (build.wheel, *build.companions)},
    )
    upstream = [line for line in metadata.get_all("Requires-Dist", []) if _project(line) not in replaced]
    del metadata["Requires-Dist"]
    for line in (*ours, *upstream):
        marker, sibling = Requirement(line).marker, family.get(_project(line))
        # Or an installer could take a part with another tag, or with none.
        metadata["Requires-Dist"] = f"{sibling.pin}{f' ; {marker}' if marker else ''}" if sibling else line
    metadata.replace_header("Name", name.name)
    metadata.replace_header("Version", name.full_version)
    if "Summary" not in metadata:
        metadata["Summary"] = " ".join(build.recipe.summary.split())
    if "License" not in metadata and "License-Expression" not in metadata:
        metadata["License"] = " ".join(build.recipe.license.split())
    contents.write_headers(info / "METADATA", metadata)


def _project(requirement: str) -> NormalizedName:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement as error:
        raise SourceError(f"The wheel has a requirement that cannot be read: {error}") from None


def _write_tags(name: WheelName, info: Path) -> None:
    tags = contents.read_headers(info / "WHEEL")
    del tags["Tag"], tags["Build"]
    tags["Tag"] = name.compatibility
    if name.revision:
        tags["Build"] = str(name.revision)
    contents.write_headers(info / "WHEEL", tags)


def _runtime_package(build: Build) -> list[str]:
    torch = build.combination.torch_build
    return [torch.runtime_package] if torch and torch.runtime_package and not build.host else []


def _set_search_path(binary: SharedLibrary, tree: Path, build: Build) -> None:
    path = [entry for entry in binary.search_path if contents.is_relocatable(entry)]
    if _runtime_package(build) and any(name.startswith("libcudart.") for name in binary.needed):
        path.append(f"$ORIGIN/{os.path.relpath(tree / 'nvidia/cuda_runtime/lib', binary.path.parent)}")
    if path != binary.search_path:
        for change in (["--remove-rpath"], *([["--set-rpath", ":".join(path)]] if path else [])):
            command: process.Command = [process.own_program("patchelf"), *change, binary.path]
            process.output_of(command, doing=f"set the RPATH of {binary.path.name}")


def pack(tree: Path, wheel: Path) -> Path:
    """In a fixed order and without times, so that the same files give the same bytes."""
    info = next(tree.glob("*.dist-info"))
    files = [path for path in tree.rglob("*") if path.is_file() and path != info / "RECORD"]
    files.sort(key=lambda path: (path.is_relative_to(info), path))
    with (info / "RECORD").open("w", newline="", encoding="utf-8") as record:
        rows = [(path.relative_to(tree), *contents.record_fields(path)) for path in files]
        csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info.name}/RECORD", "", "")])
    with ZipFile(wheel, "w") as archive:
        for path in (*files, info / "RECORD"):
            member = ZipInfo(str(path.relative_to(tree)), _EPOCH)
            member.external_attr = (stat.S_IFREG | (0o755 if path.stat().st_mode & 0o100 else 0o644)) << 16
            member.compress_type, member.file_size = ZIP_DEFLATED, path.stat().st_size
            with path.open("rb") as content, archive.open(member, "w") as packed:
                shutil.copyfileobj(content, packed)
    return wheel
