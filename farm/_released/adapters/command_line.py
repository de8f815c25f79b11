"""Functions of the command line whose logic has moved out of it."""

from farm import up
from farm.catalog import Selection
from farm.cli.output import say


def for_this_machine(selection: Selection) -> Selection:
    return up.selection_for_this_machine(selection, say)
