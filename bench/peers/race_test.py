"""Tests the race with workers that stand in for contestants. Run as a program, this file is one."""

# mypy: disable-error-code="untyped-decorator"

import math
import sys
import time
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pytest
from safetensors.numpy import save_file

from contestants import Contestant
from job_files import options_of
from race import Race

Capture: TypeAlias = pytest.CaptureFixture[str]


def results_of(role: str) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    results = {"indices": np.arange(400, dtype=np.int32).reshape(100, 4)}
    for key in ("features", "input_gradient", "gradient"):
        results[key] = random.normal(size=(100, 8)).astype(np.float16)
    match role.split():
        case ["slow"]:  # also with its rows in another order, which is no fault
            for key in ("indices", "features", "input_gradient"):
                results[key] = results[key][::-1].copy()
        case ["wrong", key]:
            results[key][:5] = 0
        case ["nan", key]:
            results[key][0, 0] = np.nan
        case ["without", key]:
            del results[key]
    return results


def stand_in(role: str) -> None:
    """Its mishaps are on the job called `first`."""
    if role == "absent":
        sys.exit("no such module")
    if role == "mute":
        time.sleep(60)
    print("ready", flush=True)
    for line in sys.stdin:
        request, argument = line.strip().split(" ", 1)
        if request == "time":
            print(0.003 if role == "slow" else 0.001, flush=True)
            continue
        options = options_of(Path(argument))
        match role if options["title"] == "first" else "":
            case "hang":
                time.sleep(60)
            case "crash":
                sys.exit("illegal address")
            case "error":
                print("out of memory", flush=True)
                continue
        save_file(results_of(role), options["results"])
        print("ready", flush=True)


def race(
    folder: Path, capture: Capture, *roles: str, seconds: float = math.inf
) -> tuple[bool, str]:
    """The outcome of two heats, and what is printed below the heading."""
    for heat, title in ((0, "first"), (0, "second"), (1, "third")):
        (folder / f"heat{heat}").mkdir(exist_ok=True)
        options = {"title": title, "task": title, "batch_size": "1", "rows": "100"}
        save_file({}, folder / f"heat{heat}" / title, options | {"results": str(folder / "out")})
    contestants = [
        Contestant(role, (sys.executable, __file__, role), only="second" * (role == "choosy"))
        for role in roles
    ]
    passed = Race(contestants, folder, seconds, patience=4).run()
    lines = capture.readouterr().out.splitlines()[2:]
    return passed, "\n".join(" ".join(line.split()) for line in lines)


def test_equal_results_get_a_ratio(tmp_path: Path, capsys: Capture) -> None:
    passed, report = race(tmp_path, capsys, "ours", "slow")
    assert passed
    assert report.splitlines() == [
        f"{title} 1 100 1.000 3.000 3.00 0.0e+00" for title in ("first", "second", "third")
    ]


@pytest.mark.parametrize(
    ("role", "what"),
    [
        ("wrong indices", "cells"),
        ("wrong features", "features"),
        ("wrong input_gradient", "input_gradient"),
        ("wrong gradient", "gradient"),
        ("nan features", "features"),
        ("without gradient", "gradient"),
    ],
)
def test_other_results_get_none(tmp_path: Path, capsys: Capture, role: str, what: str) -> None:
    passed, report = race(tmp_path, capsys, "ours", role)
    assert not passed
    assert report.startswith("first 1 100 1.000 1.000 - ")
    assert report.count(f"{role} DIFFERS in {what}") == 3


@pytest.mark.parametrize(
    ("role", "complaint", "jobs_run"),
    [
        ("absent", "FAILED TO START: it ended: no such module", 0),
        ("mute", "FAILED TO START: no answer in 4 s", 0),
        ("hang", "FAILED: no answer in 4 s", 1),
        ("crash", "FAILED: it ended: illegal address", 1),
        ("error", "FAILED: out of memory", 2),
    ],
)
def test_the_rest_go_on(
    tmp_path: Path, capsys: Capture, role: str, complaint: str, jobs_run: int
) -> None:
    passed, report = race(tmp_path, capsys, "ours", role, "slow")
    assert not passed
    assert report.count(f"{role} {complaint}") == 1
    assert report.count("3.000 3.00 0.0e+00") == 3
    assert report.count("1.000 1.00 0.0e+00") == jobs_run


def test_peers_are_compared_without_the_first(tmp_path: Path, capsys: Capture) -> None:
    passed, report = race(tmp_path, capsys, "absent", "peer", "slow")
    assert not passed
    assert "first 1 100 - 1.000 - - 3.000 - 0.0e+00" in report


def test_a_contestant_may_enter_one_task(tmp_path: Path, capsys: Capture) -> None:
    passed, report = race(tmp_path, capsys, "ours", "choosy")
    assert passed
    assert report.splitlines() == [
        "first 1 100 1.000 - - -",
        "second 1 100 1.000 1.000 1.00 0.0e+00",
        "third 1 100 1.000 - - -",
    ]


def test_it_stops_when_time_is_up(tmp_path: Path, capsys: Capture) -> None:
    passed, report = race(tmp_path, capsys, "ours", "hang", seconds=3)
    assert not passed
    assert report.endswith("OUT OF TIME with 2 jobs left")


if __name__ == "__main__":
    stand_in(sys.argv[1])
