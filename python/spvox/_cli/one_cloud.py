"""One input through the model to its output."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from spvox._cli.arrays import Array
from spvox._cli.boxes import table_of
from spvox._cli.clouds import Chunk, positions_of
from spvox._cli.formats import BOX_WRITERS, CLOUD_WRITERS, open_cloud
from spvox._cli.labels import CLASSIFICATION, Labelled, Labels
from spvox._cli.memory import Budget
from spvox._cli.model import Model
from spvox._cli.picture import Picture
from spvox._cli.points import Points, chosen_fields
from spvox._cli.progress import progress_bar
from spvox._cli.signals import unwinding_first
from spvox._cli.spill import Spill
from spvox._cli.tiles import Tiles
from spvox._errors import FileError, InvalidArgument
from spvox._files import replacing


def version_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _drawn(results: dict[str, Array]) -> Array | None:
    """The classification, or else the first labels, or else the best of the first scores."""
    labels = [y for y in results.values() if y.ndim == 1 and y.dtype.kind != "f"]
    best = (y.argmax(1) for y in results.values() if y.ndim == 2)
    return results.get(CLASSIFICATION, labels[0] if labels else next(best, None))


class Job:
    def __init__(
        self, model: Model, source: Path, target: Path, options: Namespace, budget: Budget
    ) -> None:
        self._model, self._target, self._options, self._budget = model, target, options, budget
        self._version, self._folder = version_of(source), target.resolve().parent
        self._cloud = open_cloud(source, options, budget)
        self._picture: Picture | None = None

    def run(self) -> str:
        """Says what it did."""
        fields = chosen_fields(self._model, self._cloud, self._options.fields)
        with Spill(self._folder) as spill:
            points = Points(self._cloud, fields, spill)
            points.choose_origin(self._model, self._options.origin)
            to_cloud = np.argsort(points.axes)
            if self._options.picture:
                self._picture = Picture(points.sample[to_cloud])
            tiles = Tiles(self._model, self._budget, self._folder)
            finds_boxes = self._target.suffix.lower() in BOX_WRITERS
            notes = (self._find_boxes if finds_boxes else self._label)(points, tiles)
        if points.origin.any():
            notes.append("origin " + ",".join(f"{x:.12g}" for x in points.origin[to_cloud]))
        return ", ".join([f"{self._cloud.count:,} points", *notes])

    @contextmanager
    def _output(self) -> Iterator[BinaryIO]:
        """The picture takes its name only once the output has."""
        with unwinding_first(), ExitStack() as stack:
            if self._picture:
                drawing = stack.enter_context(replacing(self._target.with_suffix(".png")))
            file = stack.enter_context(replacing(self._target))
            yield file
            if self._picture:
                self._picture.save(drawing, self._model.class_names)
                drawing.flush()
            if version_of(self._cloud.path) != self._version:
                raise FileError(f"{self._cloud.path} changed during the run; run it again")

    def _find_boxes(self, points: Points, tiles: Tiles) -> list[str]:
        model = self._model
        if points.axes != [0, 1, 2]:
            raise InvalidArgument("boxes need the fields x, y and z in that order")
        names = [name for name in model.shapes if name not in model.point_outputs]
        outputs = {
            name: np.zeros([n if isinstance(n, int) else 0 for n in shape], model.types[name])
            for name, shape in model.shapes.items()
            if name in names
        }
        if points.count:
            outputs = tiles.whole(points, names)
        table = table_of(model, outputs, points.origin)
        if self._picture:
            for _, values in points:
                self._picture.add_points(*(values[:, :3] + points.origin).T)
            self._picture.add_boxes(table)
        with self._output() as file:
            file.write(BOX_WRITERS[self._target.suffix.lower()](table))
        return [f"{len(table['x']):,} boxes"]

    def _label(self, points: Points, tiles: Tiles) -> list[str]:
        with Spill(self._folder) as spill:
            labels = Labels(self._model.point_outputs, points.starts, spill)
            with progress_bar("running", points.count) as progress:
                for numbers, outputs in tiles.each_point(points):
                    labels.add(numbers, outputs)
                    progress.update(len(numbers))
                    del numbers, outputs  # the next tile needs their room
            with self._output() as file:
                labelled = Labelled(self._cloud, labels.types, self._watched(labels))
                CLOUD_WRITERS[self._target.suffix.lower()](file, labelled)
        notes = []
        if tiles.runs > 1:
            halos = max(tiles.points_run / points.count - 1, 0)
            notes.append(f"{tiles.runs} tiles whose halos add {halos:.0%}")
        if missed := self._cloud.count - labels.count:
            notes.append(f"zeros for {missed:,} that are out of range or not finite")
        return notes

    def _watched(self, labels: Labels) -> Iterator[tuple[Chunk, dict[str, Array]]]:
        with progress_bar("writing", self._cloud.count) as progress:
            for chunk, results in labels.beside(self._cloud):
                if self._picture:
                    x, y, z = positions_of(chunk)
                    self._picture.add_points(x, y, z, _drawn(results))
                yield chunk, results
                progress.update(len(chunk))
