"""Who races, and the process that runs each."""

import os
import select
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Contestant:
    name: str
    command: tuple[str | Path, ...]
    """Starts a worker, which says "ready" and then answers `load JOB` and `time CALLS`."""
    module: str = ""
    """With spconv's interface, for a worker in Python."""
    only: str = ""
    """The one task in which it takes part, if not in all."""

    def enters(self, options: dict[str, str]) -> bool:
        return not self.only or self.only == options["task"]


def script(name: str) -> tuple[str | Path, ...]:
    return sys.executable, Path(__file__).with_name(name)


def table(spvox_worker: Path, first_job: Path) -> list[Contestant]:
    """The others are measured against the first."""
    return [
        Contestant("spvox", (spvox_worker, first_job)),
        Contestant("spconv", script("torch_worker.py"), "spconv.pytorch"),
        Contestant("spconv-triton", script("triton_worker.py"), "spconv_triton.pytorch"),
        Contestant("spvox.pytorch", script("torch_worker.py"), "spvox.pytorch"),
        Contestant(
            "optimized", (*script("torch_worker.py"), "--optimize"), "spvox.pytorch", "forward"
        ),
    ]


class Failure(Exception):
    """A worker gave no answer, or answered with an error."""


class Worker:
    """A contestant's process. One that dies or hangs is not started again."""

    def __init__(self, contestant: Contestant, logs: Path) -> None:
        self.log = logs / f"{contestant.name}.log"
        self.running = True
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                ["env", f"SPARSE_MODULE={contestant.module}", *contestant.command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def stop(self) -> None:
        self.running = False
        self.process.kill()
        self.process.wait()

    def answer(self, patience: float) -> str:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], max(patience, 0))[0]:
            self.stop()
            raise Failure(f"no answer in {patience:.0f} s")
        if line := self.process.stdout.readline():
            return os.fsdecode(line).strip()
        raise self.death()

    def death(self) -> Failure:
        self.stop()
        last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return Failure(f"it ended: {last_words or f'status {self.process.returncode}'}")

    def ask(self, request: str) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(os.fsencode(request + "\n"))
        except BrokenPipeError:
            raise self.death() from None

    def await_ready(self, patience: float) -> None:
        if (answer := self.answer(patience)) != "ready":
            raise Failure(answer)

    def load(self, job: Path, patience: float) -> None:
        self.ask(f"load {job}")
        self.await_ready(patience)

    def seconds_each(self, calls: int, patience: float) -> float:
        self.ask(f"time {calls}")
        answer = self.answer(patience)
        try:
            return float(answer)
        except ValueError:
            raise Failure(answer) from None
