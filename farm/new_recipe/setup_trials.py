"""What upstream's setup.py sets out to do under given settings."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from farm.catalog import Build
from farm.compiler.dry_run import dry_run
from farm.compiler.script_environment import script_environment
from farm.errors import SourceError
from farm.system import boundary
from farm.system.logs import first_error
from farm.system.sandbox import Sandbox
from farm.toolchain.build_environment import BuildEnvironment

_SCRIPT = Path(__file__).with_name("setup_trials_script.py")
_MAX_REPORT_BYTES = 64 * 1024**2


@dataclass(frozen=True)
class Switch:
    """A variable with its value, or else an option such as `--cuda_ext`."""

    name: str
    value: str | None = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value}"


Switches = tuple[Switch, ...]


def variables_of(switches: Switches) -> dict[str, str]:
    return {switch.name: switch.value for switch in switches if switch.value is not None}


def options_of(switches: Switches) -> list[str]:
    return [switch.name for switch in switches if switch.value is None]


class Outcome(BaseModel):
    """What one trial showed. Upstream's code could have written it."""

    extensions: dict[str, list[str]] = {}
    """The source files of each."""
    has_own_build_step: bool = False
    """Whether upstream's code builds them, rather than setuptools' or torch's."""
    absent: list[str] = []
    """Those of the files that do not exist."""
    given_to_nvcc: list[str] = []
    """Known only of a trial that went on to the end."""
    variables: list[str] = []
    """Those that upstream's code looked up, and that wheelfarm does not set."""
    compared: dict[str, list[str]] = {}
    """What it compared the value of the last switch with."""
    setup_requires: list[str] = []
    downloads: bool = False
    error: str | None = None
    missing_module: str | None = None

    @property
    def kernels(self) -> frozenset[str]:
        """An extension whose files only another tool knows, such as CMake, counts as one kernel."""
        found = {name for name, files in self.extensions.items() if self.has_own_build_step and not files}
        for files in self.extensions.values():
            found.update(file for file in files if file.endswith(".cu"))
        return frozenset({*found, *self.given_to_nvcc})

    @property
    def file_count(self) -> int:
        return sum(map(len, self.extensions.values()))

    @property
    def compiles_kernels(self) -> bool:
        return bool(self.kernels) and not self.error


@dataclass(frozen=True)
class SetupTrials:
    build: Build
    tree: Path
    environment: BuildEnvironment
    sandbox: Sandbox
    to_the_end: bool = False
    """Then each trial builds, with empty objects. That is slow, and shows a script that calls nvcc itself."""

    def run(self, trials: Sequence[Switches]) -> list[Outcome]:
        if self.to_the_end:
            return [outcome for switches in trials for outcome in self._in_one_process([switches])]
        return self._in_one_process(trials)

    def _in_one_process(self, trials: Sequence[Switches]) -> list[Outcome]:
        with dry_run(self.build, self.tree, self.environment, self.sandbox) as run:
            workspace = run.workspace
            given = script_environment(self.build, workspace)
            request = []
            for switches in trials:
                release = self.build.release.model_copy(update={"env": variables_of(switches)})
                env = script_environment(replace(self.build, release=release), workspace)
                watched = switches[-1].name if switches else None
                options = options_of(switches)
                request.append(
                    {"env": env, "options": options, "watched": watched, "to_the_end": self.to_the_end}
                )
            question, answer = workspace.root / "trials.json", workspace.root / "tmp" / "seen.json"
            question.write_text(json.dumps(request))
            workspace.sandbox.showing([_SCRIPT]).run(
                [self.environment.environment.python, _SCRIPT, question, answer],
                workspace.source,
                workspace.writable,
                env=given,
                log=run.log,
            )
            try:
                report = boundary.read_file(answer, answer.parent, _MAX_REPORT_BYTES)
                outcomes = TypeAdapter(list[Outcome]).validate_json(report)
            except (OSError, ValidationError):
                outcomes = []
            if len(outcomes) != len(trials):
                raise SourceError(f"setup.py ended the trials:\n{first_error(run.output)}")
        for outcome in outcomes:
            outcome.variables = [name for name in outcome.variables if name not in given]
            if self.to_the_end and "nvcc" in run.files.values():
                outcome.given_to_nvcc = [name for name, tool in run.files.items() if tool == "nvcc"]
                outcome.error = None  # The empty objects may be the cause.
        return outcomes
