"""What each file took on this machine, and what a build will therefore cost."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel, ValidationError

from farm.catalog import Build, matches
from farm.combos import join_archs
from farm.compiler.cache import location
from farm.system.folders import locked

_MB = 1024 * 1024


class FileCost(BaseModel):
    seconds: float
    """For one architecture."""
    memory: int
    cached_for: set[str] = set()
    """The kinds of build for which its object went into the cache."""


_UNKNOWN = FileCost(seconds=60, memory=3000 * _MB)


class History(BaseModel):
    files: dict[str, FileCost] = {}


def _file(build: Build) -> Path:
    return location.folder() / "costs" / f"{build.recipe.name}-{build.release.version}.json"


def history(build: Build) -> dict[str, FileCost]:
    with suppress(OSError, ValidationError):
        return History.model_validate_json(_file(build).read_bytes()).files
    return {}


def _is_kernel(name: str) -> bool:
    return name.endswith((".cu", ".hip"))


def _passes(build: Build, name: str) -> int:
    return len(build.combination.archs) if _is_kernel(name) else 1


def _compilers(build: Build, *, is_kernel: bool) -> str:
    c, host = build.combination, build.host
    abi = host.machine.cxx11_abi if host else c.torch_build and c.torch_build.cxx11_abi
    return f"{c.runtime} gcc{build.gcc} abi={abi} host={bool(host)} {join_archs(c.archs) * is_kernel}"


def _kind(build: Build, name: str) -> str:
    """The same for all builds that share this file's object."""
    c, compiler = build.combination, _compilers(build, is_kernel=_is_kernel(name))
    if matches(name, build.release.torch_free):
        return compiler
    return f"{compiler} torch{c.torch} py{c.python} {build.trim}"


def family(build: Build) -> str:
    """The same for all builds that share their kernels' objects."""
    release = build.release
    if not release.torch_free:
        return build.filename
    return f"{build.recipe.name} {release.version} {_compilers(build, is_kernel=True)}"


def seconds_of(build: Build, names: Iterable[str], known: dict[str, FileCost]) -> dict[str, float]:
    return {name: expected(build, name, known)[0] for name in names}


def expected(build: Build, name: str, known: dict[str, FileCost]) -> tuple[float, int]:
    """A file's seconds and peak memory: as measured here, or else as its recipe says."""
    hints = (hint for hint in build.release.cost if matches(name, (hint.files,)))
    hinted = next((FileCost(seconds=hint.seconds, memory=hint.memory_mb * _MB) for hint in hints), _UNKNOWN)
    cost = known.get(name, hinted)
    return cost.seconds * _passes(build, name), cost.memory


def remember(build: Build, name: str, measured: tuple[float, int] | None, *, cached: bool) -> None:
    """Written file by file, so that a killed build has still taught the next one."""
    with _editing(build) as files:
        seconds, memory = measured or expected(build, name, files)
        kinds = (files[name].cached_for if name in files else set()) | (
            {_kind(build, name)} if cached else set()
        )
        files[name] = FileCost(
            seconds=max(seconds, 0.01) / _passes(build, name), memory=memory, cached_for=kinds
        )


def learn(build: Build, measured: Mapping[str, FileCost]) -> None:
    """Take in what other machines have measured."""
    with _editing(build) as files:
        for name, cost in measured.items():
            files[name] = cost.model_copy(
                update={"cached_for": files[name].cached_for if name in files else set()}
            )


@contextmanager
def _editing(build: Build) -> Iterator[dict[str, FileCost]]:
    path = _file(build)
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.parent):
        yield (files := history(build))
        path.with_suffix(".new").write_text(History(files=files).model_dump_json())
        path.with_suffix(".new").replace(path)


def forget_cached() -> None:
    for path in (location.folder() / "costs").glob("*.json"):
        with locked(path.parent), suppress(ValidationError):
            files = History.model_validate_json(path.read_bytes()).files
            emptied = {name: cost.model_copy(update={"cached_for": set()}) for name, cost in files.items()}
            path.write_text(History(files=emptied).model_dump_json())


@dataclass(frozen=True)
class Estimate:
    cold: float
    """CPU-seconds without the object cache."""
    cached: float
    """With what the cache holds, and what the builds before this one will add."""

    @property
    def hours(self) -> dict[str, float]:
        return {"cold": round(self.cold / 3600, 3), "cached": round(self.cached / 3600, 3)}


def estimates(builds: Iterable[Build]) -> list[Estimate]:
    results = []
    for _, of_release in groupby(builds, key=lambda build: (build.recipe.name, build.release.version)):
        paid: set[tuple[str, str]] = set()
        parts: dict[tuple[int, ...], list[tuple[str, FileCost]]] = {}
        for build in of_release:
            if build.trim not in parts:
                parts[build.trim] = _parts(build, history(build))
            cold, cached, kinds = 0.0, 0.0, dict[tuple[bool, bool], str]()
            for name, cost in parts[build.trim]:
                like = _is_kernel(name), matches(name, build.release.torch_free)
                kind = kinds[like] = kinds.get(like) or _kind(build, name)
                seconds = cost.seconds * _passes(build, name)
                cold += seconds
                cached += 0 if kind in cost.cached_for or (name, kind) in paid else seconds
                paid.add((name, kind))
            results.append(Estimate(cold, cached))
    return results


def _parts(build: Build, known: dict[str, FileCost]) -> list[tuple[str, FileCost]]:
    """The files that were timed, and the recipe's word for the rest."""
    parts = [(name, cost) for name, cost in known.items() if not matches(name, build.left_out)]
    trim, unhinted = build.release.trim, {name for name, _ in parts}
    for hint in build.release.cost:
        timed = {name for name in unhinted if matches(name, (hint.files,))}
        unhinted -= timed
        share = len(build.trim) / len(trim.sizes) if trim and build.trim and hint.count > 1 else 1
        parts.append(
            (hint.files, FileCost(seconds=hint.seconds * max(hint.count * share - len(timed), 0), memory=0))
        )
    return parts or [("*.cu", _UNKNOWN), ("*.cpp", _UNKNOWN)]
