"""A first recipe for a package. `write_recipe` is the place to start reading."""

from collections.abc import Callable
from pathlib import Path

from farm.catalog.loading import RECIPE_FILE
from farm.errors import BadInput
from farm.fetch.bubblewrap import find_sandbox
from farm.new_recipe import learning, origins, reading
from farm.system.folders import work_folder


def write_recipe(
    origin: str,
    folder: Path | None,
    *,
    run_script: bool = True,
    on_step: Callable[[str], None] = lambda step: None,
) -> tuple[Path, list[str]]:
    """Returns the file, and what is left for a person to do.

    `origin` is `NAME`, `NAME==VERSION`, or a git address with an optional `@REF`.
    """
    with work_folder() as work:
        on_step("fetching the source")
        upstream = origins.fetch(origin, work / "src")
        _new_file(folder, upstream.name)  # before minutes are spent
        draft = reading.first_draft(upstream)
        if run_script:
            reading.require_kernel_files(upstream)
            sandbox = find_sandbox()
            if sandbox.program:
                draft = learning.learn(draft, upstream, sandbox, on_step)
            else:
                on_step(f"the build script is only read, since the sandbox is {sandbox.description}")
                run_script = False
        if not run_script:
            draft = reading.with_guesses(draft, upstream)
    file = _new_file(folder, draft.name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(draft.text(), encoding="utf-8")
    return file, list(draft.todo)


def start_recipe(origin: str, folder: Path | None) -> Path:
    """A recipe from reading the source alone. It runs none of upstream's code, and needs no toolchain."""
    return write_recipe(origin, folder, run_script=False)[0]


def _new_file(folder: Path | None, name: str) -> Path:
    file = (folder or Path("recipes") / name) / RECIPE_FILE
    if file.exists():
        raise BadInput(f"{file} exists. Edit it, or choose another --folder.")
    return file
