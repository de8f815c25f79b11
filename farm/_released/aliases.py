"""Give a module, its classes and its functions the released names that the tables list."""

import functools
import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from farm._released import tables


def add_to(module: ModuleType) -> None:
    _serve_moved_names(module)
    for class_name, members in _entries_of(module, tables.MEMBERS).items():
        _alias_members(getattr(module, class_name), members)
    for dotted, parameters in _entries_of(module, tables.PARAMETERS).items():
        class_name, _, function = dotted.rpartition(".")
        _alias_parameters(getattr(module, class_name) if class_name else module, function, parameters)


def _entries_of(module: ModuleType, table: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{module.__name__}:"
    return {key.removeprefix(prefix): value for key, value in table.items() if key.startswith(prefix)}


def _serve_moved_names(module: ModuleType) -> None:
    """Python asks a module's `__getattr__` only for the names that it lacks, so these cost nothing unused."""
    moved, successor = _entries_of(module, tables.NAMES), tables.MODULES.get(module.__name__)

    def __getattr__(name: str) -> object:
        if name in moved:
            return resolve_name(moved[name])
        if successor and name == "__all__":  # for `from module import *`
            return [*(each for each in vars(import_module(successor)) if not each.startswith("_")), *moved]
        if successor and not name.startswith("__") and hasattr(import_module(successor), name):
            return getattr(import_module(successor), name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    if moved or successor:
        vars(module)["__getattr__"] = __getattr__


def _alias_members(owner: type, members: Mapping[str, str]) -> None:
    fields = {}
    for released, today in members.items():
        if ":" in today:
            setattr(owner, released, _Adapter(today))
        elif inspect.isfunction(method := inspect.getattr_static(owner, today, None)) and not _is_field(
            owner, today
        ):
            setattr(owner, released, method)
        else:
            setattr(owner, released, _forwarding(today))
            if _is_field(owner, today):
                fields[released] = today
    if fields:
        _alias_parameters(owner, "__new__" if issubclass(owner, tuple) else "__init__", fields)


def _is_field(owner: type, name: str) -> bool:
    return any(name in inspect.get_annotations(base) for base in owner.__mro__)


def _forwarding(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class _Adapter:
    """A method or property that is imported when it is first used, since it imports its class's module."""

    def __init__(self, location: str) -> None:
        self._location = location

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return resolve_name(self._location).__get__(instance, owner)


def _alias_parameters(owner: object, name: str, renamed: Mapping[str, str]) -> None:
    found = inspect.getattr_static(owner, name)
    if isinstance(found, classmethod | staticmethod):
        setattr(owner, name, type(found)(_accepting(found.__func__, renamed)))
    else:
        setattr(owner, name, _accepting(found, renamed))


def _accepting(function: Callable[..., Any], renamed: Mapping[str, str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for released, today in renamed.items():
            if released in keywords:
                keywords[today] = keywords.pop(released)
        return function(*arguments, **keywords)

    # It takes both spellings, so today's signature alone would tell a released caller that its call fails.
    del call.__wrapped__
    return call
