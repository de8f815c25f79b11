"""One wheel for each package, such that they fit each other and what is installed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice

from packaging.requirements import Requirement

from farm.doctor import knowledge
from farm.doctor.checks import package_findings
from farm.doctor.versions import applicable, is_met, name_of, within
from farm.errors import Refused
from farm.install.finder import NothingFits, WheelFinder
from farm.install.index import Candidate
from farm.install.request import InstallRequest

MAX_STEPS = 20_000
_SETS_COMPARED = 200


@dataclass(frozen=True)
class WheelSet:
    wheels: dict[str, Candidate] = field(default_factory=dict)
    others: tuple[Requirement, ...] = ()
    """What they require beyond torch and this index, such as einops."""
    notes: tuple[str, ...] = ()
    imports: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each wheel, what must import once it is installed."""


def choose(
    wants: Sequence[InstallRequest], shelf: WheelFinder, requires: Mapping[str, Sequence[str]] | None = None
) -> WheelSet:
    """`requires` is what each installed package requires. It is honoured where some set of wheels allows."""
    search = _Search(shelf)
    for want in wants:
        search.fitting(want)
    weighed = []
    for choice in islice(search.sets([(want, "you") for want in wants], WheelSet()), _SETS_COMPARED):
        weighed.append((choice, list(_objections(choice, shelf, requires or {}))))
        if not weighed[-1][1]:
            break
    if not weighed:
        raise search.dead_ends[0]
    best, objections = min(weighed, key=lambda pair: len(pair[1]))
    avoided = [
        f"Passed over a newer wheel. With it: {each}" for each in weighed[0][1] if best is not weighed[0][0]
    ]
    notes = [*avoided, *objections, *_caveats(best, shelf)]
    imports = {name: offer.modules for name, offer in best.wheels.items()}
    for want in wants:
        if want.module and not best.wheels[want.name].lists(want.module):
            notes.append(f"No wheel of {want.name} lists {want.module}, so only its import will tell.")
            imports[want.name] += (want.module,)
    return replace(best, notes=tuple(notes), imports=imports)


class _Search:
    def __init__(self, shelf: WheelFinder) -> None:
        self.shelf, self._steps = shelf, count()
        self.dead_ends: list[Refused] = []
        self._fitting: dict[tuple[str, str | None], list[Candidate]] = {}

    def fitting(self, want: InstallRequest) -> list[Candidate]:
        if (key := (str(want.requirement), want.module)) not in self._fitting:
            self._fitting[key] = self.shelf.fitting(want)
        return self._fitting[key]

    def sets(self, pending: list[tuple[InstallRequest, str]], choice: WheelSet) -> Iterator[WheelSet]:
        """Every way to meet the pending wants, each with who asks for it; the best first."""
        if not pending:
            yield choice
            return
        if next(self._steps) > MAX_STEPS:
            raise Refused(f"No set of wheels was found in {MAX_STEPS} steps. Pin some of the versions.")
        (want, asker), rest = pending[0], pending[1:]
        for offer in self._candidates(want, asker, choice):
            needs = applicable(offer.requires_dist, self.shelf.machine, want.requirement.extras)
            if want.name in choice.wheels:  # only its extras can bring something new
                needs = [each for each in needs if not self._is_settled(each, choice)]
            needs = [each for each in needs if name_of(each) != "torch"]
            companions = [each for each in needs if self._is_companion(each, offer, choice, rest)]
            others = (*choice.others, *(each for each in needs if each not in companions))
            more = [(InstallRequest(each), offer.pin) for each in companions]
            yield from self.sets([*rest, *more], WheelSet({**choice.wheels, want.name: offer}, others))

    def _candidates(self, want: InstallRequest, asker: str, choice: WheelSet) -> list[Candidate]:
        if taken := choice.wheels.get(want.name):
            if within(str(taken.version), want.requirement.specifier):
                return [taken]
            clash = f"{want.requirement} is asked for by {asker}, but {taken.pin} is what fits the rest."
            self.dead_ends.append(
                Refused(f"These wheels do not fit each other.\n{clash}\nAsk for other versions.")
            )
            return []
        try:
            return self.fitting(want)
        except NothingFits as refusal:
            refusal.add_note(f"{asker} requires it.")
            self.dead_ends.append(refusal)
            return []

    def _is_settled(self, need: Requirement, choice: WheelSet) -> bool:
        taken = choice.wheels.get(name_of(need))
        return need in choice.others or bool(taken and within(str(taken.version), need.specifier))

    def _is_companion(
        self, need: Requirement, of: Candidate, choice: WheelSet, rest: list[tuple[InstallRequest, str]]
    ) -> bool:
        """Whether it is for us to choose, and not for the installer to take from the default index."""
        name = name_of(need)
        if name in choice.wheels or any(want.name == name for want, _ in rest):
            return True
        if is_met(need, self.shelf.machine) and knowledge.family(name) != knowledge.family(of.name):
            return False
        return name in knowledge.packages() or any(
            within(str(o.version), need.specifier) for o in self.shelf.offers(name)
        )


def _objections(choice: WheelSet, shelf: WheelFinder, requires: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """What doctor, or `pip check`, would say afterwards."""
    machine = shelf.machine
    pinned = {
        name_of(each): s.version for each in choice.others for s in each.specifier if s.operator == "=="
    }
    versions = pinned | {name: str(offer.version) for name, offer in choice.wheels.items()}
    after = machine.model_copy(update={"packages": machine.packages | versions})
    before, families = list(package_findings(machine)), {knowledge.family(name) for name in choice.wheels}
    for finding in package_findings(after):
        if finding not in before or families & {finding.package, *finding.install}:
            yield finding.cause
    for name, lines in requires.items():
        about_ours = [line for line in lines if line[:3].lower() in {each[:3] for each in choice.wheels}]
        for need in applicable(about_ours, machine) if name not in versions else ():
            if name_of(need) in choice.wheels and not is_met(need, after):
                yield f"The installed {name} requires {need}."


def _caveats(choice: WheelSet, shelf: WheelFinder) -> Iterator[str]:
    for offer in choice.wheels.values():
        if offer.yanked:
            yield f"{offer.filename} was withdrawn: {offer.yanked}"
        if offer.claims.torch and not offer.claims.archs and offer.evidence == "foreign":
            yield f"The name of {offer.filename} does not say which GPUs it has code for."
    for trim in sorted(shelf.variants.trims - {offer.claims.trim for offer in choice.wheels.values()}):
        yield f"No wheel with the variant {trim} fits, so whole wheels were chosen."
