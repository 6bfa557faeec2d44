"""Import this first, and `spconv` and `cumm` resolve to spvox, in child processes too."""

from spvox._aliases import shadow

shadow(__name__, "spconv")
