"""`spconv.core`."""

from spvox.pytorch.core import ConvAlgo

__all__ = ["ConvAlgo"]
