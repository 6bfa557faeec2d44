"""Fills Triton's cache with every kernel that spconv-triton's autotuner will try in the race.

The autotuner compiles its thousands of candidates one after another, which would outlast the race.
Here several processes run all the jobs, each with a share of the candidates.
"""

import argparse
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

from job_files import heats_in
from torch_worker import task_of
from triton_worker import AUTOTUNERS

GPU_BYTES_FOR_EACH = 6 << 30


def run_once(kernel: Callable[[], None], quantiles: tuple[float, ...]) -> list[float]:
    kernel()
    return [0.0] * len(quantiles)


def compile_share(folder: Path, shares: int, share: int) -> None:
    for autotuner in AUTOTUNERS:
        autotuner.configs = autotuner.configs[share % len(autotuner.configs) :: shares]
        autotuner.do_bench, autotuner.cache_results = run_once, False
    for heat in heats_in(folder):
        for autotuner in AUTOTUNERS:
            autotuner.cache.clear()  # as in the race, where a heat starts a new process
        for job in heat:
            task_of(job)()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the jobs")
    folder = parser.parse_args().folder
    free_bytes, _ = torch.cuda.mem_get_info()
    shares = max(1, min(len(os.sched_getaffinity(0)), free_bytes // GPU_BYTES_FOR_EACH))
    with ProcessPoolExecutor(shares, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(compile_share, folder, shares), range(shares)))
