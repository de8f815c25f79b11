"""The steps of one build, in order. `build` runs them in its own process, and a farm's workers in theirs.

`make_wheel` is the place to start reading.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from farm.catalog import Build
from farm.catalog.needs import needed_builds
from farm.compiler import source
from farm.compiler.cache.local import ObjectCache
from farm.compiler.cache.opening import object_cache
from farm.compiler.cache.shared import SharedCache
from farm.compiler.driver import compile_files
from farm.compiler.jobs import CompileStats
from farm.compiler.packs.choosing import PackSource
from farm.compiler.packs.making import PACK_FILE, collect_pack
from farm.compiler.packs.taking import packs_for
from farm.compiler.task import CompileWheel
from farm.compiler.workspace import Workspace
from farm.deep_check.one_build import check_before_compile
from farm.errors import FarmError, Refused, SourceError
from farm.gate.attest import BuildProvenance
from farm.gate.companions import retag_companions
from farm.gate.finish import finish
from farm.gate.publish import publish, record_gpu_run
from farm.gate.verify import verify
from farm.store import Conflict, Origin, Record, Store
from farm.store.copying import fetch_wheels
from farm.store.objects import Damaged
from farm.store.packs import KernelPack
from farm.store.record import now
from farm.system import signing
from farm.system.folders import cache_root, new_log, work_folder
from farm.toolchain.compilation import Compiled, OnProgress
from farm.toolchain.kinds.choice import toolchain_for
from farm.toolchain.kinds.interface import Toolchain


@dataclass(frozen=True)
class BuildSettings:
    jobs: int | None = None
    """How many compilers run at once. By default, as many as there are free cores."""
    use_cache: bool = True
    on_step: Callable[[str], None] = lambda step: None
    on_progress: OnProgress = lambda progress: None
    shared: SharedCache | None = None
    """The store's object cache, which is used beside this machine's."""
    untrusted: bool = False
    """Then a sandbox is required, and the objects go into a cache that no trusted build reads."""
    kernels_from: tuple[PackSource, ...] = ()
    """Where kernel packs are taken from, in the order of preference."""

    def objects(self, build: Build) -> ObjectCache | None:
        if not self.use_cache:
            return None
        on_host = toolchain_for(build).uses_host_programs
        return object_cache(on_host, self.on_step, self.shared, untrusted=self.untrusted)


def make_wheel(build: Build, store: Store, settings: BuildSettings, log: Path) -> Record:
    """Compile, verify and publish a wheel, unless the store has it."""
    if build.refusal:
        raise Refused(build.refusal)
    toolchain = toolchain_for(build)
    _require_isolation(toolchain, settings)
    if record := store.record(build.filename):
        return record
    toolchain.check(untrusted=settings.untrusted, shares_cache=settings.shared is not None)
    if settings.kernels_from and build.container is not None:
        raise Refused("--kernels-from does not go with --toolchain container.")
    store.journal.require_whole()  # a damaged store is to refuse before the compile, not after
    start = _Start.of(build)

    with work_folder() as work_dir:
        settings.on_step("fetching the source")
        build_dir = _fetch_source(build, work_dir, settings)
        companions = retag_companions(build, work_dir)

        settings.on_step("providing the toolchain")
        if notice := toolchain.notice:
            settings.on_step(notice)
        toolchain.prepare()
        check_before_compile(toolchain, build_dir / "src", companions, settings.on_step)
        _provide_needed_wheels(build, store, settings, work_dir)
        packs = packs_for(toolchain, settings.kernels_from, work_dir, settings.on_step)

        settings.on_step("compiling")
        task = CompileWheel(build, build_dir, settings.objects(build), settings.jobs, packs)
        compiled = toolchain.compile(task, log, settings.on_progress)

        settings.on_step("verifying")
        wheel = finish(compiled.wheel, build, build_dir / "src", work_dir, companions)
        result = verify(wheel, build.recipe, toolchain.verify_environment())
        if result.proof.failures and compiled.kernels_from:
            settings.on_step("the fault may lie in a kernel pack; without its index, kernels are compiled")

        settings.on_step("publishing")
        pack_file = work_dir / PACK_FILE
        # A pack puts its code into other wheels, and nobody vouches for an untrusted recipe.
        pack = None if settings.untrusted else collect_pack(compiled, build_dir, pack_file, settings.on_step)
        provenance = _provenance(build, start, compiled, settings, pack)
        try:
            record, _ = publish(wheel, result, store, provenance, log, pack_file)
        except Conflict:
            # The same build may have finished elsewhere first. Then its wheel is as good as ours.
            if not (record := store.record(build.filename)):
                raise
        return record


def build_wheel(build: Build, store: Store, settings: BuildSettings) -> Record:
    """`make_wheel` with a log of its own. A failure is recorded in the store, and its log is kept."""
    log = new_log(build.filename)
    try:
        record = make_wheel(build, store, settings, log)
    except (FarmError, OSError) as error:
        # A refusal before the compile is no failure, and has left nothing in the log.
        if isinstance(error, Refused) and log.stat().st_size == 0:
            log.unlink()
            raise
        # The disk may be full or the store damaged, and the build's own error matters more.
        with suppress(Damaged, OSError):
            with log.open("a") as file:
                print(error, file=file)
            store.add_failure(build.filename, str(error), log)
        raise FarmError(f"{build.label} failed.\n{error}\nThe whole log is {log}") from error
    log.unlink()
    return record


def compile_shard(build: Build, files: Iterable[str], settings: BuildSettings, log: Path) -> CompileStats:
    """Put these files' objects into the cache. Given none, list all files and whether the cache has them."""
    toolchain, wanted = toolchain_for(build), frozenset(files)
    _require_isolation(toolchain, settings)
    with work_folder() as work_dir:
        settings.on_step("fetching the source")
        build_dir = _fetch_source(build, work_dir, settings)

        settings.on_step("providing the toolchain")
        workspace = Workspace(build_dir, toolchain.build_environment, toolchain.sandbox())
        if not wanted:  # The listing comes before all shards, so they need no check of their own.
            companions = retag_companions(build, work_dir)
            check_before_compile(toolchain, workspace.source, companions, settings.on_step)

        settings.on_step("compiling")
        return compile_files(
            build,
            workspace,
            log,
            wanted,
            objects=settings.objects(build),
            jobs=settings.jobs,
            on_progress=settings.on_progress,
        )


