"""Where each released name now is. There is one module for each part of wheelfarm, with any of these tables:

MODULES      released module: today's module. It serves all the names that have kept their spelling.
NAMES        released "module:name": today's "module:name", which may be an adapter.
MEMBERS      today's "module:Class": {released member: today's member, or the "module:name" of an adapter}.
             A field that was renamed is also accepted by the constructor under its released name.
PARAMETERS   today's "module:function" or "module:Class.method": {released parameter: today's parameter}.

The tables hold only text, so that reading them imports nothing.
"""

from typing import Any

from farm._released.tables import building, farming, installing, serving, storing


def _merged(table: str) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for part in (building, farming, installing, serving, storing):
        merged |= getattr(part, table, {})
    return merged


MODULES: dict[str, str] = _merged("MODULES")
NAMES: dict[str, str] = _merged("NAMES")
MEMBERS: dict[str, dict[str, str]] = _merged("MEMBERS")
PARAMETERS: dict[str, dict[str, str]] = _merged("PARAMETERS")
