"""Finds a package's members, so that a new runner, timing format or dialect is one new file."""

import importlib
import pkgutil
from typing import Any


def members(package_name: str, attribute: str) -> list[Any]:
    """The `attribute` of each module directly in the package that defines it, lowest `precedence` first.

    Members of equal precedence come in the order of their modules' names. This imports every module of the package,
    so call it on first use and not while the package itself is being imported.
    """
    package = importlib.import_module(package_name)
    names = sorted(module.name for module in pkgutil.iter_modules(package.__path__) if not module.ispkg)
    found = []
    for name in names:
        module = importlib.import_module(f"{package_name}.{name}")
        if hasattr(module, attribute):
            found.append(getattr(module, attribute))
    return sorted(found, key=lambda member: member.precedence)
