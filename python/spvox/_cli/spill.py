"""Arrays that wait on the disk."""

import errno
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from math import prod
from pathlib import Path

import numpy as np

from spvox._cli.arrays import Array, Type

_IN_MEMORY = 2**21


class Spill(AbstractContextManager["Spill"]):
    """Numbered lists of pieces, each a few arrays. The file has no name, and lies in `folder`
    because the system's temporary one may itself be memory."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._end = folder, 0
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._pieces = defaultdict[int, list[tuple[int, list[tuple[Type, tuple[int, ...]]]]]](list)

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a full disk fails the last flush, which nobody needs
            self._file.close()

    def add(self, number: int, *arrays: Array) -> None:
        self._pieces[number].append((self._end, [(a.dtype, a.shape) for a in arrays]))
        try:
            self._file.seek(self._end)
            for array in arrays:
                self._end += self._file.write(np.ascontiguousarray(array).reshape(-1).data)
            self._file.flush()
        except OSError as error:
            fix = "; a run needs scratch space there" if error.errno == errno.ENOSPC else ""
            raise OSError(error.errno, f"{error.strerror}{fix}", str(self._folder)) from None

    def count(self, number: int) -> int:
        """The rows of the first arrays."""
        return sum(layout[0][1][0] for _, layout in self._pieces[number])

    def read(self, number: int) -> Iterator[list[Array]]:
        for start, layout in self._pieces[number]:
            self._file.seek(start)
            yield [
                np.frombuffer(self._file.read(prod(shape) * kind.itemsize), kind).reshape(shape)
                for kind, shape in layout
            ]
