"""The layer that does nothing."""

from typing import TypeVar

from torch import nn

_Anything = TypeVar("_Anything")


class Identity(nn.Module):
    def forward(self, input: _Anything) -> _Anything:
        return input
