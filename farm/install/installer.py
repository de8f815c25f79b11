"""Hand chosen wheels to pip or uv, so that nothing is compiled and torch stays as it is."""

import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from farm.combos import Machine, Minor
from farm.doctor.extensions import TORCH_AND_ITS_PARTS
from farm.doctor.versions import is_met, name_of, parse_version
from farm.errors import Refused
from farm.fetch import network
from farm.install.index import Candidate, Index
from farm.install.resolver import WheelSet
from farm.system import process

HEADING = "# Chosen by wheelfarm for"
_NO_COMPILE = ("--only-binary", ":all:")
# uv's way to leave a dependency out. It would otherwise miss a torch in the system's site-packages.
_WITHOUT_TORCH = "torch; sys_platform == 'never'"


@dataclass(frozen=True)
class Installer:
    python: Path
    uses_uv: bool

    def install(self, choice: WheelSet, machine: Machine, fetch: Callable[[Candidate, Path], None]) -> None:
        """Every wheel is at hand and checked before anything changes. The installer never sees a token."""
        unmet = _from_wheels([each for each in choice.others if each.extras or not is_met(each, machine)])
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            for offer in choice.wheels.values():
                fetch(offer, scratch / offer.filename)
            if unmet:
                self._add_dependencies(unmet, machine, scratch)
            pins = _write(scratch / "wheels.txt", map(_hashed, choice.wheels.values()))
            # Reinstalled even at the same version: that may be a corrected revision, or a damaged copy.
            exact = ["--no-index", "--find-links", name, "--no-deps", "--require-hashes", "--force-reinstall"]
            self._run([*exact, "-r", pins], scratch, "install the wheels")

    def _add_dependencies(self, unmet: list[Requirement], machine: Machine, scratch: Path) -> None:
        held = [
            f"{name}==={version}"
            for name, version in machine.packages.items()
            if TORCH_AND_ITS_PARTS.match(name)
        ]
        options = ["-c", _write(scratch / "held.txt", held)]
        if self.uses_uv:
            options += ["--overrides", _write(scratch / "overrides.txt", [_WITHOUT_TORCH])]
        elif "torch" not in machine.packages:  # pip cannot see this torch, and would bring another
            options.append("--no-deps")
        wanted = list(map(str, unmet))
        self._run(
            [*options, "--", *wanted],
            scratch,
            f"install {', '.join(wanted)} without a compile or a change to torch",
        )

    def _run(self, options: list[str], scratch: Path, doing: str) -> None:
        command: process.Command = [
            self.python,
            "-m",
            "pip",
            "--disable-pip-version-check",
            "--no-input",
            "install",
        ]
        env = dict(os.environ)
        if self.uses_uv:
            command = [process.own_program("uv"), "pip", "install", "--python", self.python]
            env = network.download_environment() | env
        process.output_of([*command, *_NO_COMPILE, *options], doing=doing, cwd=scratch, env=env)


def pip_command(choice: WheelSet, machine: Machine, index: Index, pip_install: str) -> str:
    """With torch pinned, pip stops at a conflict where it would otherwise replace torch."""
    torch = parse_version(machine.packages.get("torch") or machine.torch or "")
    pins = [*(offer.pin for offer in choice.wheels.values()), *([f"torch=={torch.public}"] if torch else [])]
    source = f"--extra-index-url {index.word('/simple/')}"
    return " ".join([pip_install, source, shlex.join(_NO_COMPILE), *(f"'{pin}'" for pin in pins)])


def requirements_file(choice: WheelSet, machine: Machine, index: Index) -> str:
    lines = [
        f"{HEADING} {machine}.",
        "# It leaves torch out. Where that torch is installed, run: pip install --no-deps -r FILE",
        f"--extra-index-url {index.address('/simple/')}",
        " ".join(_NO_COMPILE),
        *map(_hashed, choice.wheels.values()),
    ]
    return "\n".join(lines) + "\n" + (_locked(choice, machine) if choice.others else "")


def _locked(choice: WheelSet, machine: Machine) -> str:
    """With one hash in a file, every line needs one. Dependencies keep their installed versions."""
    wanted = _from_wheels(list(choice.others))
    kept = [f"{name_of(each)}=={machine.packages[name_of(each)]}" for each in wanted if is_met(each, machine)]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        command: process.Command = [
            *(
                process.own_program("uv"),
                "pip",
                "compile",
                "--generate-hashes",
                "--no-header",
                "--no-annotate",
            ),
            *(*_NO_COMPILE, "--python", sys.executable, "--python-version", str(Minor.of(machine.python))),
            *("--python-platform", f"{machine.machine}-unknown-linux-gnu"),
            *("--overrides", _write(scratch / "overrides.txt", [_WITHOUT_TORCH])),
            *("-o", "locked.txt", _write(scratch / "wanted.in", [*map(str, wanted), *kept])),
        ]
        doing = f"find the hashes of {', '.join(map(str, wanted))}"
        process.output_of(command, doing=doing, cwd=scratch, env=network.download_environment())
        return (scratch / "locked.txt").read_text(encoding="utf-8")


def _from_wheels(requirements: list[Requirement]) -> list[Requirement]:
    """An address escapes `--only-binary`."""
    if source := next((each for each in requirements if each.url and ".whl" not in each.url), None):
        raise Refused(
            f"The wheels require {source}, which would be built from source. Install it yourself first."
        )
    return requirements


def _hashed(offer: Candidate) -> str:
    return f"{offer.pin} --hash=sha256:{offer.sha256}"


def _write(file: Path, lines: Iterable[str]) -> str:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return file.name
