"""Keeps the process within `--memory`."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from spvox._cli.messages import megabytes
from spvox._errors import OutOfMemory


class Budget:
    def __init__(self, total: int | None) -> None:
        self.total = psutil.virtual_memory().available // 2 if total is None else total
        self.result_bytes = 0
        """Those of the outputs for one point."""
        self._untouched = math.inf
        """The least address space so far that was writable and not resident, such as stacks."""

    def room(self) -> int:
        """What may still be taken. A margin stays for threads and for libraries that load late."""
        used = psutil.Process().memory_info().rss
        return int(self.total - used - 2**23 - self.total // 64)

    def require_start(self) -> None:
        if (lack := 2**24 - self.room()) > 0:
            raise OutOfMemory(
                f"{megabytes(self.total)} leave no room beside the program and the model; give "
                f"--memory {(self.total + 2 * lack) // 2**20 + 1}M or more"
            )

    def chunk(self, point_bytes: int) -> int:
        """How many points to read at a time. A reader and a writer make several copies of them."""
        return max(1, min(250_000, self.room() // (16 * max(point_bytes + self.result_bytes, 32))))

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """An allocation beyond the budget fails. Only Linux has such a limit, on address space."""
        if sys.platform != "linux":
            yield
            return
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        usage = psutil.Process().memory_info()
        self._untouched = min(self._untouched, usage.data - usage.rss)
        wanted = int(self._untouched + usage.rss + self.room())
        limit = wanted if soft == resource.RLIM_INFINITY else min(wanted, soft)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
