"""A cloud's points as the model takes them: the right fields, in fp32, counted from an origin."""

from collections.abc import Iterator

import numpy as np

from spvox import _native
from spvox._cli.arrays import Array, scrambled
from spvox._cli.clouds import Cloud
from spvox._cli.model import Model
from spvox._cli.progress import progress_bar
from spvox._cli.spill import Spill
from spvox._errors import InvalidArgument

_SAMPLE = 4096
_ALIKE = {"intensity", "scalar_intensity"}, {"r", "red"}, {"g", "green"}, {"b", "blue"}


def chosen_fields(model: Model, cloud: Cloud, given: list[str] | None) -> list[str]:
    """The cloud's own names for what the model takes."""
    own = list(cloud.types)
    numbered = own[3:] == [str(column) for column in range(3, model.width)]
    usual = ["x", "y", "z", "intensity"][: model.width] if model.width <= 4 else []
    wanted = given or (own if numbered else model.fields or usual)
    lower, chosen = {name.lower(): name for name in reversed(own)}, []
    if not given and "extra_intensity" in lower:  # where we put one that LAS's field cannot hold
        lower["intensity"] = lower["extra_intensity"]
    for name in map(str.lower, wanted):
        others = [other for names in _ALIKE if name in names for other in names]
        if not (found := [lower[known] for known in (name, *others) if known in lower]):
            raise InvalidArgument(
                f"the model takes the field '{name}', and the cloud has {', '.join(own)}; add "
                "that field, or name others with --fields"
            )
        chosen.append(found[0])
    width = sum(int(np.prod(cloud.types[name].shape)) for name in chosen)
    if width != model.width or sorted(chosen[:3]) != ["x", "y", "z"]:
        raise InvalidArgument(
            f"the model takes {model.width} fields, the position first, got "
            f"{', '.join(chosen) or 'no names'}; choose among {', '.join(own)} with --fields"
        )
    return chosen


class Points:
    """Those whose position is finite. It reads the cloud once, and keeps them in `spill`."""

    def __init__(self, cloud: Cloud, fields: list[str], spill: Spill) -> None:
        self._spill, self.axes = spill, ["xyz".index(name) for name in fields[:3]]
        """The cloud's axis for each of the model's."""
        self.starts = [0]
        """The number of the first point of each of the cloud's chunks, and then their count."""
        self.origin, self.sample = np.zeros(3), np.zeros((3, 0))
        self._largest_hash = np.iinfo(np.uint64).max
        with progress_bar("reading", cloud.count) as progress:
            for chunk in cloud.chunks():
                positions = np.stack([np.asarray(chunk[name], float) for name in fields[:3]])
                columns = [np.asarray(chunk[name], np.float32) for name in fields[3:]]
                rest = np.column_stack([np.empty((len(chunk), 0), np.float32), *columns])
                rows = np.arange(len(chunk), dtype=np.int32)
                if not (finite := np.isfinite(positions).all(0)).all():
                    rows, positions, rest = rows[finite], positions[:, finite], rest[finite]
                spill.add(0, rows, positions, rest)
                self._extend_sample(np.ascontiguousarray(positions))
                self.starts.append(self.starts[-1] + len(chunk))
                progress.update(len(chunk))
        self.count = spill.count(0)

    def _extend_sample(self, positions: Array) -> None:
        """It keeps the positions of the least hashes, so that their order does not matter."""
        new = positions[:, scrambled(positions) <= self._largest_hash]
        joined = np.ascontiguousarray(np.concatenate([self.sample, new], 1))
        hashes, firsts = np.unique(scrambled(joined), return_index=True)
        self.sample = joined[:, firsts[:_SAMPLE]]
        if len(hashes) >= _SAMPLE:
            self._largest_hash = hashes[_SAMPLE - 1]

    def choose_origin(self, model: Model, given: list[float] | None) -> None:
        """One of our choice lies on the lattice of the model's coarsest cells, so that neighbouring
        files share it."""
        if given is not None:
            self.origin = np.array(given)[self.axes]
            return
        in_order = self.sample[np.argsort(self.axes)]
        self.origin = np.array(_native.map_origin(in_order.tolist()))[self.axes]
        if model.range is None and model.voxel_size is not None:
            step = model.voxel_size * model.align
            self.origin = np.round(self.origin / step) * step

    def __iter__(self) -> Iterator[list[Array]]:
        """The numbers of some points, and their rows."""
        for start, (rows, positions, rest) in zip(self.starts, self._spill.read(0), strict=False):
            values = np.empty((len(rows), 3 + rest.shape[1]), np.float32)
            for axis in range(3):
                np.subtract(positions[axis], self.origin[axis], out=values[:, axis])
            values[:, 3:] = rest
            yield [rows + np.int64(start), values]
