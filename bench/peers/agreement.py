"""Whether two contestants computed the same thing."""

import math
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

Results = dict[str, np.ndarray]

# Relative L2 distances. spconv sums in fp16, and a network's gradient has passed every layer twice.
TOLERANCES = {"features": 2e-2, "input_gradient": 2e-2, "gradient": 0.1}
BY_ROW = ("indices", "features", "input_gradient")


def take_results(path: Path) -> Results:
    """With rows in the order of their cells. The file is removed, so that no other is given it."""
    results = load_file(path)
    path.unlink()
    order = np.lexsort(results["indices"].T[::-1])
    return {key: value[order] if key in BY_ROW else value for key, value in results.items()}


def distance(expected: np.ndarray, actual: np.ndarray | None) -> float:
    """Infinite for another size, for values that are not finite, and from all zeros."""
    if actual is None or actual.size != expected.size:
        return math.inf
    expected = expected.astype(np.float32).reshape(actual.shape)  # a tape's gradients are flat
    with np.errstate(all="ignore"):
        relative = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return relative if math.isfinite(relative) else math.inf


def compare(expected: Results, actual: Results) -> tuple[float, list[str]]:
    """The largest distance, and what differs."""
    if not np.array_equal(expected["indices"], actual["indices"]):
        return math.inf, ["cells"]
    distances = {
        key: distance(expected[key], actual.get(key)) for key in TOLERANCES & expected.keys()
    }
    return max(distances.values()), sorted(k for k, d in distances.items() if d > TOLERANCES[k])
