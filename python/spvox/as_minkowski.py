"""Import this first, and `MinkowskiEngine` resolves to spvox."""

from spvox._aliases import install

_PARTS = "MinkowskiFunctional", "MinkowskiOps", "modules", "modules.resnet_block", "utils"

install(
    __name__,
    {
        "MinkowskiEngine": "spvox.minkowski",
        **{f"MinkowskiEngine.{part}": f"spvox.minkowski.{part}" for part in _PARTS},
    },
)
