"""Where other people's code runs: no network, no home folder, no other processes, one folder to write in."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from farm import process
from farm.errors import BadInput, FarmError, Refused
from farm.toolchain import tools

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "sys")
_OF_ETC = ("alternatives", "ld.so.cache", "passwd", "group", "nsswitch.conf", "os-release")
# A machine's own toolchain may reach anywhere, as under a module system, so there only these are hidden.
_PRIVATE = ("home", "root", "tmp", "run", "var", "dev", "proc")
_OF_A_PREFIX = ("bin", "include", "lib", "lib64", "libexec")
_GPUS = ("nvidia*", "kfd", "dri", "dxg")
_ALONE = ("--unshare-all", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc")


@dataclass(frozen=True)
class Sandbox:
    verdict: str
    """`bubblewrap`, or why there is none. It goes into the wheel's record."""
    program: Path | None = None
    on_host: bool = False
    readable: tuple[Path, ...] = field(default=(), repr=False)

    def showing(self, paths: Iterable[Path]) -> "Sandbox":
        return replace(self, readable=(*self.readable, *paths))

    def around(
        self,
        command: process.Command,
        cwd: Path,
        write: Iterable[Path] = (),
        *,
        seen_as: Mapping[Path, str] | None = None,
        gpus: bool = False,
        measured: bool = False,
    ) -> process.Command:
        """`seen_as` gives writable folders a second name, which is the same on every machine.

        The CPU time and memory of a command reach us only if it is `measured`: it is then process 1,
        which gets no signal that it sends to itself.
        """
        if not self.program:
            return command
        seen_as = seen_as or {}
        devices = [path for name in _GPUS for path in Path("/dev").glob(name)] if gpus else []
        return [
            self.program,
            *(*_ALONE, *["--as-pid-1"] * measured, "--tmpfs", "/tmp"),
            *_read_only(self.on_host, self.readable),
            *(word for path in write for word in ("--bind", path, path)),
            *(word for path, name in seen_as.items() for word in ("--bind", path, name)),
            *(word for path in devices for word in ("--dev-bind", path, path)),
            *("--chdir", seen_as.get(cwd, cwd), "--", *command),
        ]


NONE = Sandbox("none")


def find(*, on_host: bool = False, required: bool = False) -> Sandbox:
    mode = os.environ.get("WHEELFARM_SANDBOX", "").strip().lower() or "auto"
    if mode not in ("auto", "required", "off"):
        raise BadInput(f"WHEELFARM_SANDBOX is {mode!r}. Give auto, required or off.")
    found = Sandbox("none: WHEELFARM_SANDBOX is off") if mode == "off" else _working(on_host)
    if not found.program and (required or mode == "required"):
        raise Refused(
            f"This needs a sandbox, and there is {found.verdict}.\n"
            "Install bubblewrap, and allow it user namespaces."
        )
    more = os.environ.get("WHEELFARM_SANDBOX_PATHS", "").split(os.pathsep)
    return found.showing(Path(path.strip()).expanduser().absolute() for path in more if path.strip())


@cache
def _working(on_host: bool) -> Sandbox:
    # The machine's own comes first: Ubuntu can allow user namespaces to that one alone.
    try:
        program = Path(shutil.which("bwrap") or tools.bubblewrap(host=on_host))
    except FarmError:
        if not on_host:
            raise
        return Sandbox("none: bubblewrap is not installed")
    sandbox = Sandbox("bubblewrap", program, on_host)
    trial = process.run(sandbox.around(["true"], Path("/")), env=process.clean_environment(), timeout=60)
    return sandbox if trial.status == 0 else Sandbox(f"none: {trial.tail(1) or 'bubblewrap does not run'}")


@cache
def _read_only(on_host: bool, readable: tuple[Path, ...]) -> list[str | Path]:
    home = Path.home().resolve()
    if on_host:
        system = [path for path in sorted(Path("/").iterdir()) if path.name not in _PRIVATE]
    else:
        system = [*(Path("/", name) for name in _SYSTEM), *(Path("/etc", name) for name in _OF_ETC)]
    words = [word for path in system for word in ("--ro-bind-try", path, path)]
    if any(map(home.is_relative_to, system)) and home.is_dir():
        words += ["--tmpfs", home]
    shown: list[Path] = []
    for path in sorted(_narrowed(readable, home)):
        # A link inside what is shown cannot be mounted over; its target is shown under its own name.
        if not any(map(path.is_relative_to, shown if path.is_relative_to(home) else [*shown, *system])):
            shown.append(path)
            words += ["--ro-bind-try", path, path]
    return words


def _narrowed(paths: Iterable[Path], home: Path) -> Iterator[Path]:
    """Where a program was installed straight into the home folder, only its parts are shown."""
    for path in (spelling for each in paths for spelling in {each, each.resolve()}):
        if (home / ".local").is_relative_to(path.resolve()):
            yield from (path / part for part in _OF_A_PREFIX)
        else:
            yield path
