"""Find by trial the switches without which setup.py downloads a wheel or skips its kernels."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from farm.deep_check.declared import read_if_present
from farm.new_recipe.setup_trials import Outcome, SetupTrials, Switch, Switches

CAPABILITIES = "{capabilities}"
MOST_OPTIONAL_FILES = 12
"""Where kernels come in optional parts, the first build is to take minutes rather than hours."""
_MOST_ROUNDS = 4
_MOST_TRIALS_IN_A_ROUND = 150
_NAMES_GPUS = re.compile(r"ARCH|COMPUTE_CAP")
_PLAIN_VALUE = re.compile(r"[\w.+-]{1,40}")


@dataclass(frozen=True)
class Trial:
    switches: Switches
    outcome: Outcome

    @property
    def progress(self) -> int:
        """How many of three things hold. With all of them, the search is over."""
        outcome = self.outcome
        return bool(outcome.kernels) + (not outcome.downloads) + (not outcome.error)

    @property
    def works(self) -> bool:
        return self.outcome.compiles_kernels and not self.outcome.downloads


@dataclass
class Search:
    """Each round adds one more switch, in every possible way, to the most promising trial so far."""

    setup: SetupTrials
    on_step: Callable[[str], None]
    tried: list[Trial] = field(default_factory=list)
    left_off: list[Switch] = field(default_factory=list)
    """Those that would add further kernels."""

    def best_from(self, plain: Trial) -> Trial | None:
        """None if the script compiles no kernels, whatever is set."""
        self.tried.append(plain)
        if plain.works:
            return plain
        promising = [plain]
        for _ in range(_MOST_ROUNDS):
            if not promising:
                break
            start = promising.pop(0)
            trials = self._one_more_switch(start)
            if working := [trial for trial in trials if trial.works]:
                return self._chosen_among(working, start)
            promising += [trial for trial in trials if _leads_further(trial, start)]
            promising.sort(key=lambda trial: (-trial.progress, -len(trial.outcome.variables)))
        # A script that compiles once its download has failed builds in the sandbox too.
        return next((trial for trial in self.tried if trial.outcome.compiles_kernels), None)

    def _one_more_switch(self, start: Trial) -> list[Trial]:
        taken = {switch.name for switch in start.switches}
        first = [switch for switch in self._candidates(start.outcome) if switch.name not in taken]
        trials = self._run(start, first)
        if any(trial.works for trial in trials):
            return trials
        # With "1", the script has shown which other values it knows.
        second = []
        for trial in trials:
            switch = trial.switches[-1]
            values = dict.fromkeys(trial.outcome.compared.get(switch.name, ()))
            second += [Switch(switch.name, value) for value in values if _PLAIN_VALUE.fullmatch(value)]
            # A switch that is on by default may be what leaves the kernels out.
            if switch.value == "1" and "0" not in values and re.search(r"SKIP|NO_|DISABLE", switch.name):
                second.append(Switch(switch.name, "0"))
        return trials + self._run(start, [switch for switch in second if switch not in first])

    def _candidates(self, outcome: Outcome) -> Iterator[Switch]:
        for name in outcome.variables:
            if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                yield Switch(name, CAPABILITIES if _NAMES_GPUS.search(name) else "1")
        script = read_if_present(self.setup.tree / "setup.py").decode(errors="replace")
        options = re.findall(r"""["'](--[\w-]+)["']\s+(?:not\s+)?in\s+(?:sys\.)?argv""", script)
        yield from map(Switch, dict.fromkeys(options))

    def _run(self, start: Trial, added: list[Switch]) -> list[Trial]:
        settings = [(*start.switches, switch) for switch in added[:_MOST_TRIALS_IN_A_ROUND]]
        if not settings:
            return []
        beside = f" beside {' '.join(map(str, start.switches))}" if start.switches else ""
        self.on_step(f"trying {len(settings)} of the script's switches{beside}")
        trials = list(map(Trial, settings, self.setup.run(settings)))
        self.tried += trials
        return trials

    def _chosen_among(self, working: list[Trial], start: Trial) -> Trial:
        """The cheapest way to each set of kernels, from the smallest set on, while the build stays short."""
        working.sort(key=lambda trial: trial.outcome.file_count)
        chosen: list[Switch] = []
        kernels, files = frozenset[str](), 0
        for trial in working:
            if trial.outcome.kernels <= kernels:
                continue
            files += trial.outcome.file_count - start.outcome.file_count
            if chosen and files > MOST_OPTIONAL_FILES:
                break
            chosen.append(trial.switches[-1])
            kernels |= trial.outcome.kernels
        best = working[0]
        if len(chosen) > 1:
            switches = (*start.switches, *chosen)
            together = Trial(switches, *self.setup.run([switches]))
            # Two switches may rule each other out.
            best = together if together.works else best
        more = [trial for trial in working if not trial.outcome.kernels <= best.outcome.kernels]
        self.left_off = [trial.switches[-1] for trial in more]
        return best


def _leads_further(trial: Trial, start: Trial) -> bool:
    """Whether it mends something, or opens a part of the script that has switches of its own."""
    reads_more = not set(trial.outcome.variables) <= set(start.outcome.variables)
    return trial.progress > start.progress or (trial.progress == start.progress and reads_more)
