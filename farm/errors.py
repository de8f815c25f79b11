"""The failures that reach a user as a message, each with its exit status."""


class FarmError(Exception):
    """Something failed, or problems were found."""

    exit_status = 1


class SourceError(FarmError):
    """The source or the recipe is at fault, so trying again would give the same."""


class BadInput(FarmError, ValueError):
    """An option, recipe or file that cannot be understood."""

    exit_status = 2


class Refused(BadInput):
    """A combination that cannot work."""
