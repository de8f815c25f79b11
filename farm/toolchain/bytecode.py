"""Bytecode for the managed Pythons. They run in a read-only sandbox, so they cannot save it themselves."""

import shutil
from pathlib import Path

from farm.system import process
from farm.system.folders import cache_root

_COMPILE_STANDARD_LIBRARY = (
    "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
)


def compile_standard_library(prefix: Path) -> None:
    """conda's own bytecode is out of date once it is unpacked, since that changes the sources' times.

    Without this, each build script and each import by the gate would spend a second compiling it anew.
    A failure is passed over, because it only costs that time.
    """
    command: process.Command = [prefix / "bin" / "python", "-I", "-c", _COMPILE_STANDARD_LIBRARY]
    process.run(command, cwd=prefix, env=process.clean_environment())


def copy_to_cache_prefix(source: Path, destination: Path, cache_prefix: Path) -> None:
    """Offer the bytecode under `source` to a Python that imports the same files from under `destination`.

    `cache_prefix` is that Python's PYTHONPYCACHEPREFIX. It uses only what fits a file's size and time.
    """
    for file in source.glob("lib/**/__pycache__/*.pyc"):
        package = destination / file.parents[1].relative_to(source)
        # Python keeps the bytecode of /a/b.py as PYTHONPYCACHEPREFIX/a/b.cpython-312.pyc.
        folder = cache_prefix / package.relative_to("/")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.name)


def compile_natively(native_prefix: Path, folder: Path) -> None:
    """Compile the files of an emulated Python with the native Python of the same version."""
    script, pool = Path(__file__).with_name("bytecode_script.py"), cache_root() / "toolchains" / "bytecode"
    command: process.Command = [native_prefix / "bin" / "python", "-I", "-W", "ignore", script, pool, folder]
    process.output_of(command, doing="compile bytecode", env=process.clean_environment())
