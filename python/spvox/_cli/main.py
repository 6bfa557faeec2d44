"""The command line. Without arguments it needs none of the libraries of the extra `cli`."""

import argparse
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import spvox
from spvox._cli.messages import complain
from spvox._cli.signals import ending_at_once


def _size(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([MGT])(?:I?B)?", text.upper())):
        raise argparse.ArgumentTypeError(f"give a size such as 4G or 500M, got {text!r}")
    return int(float(found[1]) * 1024 ** ("MGT".index(found[2]) + 2))


def _device(text: str) -> int | None:
    if not (found := re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", text)):
        raise argparse.ArgumentTypeError(f"give cpu or such as cuda:0, got {text!r}")
    return None if text == "cpu" else int(found[1] or 0)


def _threads(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 1024):
        raise argparse.ArgumentTypeError(f"give a number of 1 to 1024, got {text!r}")
    return int(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def position(text: str) -> list[float]:
    numbers = [float(part) for part in text.split(",")]
    if len(numbers) != 3 or not all(map(math.isfinite, numbers)):
        raise argparse.ArgumentTypeError(f"give three numbers as X,Y,Z, got {text!r}")
    return numbers


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a file that does not describe its points").add_argument
    add("--raw-fields", type=_names, default=[], metavar="NAMES", help="those of a record")
    add("--raw-type", choices=["f32", "f64"], help="of the values in a file with no header")
    add("--point-axis", type=int, choices=[0, 1], help="the axis of an array that counts points")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spvox", description="Runs a model on point clouds.")
    commands = parser.add_subparsers(dest="command")

    run = commands.add_parser("run", help="label clouds, or find their boxes")
    add = run.add_argument
    add("model", type=Path, help="a file of spvox.pytorch.export_pipeline")
    add("inputs", type=Path, nargs="+", metavar="cloud", help="LAS, LAZ, PLY, PCD, .npy or .bin")
    add("-o", "--output", required=True, help="a .las, .laz, .ply, .npy, .json or .csv; or folder/")
    add("--format", metavar="SUFFIX", help="of the files in a folder; default the input's, or json")
    add("--memory", type=_size, metavar="SIZE", help="such as 4G; default half of what is free")
    add("--device", type=_device, dest="gpu", metavar="DEVICE", help="cpu, or such as cuda:1")
    add("--threads", type=_threads, metavar="COUNT", help="default one for each core")
    add("--picture", action="store_true", help="also draw each result from above, as a .png")
    add("--fields", type=_names, metavar="NAMES", help="to give the model; default those it names")
    add("--origin", type=position, metavar="X,Y,Z", help="to subtract; default one amid a map")
    _add_reading(run)

    info = commands.add_parser("info", help="describe models and clouds, or else this build")
    info.add_argument("inputs", type=Path, nargs="*", metavar="file")
    _add_reading(info)
    return parser


def _describe_build() -> None:
    architectures = " ".join(spvox.cuda_architectures())
    print(f"spvox {spvox.__version__}")
    print(f"back ends: {'cpu, cuda' if architectures else 'cpu'}")
    print(f"CUDA architectures: {architectures or 'none; install it with nvcc on the PATH'}")


def main(words: Sequence[str] | None = None) -> int:
    """The exit status is 1 if any file failed, and 2 for a wrong command line."""
    options = _parser().parse_args(sys.argv[1:] if words is None else words)
    if not getattr(options, "inputs", None):
        _describe_build()
        return 0
    with ending_at_once():
        try:
            from spvox._cli.info import describe_files
            from spvox._cli.jobs import run_all
        except ModuleNotFoundError as error:
            complain(f"this needs {error.name}; install spvox with its extra, as 'spvox[cli]'")
            return 1
        try:
            return 0 if (run_all if options.command == "run" else describe_files)(options) else 1
        except (spvox.Error, OSError) as error:
            complain(error)
            return 1
