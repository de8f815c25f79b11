"""What an object in a pack depends on: its options, and the files that every machine can compare.

The compilers and their headers differ between the machine that makes a pack and those that use it.
They are left out here, and `choosing` has a rule for their versions.
"""

import os
from functools import lru_cache
from pathlib import Path

from farm.compiler.arguments import CompilerOption, unparse
from farm.compiler.cache.inputs import CompilerView, Inputs
from farm.compiler.wrapper.flags import CompileCommand
from farm.system import boundary

ROOT = "{root}/"
"""How the name of an input starts if it lies in the build's folder."""
TORCH_HEADERS = "site/torch/include"
SOURCE_FOLDERS = ("src", "tmp", "dist")
"""Upstream's source, and where its script may generate more."""
_COMPARED_FOLDERS = (*SOURCE_FOLDERS, "headers", TORCH_HEADERS)
_TOOLKIT_HEADERS = "cuda/include"
"""It also shows the headers of a recipe's `toolchain_packages`. Those, and no others in it, are compared."""
_TOOLCHAIN_FOLDERS = ("cuda", "libraries", "site/nvidia")
_INCLUDE_FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")


class NotComparable(Exception):
    """An object depends on something that another machine could not check, so it goes into no pack."""


def is_within(path: str, folders: tuple[str, ...]) -> bool:
    """By the text alone: `..` and links are not followed."""
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def was_read(state: str) -> bool:
    """Whether an input's state is a hash, and not a word such as `absent`."""
    return len(state) == 64


def options_of(call: CompileCommand, view: CompilerView) -> tuple[str, ...]:
    """The call's options and variables, without the include folders that come with the toolchain or torch."""
    kept: list[CompilerOption] = []
    is_after_the_source = True
    for option in reversed(call.options):
        if option.name in _INCLUDE_FOLDER_OPTIONS:
            folder = option.value or ""
            if is_within(folder, SOURCE_FOLDERS):
                is_after_the_source = False
            # conda's torch adds folders by absolute paths. Coming last, they hide no header of the source.
            is_added_by_torch = folder.startswith("/") and is_after_the_source
            if is_added_by_torch or is_within(folder, _TOOLCHAIN_FOLDERS):
                continue
        kept.append(option)
    variables = [f"{name}={value}" for name, value in sorted(call.env.items())]
    route = [f"shared_ptx={call.ptx_arch}"] if call.ptx_arch else []
    return tuple(map(view.portable, [*unparse(reversed(kept)), *variables, *route]))


def comparable_inputs(call: CompileCommand, inputs: Inputs, view: CompilerView) -> Inputs:
    """Of all that the compiler looked at, what lies in the source, in wheelfarm's headers or in torch.

    Absent paths count too, since a header that appears there would hide the one that was read.
    """
    # A file under one of these is not the toolchain's. One that is not compared either was reached by `..`,
    # or lies outside the build.
    not_of_the_toolchain = (
        *(f"{ROOT}{folder}/" for folder in _COMPARED_FOLDERS),
        *(f"{path}/" for path in _other_include_paths(call, view)),
    )
    compared = {}
    for name, state in inputs.items():
        if folder_of(name) in _COMPARED_FOLDERS:
            compared[name] = state
        elif was_read(state) and f"{name}/".startswith(not_of_the_toolchain):
            raise NotComparable(f"{call.name} reads {relative(name)}, which is not a part of its source")
    return compared


def _other_include_paths(call: CompileCommand, view: CompilerView) -> tuple[str, ...]:
    """Those that the script names outside its source and the toolchain, spelled as inputs are."""
    paths = [*call.include_folders]
    paths += [option.value or "" for option in call.options if option.name == "-include"]
    for value in call.env.values():
        paths += value.split(os.pathsep)
    names = []
    for path in paths:
        if path.startswith("/"):
            names.append(view.portable(f"{path}/").rstrip("/"))
        elif not is_within(path, (*_COMPARED_FOLDERS, *_TOOLCHAIN_FOLDERS)):
            names.append(ROOT + path)
    return tuple(names)


def inputs_in_packages(inputs: Inputs, root: Path, packages: Path) -> Inputs:
    """The headers that were read from the recipe's `toolchain_packages`, whose versions no rule covers."""
    found = {}
    for name, state in inputs.items():
        is_toolkit_header = was_read(state) and folder_of(name) == _TOOLKIT_HEADERS
        if is_toolkit_header and boundary.real_path(root / relative(name)).is_relative_to(packages):
            found[name] = state
    return found


def relative(name: str) -> str:
    return name.removeprefix(ROOT)


@lru_cache(maxsize=65536)  # The objects of a build have the same thousands of inputs.
def folder_of(name: str) -> str | None:
    """The folder of the build in which an input lies. None for a name that no pack may hold."""
    if not name.startswith(ROOT):
        return None
    path = relative(name)
    for folder in (*_COMPARED_FOLDERS, _TOOLKIT_HEADERS):
        if f"{path}/".startswith(f"{folder}/"):
            stays_inside = is_within(os.path.normpath(path), (folder,))
            return folder if stays_inside else None
    return None


def leaves_by_a_link(name: str, root: Path) -> bool:
    """After a link, `..` may lead out of a folder that the name's text stays in."""
    if "/.." not in name:
        return False
    folder = boundary.real_path(root / (folder_of(name) or ""))
    return not boundary.real_path(root / relative(name)).is_relative_to(folder)
