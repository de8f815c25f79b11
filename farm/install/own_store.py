"""The wheels in the user's own store, where `install --build` keeps what it compiles."""

from farm.catalog import Build, Recipe
from farm.combos import Machine
from farm.errors import Refused
from farm.install.candidate import Candidate
from farm.install.finder import NothingFits, WheelFinder
from farm.install.request import InstallRequest, Variants
from farm.store import Entry, Store


class _StoreListing:
    """A store as a `WheelSource`, so that its wheels are judged by the same rules as an index's."""

    def __init__(self, store: Store) -> None:
        self.root = store.location
        # An index does not list a held wheel either: it is waiting for its test on a GPU.
        self._entries = [entry for entry in store.ledger().entries() if not entry.held]

    def offers(self, name: str) -> list[Candidate]:
        return [wheel for wheel in map(_candidate, self._entries) if wheel.name == name]


def fitting_wheels(
    request: InstallRequest, machine: Machine, variants: Variants, store: Store
) -> list[Candidate]:
    """The stored wheels that make a compile needless. Empty if there is none."""
    finder = WheelFinder(machine, _StoreListing(store), variants)
    try:
        wheels = finder.fitting(request)
    except NothingFits:
        return []
    # Where no wheel lists the module, the finder offers them all. A compile can give one that has it.
    if request.module:
        wheels = [wheel for wheel in wheels if wheel.lists(request.module)]
    if request.recipe:
        wheels = [wheel for wheel in wheels if _is_current(wheel, request.recipe)]
    return wheels


def _is_current(wheel: Candidate, recipe: Recipe) -> bool:
    """Whoever names a recipe means what it says now, and not a version or revision that it has left."""
    for release in recipe.release:
        if wheel.version.public == str(release.version) and wheel.revision >= release.revision:
            return True
    return False


def built_wheels(build: Build, store: Store) -> list[Candidate]:
    """The wheels of a build that has finished: its own and its companions'."""
    entries = [entry for entry in store.ledger().entries() if entry.filename in build.filenames]
    for entry in entries:
        # A file name is never reused, so the build has not replaced it.
        if entry.yanked:
            raise Refused(
                f"{build.filename} was withdrawn from {store.location}: {entry.yanked}\n"
                "To build it again, raise the release's revision in its recipe."
            )
    return [_candidate(entry) for entry in entries]


def _candidate(entry: Entry) -> Candidate:
    """It has no address, which marks it as one to take from the store."""
    return Candidate.model_validate(entry, from_attributes=True)
