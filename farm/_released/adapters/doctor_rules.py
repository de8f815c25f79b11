"""The names of the standard commands were a tuple before they were an enum."""

from farm.doctor.rules import StandardCommand

COMMANDS = tuple(command.value for command in StandardCommand)
