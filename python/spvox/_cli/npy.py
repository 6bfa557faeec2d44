"""A labelled cloud as a structured NumPy array."""

from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from spvox._cli.arrays import Array, exactly, free_name
from spvox._cli.clouds import Cloud, PlainCloud
from spvox._cli.labels import CLASSIFICATION, Labelled


def _saved_records(cloud: Cloud) -> "np.memmap[Any, Any] | None":
    """Those of a structured array, which may have texts and dates that our reader passes over."""
    if not (isinstance(cloud, PlainCloud) and cloud.header().startswith(npy.MAGIC_PREFIX)):
        return None
    saved = np.load(cloud.path, mmap_mode="r", max_header_size=2**20)
    return saved if saved.dtype.names else None


def write_npy(file: BinaryIO, labelled: Labelled) -> None:
    cloud, saved = labelled.cloud, _saved_records(labelled.cloud)
    own = cloud.types if saved is None else {n: saved.dtype[n] for n in saved.dtype.names or ()}
    taken = {name.lower() for name in own}
    old = [name for name in own if name.lower() == CLASSIFICATION and not own[name].shape]
    places = {
        name: old[0] if old and name == CLASSIFICATION else free_name(name, taken)
        for name in labelled.types
    }
    added = [(places[name], t) for name, t in labelled.types.items() if places[name] not in own]
    kind = np.dtype([*own.items(), *added])
    header = {"descr": npy.dtype_to_descr(kind), "shape": (cloud.count,), "fortran_order": False}
    if saved is not None:
        header |= {"shape": saved.shape, "fortran_order": not saved.flags.c_contiguous}
    npy.write_array_header_2_0(file, header)
    start = 0
    for chunk, results in labelled.chunks:
        records: Array = np.empty(len(chunk), kind)
        if saved is not None:  # a mapping's pages would count as memory
            offset = saved.offset + start * saved.itemsize
            chunk = np.fromfile(cloud.path, saved.dtype, len(chunk), offset=offset)
        for name in own:
            records[name] = chunk[name]
        for name, place in places.items():
            records[place] = exactly(results[name], kind[place].base, place)
        file.write(records.tobytes())
        start += len(chunk)
