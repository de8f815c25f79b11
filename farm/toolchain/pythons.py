"""conda-forge's Pythons, and virtual environments of them that uv fills."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm.combos import Minor
from farm.fetch import conda, network
from farm.system import process
from farm.system.processors import AARCH64, Processor
from farm.toolchain import uv_errors
from farm.toolchain.bytecode import compile_natively, compile_standard_library
from farm.toolchain.emulation import GLIBC, Emulator

# These wheels hold a program, and no code that a build script or an extension loads.
_NATIVE_TOOLS = ("cmake", "ninja", "patchelf")


def python_specs(python: Minor) -> list[str]:
    """What conda-forge calls this Python."""
    if python.free_threaded:
        # By its build, since the package `python-freethreading` lags behind the releases of Python.
        return [f"python {python.regular}.* *_cp{python.major}{python.minor}t"]
    return [f"python={python}"]


def native_prefix(python: Minor) -> Path:
    return conda.prefix(python_specs(python), then=compile_standard_library)


def emulated_prefix(python: Minor) -> Path:
    def add_bytecode(prefix: Path) -> None:
        compile_natively(native_prefix(python), prefix / "lib" / f"python{python}")

    # torch takes libstdc++ from the system, which has none for an emulated processor.
    return conda.prefix([*python_specs(python), "libstdcxx"], processor=AARCH64, then=add_bytecode)


def make_environment(
    folder: Path,
    python: Minor,
    requirements: list[str],
    index: str | None = None,
    wheels: Sequence[Path] = (),
) -> None:
    """`wheels` are offered beside those of the indexes. Each is alone in its folder."""
    _make_empty(folder, python)
    _install(folder, python, requirements, _sources(index, wheels))


def make_emulated_environment(
    folder: Path,
    python: Minor,
    requirements: list[str],
    index: str | None,
    emulator: Emulator,
    wheels: Sequence[Path] = (),
) -> None:
    """The native Python installs and compiles the Arm packages. Then the emulator takes over."""
    _make_empty(folder, python)
    _install(folder, python, requirements, [*_sources(index, wheels), *_wheels_for(AARCH64)])
    # An emulated Python cannot start an Arm program, and a native one is faster anyway.
    tools = [line for line in requirements if canonicalize_name(Requirement(line).name) in _NATIVE_TOOLS]
    _install(folder, python, tools, ["--reinstall", "--no-deps"])
    compile_natively(native_prefix(python), folder / "lib")
    emulator.take_over(folder, emulated_prefix(python) / "bin" / f"python{python}")


def unpack_wheels(requirements: list[str], processor: Processor, folder: Path) -> None:
    """Install into a plain folder. The wheels must not depend on a version of Python."""
    options = ["--python", sys.executable, "--target", str(folder), "--no-build", *_wheels_for(processor)]
    doing = f"install {' '.join(requirements)} for {processor.name}"
    _uv(["pip", "install", *options, "--", *requirements], folder.parent, doing)


def resolve(requirements: list[str], left_out: list[str], python: Minor, processor: Processor) -> None:
    """Choose wheels for these, and install nothing. The projects in `left_out` count as met."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "wanted.txt").write_text("\n".join(requirements))
        # A requirement whose marker never holds takes the place of every line for that project.
        (folder / "left-out.txt").write_text("\n".join(f"{each}; os_name == 'none'" for each in left_out))
        command = ["pip", "compile", "wanted.txt", "--overrides", "left-out.txt", "--no-build", "--quiet"]
        target = [
            "--python",
            sys.executable,
            "--python-version",
            str(python.regular),
            *_wheels_for(processor),
        ]
        _uv([*command, *target], folder, f"install {' '.join(requirements)} for Python {python}")


def _sources(index: str | None, wheels: Sequence[Path]) -> list[str]:
    options = ["--index", index] if index else []
    for wheel in wheels:
        # Not by its path: uv would then fetch whatever addresses the wheel's own requirements name.
        options += ["--find-links", str(wheel.parent)]
    return options


def _wheels_for(processor: Processor) -> list[str]:
    return ["--python-platform", f"{processor.name}-manylinux_{GLIBC.major}_{GLIBC.minor}"]


def _make_empty(folder: Path, python: Minor) -> None:
    base = native_prefix(python) / "bin" / "python"
    _uv(["venv", "--no-project", "--python", base, folder], folder.parent, "make an environment")


def _install(folder: Path, python: Minor, requirements: list[str], options: list[str]) -> None:
    if not requirements:
        return
    # Wheels only: building a requirement would run its code outside the sandbox.
    command: process.Command = ["pip", "install", "--python", folder / "bin" / "python", "--no-build"]
    doing = f"install {' '.join(requirements)} for Python {python}"
    _uv([*command, *options, "--", *requirements], folder, doing)


def _uv(arguments: process.Command, cwd: Path, doing: str) -> None:
    command: process.Command = [process.own_program("uv"), *arguments]
    finished = process.run(command, cwd=cwd, env=network.download_environment())
    if finished.status != 0:
        raise uv_errors.error_for(doing, finished.output)
