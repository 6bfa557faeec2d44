"""What `spconv` is after `import spvox.as_spconv`. It has the layers too, as spconv 1 does."""

from spvox.pytorch import *  # noqa: F403

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [2, 3, 8]
_SUBMODULES = {
    "pytorch": "spvox.pytorch",
    "utils": "spvox.utils",
    **{
        name: f"spvox.pytorch.{name}"
        for name in (
            "conv",
            "functional",
            "identity",
            "modules",
            "ops",
            "pool",
            "spatial",
            "tables",
        )
    },
}
