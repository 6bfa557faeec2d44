"""Import this first, and `spconv` and `cumm.tensorview` resolve to spvox."""

import importlib
import sys

_LAYERS = ("conv", "functional", "identity", "modules", "ops", "pool", "spatial", "tables")
_ALIASES = {
    "cumm": "spvox._cumm",
    "cumm.tensorview": "spvox._cumm.tensorview",
    "spconv": "spvox._spconv",
    "spconv.constants": "spvox._spconv.constants",
    "spconv.core": "spvox._spconv.core",
    "spconv.utils": "spvox.utils",
    "spconv.pytorch": "spvox.pytorch",
    **{f"spconv.pytorch.{name}": f"spvox.pytorch.{name}" for name in (*_LAYERS, "core", "utils")},
    **{f"spconv.{name}": f"spvox.pytorch.{name}" for name in _LAYERS},  # where spconv 1 has them
}


def _install() -> None:
    modules = {alias: importlib.import_module(name) for alias, name in _ALIASES.items()}
    for alias, module in modules.items():
        if sys.modules.get(alias, module) is not module:
            raise ImportError(
                f"spvox.as_spconv: {alias} has been imported already; import spvox.as_spconv first"
            )
    for alias, module in modules.items():
        sys.modules[alias] = module
        if "." in alias:
            parent, name = alias.rsplit(".", 1)
            setattr(modules[parent], name, module)


_install()
