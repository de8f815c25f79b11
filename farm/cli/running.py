"""Run planned builds one after another, and print how each goes."""

from collections.abc import Sequence
from typing import NoReturn

import typer

from farm import batch, pipeline
from farm.batch import BuildOutcome
from farm.cli import progress
from farm.cli.output import say, statuses
from farm.combos.status import BuildStatus
from farm.planning import Planned, require_no_refusals
from farm.store import Record, Store
from farm.units import duration, size


def destination(
    location: str | None, jobs: int | None, use_cache: bool, shared_cache: bool, untrusted: bool
) -> tuple[Store, pipeline.BuildSettings]:
    """The store that gets the wheels, and how they are built."""
    store, settings = batch.store_and_settings(
        location, jobs, use_cache=use_cache, shared_cache=shared_cache, untrusted=untrusted
    )
    if untrusted:
        say(f"Untrusted wheels go to {store.location}, and to no other store.")
    return store, settings


def build_all(
    planned: Sequence[Planned], store: Store, settings: pipeline.BuildSettings
) -> list[BuildOutcome]:
    """A refusal stops all before anything is downloaded. A failure stops only its own build."""
    require_no_refusals(planned)
    missing = [item.build for item in planned if item.status == BuildStatus.MISSING]
    if len(missing) > 1:
        seconds = batch.estimated_cpu_seconds(missing, use_cache=settings.use_cache)
        say(f"Building {len(missing)} wheels, in an estimated {duration(seconds)} of CPU time.")
    return [_build(item, store, settings) for item in planned]


def print_outcomes_and_exit(outcomes: Sequence[BuildOutcome], *, as_json: bool) -> NoReturn:
    statuses("builds", [outcome.row for outcome in outcomes], as_json=as_json)
    raise typer.Exit(max(outcome.exit_status for outcome in outcomes))


def _build(item: Planned, store: Store, settings: pipeline.BuildSettings) -> BuildOutcome:
    label = item.build.label
    if item.status != BuildStatus.MISSING:
        say(f"{label}: {item.status}. {item.reason}")
        return batch.not_built(item, store)
    with progress.display(label) as display:
        outcome = batch.build_one(item, store, display.attached_to(settings))
    if outcome.record:
        say(f"{label}: published, {size(outcome.record.size)}{_effort(outcome.record)}")
    else:
        say(outcome.reason)
    return outcome


def _effort(record: Record) -> str:
    if not record.origin:  # somebody published a foreign wheel of this name meanwhile
        return ""
    effort = record.origin.effort
    retries = f", {effort.retries} retried for memory" if effort.retries else ""
    from_packs = sum(used.objects for used in record.origin.kernels_from)
    packs = f" (with {from_packs} objects from kernel packs)" if from_packs else ""
    return (
        f" in {duration(effort.wall_seconds)}; "
        f"cache hits {effort.hits}{packs}, misses {effort.misses}{retries}; "
        f"CPU time {duration(effort.cpu_seconds)}, peak memory {size(effort.peak_memory)}"
    )
