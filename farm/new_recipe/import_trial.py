"""What happens when the Python code of a wheel is imported, before its binaries have been compiled."""

import re
from pathlib import Path

from pydantic import BaseModel, ValidationError

from farm.gate import trial
from farm.gate.unpacked import UnpackedWheel
from farm.system import boundary
from farm.system.folders import work_folder
from farm.system.sandbox import Sandbox
from farm.toolchain.environments import PythonEnvironment

_SCRIPT = Path(__file__).with_name("import_trial_script.py")
_SECONDS = 900
_MAX_REPORT_BYTES = 16 * 1024**2
# `find_packages` puts these into many a wheel, and no user imports them.
_NOT_THE_PRODUCT = re.compile(r"tests?|testing|benchmarks?|examples?|docs?|scripts?|tools|setup|conftest")
NEEDS_A_GPU = re.compile(
    r"NVIDIA driver|No CUDA GPUs|\b0 active drivers|libcuda\.so|CUDA (driver|is not available|unavailable)",
    re.IGNORECASE,
)
"""How torch, triton and their users say that the machine has none."""


class ImportOutcome(BaseModel):
    """Upstream's code could have written it."""

    imported: list[str] = []
    """The binaries that were imported as modules, by their paths in the wheel."""
    loaded: list[str] = []
    """Those that were loaded as libraries."""
    errors: dict[str, str] = {}
    """By package. An empty binary may be the cause."""
    missing: list[str] = []
    """The modules that the environment lacks."""


def packages_in(site: Path) -> list[str]:
    names = [file.parent.name for file in site.glob("*/__init__.py")]
    names += [file.stem for file in site.glob("*.py")]
    return sorted(name for name in names if name.isidentifier() and not _NOT_THE_PRODUCT.fullmatch(name))


def try_imports(
    wheel: UnpackedWheel, packages: list[str], environment: PythonEnvironment, sandbox: Sandbox
) -> ImportOutcome:
    if not packages:
        return ImportOutcome()
    with work_folder() as work:
        site, answer = trial.install([wheel], work / "site", environment), work / "answer" / "seen.json"
        answer.parent.mkdir()
        finished = sandbox.showing([_SCRIPT, *environment.folders]).run(
            [environment.python, _SCRIPT, site, answer, *packages],
            site,
            [site, answer.parent],
            env=environment.variables,
            timeout=_SECONDS,
        )
        try:
            return ImportOutcome.model_validate_json(
                boundary.read_file(answer, answer.parent, _MAX_REPORT_BYTES)
            )
        except (OSError, ValidationError):
            return ImportOutcome(errors=dict.fromkeys(packages, finished.tail(1) or "Python ends."))
