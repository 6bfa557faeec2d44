"""Which reader a file gets, and which writer a suffix."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from spvox._cli.boxes import as_csv, as_json
from spvox._cli.clouds import Cloud, PlainCloud
from spvox._cli.labels import Labelled
from spvox._cli.las import LasCloud, write_las
from spvox._cli.memory import Budget
from spvox._cli.npy import write_npy
from spvox._cli.ply import write_ply

CLOUD_WRITERS: dict[str, Callable[[BinaryIO, Labelled], None]] = {
    ".las": partial(write_las, compressed=False),
    ".laz": partial(write_las, compressed=True),
    ".ply": write_ply,
    ".npy": write_npy,
}
BOX_WRITERS = {".json": as_json, ".csv": as_csv}


def open_cloud(path: Path, reading: Namespace, budget: Budget) -> Cloud:
    with path.open("rb") as file:
        says_las = file.read(4) == b"LASF" and path.suffix.lower() != ".bin"
    if says_las or path.suffix.lower() in (".las", ".laz"):
        return LasCloud(path, budget)
    return PlainCloud(path, reading, budget)
