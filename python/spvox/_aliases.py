"""Makes modules of this package answer to another library's names."""

import importlib
import sys


def install(caller: str, aliases: dict[str, str]) -> None:
    modules = {alias: importlib.import_module(name) for alias, name in aliases.items()}
    for alias, module in modules.items():
        if sys.modules.get(alias, module) is not module:
            raise ImportError(f"{caller}: {alias} has been imported already; import {caller} first")
    for alias, module in modules.items():
        sys.modules[alias] = module
        if "." in alias:
            parent, name = alias.rsplit(".", 1)
            setattr(modules[parent], name, module)
