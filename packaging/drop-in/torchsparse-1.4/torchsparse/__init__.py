"""`torchsparse` on spvox."""

from spvox._aliases import become

become(__name__, "spvox.torchsparse.v1")
