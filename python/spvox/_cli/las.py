"""LAS and LAZ, through laspy."""

import copy
import os
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import laspy  # type: ignore[import-untyped]
import numpy as np

from spvox._cli.arrays import Array, Types, exactly, free_name, scalar_names
from spvox._cli.clouds import Cloud, bounds_of, positions_of
from spvox._cli.labels import CLASSIFICATION, Labelled
from spvox._cli.memory import Budget
from spvox._errors import Error, FileError, InvalidArgument

_LEAST_VERSIONS = 1, 1, 2, 2, 3, 3, 4, 4, 4, 4, 4  # in which laspy writes each point format
_WAVEFORM_POINTER = 227  # its place in a header of version 1.3 or later


@contextmanager
def _failing_as(subject: str) -> Iterator[None]:
    """laspy and lazrs raise many types, and a panic is no `Exception`."""
    try:
        yield
    except (Error, OSError, MemoryError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as failure:
        raise FileError(f"{subject}: {failure or type(failure).__name__}") from None


def _check_record_counts(path: Path) -> None:
    """laspy would make as many as a damaged header says."""
    with path.open("rb") as file:
        start = file.read(247).ljust(247, b"\0")
    minor, points_at, ahead, after = struct.unpack("<25xB70xII139xI", start)
    if start.startswith(b"LASF") and (
        54 * ahead > min(points_at, path.stat().st_size)
        or (minor >= 4 and 60 * after > path.stat().st_size)
    ):
        raise FileError(f"{path} has no room for the variable-length records that it promises")


class LasCloud:
    def __init__(self, path: Path, budget: Budget) -> None:
        self.path, self._damage = path, f"{path} is cut short or damaged"
        _check_record_counts(path)
        with _failing_as(self._damage), laspy.open(path) as reader:
            self.header = reader.header
            self.count, form = self.header.point_count, self.header.point_format
            empty = laspy.ScaleAwarePointRecord.zeros(1, header=self.header)
            names = ["x", "y", "z", *list(form.dimension_names)[3:]]
            columns = {name: np.asarray(empty[name]) for name in names}
        self.types = {name: np.dtype((c.dtype, c.shape[1:])) for name, c in columns.items()}
        self._chunk = budget.chunk(form.size)

    def coordinate_system(self) -> str | None:
        with _failing_as(f"{self.path} has a damaged coordinate system"):
            system = self.header.parse_crs()
        return str(system.to_wkt()) if system else None

    def chunks(self) -> Iterator[Any]:
        with _failing_as(self._damage), laspy.open(self.path) as reader:
            for start in range(0, self.count, self._chunk):
                chunk = reader.read_points(self._chunk)
                if len(chunk) < min(self._chunk, self.count - start):
                    found = f"{start + len(chunk)} of its {self.count} points"
                    raise FileError(f"{self._damage}: it ends after {found}")
                yield chunk


def _new_header(cloud: Cloud) -> Any:  # noqa: ANN401
    """Its steps are the finest power of ten at which 32 bits span the cloud."""
    low, high = bounds_of(cloud)
    has_colours = {"red", "green", "blue"} <= set(cloud.types)
    header = laspy.LasHeader(version="1.4", point_format=7 if has_colours else 6)
    if np.isfinite([low, high]).all():
        header.offsets = np.round((low + high) / 2)
        header.scales = 10 ** np.ceil(np.log10((high - low + 2) / 4e9))
    return header


def _extra_name(name: str, taken: set[str]) -> str:
    free = free_name(name, taken)
    if len(free.encode()) > 32:
        raise InvalidArgument(f"a name in LAS has at most 32 bytes, got '{free}'; shorten it")
    return free


def _standard_fields(cloud: Cloud, form: Any) -> set[str]:  # noqa: ANN401
    """Those of the cloud whose values all fit the dimension of their name."""
    fitting = {n for n, kind in cloud.types.items() if n in form.dimension_names and not kind.shape}
    whole = {name for name in fitting if form.dimension_by_name(name).dtype != np.float64}
    for chunk in cloud.chunks() if whole else ():
        for name in whole & fitting:
            values, own = chunk[name], form.dimension_by_name(name)
            if not ((values >= own.min) & (values <= own.max) & (values % 1 == 0)).all():
                fitting.remove(name)
    return {name for name in fitting if name in whole or cloud.types[name].kind == "f"}


def _add_fields(header: Any, types: Types, standard: set[str]) -> dict[str, list[str]]:  # noqa: ANN401
    """Gives the dimensions of each."""
    places, extra = {}, []
    taken = {name.lower() for name in header.point_format.dimension_names}
    for name, kind in types.items():
        if name in standard:
            places[name] = [name]
            continue
        places[name] = [_extra_name(part, taken) for part in scalar_names(name, kind)]
        stored = np.promote_types(kind.base, "f4" if kind.base.kind == "f" else kind.base)
        extra += [laspy.ExtraBytesParams(part, stored) for part in places[name]]
    if extra:
        header.add_extra_dims(extra)
    return places


def _store(record: Any, names: list[str], values: Array) -> None:  # noqa: ANN401
    for name, column in zip(names, values.reshape(len(values), -1).T, strict=True):
        if name == CLASSIFICATION:
            column, most = exactly(column, np.dtype("u1"), name), 31
            if record.point_format.id < 6 and column.max() > most:
                raise InvalidArgument(
                    f"the point format {record.point_format.id} has classes up to {most}, got "
                    f"{column.max()}; convert the cloud to LAS 1.4 with the format 6 or later"
                )
        is_bits = record.point_format.dimension_by_name(name).dtype is None
        record[name] = column.astype(np.uint8) if is_bits else column


def write_las(file: BinaryIO, labelled: Labelled, compressed: bool) -> None:
    cloud, places = labelled.cloud, {}
    if isinstance(cloud, LasCloud):
        header = copy.deepcopy(cloud.header)
        if header.version.minor < (least := _LEAST_VERSIONS[header.point_format.id]):
            header.version = laspy.header.Version(1, least)
        for records in filter(None, (header.vlrs, header.evlrs)):
            records[:] = [r for r in records if r.user_id != "copc"]  # it indexes the old bytes
    else:
        header = _new_header(cloud)
        replaced = {"x", "y", "z"} | {CLASSIFICATION}.intersection(labelled.types)
        kept = {name: kind for name, kind in cloud.types.items() if name not in replaced}
        places = _add_fields(header, kept, _standard_fields(cloud, header.point_format))
    added = _add_fields(header, labelled.types, {CLASSIFICATION})
    options = {"do_compress": compressed, "closefd": False, "encoding_errors": "ignore"}
    with _failing_as("laspy cannot write the output, perhaps to a full disk"):
        writer = laspy.LasWriter(file, header, **options)
        for chunk, results in labelled.chunks:
            record = laspy.ScaleAwarePointRecord.zeros(len(chunk), header=header)
            if isinstance(cloud, LasCloud):
                old = np.asarray(getattr(chunk, "array")).view("u1").reshape(len(chunk), -1)  # noqa: B009
                record.array.view("u1").reshape(len(chunk), -1)[:, : old.shape[1]] = old
            else:
                if not np.isfinite(positions := positions_of(chunk)).all():
                    raise InvalidArgument("LAS holds only finite positions; write .ply or .npy")
                record.x, record.y, record.z = positions
            for name, names in places.items():
                _store(record, names, chunk[name])
            for name, names in added.items():
                _store(record, names, results[name])
            writer.write_points(record)
        if header.evlrs:
            writer.write_evlrs(header.evlrs)
        writer.close()
    if isinstance(cloud, LasCloud) and header.global_encoding.waveform_data_packets_internal:
        _keep_waveforms(file, cloud, writer.header)


def _keep_waveforms(file: BinaryIO, cloud: LasCloud, written: Any) -> None:  # noqa: ANN401
    """laspy leaves the header's pointer to them as it was, and before version 1.4 drops them."""
    if not (old := cloud.header.start_of_waveform_data_packet_record):
        return
    if written.number_of_evlrs:
        start = written.start_of_first_evlr + old - cloud.header.start_of_first_evlr
    else:
        start = file.seek(0, os.SEEK_END)
        with cloud.path.open("rb") as source:
            source.seek(old)
            shutil.copyfileobj(source, file)
    file.seek(_WAVEFORM_POINTER)
    file.write(start.to_bytes(8, "little"))
