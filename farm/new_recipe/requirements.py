"""Make a draft's requirements installable beside its torch, and complete."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm.combos import FALLBACK
from farm.combos.requirements import is_of_an_extra
from farm.deep_check.requirements import outside_requirements, ruling_out_torch
from farm.fetch.download import Unreachable
from farm.new_recipe import projects
from farm.new_recipe.draft import Draft
from farm.new_recipe.import_trial import ImportOutcome
from farm.toolchain import managed
from farm.toolchain.environments import PythonEnvironment
from farm.toolchain.resolving import resolve
from farm.toolchain.sdists import SdistBuilder
from farm.toolchain.uv_errors import Unsatisfiable

_MOST_IMPORTS = 10


def can_be_installed(*requirements: str) -> bool:
    assert FALLBACK.torch_build
    try:
        resolve(requirements, FALLBACK, SdistBuilder(FALLBACK.torch_build, FALLBACK.python))
    except (Unsatisfiable, Unreachable):
        return False
    return True


def without_versions(line: str) -> str:
    requirement = Requirement(line)
    requirement.specifier, requirement.url = type(requirement.specifier)(), None
    return str(requirement)


def installable(draft: Draft, upstream: Sequence[str]) -> Draft:
    """With what upstream asks for dropped or loosened, where that cannot be had. It may still conflict."""
    if line := ruling_out_torch(upstream, draft.build()):
        reason = f"Upstream requires {line}, so it has not tested the torch below."
        draft = draft.adding("drop_requires", "torch", reason)
    for requirement in map(Requirement, upstream):
        # The gate refuses these, since an installer would fetch whatever they name.
        if requirement.url and is_of_an_extra(requirement):
            reason = f"An extra takes {requirement.name} from an address."
            draft = draft.adding("drop_requires", canonicalize_name(requirement.name), reason)
        elif requirement.url:
            draft = _dropped(draft, str(requirement), "comes from an address")
    try:
        gate_environment(draft, upstream)
    except Unsatisfiable:
        kept: list[str] = []
        for line in outside_requirements(draft.build(), upstream):
            if can_be_installed(*kept, line):
                kept.append(line)
            elif can_be_installed(*kept, loose := without_versions(line)):
                kept.append(loose)
                draft = draft.adding(
                    "requires", loose, f"Upstream's {line} cannot be installed with this torch."
                )
            else:
                draft = _dropped(draft, line, "cannot be installed with this torch")
    return draft


def _dropped(draft: Draft, line: str, cause: str) -> Draft:
    draft = draft.adding("drop_requires", canonicalize_name(Requirement(line).name))
    return draft.with_todo(
        f"Upstream's requirement {line} {cause}, and is dropped. See whether it is needed."
    )


def gate_environment(draft: Draft, upstream: Sequence[str]) -> PythonEnvironment:
    return managed.environment(FALLBACK, outside_requirements(draft.build(), upstream))


def completed(
    draft: Draft, try_imports: Callable[[Draft], ImportOutcome], on_step: Callable[[str], None]
) -> tuple[Draft, ImportOutcome]:
    """With the projects that the package imports and does not declare."""
    seen, tried = try_imports(draft), set[str]()
    while (untried := [name for name in seen.missing if name not in tried]) and len(tried) < _MOST_IMPORTS:
        module = untried[0]
        tried.add(module)
        if project := projects.providing_module(module, draft.name):
            on_step(f"installing {project}, since the package imports {module}")
            reason = f"The package imports {module} without declaring it. Check that it means {project}."
            extended = draft.adding("requires", project, reason)
            with suppress(Unsatisfiable, Unreachable):
                seen_then = try_imports(extended)
                if module not in seen_then.missing:
                    draft, seen = extended, seen_then
    for module in dict.fromkeys(seen.missing):
        draft = draft.with_todo(f"The package imports {module}. Add the project that has it to `requires`.")
    return draft, seen
