"""The wheels of one package that fit a machine, best first; or what rules them out."""

from dataclasses import dataclass, field
from typing import Protocol

from farm.combos import Machine, join_archs
from farm.combos.fit import Mismatch, mismatches, remoteness
from farm.combos.rank import rank
from farm.doctor.versions import parse_version, within
from farm.errors import Refused
from farm.install.candidate import Candidate
from farm.install.request import InstallRequest, Variants


class NothingFits(Refused):
    def __init__(self, request: InstallRequest, reason: str) -> None:
        super().__init__(f"No wheel of {request.module or request.requirement} fits this machine.\n{reason}")
        self.request = request


class WheelSource(Protocol):
    """An index, or a store."""

    root: str
    """Its address, for messages."""

    def offers(self, name: str) -> list[Candidate]: ...


@dataclass
class WheelFinder:
    machine: Machine
    index: WheelSource | None
    variants: Variants = field(default_factory=Variants)
    built: list[Candidate] = field(default_factory=list)
    """The wheels that `install --build` has made in this run."""

    def offers(self, name: str) -> list[Candidate]:
        """Every wheel of a package, whether or not it fits."""
        listed = self.index.offers(name) if self.index else []
        return listed + [candidate for candidate in self.built if candidate.name == name]

    def fitting(self, request: InstallRequest) -> list[Candidate]:
        """The wheels that may be installed, best first. Raises `NothingFits` if there are none."""
        candidates = sorted(self._matching(request), key=self._rank, reverse=True)
        fitting = [candidate for candidate in candidates if not self._mismatches(candidate, request)]
        installable = [candidate for candidate in fitting if not self._why_withheld(candidate, request)]
        if installable:
            self._require_gpu(installable, request)
            return installable
        if fitting:
            best = fitting[0]
            raise NothingFits(request, f"{best.filename} would fit, but {self._why_withheld(best, request)}")
        raise NothingFits(request, self._describe_closest(candidates, request))

    def _matching(self, request: InstallRequest) -> list[Candidate]:
        """Those with the version and the module that were asked for."""
        candidates = self.offers(request.name)
        if not candidates:
            reason = f"{self.index.root} has none at all." if self.index else "There is no index."
            raise NothingFits(request, reason)
        specifier = request.requirement.specifier
        matching = [candidate for candidate in candidates if within(str(candidate.version), specifier)]
        if not matching:
            releases = sorted({candidate.info.release for candidate in candidates})
            raise NothingFits(request, f"None has that version. There are {', '.join(map(str, releases))}.")
        if not request.module:
            return matching
        # A wheel may hold more modules than it lists, so with none listing it the import must tell.
        return [candidate for candidate in matching if candidate.lists(request.module)] or matching

    def _require_gpu(self, candidates: list[Candidate], request: InstallRequest) -> None:
        """Without a GPU every architecture fits, and a guess would fail only when the first kernel runs."""
        archs = sorted({arch for candidate in candidates for arch in candidate.info.archs})
        if archs and not self.machine.archs:
            raise no_gpu(f"The index has {request.name} for {join_archs(tuple(archs), ', ')}.")

    def _describe_closest(self, candidates: list[Candidate], request: InstallRequest) -> str:
        # It is no help to hear of a wheel that would not be installed even if it did fit.
        shown = [candidate for candidate in candidates if not self._why_withheld(candidate, request)]
        closest = min(
            shown or candidates, key=lambda candidate: remoteness(self._mismatches(candidate, request))
        )
        gravest, *others = self._mismatches(closest, request)
        text = f"The closest is {closest.filename}.\nIt {gravest}."
        if others:
            text += f" It is also for {' and '.join(mismatch.wheel for mismatch in others)}."
        return text

    def _why_withheld(self, candidate: Candidate, request: InstallRequest) -> str | None:
        """Why it is only for those who ask for it by its exact version or its variant."""
        wheel = candidate.info
        pins = [
            clause.version for clause in request.requirement.specifier if clause.operator in ("==", "===")
        ]
        if wheel.version in map(parse_version, pins) or candidate in self.built:
            return None
        if wheel.yanked:
            return f"it was withdrawn: {wheel.yanked}"
        if not self.variants.admit(wheel):
            return f"a variant is offered only to those who ask for it. Add --variant {wheel.variant}."
        # Compiled code works with one torch only. Pure Python needs to name none.
        is_compiled = wheel.runtime or any(tag.abi != "none" for tag in wheel.platforms)
        if is_compiled and not wheel.torch:
            return (
                f"nothing says which torch it was built for. To take it all the same, ask for '{wheel.pin}'."
            )
        return None

    def _mismatches(self, candidate: Candidate, request: InstallRequest) -> list[Mismatch]:
        return mismatches(candidate.info, self.machine, request.requirement.extras)

    def _rank(self, candidate: Candidate) -> tuple[object, ...]:
        return rank(candidate.info, self.machine, self.variants.trims)


def no_gpu(more: str = "") -> Refused:
    return Refused(
        "No GPU was found here, as on a login node or in an image build.\n"
        f"Name the one that this is for, as in --arch sm90 or --arch H100. {more}".strip()
    )
