"""FlexGEMM's interface: `import spvox.flex_gemm as flex_gemm`."""

from spvox.flex_gemm import ops

__all__ = ["ops"]
__version__ = "1.0.0"
