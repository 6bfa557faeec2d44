"""Numbers of rows and of samples, which the next input does not share with the example."""

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from spvox.pytorch._onnx.places import is_library

if TYPE_CHECKING:
    from spvox.pytorch._onnx.trace import Trace

SAMPLES = object()
PROBED_BATCHES = 1, 2, 3
LARGE_BATCH = 17


class Count(int):
    """Arithmetic gives another, and a branch on one is noted in its trace.

    `of` is the cells whose rows it counts, or `SAMPLES`, or None for any other number.
    """

    trace: "Trace"
    of: object

    def __new__(cls, value: int, trace: "Trace", of: object = None) -> "Count":
        count = super().__new__(cls, value)
        count.trace, count.of = trace, of
        return count

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)

    def __bool__(self) -> bool:
        self._note_branch("ne", 0)
        return int(self) != 0

    def __hash__(self) -> int:
        if not is_library(sys._getframe(1)):
            self.trace.escape("a look-up by a number of rows or samples")
        return int.__hash__(self)

    def __int__(self) -> int:
        """Models do this to their batch size as a matter of course, so more batches are tried."""
        if not is_library(sys._getframe(1)):
            if self.of is SAMPLES:
                self.trace.hides_batch_size = True
            else:
                self.trace.escape("int() of a number of rows")
        return int.__int__(self)

    def _note_branch(self, comparison: str, other: object) -> None:
        """Probes try both sides of a test for no rows, or for one of the smallest batches."""
        if is_library(sys._getframe(2)):
            return
        if isinstance(other, Count):
            harmless = self.of is not None and self.of is other.of
        elif self.of is SAMPLES:
            harmless = other in (0, *PROBED_BATCHES[:-1])
        else:
            harmless = self.of is not None and other == (1 if comparison in ("lt", "ge") else 0)
            self.trace.asks_for_no_rows |= harmless
        if not harmless:
            self.trace.escape("a branch on a number of rows or samples")


def _comparison(name: str) -> Callable[[Count, Any], Any]:
    def compare(count: Count, other: Any) -> Any:  # noqa: ANN401
        if not isinstance(other, int | float):
            return NotImplemented
        count._note_branch(name, other)
        return getattr(operator, name)(
            int(count), int(other) if isinstance(other, Count) else other
        )

    return compare


def _arithmetic(name: str) -> Callable[..., Any]:
    def compute(count: Count, *others: object) -> Any:  # noqa: ANN401
        result = getattr(int, name)(count, *others)
        if type(result) is int:
            return Count(result, count.trace)
        if not is_library(sys._getframe(1)) and all(isinstance(o, int | float) for o in others):
            count.trace.escape("a fraction that follows from a number of rows or samples")
        return result

    return compute


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Count, f"__{_name}__", _comparison(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Count, _method, _arithmetic(_method))
for _method in ("__neg__", "__abs__", "__float__"):
    setattr(Count, _method, _arithmetic(_method))
