"""Drives spvox_worker, which holds one task and runs it on request."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


@dataclass
class Setup:
    program: Path
    folder: Path
    instruction_set: str


class Worker:
    def __init__(
        self, setup: Setup, tensors: Tensors, options: dict[str, str], threads: int = 1
    ) -> None:
        job, results = setup.folder / "job", setup.folder / "results"
        options = options | {"device": "cpu", "instruction_set": setup.instruction_set}
        options |= {"threads": str(threads), "results": str(results)}
        save_file({key: value.contiguous() for key, value in tensors.items()}, job, options)
        self.process = subprocess.Popen(
            [setup.program, job], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.answer()
        self.results: Tensors = {key: value.clone() for key, value in load_file(results).items()}

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def answer(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return str(line)
        raise SystemExit("compare: spvox_worker failed")

    def ask(self, request: str) -> float:
        print(request, file=self.process.stdin, flush=True)
        return float(self.answer())

    def seconds(self) -> float:
        return self.ask("time")

    def peak_flops(self) -> float:
        return self.ask("peak")
