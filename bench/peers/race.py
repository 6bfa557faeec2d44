"""Runs the contestants in turn on each job, checks that they agree, and prints the ratios."""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import agreement
from contestants import Contestant, Failure, Worker, table
from job_files import heats_in, options_of

ROUNDS = 7
BURST_SECONDS = 0.025
SECONDS_KEPT_FOR_A_JOB = 4


@dataclass
class Entry:
    """How one contestant did on one job."""

    seconds: list[float] = field(default_factory=list)
    distance: float | None = None
    differing: list[str] = field(default_factory=list)
    failure: str = ""

    def fault(self) -> str:
        if self.failure:
            return f"FAILED: {self.failure}"
        return f"DIFFERS in {', '.join(self.differing)}" if self.differing else ""


class Race:
    def __init__(
        self, contestants: list[Contestant], folder: Path, seconds: float, patience: float
    ) -> None:
        self.contestants, self.folder, self.longest_wait = contestants, folder, patience
        self.deadline = time.monotonic() + seconds
        self.jobs_left = sum(map(len, heats_in(folder)))
        self.unable: set[str] = set()

    def patience(self) -> float:
        """A slow contestant may use the time that the later jobs can spare."""
        spare = self.deadline - time.monotonic() - SECONDS_KEPT_FOR_A_JOB * self.jobs_left
        return min(self.longest_wait, max(spare, SECONDS_KEPT_FOR_A_JOB))

    def entrants(self, *jobs: Path) -> list[Contestant]:
        given = [options_of(job) for job in jobs]
        return [one for one in self.contestants if any(map(one.enters, given))]

    @contextmanager
    def started(self, heat: list[Path]) -> Iterator[dict[str, Worker]]:
        with ExitStack() as stack:
            workers = {}
            for contestant in self.entrants(*heat):
                if contestant.name not in self.unable:
                    workers[contestant.name] = Worker(contestant, self.folder)
                    stack.callback(workers[contestant.name].stop)
            for name, worker in workers.items():
                try:
                    worker.await_ready(self.longest_wait)
                except Failure as failure:
                    print(f"  {name} FAILED TO START: {failure}")
                    worker.stop()
                    self.unable.add(name)
            yield workers

    def check(self, job: Path, workers: dict[str, Worker]) -> dict[str, Entry]:
        """Loads the job, and compares all results with those of the first that has any."""
        entries = {name: Entry() for name in workers}
        path, expected = Path(options_of(job)["results"]), None
        for name, entry in entries.items():
            try:
                workers[name].load(job, self.patience())
            except Failure as failure:
                entry.failure = str(failure)
                continue
            results = agreement.take_results(path)
            if expected is None:
                expected = results
                continue
            entry.distance, entry.differing = agreement.compare(expected, results)
        return entries

    def clock(self, entries: dict[str, Entry], workers: dict[str, Worker]) -> None:
        """A lone call before each burst wakes the worker and the GPU, and sizes the burst."""
        names = list(entries)
        for number in range(ROUNDS):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                entry, worker = entries[name], workers[name]
                if entry.failure:
                    continue
                try:
                    calls = math.ceil(BURST_SECONDS / worker.seconds_each(1, self.patience()))
                    entry.seconds.append(worker.seconds_each(calls, self.patience()))
                except Failure as failure:
                    entry.failure = str(failure)

    def outcomes(self) -> Iterator[tuple[Path, dict[str, Entry]]]:
        for heat in heats_in(self.folder):
            if time.monotonic() > self.deadline:
                return
            with self.started(heat) as workers:
                for job in heat:
                    if time.monotonic() > self.deadline:
                        return
                    self.jobs_left -= 1
                    names = {contestant.name for contestant in self.entrants(job)}
                    entries = self.check(
                        job, {n: w for n, w in workers.items() if w.running and n in names}
                    )
                    if entries:
                        self.clock(entries, workers)
                    yield job, entries

    def run(self) -> bool:
        """Prints the table. Returns whether every contestant ran all its jobs, and all agreed."""
        first, *others = names = [contestant.name for contestant in self.contestants]
        print(f"Times are medians in ms. A ratio above 1 says that {first} is that much faster.")
        columns = "".join(f"{name:>15}{'ratio':>7}{'distance':>9}" for name in others)
        print(f"{'':<34}{'batch':>6}{'rows':>8}{first:>10}{columns}")
        complete = True
        for job, entries in self.outcomes():
            print(line_of(options_of(job), names, entries))
            for name, entry in entries.items():
                if entry.fault():
                    print(f"  {name} {entry.fault()}")
            complete &= sum(not entry.fault() for entry in entries.values()) == len(
                self.entrants(job)
            )
        if self.jobs_left:
            print(f"OUT OF TIME with {self.jobs_left} jobs left")
        return complete and not self.jobs_left


def line_of(options: dict[str, str], names: list[str], entries: dict[str, Entry]) -> str:
    """A ratio is that of the two times. Results that differ get none."""
    timed = {name: entry for name, entry in entries.items() if not entry.failure}
    medians = {name: statistics.median(entry.seconds) for name, entry in timed.items()}

    def milliseconds(name: str) -> str:
        return f"{1e3 * medians[name]:.3f}" if name in timed else "-"

    first, *others = names
    line = f"{options['title']:<34}{options['batch_size']:>6}{options['rows']:>8}"
    line += f"{milliseconds(first):>10}"
    for name in others:
        ratio = distance = "-"
        if name in timed and first in timed and not timed[name].differing:
            ratio = f"{medians[name] / medians[first]:.2f}"
        if name in timed and timed[name].distance is not None:
            distance = f"{timed[name].distance:.1e}"
        line += f"{milliseconds(name):>15}{ratio:>7}{distance:>9}"
    return line


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worker", type=Path, help="the program spvox_worker")
    parser.add_argument("folder", type=Path, help="of the jobs; it also gets the workers' logs")
    parser.add_argument("--seconds", type=float, default=math.inf, help="for the whole race")
    parser.add_argument("--patience", type=float, default=45, help="seconds, for any one answer")
    given = parser.parse_args()
    if not (heats := heats_in(given.folder)):
        parser.error(f"{given.folder} holds no jobs; write them with jobs.py")
    contestants = table(given.worker, heats[0][0])
    return 0 if Race(contestants, given.folder, given.seconds, given.patience).run() else 1


if __name__ == "__main__":
    sys.exit(main())
