"""The steps of one build, in order."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from farm.catalog import Build
from farm.compiler import container, source
from farm.compiler.driver import compile_wheel
from farm.compiler.objects import object_cache
from farm.compiler.schedule import Progress
from farm.compiler.workspace import Workspace
from farm.errors import FarmError, Refused
from farm.folders import new_log, work_folder
from farm.gate.companions import retag_companions
from farm.gate.finish import finish
from farm.gate.publish import publish
from farm.gate.verify import verify
from farm.store import Conflict, Origin, Record, Store
from farm.toolchain import tools
from farm.toolchain.provision import Venue, toolchain_for


@dataclass(frozen=True)
class Settings:
    jobs: int | None = None
    use_cache: bool = True
    tell: Callable[[str], None] = lambda step: None
    watch: Callable[[Progress], None] = lambda progress: None


def build_wheel(build: Build, store: Store, settings: Settings) -> Record:
    """Build, prove and publish, unless the store has the wheel. A failure is recorded there too."""
    if build.refusal:
        raise Refused(build.refusal)
    if record := store.record(build.filename):
        return record
    log = new_log(build.filename)
    try:
        record = _steps(build, store, settings, log)
    except Refused:
        log.unlink()
        raise
    except FarmError as error:
        with log.open("a") as file:
            print(error, file=file)
        store.add_failure(build.filename, str(error), log)
        raise FarmError(f"{build.label} failed.\n{error}\nThe whole log is {log}") from error
    log.unlink()
    return record


def _steps(build: Build, store: Store, settings: Settings, log: Path) -> Record:
    began, on_host = time.monotonic(), bool(build.host)
    digests = {"source_digest": build.source_digest, "recipe_digest": build.recipe_digest}
    engine = container.find_engine() if build.image else None
    with work_folder() as work:
        settings.tell("fetching the source")
        source.prepare(build, work / "src")
        companions = retag_companions(build, work)

        settings.tell("providing the toolchain")
        if engine:
            compile_it = partial(container.compile_wheel, engine, build, work)
        else:
            compile_it = partial(compile_wheel, build, Workspace(work, toolchain_for(build)))
        if build.combination.runtime.kind == "cuda":
            tools.cuobjdump(host=on_host)  # the gate needs it: fail before the compile, not after
        objects = object_cache(on_host, settings.tell) if settings.use_cache else None

        settings.tell("compiling")
        compiled = compile_it(log, objects=objects, jobs=settings.jobs, watch=settings.watch)

        settings.tell("proving")
        wheel = finish(compiled.wheel, build, work / "src", work, companions)
        verdict = verify(wheel, build.recipe, Venue.of(build))

        effort = compiled.effort.model_copy(update={"wall_seconds": round(time.monotonic() - began, 1)})
        origin = Origin(
            source=source.describe(build.release.source),
            toolchain=compiled.toolchain,
            effort=effort,
            **digests,
        )
        try:
            return publish(wheel, verdict, store, origin, log)[0]
        except Conflict:
            if winner := store.record(build.filename):  # the same build, finished elsewhere first
                return winner
            raise
