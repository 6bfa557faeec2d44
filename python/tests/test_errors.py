"""Bad input raises our exception, and leaves everything usable."""

import re
import resource

import numpy as np
import pytest
import torch

import spvox
import spvox.pytorch as spconv
from support import line, ones, values

SUBM = spconv.SubMConv3d


def raises(message, kind=spvox.InvalidArgument):
    return pytest.raises(kind, match="^spvox.*" + re.escape(message))


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("SubMConv3d: kernel_size must be odd", lambda: SUBM(1, 1, 2)),
        (
            "SubMConv3d: kernel_size must be one integer or 3, got (3, 3)",
            lambda: SUBM(1, 1, (3, 3)),
        ),
        ("dilation must be 1 to 2^31 - 1, got [0, 0, 0]", lambda: SUBM(1, 1, 3, dilation=0)),
        ("stride must be 1 to 2^31 - 1", lambda: spconv.SparseMaxPool3d(2, 2**32 + 2)),
        ("multiples of groups, got 4, 6 and 4", lambda: SUBM(4, 6, 3, groups=4)),
        ("integer multiples of groups, got 2.0, 6 and 1", lambda: SUBM(4 / 2, 6, 3)),
        ("the input must be a torch.Tensor, got list", lambda: spconv.CornerPool("top")([1])),
        (
            "'a' is taken",
            lambda: spconv.SparseSequential(a=torch.nn.ReLU()).add(SUBM(1, 1, 1), "a"),
        ),
        ("side must be one of", lambda: spconv.CornerPool("up")(torch.ones(1, 1, 1, 1))),
        ("must have 4 axes, got 7", lambda: spconv.CornerPool("top")(torch.ones([1] * 7))),
        ("no kernels for torch.int16", lambda: spconv.CornerPool("top")(torch.ones(1, 1).short())),
        ("must be a SparseConvTensor, got Tensor", lambda: SUBM(1, 1, 3)(torch.ones(1, 1))),
    ],
)
def test_a_bad_argument_is_named(message, make):
    with raises(message):
        make()


@pytest.mark.parametrize(
    ("message", "attribute", "change"),
    [
        (
            "SparseConvTensor: row 1 has x = 4, outside the grid",
            "spatial_shape",
            lambda _: [8, 8, 4],
        ),
        ("row 0 has batch index -1", "indices", lambda i: i - 1),
        ("row 0 has batch index 2147483647", "indices", lambda i: i.long() + 2**32),
        ("indices must be int32 or int64, got torch.float32", "indices", lambda i: i.float()),
        ("indices must have 4 columns", "indices", lambda i: i[:, :3]),
        ("indices must have 2 axes, got 1", "indices", lambda i: i[0]),
        ("features have 2 rows but the indices have 1", "indices", lambda i: i[:1]),
        ("must be [rows, 1], got the shape [2, 2]", "features", lambda f: f.repeat(1, 2)),
        ("are torch.float64 but the weight is torch.float32", "features", lambda f: f.double()),
        ("features are torch.int32", "features", lambda f: f.int()),
        ("must have 3 axes, got the spatial_shape [8, 8]", "spatial_shape", lambda _: [8, 8]),
        ("features must be a torch.Tensor, got ndarray", "features", lambda _: np.ones((2, 1))),
        ("indices must be a torch.Tensor, got list", "indices", lambda i: i.tolist()),
        ("must be dense, got torch.sparse_coo", "features", lambda _: torch.ones(2, 1).to_sparse()),
        ("an integer for each axis, got [8, 8, None]", "spatial_shape", lambda _: [8, 8, None]),
        ("batch_size must be an integer, got None", "batch_size", lambda _: None),
        ("got 0 and [8, 8, 8]", "batch_size", lambda _: 0),
        ("got 1 and [8, 8, 4294967304]", "spatial_shape", lambda _: [8, 8, 2**32 + 8]),
        ("over 2^62 cells", "spatial_shape", lambda _: [2**30] * 3),
    ],
)
def test_a_bad_tensor_is_named_and_can_be_mended(message, attribute, change, device):
    x, conv = line([3, 4], [1, 2], device), ones(SUBM(1, 1, 3, bias=False), device)
    conv(x)
    good = getattr(x, attribute)
    setattr(x, attribute, change(good))
    with raises(message):
        conv(x)
    setattr(x, attribute, good)
    assert values(conv(x)) == [3, 3]


def test_a_stray_row_is_named_by_everything_that_reads_indices(device):
    x = line([3, 3, 8], [1, 2, 3], device)
    for read in (spconv.ToDense(), spconv.SparseGlobalMaxPool(), spconv.SparseAvgPool3d(2)):
        with raises("row 2 has x = 8"):
            read(x)


def test_an_inverse_layer_needs_the_layer_that_it_undoes(device):
    x = spconv.SparseConv3d(1, 1, 2, 2, indice_key="down").to(device)(line([3, 4], [1, 2], device))
    x = SUBM(1, 1, 3, indice_key="subm").to(device)(x)
    for key in ("missing", "subm"):
        with raises(f"has the indice_key '{key}'; give it one of ['down']"):
            spconv.SparseInverseConv3d(1, 1, 2, key).to(device)(x)
    with raises("kernel_size is [3, 3, 3] but the layer of 'down' has [2, 2, 2]"):
        spconv.SparseInverseConv3d(1, 1, 3, "down").to(device)(x)
    with raises("the features have 1 rows but the indices have 2"):
        spconv.SparseInverseConv3d(1, 1, 2, "down").to(device)(x.replace_feature(x.features[:1]))


def test_windows_and_weights_must_fit(device):
    x = line([3, 3], [1, 2], device)
    with raises("the kernel spans 9 cells"):
        spconv.SparseConv3d(1, 1, 9).to(device)(x)
    conv = SUBM(1, 1, 3).to(device)
    conv.weight.data = conv.weight.data[:, :1]
    with raises("the weight has the shape [1, 1, 3, 3, 1]"):
        conv(x)


def test_the_allocators_own_error_comes_through(device):
    """The rows between two fused layers are the library's, and here do not fit."""
    conv, x = ones(SUBM(1, 1, 3, bias=False), device), line([3, 4], [1, 2], device)
    wide = spconv.SparseSequential(SUBM(1, 2**15, 1), SUBM(2**15, 1, 1)).to(device)
    rows = 4_000_000 if device.type == "cuda" else 200_000
    cells = torch.nn.functional.pad(torch.arange(rows, dtype=torch.int32)[:, None], (3, 0))
    many = spconv.SparseConvTensor(
        torch.ones(rows, 1).to(device), cells.to(device), [1, 1, rows], 1
    )
    limits = resource.getrlimit(resource.RLIMIT_AS)
    if device.type == "cpu":  # the system might promise any amount
        resource.setrlimit(resource.RLIMIT_AS, (2**34, limits[1]))
    try:
        with pytest.raises(RuntimeError, match=r"alloc|out of memory") as error, torch.no_grad():
            wide(many)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert not isinstance(error.value, spvox.Error)
    assert values(conv(x)) == [3, 3]
