"""Run planned builds one after another, and on_step the user how each went."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from farm import local, pipeline
from farm.catalog import Selection
from farm.cli import progress
from farm.cli.output import say
from farm.compiler.cache.shared import SharedCache
from farm.compiler.scheduler import costs
from farm.errors import FarmError, Refused
from farm.planning import Planned, require_no_refusals
from farm.store import Record, Store, open_store
from farm.system.folders import default_store
from farm.system.probe import active_python, probe
from farm.toolchain.host import describe
from farm.units import duration, size


@dataclass(frozen=True)
class BuildOutcome:
    planned: Planned
    status: str
    reason: str
    record: Record | None = None
    is_new: bool = False

    @property
    def exit_status(self) -> int:
        return {"built": 0, "refused": Refused.exit_status}.get(self.status, FarmError.exit_status)

    @property
    def row(self) -> dict[str, object]:
        origin = self.record.origin if self.record and self.is_new else None
        return {
            "filename": self.planned.build.filename,
            "status": self.status,
            "reason": self.reason,
            "sha256": self.record and self.record.sha256,
            "effort": origin and origin.effort.model_dump(),
        }


def destination(
    location: str | None, jobs: int | None, use_cache: bool, shared_cache: bool, untrusted: bool
) -> tuple[Store, pipeline.BuildSettings]:
    """An untrusted build never opens the store that it was given."""
    if untrusted:
        store = open_store(str(default_store().with_name("untrusted")))
        say(f"Untrusted wheels go to {store.location}, and to no other store.")
        return store, pipeline.BuildSettings(jobs, use_cache, untrusted=True)
    store = open_store(location)
    if shared_cache:
        store.make()
    return store, pipeline.BuildSettings(
        jobs, use_cache, shared=SharedCache(store.objects) if shared_cache else None
    )


def build_all(
    planned: Sequence[Planned], store: Store, settings: pipeline.BuildSettings
) -> list[BuildOutcome]:
    """A refusal stops all before anything is downloaded. A failure stops only its own build."""
    require_no_refusals(planned)
    if len(missing := [item.build for item in planned if item.status == "missing"]) > 1:
        seconds = sum(
            estimate.cached if settings.use_cache else estimate.cold for estimate in costs.estimates(missing)
        )
        say(f"Building {len(missing)} wheels, in an estimated {duration(seconds)} of CPU time.")
    return [_build(item, store, settings) for item in planned]


def _build(item: Planned, store: Store, settings: pipeline.BuildSettings) -> BuildOutcome:
    build = item.build
    if item.status != "missing":
        say(f"{build.label}: {item.status}. {item.reason}")
        return BuildOutcome(item, item.status, item.reason, store.record(build.filename))
    try:
        with progress.display(build.label) as shown:
            record = pipeline.build_wheel(
                build, store, replace(settings, on_step=shown.on_step, on_progress=shown.on_progress)
            )
    except FarmError as error:
        say(str(error))
        return BuildOutcome(item, "refused" if isinstance(error, Refused) else "failed", str(error))
    say(f"{build.label}: published, {size(record.size)}{_effort(record)}")
    return BuildOutcome(item, "built", "It was built now.", record, is_new=True)


def _effort(record: Record) -> str:
    if not record.origin:
        return ""
    e = record.origin.effort
    retries = f", {e.retries} retried for memory" if e.retries else ""
    return (
        f" in {duration(e.wall_seconds)}; cache hits {e.hits}, misses {e.misses}{retries}; "
        f"CPU time {duration(e.cpu_seconds)}, peak memory {size(e.peak_memory)}"
    )


def for_this_machine(selection: Selection) -> Selection:
    if selection.host:
        return local.for_machine(selection, selection.host.machine)
    python = active_python()
    machine = probe(python).machine
    chosen = selection.torch or selection.runtime or selection.container is not None
    if machine.runtime and local.needs_own_toolchain(machine) and not chosen:
        say(f"No managed toolchain serves this torch, {machine.torch}, so this machine's toolchain is used.")
        selection = local.on_host(selection, describe(python))
    return local.for_machine(selection, machine)
