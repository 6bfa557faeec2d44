"""The error for a part of MinkowskiEngine that is not offered."""

from collections.abc import Callable
from typing import NoReturn


def lacking(prefix: str) -> Callable[[str], NoReturn]:
    """A `__getattr__`. Keep it from type checkers, to which it would allow any name."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(
            f"spvox.minkowski lacks {prefix}{name}; docs/minkowski.md lists what it has of "
            "MinkowskiEngine"
        )

    return refuse
