"""FlexGEMM's operators.

`coords` are `[rows, 4]` with the batch index first, and `shape` is `[batch, channels, *grid]`.
"""

from spvox.flex_gemm.ops import grid_sample, spconv

__all__ = ["grid_sample", "spconv"]
