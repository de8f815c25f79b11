"""What `wheelfarm up` builds for this machine, and whether the result can be served."""

from collections.abc import Callable, Sequence

from farm import local, planning
from farm.batch import BuildOutcome
from farm.catalog import Recipe, Selection, expand
from farm.combos import WheelName
from farm.combos.status import BuildStatus
from farm.errors import FarmError
from farm.planning import Planned
from farm.store import Store
from farm.system.probe import active_python, probe
from farm.toolchain.host import describe


def selection_for_this_machine(selection: Selection, on_message: Callable[[str], None]) -> Selection:
    """Whatever the user has left open is taken from the active Python and the machine's GPUs."""
    if selection.host:
        return local.for_machine(selection, selection.host.machine)
    python = active_python()
    machine = probe(python).machine
    # A user who names a torch, a CUDA or a container does not mean the torch that is installed.
    is_for_installed_torch = not selection.torch and not selection.runtime and selection.container is None
    if is_for_installed_torch and machine.runtime and local.needs_own_toolchain(machine):
        on_message(
            f"No managed toolchain serves this torch, {machine.torch}, so this machine's toolchain is used."
        )
        selection = local.on_host(selection, describe(python))
    return local.for_machine(selection, machine)


def plan_newest(recipes: Sequence[Recipe], selection: Selection, store: Store) -> list[Planned]:
    """Only the newest release of each recipe that can be built for the selection."""
    filenames: set[str] = set()
    for recipe in recipes:
        filenames.update(build.filename for build in local.newest(expand(recipe, selection)))
    return [item for item in planning.plan(recipes, selection, store) if item.build.filename in filenames]


def require_installable(outcomes: Sequence[BuildOutcome], store: Store) -> None:
    """A pip command is to be printed only if the index will offer every wheel in it."""
    for outcome in outcomes:
        if outcome.planned.status == BuildStatus.YANKED:
            raise FarmError(f"Nothing is served, since {outcome.planned.build.label} was yanked.")
    for outcome in outcomes:
        if not outcome.record:
            raise FarmError(f"Nothing is served, since {outcome.planned.build.label} was not built.")
    filenames = {outcome.planned.build.filename for outcome in outcomes}
    for entry in store.ledger().entries():
        if entry.held and entry.filename in filenames:
            raise FarmError(
                f"{store.location} lists {entry.filename} only once it has passed its GPU checks. "
                "Run them with `wheelfarm verify --gpu` or a farm's GPU worker, or choose another --store."
            )


def wheels_by_combination(planned: Sequence[Planned]) -> list[list[WheelName]]:
    """The wheels of one combination go into one environment, and so into one pip command."""
    groups: dict[str, list[WheelName]] = {}
    for item in planned:
        groups.setdefault(item.build.combination.options, []).append(item.build.wheel)
    return list(groups.values())
