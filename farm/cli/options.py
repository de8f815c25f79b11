"""Options that several commands share. Each can also be set as a `WHEELFARM_*` variable."""

import math
from contextvars import ContextVar
from enum import StrEnum
from typing import Annotated, Any

import typer

from farm.cli import variables

MAX_NUMBER = 1_000_000
"""For a numeric option that has no upper limit of its own."""


def option(
    name: str, help: str, metavar: str | None = None, *, former_name: str | None = None, **settings: Any
) -> Any:
    """The flag `--NAME`, with the variable `WHEELFARM_NAME`. A former name keeps working as both."""
    names = [name, former_name] if former_name else [name]
    flags = [f"--{spelling}" for spelling in names]
    variable_names = ["WHEELFARM_" + spelling.upper().replace("-", "_") for spelling in names]
    if "min" in settings:
        settings = {"max": MAX_NUMBER, "callback": _refuse_nan} | settings
    return typer.Option(*flags, help=help, metavar=metavar, envvar=variable_names, **settings)


def _refuse_nan(value: float | None) -> float | None:
    """It is neither below nor above any limit, so a range lets it through."""
    if value is not None and math.isnan(value):
        raise typer.BadParameter("nan is not a number.")
    return value


_JSON = ContextVar("json", default=False)
json_was_asked_for = _JSON.get


def _note_json(value: bool) -> bool:
    """An error ends the command, and must still be printed as JSON."""
    _JSON.set(value)
    return value


class Kind(StrEnum):
    """The values of `--toolchain`."""

    managed = "managed"
    host = "host"
    container = "container"


RECIPES_HELP = "Recipes or stacks, each by its name in the catalogue or by its folder."
Recipes = Annotated[
    list[str] | None, typer.Argument(metavar="[RECIPE]...", help=RECIPES_HELP, show_default=False)
]
Json = Annotated[bool, option("json", "Print the result as JSON.", callback=_note_json)]
StoreLocation = Annotated[
    str | None,
    option(
        "store",
        "The folder or s3://BUCKET/PREFIX in which wheels are kept. Default: $XDG_DATA_HOME/wheelfarm/store.",
        "STORE",
    ),
]
Host = Annotated[str, option("host", "The address to listen on; 0.0.0.0 lets other machines in.", "ADDRESS")]
Port = Annotated[int, option("port", "The port to listen on; 0 takes a free one.", "PORT", min=0, max=65535)]
Cuda = Annotated[
    list[str] | None,
    option("cuda", "CUDA version, such as 13.0 or cu130. Separate several with commas.", "VERSION"),
]
Rocm = Annotated[list[str] | None, option("rocm", "ROCm version, such as 6.4.", "VERSION")]
Torch = Annotated[
    list[str] | None,
    option("torch", "PyTorch version, such as 2.11. 2.11.0+cu130 also gives the CUDA version.", "VERSION"),
]
Python = Annotated[
    list[str] | None,
    option(
        "python",
        "Python version, such as 3.12, or 3.14t if free-threaded. "
        "With --toolchain host, also an interpreter's path.",
        "VERSION",
        callback=variables.pythons_to_build_for,
    ),
]
Arch = Annotated[
    list[str] | None,
    option(
        "arch",
        "GPU architecture, such as sm90, 9.0 or H100. sm80,sm90 is two wheels; sm80+sm90 is one for both.",
        "GPU",
    ),
]
Platform = Annotated[
    list[str] | None,
    option("platform", "The processor: x86_64 or aarch64. A GPU such as GH200 implies aarch64.", "PROCESSOR"),
]
Trim = Annotated[
    list[str] | None,
    option(
        "trim",
        "Compile only the kernels for these head or hidden dimensions, such as 64,128, which is faster.",
        "SIZES",
    ),
]
ToolchainKind = Annotated[
    Kind,
    option(
        "toolchain",
        "Where the compilers, Python and torch come from: downloaded by wheelfarm (managed), "
        "installed on this machine (host), or in an image (container).",
        case_sensitive=False,
        is_eager=True,  # it is read first, since the meaning of WHEELFARM_PYTHON depends on it
    ),
]
Image = Annotated[
    str | None,
    option("image", "The image for --toolchain container. Default: PyTorch's manylinux image.", "IMAGE"),
]
StandIn = Annotated[
    bool,
    option(
        "stand-in-torch",
        "Where PyTorch's own index is out of reach, build against PyPI's torch, which is for another CUDA.",
    ),
]
Jobs = Annotated[
    int | None,
    option(
        "jobs", "How many compilers may run at once, memory allowing. Default: the free cores.", "N", min=1
    ),
]
ChangedSince = Annotated[
    str | None,
    option(
        "changed-since", "Only the builds that are new or changed since this git commit or branch.", "REF"
    ),
]
Untrusted = Annotated[
    bool,
    option(
        "untrusted",
        "For a recipe that you do not trust: require the sandbox, and use a separate cache and store.",
    ),
]
NoCache = Annotated[
    bool, option("no-cache", "Compile every file anew, and keep nothing in the object cache.")
]
