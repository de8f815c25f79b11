"""CUDA before 12, which conda-forge lacks, put together from NVIDIA's archives or from Debian's packages."""

import os
import re
import shutil
import tomllib
from pathlib import Path
from urllib.parse import quote

from farm.combos import Minor
from farm.errors import FarmError
from farm.fetch import archive, download
from farm.system import process, processors
from farm.system.folders import cache_root, made_once

ARCHIVES = tomllib.loads(Path(__file__).with_name("archives.toml").read_text(encoding="utf-8"))
# nvcc reads its own folders from this file. Debian's version names absolute paths.
_PROFILE = """\
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
LD_LIBRARY_PATH += $(TOP)/lib:
PATH += $(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib/stubs" "-L$(TOP)/lib"
"""


def toolkit(version: Minor) -> Path:
    # The checksums are those of the x86-64 files. PyTorch has no Arm build for such a CUDA either.
    if processors.native() != processors.X86_64:
        raise FarmError(f"CUDA {version} can be downloaded only for x86-64. Set CUDA_HOME to a toolkit.")
    if not (sources := ARCHIVES["cuda"].get(str(version))):
        known = ", ".join(ARCHIVES["cuda"])
        raise FarmError(
            f"There is no managed toolchain for CUDA {version}. Before 12, there is one only for {known}. "
            "Use --toolchain host."
        )

    def assemble(folder: Path) -> None:
        try:
            _from_nvidia(sources["nvidia"], folder)
        except download.Unreachable as error:
            if not (mirror := _debian_mirror()):
                raise FarmError(
                    f"{error}\nOr set WHEELFARM_DEBIAN_MIRROR, to use Debian's packages."
                ) from None
            _from_debian(sources["debian"], mirror, folder)
        (folder / "lib64").symlink_to("lib")

    return made_once(cache_root() / "toolchains" / f"cuda-{version}", assemble)


def _from_nvidia(components: dict[str, list[str]], folder: Path) -> None:
    site = (os.environ.get("WHEELFARM_NVIDIA_MIRROR") or ARCHIVES["nvidia"]).rstrip("/")
    files = [
        download.from_url(f"{site}/{name}/linux-x86_64/{name}-linux-x86_64-{version}-archive.tar.xz", sha256)
        for name, (version, sha256) in components.items()
    ]
    for name, file in zip(components, files, strict=True):
        archive.unpack(file, folder / "part", name)
        _merge(folder / "part", folder)
        shutil.rmtree(folder / "part")
        file.unlink(missing_ok=True)


def _debian_mirror() -> str | None:
    """The one that this machine's apt uses, unless another is set."""
    if chosen := os.environ.get("WHEELFARM_DEBIAN_MIRROR"):
        return chosen.rstrip("/")
    listing = process.run(
        ["apt-get", "update", "--print-uris"]
    ).output  # it changes nothing, and needs no root
    found = re.search(r"'(https?://\S+/debian)/dists/", listing)
    return found[1] if found else None


def _from_debian(packages: dict[str, str], mirror: str, folder: Path) -> None:
    for path, sha256 in packages.items():
        file = download.from_url(f"{mirror}/{quote(path)}", sha256)
        process.output_of(["dpkg-deb", "--extract", file, folder / "part"], doing=f"unpack {Path(path).name}")
        file.unlink(missing_ok=True)
    usr = folder / "part" / "usr"
    for in_debian, in_toolkit in {
        "bin": "bin",
        "lib/nvidia-cuda-toolkit/bin": "bin",  # the real nvcc, in place of the script above
        "lib/nvidia-cuda-toolkit/libdevice": "nvvm/libdevice",
        "include": "include",
        "lib/x86_64-linux-gnu": "lib",
    }.items():
        _merge(usr / in_debian, folder / in_toolkit)
    shutil.rmtree(folder / "part")
    for name in ("gcc", "g++", "nvcc.profile"):  # Debian's way of choosing a host compiler
        (folder / "bin" / name).unlink(missing_ok=True)
    (folder / "bin" / "nvcc.profile").write_text(_PROFILE)


def _merge(part: Path, folder: Path) -> None:
    """Move the files over, less the static math libraries, which take gigabytes and are never linked."""
    for path in list(part.rglob("*")):
        is_big_static = path.suffix == ".a" and not re.match("libcu(dart|dadevrt|libos)", path.name)
        if (path.is_symlink() or path.is_file()) and not is_big_static:
            target = folder / path.relative_to(part)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
