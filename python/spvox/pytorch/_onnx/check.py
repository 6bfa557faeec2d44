"""Runs a file before it is saved, and compares it with the model."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from spvox._errors import FileError, InvalidArgument
from spvox._network import Network
from spvox.pytorch._onnx.symbols import Node, needed
from spvox.pytorch._onnx.trace import Voxels


def loaded(contents: bytes, nodes: Mapping[str, Node]) -> Network:
    try:
        if any("precision" in node.attributes for node in nodes.values()):
            Network(contents, dtype="int8", threads=1)
        return Network(contents, threads=torch.get_num_threads())
    except FileError as error:
        cause = str(error).removeprefix("spvox::Network: the file in memory").lstrip(", ")
        name = re.match(r"node '(.*?)' \(", cause)
        place = nodes[name[1]].place if name and name[1] in nodes else ""
        raise InvalidArgument(
            f"spvox::export_onnx: Network would refuse the file{place}: {cause}"
        ) from None


def compare(
    network: Network,
    x: Voxels,
    expected: Mapping[str, tuple[Tensor, Tensor | None, Node]],
    rounding: float,
) -> None:
    """`expected` has each output's values, indices and node. The model rounded by `rounding`."""
    if not x.features.is_cpu:
        rounding = max(rounding, 2**-10)  # TF32's
    tolerance = max(1e-3, 32 * rounding)
    given = x.indices.cpu(), x.features.detach().float().cpu()
    results = network(*given, batch_size=max(x.batch_size, 1))
    for name, (values, indices, node) in expected.items():
        values = values.detach().cpu()
        actual = torch.from_numpy(results[name if indices is None else f"{name}.features"])
        same = actual.shape == values.shape
        if same and indices is not None:
            ours, theirs = torch.from_numpy(results[f"{name}.indices"]), indices.cpu().int()
            (ours, actual), (theirs, values) = _sorted(ours, actual), _sorted(theirs, values)
            same = torch.equal(ours, theirs)
        if not same:
            raise _difference(name, node, "other rows or another shape")
        finite = values.isfinite()
        error, size = (
            t.where(finite, 0).norm(dtype=torch.float64) for t in (actual - values, values)
        )
        if not error <= tolerance * (size + 0.01 * finite.numel() ** 0.5):
            raise _difference(name, node, f"a relative error of {float(error / size):.2g}")


def _sorted(indices: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    cells, places = torch.unique(indices, dim=0, return_inverse=True)
    return cells, values[places.argsort()]


def _difference(name: str, node: Node, what: str) -> InvalidArgument:
    place = next((step.place for step in needed([node])[::-1] if step.place), "")
    return InvalidArgument(
        f"spvox::export_onnx: the file gives '{name}' with {what}{place}; it runs in fp32, "
        "so let the model need no more than that, such as by moving its input near 0"
    )
