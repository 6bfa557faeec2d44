"""Where to cut a cloud, so that its parts fit in memory and their halos hold few points."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spvox._cli.arrays import Array, scrambled

_SAMPLE, _CANDIDATES = 100_000, 64
_LEAST_GAIN = 1 / 8
"""The share of a part that each side of a cut must be rid of. Below it, halos are all the work."""


class Survey(NamedTuple):
    """A sample of the voxels followed by one of the points."""

    positions: Array
    voxels: int
    rate: int
    """How many each one stands for."""
    bounds: Array


def survey(pieces: Iterable[list[Array]], count: int, voxel_size: Array) -> Survey:
    """A voxel is drawn by its hash, so that its chance does not grow with its points."""
    rate, random = max(1, count // _SAMPLE), np.random.default_rng(0)
    hashes: Array = np.zeros(0, np.uint64)
    voxels: Array = np.zeros((3, 0), np.float32)
    points: list[Array] = []
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for _, values in pieces:
        own = np.ascontiguousarray(values[:, :3].T)
        low = np.minimum(low, own.min(1, initial=np.inf))
        high = np.maximum(high, own.max(1, initial=-np.inf))
        keys = scrambled(np.floor(own / voxel_size[:, None]))
        drawn = keys <= np.iinfo(np.uint64).max // rate
        hashes, firsts = np.unique(np.concatenate([hashes, keys[drawn]]), return_index=True)
        voxels = np.concatenate([voxels, own[:, drawn]], 1)[:, firsts]
        points.append(own[:, random.choice(len(keys), -(-len(keys) // rate), replace=False)])
    return Survey(np.concatenate([voxels, *points], 1), len(hashes), rate, np.stack([low, high]))


@dataclass
class Part:
    """It owns the positions from `core[0]` up to `core[1]`. A cut gives it two parts."""

    core: Array
    cost: float | None = None
    """The bytes that it is expected to take, with its halo."""
    sides: "tuple[Part, Part] | None" = None
    axis: int = 0

    def cut(self, axis: int, position: float) -> "tuple[Part, Part]":
        self.axis, self.sides = axis, (Part(self.core.copy()), Part(self.core.copy()))
        self.sides[0].core[1, axis] = self.sides[1].core[0, axis] = position
        return self.sides

    def near_sides(self, positions: Array, halo: Array) -> "Iterator[tuple[Part, Array]]":
        """Which of the `positions` on the cut's axis each side needs. Far from 0, fp32 rounds a
        position by more than a voxel."""
        assert self.sides
        cut = float(self.sides[0].core[1, self.axis])
        margin = float(halo[self.axis]) + abs(cut) * 2**-21
        yield self.sides[0], positions <= cut + margin
        yield self.sides[1], positions >= cut - margin

    def leaves(self) -> "list[Part]":
        return [leaf for side in self.sides for leaf in side.leaves()] if self.sides else [self]


def _best_cut(core: Array, positions: Array, costs: Array, halo: Array) -> tuple[int, float] | None:
    """That which repeats the least work for what it separates."""
    best, least, total = None, np.inf, costs.sum()
    for axis in range(3):
        order = np.argsort(positions[axis])
        along, before = positions[axis, order], np.concatenate([[0], costs[order].cumsum()])
        shares = np.linspace(0, 1, _CANDIDATES + 1)
        marks = along[np.searchsorted(before[1:], shares * total).clip(max=len(along) - 1)]
        cuts = np.concatenate([marks, (marks[1:] + marks[:-1]) / 2]).astype(np.float32)
        cuts = cuts[(cuts > core[0, axis]) & (cuts < core[1, axis])]
        only_low = before[np.searchsorted(along, cuts - halo[axis])]
        only_high = total - before[np.searchsorted(along, cuts + halo[axis], "right")]
        gain, repeated = np.minimum(only_low, only_high), total - only_low - only_high
        for i in np.flatnonzero(gain >= _LEAST_GAIN * total):
            if (price := (repeated[i] + total / 100) / gain[i]) < least:
                best, least = (axis, float(cuts[i])), price
    return best


def divide(part: Part, positions: Array, costs: Array, halo: Array, room: float) -> None:
    """Cuts `part` until each leaf is expected to fit in `room`, or no cut helps."""
    part.cost = float(costs.sum())
    if part.cost > room and (cut := _best_cut(part.core, positions, costs, halo)):
        part.cut(*cut)
        for side, near in part.near_sides(positions[part.axis], halo):
            divide(side, positions[:, near], costs[near], halo, room)
