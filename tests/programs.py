"""The programs that tests run besides wheelfarm's own. Each is fetched once, without root, into its cache."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

from farm.fetch import conda
from farm.hashing import digest, file_digest
from farm.system.folders import cache_root, made_once
from tests import debian


def nginx() -> Path:
    return conda.prefix(["nginx"]) / "sbin" / "nginx"


def openssl() -> Path:
    return conda.prefix(["openssl=3"]) / "bin" / "openssl"


def chromium() -> Path:
    """conda-forge has no Chromium, and Playwright needs its own patches in Firefox."""
    if not debian.is_debian_12():
        installed = shutil.which("chromium") or shutil.which("chromium-browser")
        if not installed:
            pytest.skip("Chromium is fetched only on Debian 12. Elsewhere, root must install it.")
        return Path(installed)

    def install(folder: Path) -> None:
        debian.unpack(["chromium-headless-shell", "fonts-dejavu-core"], folder)
        root = folder / "root"
        # A machine without a desktop has no fonts, and Chromium cannot lay out text without one.
        fonts = folder / "fonts.conf"
        fonts.write_text(
            '<fontconfig><dir prefix="relative">root/usr/share/fonts</dir>'
            '<cachedir prefix="xdg">fontconfig</cachedir></fontconfig>'
        )
        variables = {"LD_LIBRARY_PATH": folder / "lib", "FONTCONFIG_FILE": fonts}
        command = [root / "usr/lib/chromium/chromium-headless-shell"]
        _write_launcher(folder / "bin" / "chromium", variables, command)

    return made_once(_folder_for("chromium"), install) / "bin" / "chromium"


def rocm() -> Path:
    """Debian's ROCm 5.2, as a folder that ROCM_HOME can name."""
    if not debian.is_debian_12():
        pytest.skip("This needs Debian 12's hipcc, which is fetched only on Debian 12.")

    def install(folder: Path) -> None:
        debian.unpack(["hipcc", "libamdhip64-dev", "rocm-device-libs"], folder)
        root = folder / "root"
        usr, libraries = root / "usr", root / "usr/lib/x86_64-linux-gnu"
        # HIP's headers alone: hipcc searches this folder first, and the C library's must follow those of C++.
        (folder / "include").mkdir()
        (folder / "include/hip").symlink_to(usr / "include/hip")
        # Debian's scripts and clang look under /usr unless they are told otherwise.
        variables = {
            "PATH": f"{usr}/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": folder / "lib",
            "PERL5LIB": usr / "share/perl5",
            "ROCM_PATH": usr,
            "HIP_PATH": folder,
            "HIP_CLANG_PATH": usr / "bin",
            "HIP_LIB_PATH": libraries,
            "DEVICE_LIB_PATH": libraries / "amdgcn/bitcode",
        }
        _write_launcher(folder / "bin" / "hipcc", variables, [usr / "bin/hipcc", f"--sysroot={root}"])
        _write_launcher(folder / "bin" / "hipconfig", variables, [usr / "bin/hipconfig"])

    return made_once(_folder_for("rocm"), install)


def systemd_analyze() -> Path:
    folder = _from_debian("systemd")
    root, launcher = folder / "root", folder / "bin" / "systemd-analyze"
    variables = {
        "LD_LIBRARY_PATH": f"{root}/usr/lib/x86_64-linux-gnu/systemd:{folder}/lib",
        "SYSTEMD_UNIT_PATH": root / "lib/systemd/system",  # the targets that a unit names
    }
    _write_launcher(launcher, variables, [root / "usr/bin/systemd-analyze"])
    return launcher


def _from_debian(package: str) -> Path:
    if not debian.is_debian_12():
        pytest.skip(f"This needs Debian 12's {package}, which is fetched only on Debian 12.")
    return made_once(_folder_for(package), lambda folder: debian.unpack([package], folder))


def _folder_for(name: str) -> Path:
    """A change to the code that fills the folder gives a new folder."""
    code = [file_digest(Path(__file__)), file_digest(Path(debian.__file__))]
    return cache_root() / "toolchains" / f"debian-{name}-{digest(code)[:12]}"


def _write_launcher(script: Path, variables: Mapping[str, object], command: Sequence[object]) -> None:
    settings = [f"{name}={value}" for name, value in variables.items()]
    words = shlex.join(["env", *settings, *map(str, command)])
    script.parent.mkdir(exist_ok=True)
    script.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    script.chmod(0o755)