def check_on_gpu(build: Build, store: Store) -> None:
    """Add GPU evidence to a published wheel."""
    with work_folder() as work_dir:
        needed = [other.filename for other in needed_builds(build)]
        fetch_wheels(store, [*build.filenames, *needed], work_dir)
        wheel = work_dir / build.filename
        result = verify(wheel, build.recipe, toolchain_for(build).verify_environment(), gpu=True)
        if not record_gpu_run(wheel, result, store):
            raise SourceError(
                f"The GPU checks did not run, since an earlier check failed:\n{result.complaint}"
            )


def _require_isolation(toolchain: Toolchain, settings: BuildSettings) -> None:
    """Refuse a build that could reach what it must not. No file that the recipe names has been read yet."""
    recipe, release = toolchain.build.recipe, toolchain.build.release
    if settings.untrusted:
        toolchain.sandbox(required=True)
        source.require_self_contained(recipe)
    if signing.signer():
        toolchain.sandbox()  # with a key, it refuses to go without a sandbox
        local_source = recipe.folder / (release.source.path or ".")
        for folder in (recipe.folder, local_source, cache_root()):
            signing.require_key_outside(folder)


def _provide_needed_wheels(build: Build, store: Store, settings: BuildSettings, folder: Path) -> None:
    """Put them into `folder`, where the gate looks. Those that the store lacks are built and published."""
    for needed in needed_builds(build):
        if not store.record(needed.filename):
            settings.on_step(f"building {needed.recipe.name} first, which it needs")
            build_wheel(needed, store, settings)
        fetch_wheels(store, [needed.filename], folder)


def _fetch_source(build: Build, work_dir: Path, settings: BuildSettings) -> Path:
    """Returns the build's folder. Upstream's script sees that, and nothing else of `work_dir`."""
    build_dir = work_dir / "build"
    build_dir.mkdir()
    source.prepare(build, build_dir / "src", untrusted=settings.untrusted)
    return build_dir


@dataclass(frozen=True)
class _Start:
    """Taken before the compile: a recipe that is edited meanwhile must make the wheel stale."""

    time: str
    clock: float
    source_digest: str
    recipe_digest: str

    @classmethod
    def of(cls, build: Build) -> "_Start":
        return cls(now(), time.monotonic(), build.source_digest, build.recipe_digest)


def _provenance(
    build: Build, start: _Start, compiled: Compiled, settings: BuildSettings, pack: KernelPack | None
) -> BuildProvenance:
    wall_seconds = round(time.monotonic() - start.clock, 1)
    versions = compiled.versions
    if build.torch_facts_source:
        versions = versions | {"torch-facts": f"read from torch itself: {build.torch_facts_source}"}
    origin = Origin(
        source=source.describe(build.release.source),
        source_digest=start.source_digest,
        recipe_digest=start.recipe_digest,
        toolchain=versions,
        sandbox=compiled.sandbox,
        effort=compiled.effort.model_copy(update={"wall_seconds": wall_seconds}),
        kernels_from=compiled.kernels_from,
    )
    return BuildProvenance(
        build, origin, compiled.parts, start.time, is_signed=not settings.untrusted, pack=pack
    )
