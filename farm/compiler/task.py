"""The compile of a whole wheel, as the task that a toolchain runs."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from farm.catalog import Build
from farm.compiler.cache import location
from farm.compiler.cache.inputs import CompilerView
from farm.compiler.cache.local import ObjectCache
from farm.compiler.cache.opening import why_tracing_fails
from farm.compiler.driver import compile_wheel
from farm.compiler.packs.archive import open_pack
from farm.compiler.packs.exchange import PackExchange
from farm.compiler.packs.making import PackMaker
from farm.compiler.packs.taking import DownloadedPacks, PackTaker
from farm.compiler.scheduler import slots
from farm.compiler.workspace import Workspace
from farm.system.sandbox import Sandbox
from farm.toolchain.build_environment import BuildEnvironment
from farm.toolchain.compilation import Compiled, OnProgress, SharedState


@dataclass(frozen=True)
class CompileWheel:
    build: Build
    build_dir: Path
    objects: ObjectCache | None
    jobs: int | None
    packs: DownloadedPacks = field(default_factory=DownloadedPacks)

    def run(
        self, environment: BuildEnvironment, sandbox: Sandbox, log: Path, on_progress: OnProgress
    ) -> Compiled:
        objects = self.objects
        # Tracing worked where the cache was opened. A container may be too old for strace, or forbid it.
        is_elsewhere = environment.kind == "container"
        if objects and is_elsewhere and (problem := why_tracing_fails(objects.strace, sandbox)):
            with log.open("a") as file:
                print(f"wheelfarm: no object cache, since {problem}", file=file)
            objects = None
        workspace = Workspace(self.build_dir, environment, sandbox)
        maker = PackMaker(self.build, workspace, CompilerView(workspace, self.build.recipe.name))
        with ExitStack() as files:
            opened = {pack: files.enter_context(open_pack(pack.file)) for pack in self.packs.packs}
            taker = PackTaker(opened, workspace.root, self.packs.on_message)
            compiled = compile_wheel(
                self.build,
                workspace,
                log,
                objects=objects,
                jobs=self.jobs,
                on_progress=on_progress,
                kernels=PackExchange(taker, maker),
            )
        return replace(compiled, kernels_from=taker.used, why_no_pack=maker.write())

    def state_for_container(self) -> SharedState:
        # In a container the script can write to the cache, so it gets one with no other recipe's objects.
        objects = location.folder() / "containers" / self.build.recipe.name
        objects.mkdir(parents=True, exist_ok=True)
        variables = {
            "WHEELFARM_OBJECTS": str(objects),
            "WHEELFARM_OBJECTS_SIZE": f"{location.max_bytes() / 1000:.3f}KB",
            "WHEELFARM_SLOTS": str(slots.folder()),
        }
        return SharedState([objects, slots.folder()], variables)
