"""Whatever goes wrong, no file is harmed and none is left half written."""

import fcntl
import os
import pty
import re
import resource
import signal
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest

from command import Labeller, exported, points_on_a_lattice, save_las, started

POINTS = points_on_a_lattice(500)


def files(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("in.laz -o out.xyz", "cannot be written as '.xyz'.*.las, .laz, .ply, .npy"),
        ("in.laz -o out.json", "cannot be written as '.json'"),
        ("in.laz -o ./in.laz", "would replace the input"),
        ("in.laz -o link.laz", "would replace the input"),
        ("in.laz -o .", "would replace the input"),
        ("in.laz in.npy -o out/ --format ply", "would replace the output for in.laz"),
        ("in.laz in.npy -o old.laz", "need a folder"),
        ("in.laz -o absent/out.laz", "the folder absent does not exist"),
        ("absent.laz -o old.laz", "absent.laz: No such file"),
        ("cut.laz -o old.laz", "cut.laz is cut short"),
        ("cut.las -o old.laz", "cut.las is cut short.*490 of its 500"),
        ("records.las -o old.laz", "no room for the variable-length records"),
        ("cut.ply -o old.laz", "cut.ply ends after 300 of its 301"),
        ("blank.ply -o old.laz", "blank line"),
        ("in.npy -o old.laz", "takes the field 'intensity'.*x, y, z.*--fields"),
        ("in.laz -o old.laz --fields x,y,z", "takes 4 fields"),
        ("in.laz -o old.laz --memory 20M", r"give --memory \d+M or more"),
        ("in.laz -o old.laz --device cuda:1", "cuda:1 needs.*onnxruntime-gpu"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(words, cause, labeller, spvox_run):
    for name in "in.laz", "cut.laz", "cut.las":
        save_las(name, POINTS)
    for name in "cut.laz", "cut.las":
        os.truncate(name, Path(name).stat().st_size - 340)
    Path("records.las").write_bytes(Path("cut.las").read_bytes()[:100] + b"\xff" * 900)
    np.save("in.npy", POINTS[:, :3])
    fields = "".join(f"property float {name}\n" for name in ("x", "y", "z", "intensity"))
    header = "ply\nformat {} 1.0\nelement vertex {}\n" + fields + "end_header\n"
    Path("cut.ply").write_text(header.format("ascii", 301) + "1.5 2 3 4\n" * 300)
    blank = header.format("binary_little_endian", 300) + "\n"
    Path("blank.ply").write_bytes(blank.encode() + bytes(4799) + b"\1")
    Path("old.laz").write_bytes(b"earlier")
    Path("link.laz").symlink_to("in.laz")
    before = files()
    assert re.search(cause, spvox_run("run", labeller, *words.split(), status=1))
    assert files() == before


def test_a_file_that_is_no_pipeline(spvox_run):
    save_las("in.laz", POINTS)
    assert "no ONNX file" in spvox_run("run", "in.laz", "in.laz", "-o", "a.las", status=1)
    Path("empty.onnx").touch()
    assert "export_pipeline" in spvox_run("info", "empty.onnx", status=1)


def test_a_bad_input_stops_no_other_and_a_second_run_skips_what_is_done(labeller, spvox_run):
    names = [f"{letter}.laz" for letter in "abcd"]
    for name in names:
        save_las(name, POINTS)
    Path("b.laz").write_bytes(b"LASF")

    def skipped(model, status=0):
        printed = spvox_run("run", model, *names, "-o", "out/", status=status)
        return re.findall(r"(\w)\.laz: skipped", printed)

    assert skipped(labeller, 1) == [] and len(list(Path("out").glob("*.laz"))) == 3
    assert skipped(labeller, 1) == ["a", "c", "d"]
    save_las("b.laz", POINTS)
    save_las("c.laz", POINTS[:400])
    Path("out/d.laz").write_bytes(b"")
    assert skipped(labeller) == ["a"]
    assert skipped(exported(Labeller(4), "other.onnx")) == []


@pytest.mark.parametrize(("suffix", "count"), [("laz", 9000), ("ply", 9000), ("npy", 90_000)])
def test_a_full_disk(suffix, count, labeller, spvox_run):
    """The last fills it with scratch data."""
    np.save("in.npy", points_on_a_lattice(count))
    Path(f"old.{suffix}").write_bytes(b"earlier")
    before = files()
    process = started(
        *("run", labeller, "in.npy", "-o", f"old.{suffix}", "--picture"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
    )
    printed = process.communicate()[0]
    assert process.returncode == 1 and re.fullmatch(
        "spvox: .*(File too large|full disk).*\n", printed
    )
    assert files() == before


INTERRUPTED = """
import os, sys
from spvox._cli import labels, main
plain = getattr(labels.Labels, sys.argv[1])
def interrupted(*arguments):
    os.kill(os.getpid(), int(sys.argv[2]))
    return plain(*arguments)
setattr(labels.Labels, sys.argv[1], interrupted)
main.main(sys.argv[3:])
"""


@pytest.mark.parametrize(
    ("stage", "number"),
    [("add", signal.SIGINT), ("beside", signal.SIGINT), ("beside", signal.SIGTERM)],
)
def test_an_interrupt_while_it_runs_or_writes(stage, number, labeller, spvox_run):
    save_las("in.laz", POINTS)
    Path("old.laz").write_bytes(b"earlier")
    before = files()
    ended = subprocess.run(
        [
            sys.executable,
            "-c",
            INTERRUPTED,
            stage,
            str(int(number)),
            "run",
            labeller,
            "in.laz",
            "-o",
            "old.laz",
            "--picture",
        ],
        capture_output=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert (ended.returncode, ended.stderr) == (-number, b"") and files() == before


def test_it_shows_progress_only_on_a_terminal_and_needs_no_pytorch(labeller, spvox_run, tmp_path):
    save_las("in.laz", POINTS)
    Path("torch.py").write_text("raise SystemExit('PyTorch was imported')")
    words = "run", labeller, "in.laz", "-o", "out.laz"
    assert re.fullmatch("out.laz: 500 points, origin [-0-9.,]+\n", started(*words).communicate()[0])
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, bytes([24, 0, 80, 0, 0, 0, 0, 0]))
    assert started(*words, stderr=terminal).wait() == 0
    assert re.search(b"(?s)reading.*running.*writing", os.read(screen, 4096))
    os.close(screen)
    os.close(terminal)
