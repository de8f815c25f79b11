"""Cached virtual environments that hold one exact torch."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from farm.combos import Minor, TorchBuild
from farm.errors import FarmError
from farm.fetch import conda, network
from farm.fetch.bubblewrap import find_sandbox
from farm.hashing import digest
from farm.system import boundary, process
from farm.system.folders import cache_root, made_once
from farm.system.probe import Interpreter, probe
from farm.toolchain.bytecode import compile_standard_library, copy_to_cache_prefix

# Older torch imports pkg_resources, which later setuptools lacks.
BUILD_TOOLS = ("setuptools>=70,<80", "wheel", "packaging")
# Every build imports these, so their bytecode is worth keeping.
_USED_BY_BUILDS = ("torch.utils.cpp_extension", "setuptools.build_meta", "setuptools.command.bdist_wheel")


@dataclass(frozen=True)
class PythonEnvironment:
    python: Path
    facts: Interpreter
    variables: dict[str, str]
    """What this Python needs in order to run."""

    @property
    def folders(self) -> list[Path]:
        """What the sandbox must show of it."""
        facts = self.facts
        folders = [facts.prefix, facts.base_prefix, *facts.search_path]
        if facts.site:
            folders.append(facts.site)
        library_path = self.variables.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        return [*folders, *(Path(folder) for folder in library_path if folder.startswith("/"))]


def torch_environment(
    torch: TorchBuild, python: Minor, requirements: Iterable[str] = ()
) -> PythonEnvironment:
    """uv links every environment's files to one copy, so that a second one costs seconds and no disk."""
    wanted = _with_torch(torch, requirements)

    def install(folder: Path) -> None:
        _install(folder, python, wanted, _index_of(torch))
        facts = _first_run(folder, python, _bytecode_source(torch, python))
        # A mirror or an extra index may hold another build under the same version.
        if facts.machine.runtime != torch.runtime or not facts.machine.has_release_torch:
            raise FarmError(
                f"The index gave torch {facts.machine.torch} (CUDA {facts.machine.torch_cuda}) for "
                f"{torch.requirement}, not PyTorch's build for {torch.runtime.title}. "
                "Check your index settings."
            )
        (folder / "facts.json").write_text(facts.model_dump_json())

    folder = made_once(_folder_for(torch, python, wanted), install)
    facts = Interpreter.model_validate_json((folder / "facts.json").read_text())
    facts = _with_known_folders(facts, folder, python)
    return PythonEnvironment(folder / "bin" / "python", facts, process.clean_environment(folder / "bin"))


def _with_torch(torch: TorchBuild, requirements: Iterable[str]) -> list[str]:
    # Without numpy torch warns on import, and its older releases need numpy 1.
    numpy = "numpy<2" if torch.torch < Minor(2, 3) else "numpy"
    return sorted({torch.requirement, numpy, *requirements})


def _folder_for(torch: TorchBuild, python: Minor, wanted: list[str]) -> Path:
    # An environment records its own path, so a cache that has moved makes new ones.
    key = digest([wanted, python, cache_root()])[:12]
    return cache_root() / "toolchains" / f"torch{torch.torch}-{torch.runtime}-py{python}-{key}"


def _bytecode_source(torch: TorchBuild, python: Minor) -> Path | None:
    """An environment that has already compiled this torch.

    It must hold no package that a recipe chose, since that could have written any code as torch's bytecode.
    """
    for requirements in (BUILD_TOOLS, ()):
        folder = _folder_for(torch, python, _with_torch(torch, requirements))
        if (folder / "facts.json").exists():  # It is written last.
            return folder
    return None


def _index_of(torch: TorchBuild) -> str | None:
    """None for the build that the default index has."""
    mirror = os.environ.get("WHEELFARM_TORCH_INDEX", "").rstrip("/")
    return f"{mirror}/{torch.runtime}" if mirror and torch.index else torch.index


def _with_known_folders(facts: Interpreter, folder: Path, python: Minor) -> Interpreter:
    """These folders are mounted into the sandbox, so the environment's own word on them does not count.

    It gave that word after its packages had run: a `.pth` file can put any folder on the search path.
    """
    base = _base_prefix(python)
    known = {
        "prefix": folder,
        "base_prefix": base,
        "include": base / "include" / f"python{python}",
        "site": folder / "lib" / f"python{python}" / "site-packages",
        "search_path": (),
    }
    return facts.model_copy(update=known)


def _base_prefix(python: Minor) -> Path:
    return conda.prefix([f"python={python}"], then=compile_standard_library)


def _first_run(folder: Path, python: Minor, bytecode_source: Path | None) -> Interpreter:
    """A recipe chose these packages, so they run in the sandbox, where they cannot save their bytecode.

    It is collected here, since compiling torch anew would cost each build a quarter of a minute.
    """
    box = find_sandbox().showing([folder, _base_prefix(python)])
    with boundary.scratch_folder(folder) as bytecode:
        # With PYTHONPYCACHEPREFIX, Python does not look for the standard library's bytecode in its place.
        copy_to_cache_prefix(_base_prefix(python), _base_prefix(python), bytecode)
        if bytecode_source:
            copy_to_cache_prefix(bytecode_source, folder, bytecode)
        env = process.clean_environment() | {"PYTHONPYCACHEPREFIX": str(bytecode)}
        facts = probe(
            folder / "bin" / "python",
            env,
            lambda command, cwd: box.around(command, cwd, [cwd, bytecode]),
            _USED_BY_BUILDS,
        )
        for member in boundary.walk(bytecode):
            # Python keeps the bytecode of /a/b.py as PYTHONPYCACHEPREFIX/a/b.cpython-312.pyc.
            package = Path("/", member.name.parent)
            is_bytecode = member.name.suffix == ".pyc" and member.link is None and member.path.is_file()
            is_own = package.is_relative_to(folder) and boundary.real_path(package) == package
            if is_bytecode and is_own and package.is_dir():
                (package / "__pycache__").mkdir(exist_ok=True)
                member.path.replace(package / "__pycache__" / member.name.name)
    return facts.model_copy(update={"failures": {}})


def plain_environment(version: tuple[int, int], requirements: list[str]) -> Path:
    """The Python of an environment that has only these."""
    python = Minor(*version)
    folder = cache_root() / "toolchains" / f"py{python}-{digest([requirements, cache_root()])[:12]}"
    return made_once(folder, lambda folder: _install(folder, python, requirements)) / "bin" / "python"


def _install(folder: Path, python: Minor, requirements: list[str], index: str | None = None) -> None:
    base = _base_prefix(python) / "bin" / "python"
    uv, env = process.own_program("uv"), network.download_environment()
    process.output_of(
        [uv, "venv", "--no-project", "--python", base, folder],
        doing="make an environment",
        cwd=folder.parent,
        env=env,
    )
    # Wheels only: building a requirement would run its code outside the sandbox.
    options = ["--no-build", *(["--index", index] if index else [])]
    process.output_of(
        [uv, "pip", "install", "--python", folder / "bin" / "python", *options, "--", *requirements],
        doing=f"install {' '.join(requirements)} for Python {python}",
        cwd=folder,
        env=env,
    )
