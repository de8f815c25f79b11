"""Debian's packages, downloaded and unpacked without root, for the programs that conda-forge lacks.

apt does the downloading, so the machine's own mirror, proxy and signing keys apply.
"""

import os
import platform
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from farm.system import process

# libpulse, which Chromium needs, looks for a part of itself under an absolute path.
_LIBRARY_FOLDERS = ("lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu/pulseaudio")


def is_debian_12() -> bool:
    release = platform.freedesktop_os_release()
    return (release["ID"], release.get("VERSION_ID")) == ("debian", "12")


def unpack(packages: Sequence[str], folder: Path) -> None:
    """Put these packages and all that they depend on in `folder/root`.

    `folder/lib` gets links to their shared libraries, for LD_LIBRARY_PATH.
    """
    root = folder / "root"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        files = _download(packages, Path(scratch))
        (libc,) = [file for file in files if file.name.startswith("libc6_")]
        for file in files:
            if file != libc:
                _extract(file, root)
        # The C library stays out of `lib`, because it must be of the same build as the machine's loader.
        _link_libraries(root, folder / "lib")
        _extract(libc, root)
    _keep_links_inside(root)


def _download(packages: Sequence[str], scratch: Path) -> list[Path]:
    for name in ("lists", "archives"):
        (scratch / name / "partial").mkdir(parents=True)
    (scratch / "status").touch()
    # The machine's hooks expect root. In Docker's images, one of them empties the machine's own apt cache.
    (scratch / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt = [
        "apt-get",
        "--quiet",
        f"--config-file={scratch}/apt.conf",
        f"--option=Dir::State::lists={scratch}/lists",
        f"--option=Dir::Cache={scratch}",
        # With nothing installed as far as apt knows, the result is the same on every machine.
        f"--option=Dir::State::status={scratch}/status",
        "--option=Debug::NoLocking=true",
        "--option=Acquire::Languages=none",
        "--option=Acquire::Retries=3",
    ]
    # One unreachable source fails the update, though the others may have every package.
    subprocess.run([*apt, "update"], check=False)
    install = [*apt, "install", "--download-only", "--no-install-recommends", "--yes", *packages]
    process.output_of(install, doing=f"download {', '.join(packages)} from Debian")
    return sorted(scratch.glob("archives/*.deb"))


def _extract(file: Path, root: Path) -> None:
    subprocess.run(["dpkg-deb", "--extract", file, root], check=True)


def _link_libraries(root: Path, links: Path) -> None:
    links.mkdir()
    libraries = {path.name: path for name in _LIBRARY_FOLDERS for path in (root / name).glob("*.so*")}
    for name, path in libraries.items():
        (links / name).symlink_to(path)


def _keep_links_inside(root: Path) -> None:
    """A package's absolute link means its own file, and not one of the machine's."""
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        target = link.readlink()
        if target.is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))
