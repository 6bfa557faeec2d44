"""Import this first, and `MinkowskiEngine` resolves to spvox, in child processes too."""

from spvox._aliases import shadow

shadow(__name__, "MinkowskiEngine")
