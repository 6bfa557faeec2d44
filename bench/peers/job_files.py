"""Reads the folder that jobs.py writes."""

from pathlib import Path

from safetensors import safe_open


def heats_in(folder: Path) -> list[list[Path]]:
    return [sorted(heat.iterdir()) for heat in sorted(folder.glob("heat*"))]


def options_of(job: Path) -> dict[str, str]:
    with safe_open(job, "np") as file:
        return dict(file.metadata())
