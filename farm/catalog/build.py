"""One wheel to be built: a release of a recipe, for a combination."""

import hashlib
import io
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from farm.catalog.model import Companion, Recipe, Release
from farm.combos import Combination, Machine, Minor, Runtime, Tag, WheelName
from farm.combos.combination import AXES, compiler_obstacle, nearest, torch_obstacle
from farm.combos.data import DATA
from farm.hashing import digest
from farm.system import boundary

_NOWHERE, _NOT_AT_THE_TOP = {".git", "__pycache__"}, ("build", "dist", "*.egg-info", ".venv", "venv")
_MAX_PATCH_BYTES = 64 * 1024**2
_NOT_INPUTS = {"matrix", "incompatible", "cost", "revision", "proven", "assertion"}


@dataclass(frozen=True)
class Host:
    """The machine whose own toolchain builds, which decides the platform tag and the variant."""

    machine: Machine
    gcc: int
    python: Path | None = None
    """Nothing for the active environment's."""

    runtime: Runtime | None = None
    """That of its nvcc or hipcc."""

    @property
    def variant(self) -> str:
        return self.machine.variant


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    release: Release
    combination: Combination
    short: bool = False
    trim: tuple[int, ...] = ()
    host: Host | None = None
    """Nothing for a managed toolchain."""
    container: str | None = None
    """The image to build in; empty for PyTorch's own."""
    stand_in: bool = False
    """Whether PyPI's build of torch may stand in for one from PyTorch's index."""

    @property
    def image(self) -> str | None:
        if self.container is None:
            return None
        return self.container or DATA["torch"]["image"].format(cuda=self.combination.runtime.version)

    @cached_property
    def wheel(self) -> WheelName:
        c = self.combination
        tag = Tag(c.runtime, c.archs, None if self.short else c.torch, self._variant or None)
        if self.host:
            glibc, machine = Minor.of(self.host.machine.glibc or ""), self.host.machine.machine
        else:
            follows_torch = c.torch_build if self.container is None else None
            glibc, machine = follows_torch.glibc if follows_torch else Minor(2, 28), "x86_64"
        release = self.release
        return WheelName(self.recipe.name, release.version, tag, c.python, glibc, machine, release.revision)

    @property
    def _variant(self) -> str:
        name = self.release.trim.name if self.release.trim else "trim"
        trimmed = name + "x".join(map(str, self.trim)) if self.trim else ""
        return trimmed + (self.host.variant if self.host and self.release.links_torch else "")

    @cached_property
    def filename(self) -> str:
        return str(self.wheel)

    @property
    def label(self) -> str:
        return self.wheel.label

    @property
    def gcc(self) -> int | None:
        torch_build = self.combination.torch_build
        return self.host.gcc if self.host else torch_build.gcc if torch_build else None

    @property
    def left_out(self) -> tuple[str, ...]:
        """Patterns of the source files that trimming drops."""
        return self.release.trim.left_out(self.trim) if self.trim and self.release.trim else ()

    @cached_property
    def obstacle(self) -> str | None:
        """The cause, if this build cannot work."""
        c = self.combination
        ruled_out = (rule.reason for rule in self.release.incompatible if rule.applies(c, self.gcc))
        # The host's torch exists, whatever the tables say.
        cause = compiler_obstacle(c) or self._wrong_maker() or next(ruled_out, None)
        return cause or (None if self.host else torch_obstacle(c))

    def _wrong_maker(self) -> str | None:
        if any(row.kind == self.combination.runtime.kind for row in self.release.matrix):
            return None
        return f"This release is for {'ROCm' if self.combination.runtime.kind == 'cuda' else 'CUDA'} only."

    @property
    def is_proven(self) -> bool:
        """Whether the recipe's authors have built this tag, for any Python, and seen it pass the gate."""
        c = self.combination
        tags = Tag(c.runtime, c.archs, c.torch), replace(self.wheel.tag, variant=None), self.wheel.tag
        return any(tag in self.release.proven for tag in tags)

    @property
    def companions(self) -> dict[WheelName, Companion]:
        wanted = self.release.companions_for(self.combination)
        return {replace(self.wheel, name=companion.pypi): companion for companion in wanted}

    @property
    def filenames(self) -> list[str]:
        return [self.filename, *map(str, self.companions)]

    def nearest(self, fixed: tuple[str, ...] = ()) -> "Build | None":
        found = nearest(self.combination, lambda c: not replace(self.moved_to(c), host=None).obstacle, fixed)
        return self.moved_to(found) if found else None

    def moved_to(self, other: Combination) -> "Build":
        """A short tag stands for its row's own torch and CUDA, and so does not move with them."""
        same = (other.torch, other.runtime) == (self.combination.torch, self.combination.runtime)
        return replace(self, combination=other, short=self.short and same)

    @cached_property
    def refusal(self) -> str | None:
        """What cannot be built, why, and what can."""
        if cause := self._trim_obstacle():
            return f"{self.label} cannot be built:\n{cause}"
        if not (cause := self.obstacle):
            return None
        return f"{self.label} cannot be built:\n{cause}\n{self._advice()}"

    def _advice(self) -> str:
        if not (other := self.nearest()):
            return "No combination works with this release."
        wanted, found = self.combination, other.combination
        changes = [found.option(axis) for axis in AXES if getattr(found, axis) != getattr(wanted, axis)]
        changes += ["--toolchain managed"] if self.host and found.has_managed_toolchain else []
        return (
            f"The nearest that can is {other.wheel.tag} for Python {found.python}: use {' '.join(changes)}."
        )

    def _trim_obstacle(self) -> str | None:
        offered = self.release.trim
        if self.trim and not offered:
            return "This release has no sizes to trim. Leave trim out."
        if offered and (unknown := [size for size in self.trim if size not in offered.sizes]):
            serving = min((size for size in offered.sizes if size > unknown[0]), default=None)
            advice = f" The kernels for {serving} serve it: use --trim {serving}." if serving else ""
            return (
                f"It has no {offered.name} {unknown[0]}, only {', '.join(map(str, offered.sizes))}.{advice}"
            )
        return None

    @property
    def source_digest(self) -> str:
        source = self.release.source
        if source.path:
            return digest(_digests_by_name(self.recipe.folder / source.path, self.recipe))
        return source.sha256 or source.commit or ""

    @property
    def recipe_digest(self) -> str:
        """Covers what shapes the wheel. New rows, cost hints and new keys at their default do not."""
        keys = self.release.model_dump(exclude=_NOT_INPUTS, exclude_defaults=True, warnings=False)
        keys["source"] = self.release.source.subdir
        folder = self.recipe.folder
        patches = [patch_text(folder / patch, folder) for patch in self.release.all_patches]
        return digest([keys, patches, self.recipe.license, str(self.combination.torch)])


def is_source(relative: Path) -> bool:
    """Whether a path within a local source folder goes into the build."""
    top = relative.parts[0]
    return _NOWHERE.isdisjoint(relative.parts) and not any(fnmatch(top, each) for each in _NOT_AT_THE_TOP)


def patch_text(patch: Path, within: Path, errors: str = "replace") -> str:
    """Without a byte order mark, and with Unix line ends."""
    content = boundary.read_file(patch, within, _MAX_PATCH_BYTES)
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors).read()


def _digests_by_name(source: Path, recipe: Recipe) -> dict[str, str]:
    # A source may be the recipe's own folder. Then these two are no part of it.
    recipes_own = {recipe.folder / "recipe.toml", *recipe.gpu_checks}
    digests = {}
    for member in boundary.walk(source, is_source, beside=recipe.folder):
        if member.link is not None:
            digests[str(member.name)] = f"a link to {member.link}"
        elif not member.is_folder and member.path not in recipes_own:
            with boundary.open_file(member.path, member.path.parent) as file:
                digests[str(member.name)] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
