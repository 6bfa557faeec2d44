"""A bar that shows only on a terminal."""

from typing import Any

from tqdm import tqdm


def progress_bar(stage: str, points: int) -> "tqdm[Any]":
    return tqdm(
        desc=stage, total=points, unit=" points", unit_scale=True, leave=False, disable=None
    )
