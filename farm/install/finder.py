"""The wheels of one package that fit a machine, best first; or the one thing that rules them out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from farm.combos import Machine, join_archs
from farm.combos.fit import Mismatch, mismatches, nativeness, remoteness
from farm.doctor.versions import applicable, name_of, parse_version, within
from farm.errors import Refused
from farm.install.index import Candidate, Index
from farm.install.request import InstallRequest, Variants

_EVIDENCE = {"gpu-tested": 2, "import-tested": 1}


class NothingFits(Refused):
    def __init__(self, want: InstallRequest, reason: str) -> None:
        super().__init__(f"No wheel of {want.module or want.requirement} fits this machine.\n{reason}")
        self.want = want


@dataclass
class WheelFinder:
    machine: Machine
    index: Index | None
    variants: Variants = field(default_factory=Variants)
    built: list[Candidate] = field(default_factory=list)

    def offers(self, name: str) -> list[Candidate]:
        return [*(self.index.offers(name) if self.index else ()), *(o for o in self.built if o.name == name)]

    def fitting(self, want: InstallRequest) -> list[Candidate]:
        matching = self._matching(want)
        faults = {offer.filename: self._misfits(offer, want) for offer in matching}
        fitting = [offer for offer in matching if not faults[offer.filename]]
        offered = [offer for offer in fitting if not self._withheld(offer, want)]
        if not self.machine.archs and any(offer.claims.archs for offer in offered):
            have = sorted({arch for offer in offered for arch in offer.claims.archs})
            raise no_gpu(f"The index has {want.name} for {join_archs(tuple(have), ', ')}.")
        if offered:
            return sorted(offered, key=self._rank, reverse=True)
        if fitting:
            best = max(fitting, key=self._rank)
            raise NothingFits(want, f"{best.filename} would, but {self._withheld(best, want)}")
        shown = [offer for offer in matching if not self._withheld(offer, want)] or matching
        nearest = min(
            sorted(shown, key=self._rank, reverse=True), key=lambda o: remoteness(faults[o.filename])
        )
        first, *others = faults[nearest.filename]
        also = f" It is also for {' and '.join(each.wheel for each in others)}." if others else ""
        raise NothingFits(want, f"The nearest is {nearest.filename}.\nIt {first}.{also}")

    def _matching(self, want: InstallRequest) -> list[Candidate]:
        if not (offers := self.offers(want.name)):
            raise NothingFits(
                want, f"{self.index.root} has none at all." if self.index else "There is no index."
            )
        if not (matching := [o for o in offers if within(str(o.version), want.requirement.specifier)]):
            versions = sorted({Version(offer.version.public) for offer in offers})
            raise NothingFits(want, f"None has that version. There are {', '.join(map(str, versions))}.")
        # A wheel may hold more modules than it lists, so with none listing it the import must tell.
        return [offer for offer in matching if want.module and offer.lists(want.module)] or matching

    def _misfits(self, offer: Candidate, want: InstallRequest) -> list[Mismatch]:
        found = mismatches(offer.claims, self.machine)
        if offer.evidence == "foreign" and offer.claims.trim and not offer.claims.torch_variant:
            # Somebody else's variant may well be for this container's torch. Whoever asks for it knows.
            found = [misfit for misfit in found if misfit.axis != "build"]
        axes = {misfit.axis for misfit in found}
        return found + [misfit for misfit in self._unmet(offer, want) if misfit.axis not in axes]

    def _unmet(self, offer: Candidate, want: InstallRequest) -> Iterator[Mismatch]:
        """What the metadata asks for beyond the name."""
        machine = self.machine
        for each in applicable(offer.requires_dist, machine, want.requirement.extras):
            if name_of(each) == "torch" and not within(machine.torch or "", each.specifier):
                yield Mismatch("torch", str(each), f"this is torch {machine.torch}")
        if not within(machine.python, SpecifierSet(offer.requires_python or "")):
            yield Mismatch("python", f"Python {offer.requires_python}", f"this is Python {machine.python}")

    def _withheld(self, offer: Candidate, want: InstallRequest) -> str | None:
        """Why it is only for those who ask for it."""
        claims = offer.claims
        pins = (pin.version for pin in want.requirement.specifier if pin.operator in ("==", "==="))
        if offer.version in map(parse_version, pins) or offer in self.built:
            return None
        if offer.yanked:
            return f"it was withdrawn: {offer.yanked}"
        if not self.variants.admit(claims):
            return f"a variant is offered only to those who ask for it. Add --variant {claims.variant}."
        if not claims.torch and (claims.runtime or any(tag.abi != "none" for tag in claims.platforms)):
            return (
                f"nothing says which torch it was built for. To take it all the same, ask for '{offer.pin}'."
            )
        return None

    def _rank(self, offer: Candidate) -> tuple[object, ...]:
        claims = offer.claims
        return (
            not offer.yanked,
            claims.trim in self.variants.trims,
            claims.is_ours,  # only our tags vouch for the GPU
            not offer.version.is_prerelease,
            Version(offer.version.public),
            nativeness(claims.archs, self.machine.archs),
            offer.revision,
            _EVIDENCE.get(offer.evidence, 0),
            -len(claims.archs),
            offer.filename,
        )


def no_gpu(more: str = "") -> Refused:
    return Refused(
        "No GPU was found here, as on a login node or in an image build.\n"
        f"Name the one that this is for, as in --arch sm90 or --arch H100. {more}".strip()
    )
