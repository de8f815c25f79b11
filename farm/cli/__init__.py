"""The command line: parse, call, print.

Commands import what they need when they run, so that `--help` and `plan` answer at once.
"""

import signal
import sys

import typer

from farm.cli import building, cache, client, cluster, hosted, index, options, planning, stacks, store, wheels
from farm.cli.output import fail
from farm.errors import FarmError

app = typer.Typer(
    help="PyTorch's CUDA extensions, compiled once, proven, and served to pip.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (building, planning, client, wheels, stacks, index, cluster, hosted, store, cache):
    app.add_typer(module.commands)


def main() -> None:
    # These end a build as Ctrl-C does: compilers are stopped and scratch folders removed.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    try:
        app(prog_name="wheelfarm")
    except (FarmError, OSError) as error:
        fail(str(error), as_json=options.json_was_asked_for())
        sys.exit(error.exit_status if isinstance(error, FarmError) else FarmError.exit_status)
