"""Import this first, and `spconv` and `cumm.tensorview` resolve to spvox."""

from spvox._aliases import install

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

install(__name__, _ALIASES)
