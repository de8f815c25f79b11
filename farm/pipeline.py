"""The steps of one build, in order. `build` runs them in its own process, and a farm's workers in theirs."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from farm.catalog import Build
from farm.compiler import source
from farm.compiler.cache.local import ObjectCache
from farm.compiler.cache.opening import object_cache
from farm.compiler.cache.shared import SharedCache
from farm.compiler.driver import OnProgress, compile_files, compile_wheel
from farm.compiler.jobs import CompileStats
from farm.compiler.workspace import Workspace
from farm.errors import FarmError, Refused, SourceError
from farm.fetch import tools
from farm.fetch.bubblewrap import find_sandbox
from farm.gate.attest import BuildProvenance
from farm.gate.companions import retag_companions
from farm.gate.finish import finish
from farm.gate.publish import publish, record_gpu_run
from farm.gate.verify import verify
from farm.store import Conflict, Origin, Record, Store
from farm.store.copying import fetch_wheels
from farm.store.objects import Damaged
from farm.store.record import now
from farm.system import signing
from farm.system.folders import cache_root, new_log, work_folder
from farm.toolchain import container, managed
from farm.toolchain.provision import VerifyEnvironment, toolchain_for


@dataclass(frozen=True)
class BuildSettings:
    jobs: int | None = None
    use_cache: bool = True
    on_step: Callable[[str], None] = lambda step: None
    on_progress: OnProgress = lambda progress: None
    shared: SharedCache | None = None
    untrusted: bool = False
    """Then a sandbox is a must, and the objects go into a cache that no other build reads."""

    def objects(self, build: Build) -> ObjectCache | None:
        if not self.use_cache:
            return None
        return object_cache(bool(build.host), self.on_step, self.shared, untrusted=self.untrusted)


def build_wheel(build: Build, store: Store, settings: BuildSettings) -> Record:
    """Build, prove and publish, unless the store has the wheel. A failure is recorded there too."""
    log = new_log(build.filename)
    try:
        record = make_wheel(build, store, settings, log)
    except Refused:
        log.unlink()
        raise
    except FarmError as error:
        with log.open("a") as file:
            print(error, file=file)
        with suppress(Damaged):  # the build's own error matters more
            store.add_failure(build.filename, str(error), log)
        raise FarmError(f"{build.label} failed.\n{error}\nThe whole log is {log}") from error
    log.unlink()
    return record


def make_wheel(build: Build, store: Store, settings: BuildSettings, log: Path) -> Record:
    if build.refusal:
        raise Refused(build.refusal)
    _require_confined(build, settings)
    if record := store.record(build.filename):
        return record
    store.journal.require_whole()  # a damaged store is to refuse before the compile, not after
    if not (build.host or build.image):
        managed.require_compilers(build.combination)
    began, started = time.monotonic(), now()
    digests = {"source_digest": build.source_digest, "recipe_digest": build.recipe_digest}
    if build.image and (settings.untrusted or settings.shared):
        raise Refused("--untrusted and --shared-cache do not go with --toolchain container.")
    engine = container.find_engine() if build.image else None
    with work_folder() as ours:
        theirs = _fetch(build, ours, settings)
        companions = retag_companions(build, ours)
        if engine:
            compile_it, confined_by = partial(container.compile_wheel, engine, build, theirs), "container"
        else:
            workspace = _workspace(build, theirs, settings)
            compile_it, confined_by = partial(compile_wheel, build, workspace), workspace.sandbox.verdict
        if build.combination.runtime.kind == "cuda":
            tools.cuobjdump(host=bool(build.host))  # the gate needs it: fail before the compile, not after

        settings.on_step("compiling")
        compiled = compile_it(
            log, objects=settings.objects(build), jobs=settings.jobs, on_progress=settings.on_progress
        )

        settings.on_step("proving")
        wheel = finish(compiled.wheel, build, theirs / "src", ours, companions)
        verdict = verify(wheel, build.recipe, VerifyEnvironment.of(build))

        settings.on_step("publishing")
        origin = Origin(
            source=source.describe(build.release.source),
            toolchain=compiled.toolchain,
            sandbox=confined_by,
            effort=compiled.effort.model_copy(update={"wall_seconds": round(time.monotonic() - began, 1)}),
            **digests,
        )
        making = BuildProvenance(build, origin, compiled.parts, started, is_signed=not settings.untrusted)
        try:
            return publish(wheel, verdict, store, making, log)[0]
        except Conflict:
            if winner := store.record(build.filename):  # the same build, finished elsewhere first
                return winner
            raise


def compile_share(build: Build, files: Iterable[str], settings: BuildSettings, log: Path) -> CompileStats:
    """Put these files' objects into the cache. Given none, list all files and whether it has them."""
    _require_confined(build, settings)
    with work_folder() as ours:
        workspace = _workspace(build, _fetch(build, ours, settings), settings)
        settings.on_step("compiling")
        objects, jobs, on_progress = settings.objects(build), settings.jobs, settings.on_progress
        return compile_files(
            build, workspace, log, frozenset(files), objects=objects, jobs=jobs, on_progress=on_progress
        )


def check_on_gpu(build: Build, store: Store) -> None:
    """Add GPU evidence to a published wheel."""
    with work_folder() as folder:
        fetch_wheels(store, build.filenames, folder)
        verdict = verify(folder / build.filename, build.recipe, VerifyEnvironment.of(build), gpu=True)
        if not record_gpu_run(folder / build.filename, verdict, store):
            raise SourceError(f"The GPU checks were not reached:\n{verdict.complaint}")


def _require_confined(build: Build, settings: BuildSettings) -> None:
    """Before any file that the recipe names is read."""
    if settings.untrusted:
        find_sandbox(on_host=bool(build.host), required=True)
        source.require_self_contained(build.recipe)
    if signing.signer():
        find_sandbox(on_host=bool(build.host))  # with a key, it refuses to go without a sandbox
        local_source = build.recipe.folder / (build.release.source.path or ".")
        for folder in (build.recipe.folder, local_source, cache_root()):
            signing.require_key_outside(folder)


def _fetch(build: Build, ours: Path, settings: BuildSettings) -> Path:
    """The only folder that upstream's script can see."""
    settings.on_step("fetching the source")
    (theirs := ours / "build").mkdir()
    source.prepare(build, theirs / "src", untrusted=settings.untrusted)
    return theirs


def _workspace(build: Build, folder: Path, settings: BuildSettings) -> Workspace:
    settings.on_step("providing the toolchain")
    return Workspace(folder, toolchain_for(build), find_sandbox(on_host=bool(build.host)))
