"""`flex_gemm` on spvox."""

from spvox._aliases import become

become(__name__, "spvox.flex_gemm")
