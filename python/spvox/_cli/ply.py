"""A labelled cloud as PLY. A copy of one keeps its encoding, comments and other elements."""

import re
from typing import BinaryIO, NamedTuple

import numpy as np

from spvox._cli.arrays import Type, exactly, free_name, scalar_names
from spvox._cli.clouds import Cloud, PlainCloud
from spvox._cli.labels import CLASSIFICATION, Labelled

_TYPES = {
    **{"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"},
    **{"f4": "float", "f8": "double", "i8": "int64", "u8": "uint64"},
}


class _Column(NamedTuple):
    name: str
    kind: Type
    field: str
    item: int
    is_result: bool


def _columns(field: str, kind: Type, is_result: bool, taken: set[str]) -> list[_Column]:
    """Few readers know integers of 64 bits, and labels do not need them."""
    stored = np.dtype("f4") if kind.base == np.float16 else kind.base
    stored = np.dtype("i4") if is_result and stored == np.int64 else stored
    names = [free_name(re.sub(r"[^!-~]|#", "_", name), taken) for name in scalar_names(field, kind)]
    return [_Column(name, stored, field, item, is_result) for item, name in enumerate(names)]


def _property(column: _Column) -> bytes:
    return f"property {_TYPES[column.kind.str[1:]]} {column.name}".encode()


def _saved_header(cloud: Cloud) -> list[bytes] | None:
    header = cloud.header().removeprefix(b"\xef\xbb\xbf") if isinstance(cloud, PlainCloud) else b""
    return header.splitlines() if re.search(rb"^\s*ply\s", header, re.I | re.M) else None


def _new_header(cloud: Cloud, columns: list[_Column]) -> list[bytes]:
    lines = [b"ply", b"format binary_little_endian 1.0"]
    if system := cloud.coordinate_system():
        lines.append(b"comment crs " + " ".join(system.split()).encode())
    return [*lines, b"element vertex %d" % cloud.count, *map(_property, columns), b"end_header"]


def _copy(file: BinaryIO, cloud: PlainCloud, start: int, end: int) -> None:
    with cloud.path.open("rb") as source:
        source.seek(start)
        for position in range(start, end, 2**20):
            file.write(source.read(min(2**20, end - position)))


def write_ply(file: BinaryIO, labelled: Labelled) -> None:
    cloud, taken = labelled.cloud, set[str]()
    columns = [c for name, kind in cloud.types.items() for c in _columns(name, kind, False, taken)]
    saved = _saved_header(cloud)
    lines, count = saved or _new_header(cloud, columns), len(columns)
    for name, kind in labelled.types.items():
        old = [i for i, column in enumerate(columns) if column.name == name == CLASSIFICATION]
        if old:
            columns[old[0]] = columns[old[0]]._replace(is_result=True)
        else:
            columns += _columns(name, kind, True, taken)
    words = [line.lower().split()[:2] for line in lines]
    ends = [i for i, first in enumerate(words) if first[:1] in ([b"element"], [b"end_header"])]
    end = next(i for i in ends if i > words.index([b"element", b"vertex"]))
    lines[end:end] = map(_property, columns[count:])
    file.write(b"\n".join(lines) + b"\n")

    source = cloud if saved and isinstance(cloud, PlainCloud) else None
    if source:
        _copy(file, source, source.file.header_bytes, source.file.point_bytes[0])
    order = ">" if [b"format", b"binary_big_endian"] in words else "<"
    kind = np.dtype([(column.name, order + column.kind.str[1:]) for column in columns])
    for chunk, results in labelled.chunks:
        records = np.empty(len(chunk), kind)
        for column in columns:
            values = np.asarray(results[column.field] if column.is_result else chunk[column.field])
            values = values.reshape(len(chunk), -1)[:, column.item]
            records[column.name] = exactly(values, column.kind, column.name)
        if [b"format", b"ascii"] in words:
            np.savetxt(file, records, "%s")
        else:
            file.write(records.tobytes())
    if source:
        _copy(file, source, source.file.point_bytes[1], source.path.stat().st_size)
