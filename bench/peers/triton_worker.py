"""The race's worker for spconv-triton: torch_worker, with an autotuner that fits the time."""

from functools import partial

from spconv_triton.pytorch._impl import gemm, pair_kernels
from triton.runtime import Autotuner
from triton.testing import do_bench

import torch_worker

AUTOTUNERS = [
    kernel
    for module in (gemm, pair_kernels)
    for kernel in vars(module).values()
    if isinstance(kernel, Autotuner)
]

if __name__ == "__main__":
    for autotuner in AUTOTUNERS:
        # Every candidate is still timed, but not for 125 ms: a heat has thousands of them.
        autotuner.do_bench = partial(do_bench, warmup=1, rep=4)
        autotuner.cache_results = False  # a choice on disk may be for an input of another size
    torch_worker.serve()
