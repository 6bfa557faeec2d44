"""`cumm` on spvox."""

from spvox._aliases import become

become(__name__, "spvox._cumm")
