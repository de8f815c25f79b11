"""Ask today's code about a released name."""

import inspect
import re
from inspect import Parameter
from pkgutil import resolve_name


def has_member(owner, name):
    """A field without a default, or one that `__init__` sets, is no attribute of its class."""
    if hasattr(owner, name):
        return True
    for base in owner.__mro__:
        if name in inspect.get_annotations(base):
            return True
        initializer = _without_aliases(vars(base).get("__init__"))[0]
        if inspect.isfunction(initializer) and name in initializer.__code__.co_names:
            return True
    return False


def real_signature(target):
    """A callable's signature, and the released keywords that it also takes, each with today's spelling.

    The wrapper that takes those keywords claims to take anything, so this looks behind it.
    """
    is_class = inspect.isclass(target)
    if is_class:
        function = target.__new__ if issubclass(target, tuple) else target.__init__
    else:
        function = getattr(target, "__func__", target)
    function, renamed = _without_aliases(function)
    if not renamed:
        return inspect.signature(target), {}
    signature = inspect.signature(function)
    if is_class or inspect.ismethod(target):
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    return signature, renamed


def _without_aliases(function):
    renamed = {}
    while inspect.isfunction(function) and {"function", "renamed"} == set(function.__code__.co_freevars):
        captured = inspect.getclosurevars(function).nonlocals
        function = captured["function"]
        renamed |= captured["renamed"]
    return function, renamed


def incompatibility(released_text, target):
    """Why a call that a signature such as `(a, b=..., *, c)` took would go wrong today, or None."""
    released = inspect.signature(eval(f"lambda {released_text[1:-1]}: None")).parameters.values()
    # A dataclass's private fields are parameters too. One with a default never had to be given.
    released = [p for p in released if not p.name.startswith("_") or p.default is Parameter.empty]
    today, renamed = real_signature(target)

    def spelled(parameter):
        return renamed.get(parameter.name, parameter.name)

    positional = [
        p for p in released if p.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    ]
    keyword_only = [p for p in released if p.kind is Parameter.KEYWORD_ONLY]
    # Nobody passes `self` by name.
    unnamed = [p for p in positional if p.kind is Parameter.POSITIONAL_ONLY or p.name == "self"]
    named = [p for p in positional + keyword_only if p not in unnamed]
    required = [p for p in named if p.default is Parameter.empty]
    try:
        by_position = today.bind(*map(spelled, positional), **{spelled(p): None for p in keyword_only})
        today.bind(*unnamed, **{spelled(p): None for p in named})
        today.bind(
            *[p for p in unnamed if p.default is Parameter.empty], **{spelled(p): None for p in required}
        )
    except TypeError as error:
        return str(error)
    for name, given in by_position.arguments.items():
        if isinstance(given, str) and given != name and given in today.parameters:
            return f"{given} has moved, and {name} is in its place"
    kinds_today = {parameter.kind for parameter in today.parameters.values()}
    for parameter in released:
        if (
            parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
            and parameter.kind not in kinds_today
        ):
            return f"{parameter} is gone"
    return None


def problem_with(line):
    """What is wrong today with a line of `names.txt`, or None."""
    location, member, signature = re.fullmatch(r"([\w.]+:\w+)(?:\.(\w+))?(\(.*\))?", line).groups()
    try:
        target = resolve_name(location)
    except (ImportError, AttributeError) as error:
        return str(error)
    if member:
        if not has_member(target, member):
            return "it is gone"
        # A field that holds a callback has a signature only by way of its default.
        if not signature or _is_field(target, member):
            return None
        target = getattr(target, member, None)
    if not signature:
        return None
    if not callable(target):
        return "it can no longer be called"
    return incompatibility(signature, target)


def _is_field(owner, name):
    try:
        signature, renamed = real_signature(owner)
    except ValueError:  # an exception with the built-in constructor
        return False
    return name in signature.parameters or name in renamed
