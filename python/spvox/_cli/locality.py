"""Whether tiles give a model's results exactly."""

import numpy as np

from spvox._cli.arrays import Array
from spvox._cli.model import VOXELIZED, Model
from spvox._errors import Error

_CLUMP, _POINTS = 12, 600  # voxels on a side, and the points in them


def halo_of(model: Model) -> Array:
    """A tile's edge may cut through one voxel, and its halo's edge through another."""
    assert model.reach is not None and model.voxel_size is not None
    halo: Array = (model.reach + 2) * model.voxel_size
    return halo


def obstacle_to_tiles(model: Model) -> str | None:
    if not model.point_outputs:
        return "it gives no value for each point"
    if not model.has_voxels or model.voxel_size is None:
        return "it does not take its voxels from one Voxelize"
    if model.reach is None:
        return "its reach has no known bound, as with global pooling or instance norm"
    if "max_voxels" in model.described:
        return "it keeps only the first voxels of the whole cloud (max_voxels)"
    if model.mixer:
        return f"its node {model.mixer} may mix distant points (write that step row by row)"
    try:
        return _obstacle_in_a_trial(model, model.voxel_size)
    except Error as error:
        return f"on trial points, {error}"


def _obstacle_in_a_trial(model: Model, size: Array) -> str | None:
    """Two clumps, each beyond the other's reach, must give the same alone as mixed. That shows
    what the nodes do not, such as a use of the points' count or of the cloud's extent."""
    corners = np.stack([3 * size, halo_of(model) + (model.align + 3 * _CLUMP + 1) * size])
    if model.range is not None:
        corners = model.range + np.array([[0], [-_CLUMP]]) * size
        corners[1] = np.maximum(corners[1], corners[0])
        if (corners[1] - corners[0] < halo_of(model) + _CLUMP * size).all():
            return "its layers reach across its whole range"
    clumps = np.random.default_rng(0).random((_POINTS, 2, model.width))
    clumps[:, :, :3] = corners + clumps[:, :, :3] * _CLUMP * size
    clumps[:, 1, 3:] += 1
    points, names = clumps.astype(np.float32), list(model.point_outputs)
    mixed = model.run(points.reshape(-1, model.width), [*names, VOXELIZED])
    if not np.array_equal(mixed[VOXELIZED][:, :3], points[:, :, :3].reshape(-1, 3)):
        return "it moves or drops points before it voxelizes them"
    for clump in 0, 1:
        for name, alone in model.run(np.ascontiguousarray(points[:, clump]), names).items():
            scale = np.abs(alone[np.isfinite(alone)].astype(float)).max(initial=0)
            slack = 1e-5 * scale if alone.dtype.kind == "f" else 0
            if not np.allclose(mixed[name][clump::2], alone, 0, slack, equal_nan=True):
                return f"its output '{name}' depends on points beyond the reach of its layers"
    return None
