"""Makes packages of spvox answer to another library's name.

Each drop-in package, and each folder of `_shadows`, has a module of that name that calls `become`.
"""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType


def _modules(alias: str, name: str) -> Iterator[tuple[str, ModuleType]]:
    """A package, its public submodules, and those that its `_SUBMODULES` find elsewhere."""
    module = importlib.import_module(name)
    yield alias, module
    own = {found.name for found in pkgutil.iter_modules(vars(module).get("__path__", []))}
    parts = {part: f"{name}.{part}" for part in sorted(own) if not part.startswith("_")}
    for part, real in (parts | vars(module).get("_SUBMODULES", {})).items():
        yield from _modules(f"{alias}.{part}", real)


def become(alias: str, name: str) -> None:
    """From now on `import alias` gives the package `name`, and so for its submodules."""
    modules = dict(_modules(alias, name))
    sys.modules.update(modules)
    for path, module in modules.items():
        parent, _, part = path.rpartition(".")
        if parent:  # a class or function of the same name stays
            vars(modules[parent]).setdefault(part, module)


def shadow(caller: str, library: str) -> None:
    """Puts `_shadows/library` first on the path of this process and of those that it starts."""
    folder = Path(__file__).with_name("_shadows") / library
    aliases = [file.stem for file in folder.glob("*.py")]
    for alias in aliases:
        if alias in sys.modules and not sys.modules[alias].__name__.startswith("spvox."):
            raise ImportError(f"{caller}: {alias} has been imported already; import {caller} first")
    sys.path.insert(0, str(folder))
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([str(folder), *others]))
    for alias in aliases:
        importlib.import_module(alias)
