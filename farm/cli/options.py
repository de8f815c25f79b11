"""Options that several commands share. Each can also be set as a `WHEELFARM_*` variable."""

import math
from contextvars import ContextVar
from enum import StrEnum
from typing import Annotated, Any

import typer

MAX_NUMBER = 1_000_000
"""For a numeric option that has no upper limit of its own."""


def option(name: str, help: str, metavar: str | None = None, **settings: Any) -> Any:
    variable = "WHEELFARM_" + name.upper().replace("-", "_")
    if "min" in settings:
        settings = {"max": MAX_NUMBER, "callback": _refuse_nan} | settings
    return typer.Option(f"--{name}", help=help, metavar=metavar, envvar=variable, **settings)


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
    managed = "managed"
    host = "host"
    container = "container"


Recipes = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RECIPE]...", help="Catalogue names or recipe folders.", show_default=False),
]
Json = Annotated[bool, option("json", "Print JSON alone on standard output.", callback=_note_json)]
StoreLocation = Annotated[
    str | None, option("store", "Where wheels are kept. Default: $XDG_DATA_HOME/wheelfarm/store.", "STORE")
]
Host = Annotated[str, option("host", "The address to listen on.", "ADDRESS")]
Port = Annotated[int, option("port", "The port to listen on; 0 takes a free one.", "PORT", min=0, max=65535)]
Cuda = Annotated[
    list[str] | None, option("cuda", "13.0 or cu130. Repeat it, or list with commas.", "VERSION")
]
Rocm = Annotated[list[str] | None, option("rocm", "6.4.", "VERSION")]
Torch = Annotated[list[str] | None, option("torch", "2.11.", "VERSION")]
Python = Annotated[
    list[str] | None, option("python", "3.12. With --toolchain host, also an interpreter's path.", "VERSION")
]
Arch = Annotated[
    list[str] | None, option("arch", "sm90, 9.0 or H100; sm80+sm90 is one wheel for both.", "GPU")
]
Trim = Annotated[list[str] | None, option("trim", "Keep only these head or hidden dimensions.", "SIZES")]
ToolchainKind = Annotated[
    Kind,
    option(
        "toolchain",
        "Bring a compiler, Python and torch, or use the machine's or an image's.",
        case_sensitive=False,
    ),
]
Image = Annotated[
    str | None, option("image", "For --toolchain container. Default: PyTorch's manylinux.", "IMAGE")
]
StandIn = Annotated[
    bool, option("stand-in-torch", "Use PyPI's torch for a CUDA that only PyTorch's index has.")
]
Jobs = Annotated[
    int | None, option("jobs", "Compilers at once, memory allowing. Default: free cores.", "N", min=1)
]
ChangedSince = Annotated[
    str | None,
    option("changed-since", "Only the builds that are new or changed since this git commit.", "REF"),
]
Untrusted = Annotated[
    bool,
    option("untrusted", "For a stranger's recipe: insist on the sandbox, and use a cache and a store apart."),
]
NoCache = Annotated[bool, option("no-cache", "Neither read nor fill the object cache.")]
