"""Runs spconv, spvox in C++ and spvox.pytorch in turn on the same voxels and weights."""

import argparse
import contextlib
import ctypes
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import cases
import library
import voxels
from cases import Case
from chart import write_chart
from worker import Setup, Worker

# Seeded networks amplify rounding. One that computes something else is at a distance of 1 or more.
TOLERANCE, GRADIENT_TOLERANCE, INT8_TOLERANCE = 1e-4, 1e-2, 0.5


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def numpy_mm(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    if torch.is_grad_enabled():  # a 1x1 layer, which leaves its backward pass to PyTorch
        return torch.matmul(a, b, out=out)
    target = None if out is None else out.detach().numpy()
    return torch.from_numpy(np.matmul(a.detach().numpy(), b.detach().numpy(), out=target))


def favour_the_peer(probe: Case) -> str:
    """Keeps its freed memory, as spvox's pool does, and gives it the faster of two BLAS."""
    with contextlib.suppress(AttributeError):  # only glibc has it
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
    choices = {"PyTorch's": torch.mm, "NumPy's": numpy_mm}
    best = dict.fromkeys(choices, float("inf"))
    for name in [*choices] * 4:
        torch.mm = choices[name]
        best[name] = min(best[name], seconds(probe.peer))
    winner = min(best, key=best.__getitem__)
    torch.mm = choices[winner]
    return winner


def compare(title: str, case: Case, setup: Setup, options: argparse.Namespace) -> float | None:
    """Prints a line. Returns the ratio, unless the results differ."""
    if options.instruction_set:  # the package cannot be held to it, as the peer is
        case = replace(case, package=None, optimized=None)
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Worker(setup, case.tensors, case.options))
        threaded = stack.enter_context(Worker(setup, case.tensors, case.options, options.threads))
        clocks: list[Callable[[], float]] = [partial(seconds, case.peer), ours.seconds]
        clocks += [threaded.seconds, ours.peak_flops]
        distance = case.distance(ours.results)
        for way in filter(None, (case.package, case.optimized)):
            clocks.append(partial(seconds, way))
            distance = max(distance, case.distance(way()))
        # Slow cases get the least number of rounds, and quick ones more.
        rounds: list[list[float]] = []
        start = time.perf_counter()
        while len(rounds) < options.rounds or time.perf_counter() - start < options.rounds / 4:
            rounds.append([clock() for clock in clocks])

    peer, own, shared, peak, *package = map(statistics.median, zip(*rounds, strict=True))
    flop = 0 if "int8" in case.options else float(ours.results.get("flop", 0))
    line = f"{title:<50}{1e3 * peer:9.2f}{1e3 * own:9.2f}{peer / own:7.2f}{own / shared:9.2f}"
    line += f"{flop / own / peak:7.0%}" if flop else " " * 7
    line += "".join(f"{1e3 * each:10.2f}{peer / each:7.2f}" for each in package)
    tolerance = GRADIENT_TOLERANCE if case.options["task"] == "train" else TOLERANCE
    agreed = distance <= (INT8_TOLERANCE if "int8" in case.options else tolerance)
    print(f"{line:<124}{distance:10.1e}{'' if agreed else '  DIFFERENT'}", flush=True)
    return peer / own if agreed else None


def read_scan(path: Path | None, setup: Setup, channels: int) -> torch.Tensor:
    with Worker(setup, {}, {"task": "read", "scan": str(path or "")}) as reader:
        points = reader.results["points"]
    points = points[points.isfinite().all(1)]
    return torch.nn.functional.pad(points, (0, channels - points.shape[1]))


def plan(setup: Setup, options: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Case]]]:
    points = read_scan(options.scan, setup, 4)
    x = voxels.voxelize_plainly(points, voxels.KITTI)
    yield "spmiddlefhd, forward", partial(cases.forward, "spmiddlefhd", x)
    yield "spmiddlefhd, forward in int8", partial(cases.forward_in_int8, "spmiddlefhd", x)
    yield "spmiddlefhd, forward and backward", partial(cases.training, "spmiddlefhd", x)
    yield "spmiddlefhd, all pairs", partial(cases.all_pairs, x)
    yield "voxelizing", partial(cases.voxelizing, points)
    for channels in (16, 32, 64, 128, 256, 512):
        yield f"layer, {channels} channels", partial(cases.layer, x, channels)
    for scan in options.others or [options.scan]:
        # spconv's keys hold 2^31 cells, so both models get the points in nuScenes' range.
        points = read_scan(scan, setup, 5)
        points = points[voxels.cells_of(points, voxels.NUSCENES)[1]]
        near = points[:, :4].contiguous()
        inputs = {
            "voxelres8x": voxels.voxelize_plainly(points, voxels.NUSCENES),
            "spunet": voxels.voxelize_plainly(near, voxels.fitted_grid(near)),
        }
        for model, x in inputs.items():
            title = f"{model}, {re.split('[._]', scan.name)[0] if scan else 'street'}, forward"
            yield title, partial(cases.forward, model, x)
            yield f"{title} in int8", partial(cases.forward_in_int8, model, x)
            yield f"{title} and backward", partial(cases.training, model, x)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument("--worker", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "scan", type=Path, nargs="?", help="for SpMiddleFHD and the layers; default a street scene"
    )
    parser.add_argument("others", type=Path, nargs="*", help="scans for the other two backbones")
    parser.add_argument("--instruction-set", default="", help="spvox's, such as avx2")
    parser.add_argument("--threads", type=int, default=2, help="for spvox against itself on one")
    parser.add_argument("--rounds", type=int, default=7, help="the least for each case")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the cases to run")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draws the ratios")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    return options


def main() -> int:
    options = parse_options()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # with more, spconv's CPU build gives wrong results
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        setup = Setup(options.worker, Path(folder), options.instruction_set)
        planned = list(plan(setup, options))
        blas = favour_the_peer(planned[0][1]())
        print(f"peer: {library.NAME}, with {blas} BLAS; fp32, on one thread")
        print("Each round runs all sides. Times are medians in ms, and ratios are of those times.")
        threads = f"{options.threads} threads"
        print(
            f"{'':<50}{'peer':>9}{'C++':>9}{'ratio':>7}{threads:>10}{'peak':>6}"
            f"{'PyTorch':>10}{'ratio':>7}{'optimized':>10}{'ratio':>7}{'distance':>10}"
        )
        chosen = [(title, make) for title, make in planned if re.search(options.only, title)]
        results = {title: compare(title, make(), setup, options) for title, make in chosen}
    ratios = {title: ratio for title, ratio in results.items() if ratio}
    if options.chart:
        caption = f"Times as fast as {library.NAME}, on the CPU"
        write_chart(options.chart, caption, ratios)
    return 0 if ratios and len(ratios) == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
