"""Where other people's code runs: no network, no home folder, no other processes, one folder to write in."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from farm.system import process

# All that is shown of the system with a managed toolchain.
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "sys")
_OF_ETC = ("alternatives", "ld.so.cache", "passwd", "group", "nsswitch.conf", "os-release")
# A machine's own toolchain may reach anywhere, as under a module system, so there only these are hidden.
_PRIVATE = ("home", "root", "tmp", "run", "var", "dev", "proc")
_OF_A_PREFIX = ("bin", "include", "lib", "lib64", "libexec")
_GPU_DEVICES = ("nvidia*", "kfd", "dri", "dxg")
# New namespaces for users, processes and the network, and no privilege inside them.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc")


@dataclass(frozen=True)
class Sandbox:
    description: str
    """`bubblewrap`, or why there is none. It goes into the wheel's record."""
    program: Path | None = None
    """bubblewrap. Without it, commands run as they are."""
    on_host: bool = False
    """Whether the machine's own toolchain builds, which needs to see more of the system."""
    readable: tuple[Path, ...] = field(default=(), repr=False)
    secrets: tuple[Path, ...] = field(default=(), repr=False)
    """Files that stay unreadable, even in a folder that is shown."""

    def showing(self, paths: Iterable[Path]) -> "Sandbox":
        return replace(self, readable=(*self.readable, *paths))

    @cached_property
    def _mounts(self) -> "_Mounts":
        return _read_only(self.on_host, self.readable)

    def shows(self, real_path: Path) -> bool:
        """Whether code in the sandbox can read this file, given by a path without links."""
        if not self.program:
            return True
        return real_path not in self.secrets and self._mounts.hold(real_path)

    def run(
        self,
        command: process.Command,
        cwd: Path,
        write: Iterable[Path] = (),
        *,
        env: Mapping[str, str],
        seen_as: Mapping[Path, str] | None = None,
        gpus: bool = False,
        measured: bool = False,
        tracer: process.Command = (),
        **options: Any,
    ) -> process.Finished:
        """Run untrusted code. `tracer` goes before the command, outside. `options` are `process.run`'s."""
        confined = self.around(command, cwd, write, seen_as=seen_as, gpus=gpus, measured=measured, env=env)
        # A recipe has a say in `env`. bubblewrap runs outside the sandbox, and would obey its LD_PRELOAD.
        return process.run([*tracer, *confined], cwd=cwd, env={} if self.program else env, **options)

    def around(
        self,
        command: process.Command,
        cwd: Path,
        write: Iterable[Path] = (),
        *,
        seen_as: Mapping[Path, str] | None = None,
        gpus: bool = False,
        measured: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> process.Command:
        """The command line that runs `command` in the sandbox.

        `seen_as` gives folders a second name, which is the same on every machine. Such a folder is writable,
        unless it is one that the sandbox is `showing` and not among those to `write`.

        The CPU time and memory of a command reach us only if it is `measured`: it is then process 1,
        which gets no signal that it sends to itself.
        """
        if not self.program:
            return command
        write, seen_as = list(write), seen_as or {}
        words: list[str | Path] = [self.program, *_ISOLATION, "--tmpfs", "/tmp", *self._mounts.options]
        if measured:
            words.append("--as-pid-1")
        for path in write:
            words += ["--bind", path, path]
        for path, name in seen_as.items():
            is_read_only = path in self.readable and path not in write
            words += ["--ro-bind" if is_read_only else "--bind", path, name]
        for secret in self.secrets:
            for path in self._mounts.names_of(secret):
                words += ["--ro-bind", os.devnull, path]
        for pattern in _GPU_DEVICES if gpus else ():
            for device in Path("/dev").glob(pattern):
                words += ["--dev-bind", device, device]
        for name, value in (env or {}).items():
            words += ["--setenv", name, value]
        return [*words, "--chdir", seen_as.get(cwd, cwd), "--", *command]


NONE = Sandbox("none")


@dataclass(frozen=True)
class _Mounts:
    """What the sandbox shows read-only. Each maps a path inside to the real path outside."""

    system: dict[Path, Path]
    hidden_home: Path | None
    """The home folder, where it lies in one of the system's folders."""
    added: dict[Path, Path]

    @property
    def options(self) -> list[str | Path]:
        words: list[str | Path] = []
        for name, real in self.system.items():
            words += ["--ro-bind-try", real, name]
        if self.hidden_home:
            words += ["--tmpfs", self.hidden_home]
        for name, real in self.added.items():
            words += ["--ro-bind-try", real, name]
        return words

    def names_of(self, real_path: Path) -> Iterator[Path]:
        """Every path at which a file is seen inside."""
        is_in_home = self.hidden_home and real_path.is_relative_to(self.hidden_home)
        for name, real in (self.added if is_in_home else self.system | self.added).items():
            # As text, since this is asked of every header, and pathlib is slow.
            if f"{real_path}/".startswith(f"{real}/"):
                yield name / real_path.relative_to(real)

    def hold(self, real_path: Path) -> bool:
        return any(self.names_of(real_path))


@cache
def _read_only(on_host: bool, readable: tuple[Path, ...]) -> _Mounts:
    home = Path.home().resolve()
    if on_host:
        system = [path for path in sorted(Path("/").iterdir()) if path.name not in _PRIVATE]
    else:
        system = [*(Path("/", name) for name in _SYSTEM), *(Path("/etc", name) for name in _OF_ETC)]
    hidden_home = home if any(map(home.is_relative_to, system)) and home.is_dir() else None
    added: list[Path] = []
    for path in sorted(_narrowed(readable, home)):
        # A link inside what is shown cannot be mounted over; its target is shown under its own name.
        shown = added if path.is_relative_to(home) else [*added, *system]
        if not any(map(path.is_relative_to, shown)):
            added.append(path)
    return _Mounts(
        {path: path.resolve() for path in system}, hidden_home, {path: path.resolve() for path in added}
    )


def _narrowed(paths: Iterable[Path], home: Path) -> Iterator[Path]:
    """Where a program was installed straight into the home folder, only its parts are shown."""
    for given in paths:
        for path in {given, given.resolve()}:
            if (home / ".local").is_relative_to(path.resolve()):
                yield from (path / part for part in _OF_A_PREFIX)
            else:
                yield path
