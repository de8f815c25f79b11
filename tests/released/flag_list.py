"""The command line as text. It is apart from `record.py` because the tests list today's in the same way."""


def flags(command, words=("wheelfarm",)):
    """A line for each command, and for each of its flags and variables."""
    prefix = " ".join(words)
    yield prefix
    for parameter in command.params:
        if parameter.param_type_name == "option":
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"{prefix} {flag}" if parameter.is_flag else f"{prefix} {flag} VALUE"
        variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or []
        for variable in variables:
            yield f"{prefix} ${variable}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from flags(subcommand, (*words, name))
