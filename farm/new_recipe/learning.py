"""Fill a draft in by running upstream's script in the sandbox. `learn` has the steps, in order."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from packaging.metadata import parse_email

from farm.compiler.dry_run import DryRun, dry_run
from farm.deep_check.declared import read_if_present
from farm.errors import SourceError
from farm.fetch.download import Unreachable
from farm.gate.unpacked import UnpackedWheel
from farm.new_recipe import import_trial, modules, projects, reading, requirements
from farm.new_recipe.draft import Draft
from farm.new_recipe.origins import Upstream
from farm.new_recipe.setup_trials import Outcome, SetupTrials, options_of, variables_of
from farm.new_recipe.switches import CAPABILITIES, Search, Trial
from farm.system.logs import first_error
from farm.system.sandbox import Sandbox
from farm.toolchain.build_environment import BuildEnvironment
from farm.toolchain.environments import BUILD_TOOLS
from farm.toolchain.kinds.choice import toolchain_for
from farm.toolchain.provision import DRIVER_LIBRARY
from farm.toolchain.sdists import declared_build_requirements, not_provided
from farm.toolchain.uv_errors import Unsatisfiable

_MOST_ATTEMPTS = 8
_SWITCHES_NAMED, _FAILURES_NAMED = 12, 3
# Seconds and megabytes for a file that includes torch's headers, as most do.
_USUAL_KERNEL, _USUAL_HOST_FILE = (90, 3000), (40, 2000)


def learn(draft: Draft, upstream: Upstream, sandbox: Sandbox, on_step: Callable[[str], None]) -> Draft:
    """Where the script fails and no setting mends that, the draft says so."""
    learner = _Learner(draft, upstream, sandbox, on_step)
    try:
        learner.provide_declared_requirements()
        if (upstream.tree / "setup.py").is_file():
            learner.find_switches()
        learner.build_with_empty_objects()
    except SourceError as error:
        return reading.with_guesses(learner.draft.with_todo(f"This does not build yet. {error}"), upstream)
    return reading.with_gaps_marked(learner.draft)


class _Learner:
    def __init__(
        self, draft: Draft, upstream: Upstream, sandbox: Sandbox, on_step: Callable[[str], None]
    ) -> None:
        self.draft = draft
        self._upstream, self._sandbox, self._on_step = upstream, sandbox, on_step
        self._extensions: dict[str, list[str]] = {}

    def provide_declared_requirements(self) -> None:
        self._on_step("providing the toolchain")
        tree = self._upstream.tree
        declared = declared_build_requirements(tree)
        # The sandbox may show this machine's CMake, which the next machine lacks.
        if b"cmake" in read_if_present(tree / "setup.py") and any(tree.rglob("CMakeLists.txt")):
            declared += [] if any(line.startswith("cmake") for line in declared) else ["cmake"]
        self._add_build_requirements(declared)

    def find_switches(self) -> None:
        """Upstream's own switches are tried first, since they are the way that upstream tests."""
        tried: list[Trial] = []
        self._on_step("running setup.py")
        if self._search(tried):
            return
        if b"torch" in read_if_present(self._upstream.tree / "setup.py"):
            self._on_step("running setup.py as if there were a GPU")
            self._assume_gpu()
            if self._search(tried):
                return
            self.draft = self.draft.setting("assume_gpu", False)
        if all(trial.outcome.error for trial in tried):  # It may well have kernels.
            raise SourceError(f"setup.py fails: {tried[0].outcome.error}")
        self._on_step("running setup.py to its end, to see whether it calls nvcc itself")
        if not self._search(tried, to_the_end=True):
            raise reading.no_kernels(self._upstream, _what_was_tried(tried))

    def build_with_empty_objects(self) -> None:
        for _ in range(_MOST_ATTEMPTS):
            self._on_step("building with empty objects")
            with dry_run(self.draft.build(), self._upstream.tree, self._environment(), self._sandbox) as run:
                if wheel := run.wheel():
                    self._study(UnpackedWheel.unpack(wheel, run.workspace.root.parent / "tree", None), run)
                    return
                output = run.output
            if not self._mend(output):
                break
        raise SourceError(f"With empty objects, its build fails: {first_error(output)}")

    def _environment(self) -> BuildEnvironment:
        return toolchain_for(self.draft.build()).build_environment

    def _search(self, tried: list[Trial], *, to_the_end: bool = False) -> bool:
        """Whether some switches make the script compile kernels. Then the draft has them."""
        for _ in range(_MOST_ATTEMPTS):
            setup = SetupTrials(
                self.draft.build(), self._upstream.tree, self._environment(), self._sandbox, to_the_end
            )
            (plain,) = setup.run([()])
            if not (plain.missing_module and self._add_module(plain.missing_module)):
                break
        # With neither an extension nor a new variable, the slow trials would show what the quick ones have.
        known = {name for trial in tried for name in trial.outcome.variables}
        has_extensions = any(trial.outcome.extensions for trial in tried)
        if to_the_end and not (plain.kernels or has_extensions or set(plain.variables) - known):
            return False
        search = Search(setup, self._on_step)
        best = search.best_from(Trial((), plain))
        tried += search.tried
        if best:
            self._require_files(best.outcome)
            self._take_switches(best, plain, search)
        return best is not None

    def _add_module(self, module: str) -> bool:
        if not (project := projects.providing_module(module, self.draft.name)):
            return False
        self._on_step(f"installing {project}, since the script imports {module}")
        return self._add_build_requirements([project], f"The script imports {module}.")

    def _add_build_requirements(self, lines: list[str], reason: str = "") -> bool:
        """Whether any was new. One that cannot be had is left out: the script will show if it is needed."""
        before = self.draft
        for line in lines:
            self.draft = self.draft.adding("build_requires", line, reason)
        try:
            self._environment()
        except (Unsatisfiable, Unreachable):
            self.draft = before
            for line in lines:
                for form in dict.fromkeys([line, requirements.without_versions(line)]):
                    if requirements.can_be_installed(*BUILD_TOOLS, *self.draft.items("build_requires"), form):
                        self.draft = self.draft.adding("build_requires", form, reason)
                        break
        return self.draft != before

    def _assume_gpu(self) -> None:
        self.draft = self.draft.setting(
            "assume_gpu", True, "The script asks torch which GPU the machine has."
        )

    def _require_files(self, outcome: Outcome) -> None:
        """An sdist may lack the files that its own script names."""
        named = [file for file in outcome.kernels if file.endswith(".cu")]
        if named and set(named) <= set(outcome.absent):
            raise reading.no_kernels(self._upstream, f"its setup.py names {min(named)!a}, which it lacks.")

    def _take_switches(self, best: Trial, plain: Outcome, search: Search) -> None:
        if plain.downloads:
            reason = "Without this, setup.py tries to download a wheel."
        else:
            reason = (
                "Without this, setup.py fails."
                if plain.error
                else "Without this, setup.py skips its kernels."
            )
        draft = self.draft.setting("env", variables_of(best.switches), reason)
        draft = draft.setting("build_options", options_of(best.switches), reason)
        if search.left_off:
            key = "env" if draft.release["env"] else "build_options"
            draft = draft.explaining(key, f"These add more kernels: {' '.join(map(str, search.left_off))}")
        self.draft, self._extensions = draft, best.outcome.extensions
        self._add_build_requirements(not_provided(best.outcome.setup_requires))

    def _mend(self, output: str) -> bool:
        """Change the draft for what the failed build's output asks for. Whether there was anything."""
        before = self.draft
        if found := re.search(r"No module named '([\w.]+)'|Cannot import '([\w.]+)'", output):
            self._add_module(found[1] or found[2])
        for library in re.findall(r"(?:cannot find -l|CUDA::)(\w+)", output):
            if package := projects.providing_library(library):
                self.draft = self.draft.adding("toolchain_packages", package, "It links to CUDA's libraries.")
        if import_trial.NEEDS_A_GPU.search(output) and self.draft == before:
            self._assume_gpu()
        env = self.draft.release.get("env", {})
        if self.draft == before and CAPABILITIES in env.values():  # Scripts spell a GPU as 9.0, or as 90.
            spelt = {name: "{archs}" if value == CAPABILITIES else value for name, value in env.items()}
            self.draft = self.draft.setting("env", spelt)
        return self.draft != before

    def _study(self, wheel: UnpackedWheel, run: DryRun) -> None:
        # A script that compiles and links in one call gets no empty object, and its binary has real kernels.
        has_kernels = any(b".nv_fatbin" in binary.path.read_bytes() for binary in wheel.binaries)
        if "nvcc" not in run.files.values() and not has_kernels:
            raise reading.no_kernels(self._upstream, "its build never calls nvcc.")
        metadata, _ = parse_email((wheel.info / "METADATA").read_bytes())
        self.draft = reading.described_by(self.draft, metadata, self._upstream.tree)
        if not self._upstream.version:
            self.draft = reading.named_by(self.draft, metadata)
        self.draft = _with_costs(self.draft, run.files)
        if any(DRIVER_LIBRARY in binary.needed for binary in wheel.binaries):
            self.draft = self.draft.adding("system_libraries", DRIVER_LIBRARY, "It links to the driver.")

        self._on_step("installing what the wheel requires")
        upstream = metadata.get("requires_dist", [])
        self.draft = requirements.installable(self.draft, upstream)
        packages = import_trial.packages_in(wheel.tree)

        def try_imports(draft: Draft) -> import_trial.ImportOutcome:
            environment = requirements.gate_environment(draft, upstream)
            return import_trial.try_imports(wheel, packages, environment, self._sandbox)

        self._on_step("importing the wheel's Python code")
        self.draft, seen = requirements.completed(self.draft, try_imports, self._on_step)
        binaries = modules.binaries_in(wheel)
        defined = {name for name in binaries.values() if self._is_module(name, run)}
        self.draft = modules.with_modules(self.draft, binaries, defined, packages, seen)

    def _is_module(self, name: str, run: DryRun) -> bool:
        """Where setup.py does not list a binary's files, any compiled file may be one. `lib` then tells."""
        source: Path = run.workspace.source
        if files := self._extensions.get(name):
            return modules.defines_a_module(files, source)
        is_library = name not in self._extensions and name.rpartition(".")[2].startswith("lib")
        return not is_library and modules.defines_a_module(run.files, source)


def _what_was_tried(tried: list[Trial]) -> str:
    names = list(dict.fromkeys(trial.switches[-1].name for trial in tried if trial.switches))
    text = "its setup.py compiles no .cu file"
    text += f", whichever of these is set: {', '.join(names[:_SWITCHES_NAMED])}." if names else "."
    failures: dict[str, Trial] = {}
    for trial in tried:
        if trial.outcome.error:
            failures.setdefault(trial.outcome.error, trial)
    for error, trial in list(failures.items())[:_FAILURES_NAMED]:
        text += f"\nWith {' '.join(map(str, trial.switches)) or 'none'}, it fails: {error!r}"
    return text


def _with_costs(draft: Draft, files: dict[str, str]) -> Draft:
    reason = "The counts are real. The times and sizes are only usual ones, until a build has measured them."
    for suffix, count in Counter(PurePosixPath(name).suffix for name in sorted(files)).most_common():
        seconds, megabytes = _USUAL_KERNEL if suffix == ".cu" else _USUAL_HOST_FILE
        cost = {"files": f"*{suffix}", "count": count, "seconds": seconds, "memory_mb": megabytes}
        draft = draft.adding("cost", cost, reason)
    return draft
