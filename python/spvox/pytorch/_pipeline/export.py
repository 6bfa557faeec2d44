"""From a model to the checked bytes of its pipeline."""

import json
from collections.abc import Sequence

import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from spvox.pytorch._onnx.file import describe
from spvox.pytorch._onnx.recording import LOCK, evaluating
from spvox.pytorch._pipeline import check
from spvox.pytorch._pipeline.networks import Network, networks_of, with_networks
from spvox.pytorch._pipeline.placeholders import error
from spvox.pytorch._pipeline.reach import reach_and_stride
from spvox.pytorch._pipeline.tracing import results_of, traced
from spvox.pytorch.voxelize import Voxelize

_Names = Sequence[str] | None


def _listed(role: str, names: _Names, count: int | None) -> list[str]:
    words = [names] if isinstance(names, str) else list(names or ())
    distinct = len(set(words)) == len(words) and all(isinstance(w, str) and w for w in words)
    if names is not None and (not distinct or count not in (None, len(words))):
        raise error(f"{role} must be {count or 'a list of'} distinct names, got {names!r}")
    return words


def _part_of(points: Tensor, model: nn.Module) -> Tensor:
    """It has another length and another extent, and some points in the model's range."""
    voxelizers = [module for module in model.modules() if isinstance(module, Voxelize)]
    used = points[voxelizers[0](points)[1] >= 0] if voxelizers and voxelizers[0].range else points
    middle = (used if len(used) else points)[:, 0].nanmedian()
    part = points[points[:, 0] >= middle]
    return part if 0 < len(part) < len(points) else points[: (len(points) + 1) // 2]


def _on_host(result: Tensor) -> Tensor:
    """NumPy, in which the runtime returns its results, has no bfloat16."""
    return (result.float() if result.dtype == torch.bfloat16 else result).cpu()


def _description(voxelizers: list[Voxelize], networks: list[Network]) -> dict[str, str]:
    reach, stride = reach_and_stride(networks)
    for module in voxelizers:
        if not module.range and any(module.align % step for step in stride or ()):
            raise error(
                f"the network's total stride is {stride}, so its results would depend on the "
                f"cloud's extent; give Voxelize a multiple of that as align, for {module.align}"
            )
    settings = [module._settings() for module in voxelizers]
    if not settings or any(other != settings[0] for other in settings):
        return {}
    step = -1 if settings[0]["axis_order"] == "zyx" else 1
    sizes = {"reach": reach or [], "total_stride": stride or []}
    return settings[0] | {name: " ".join(map(str, own[::step])) for name, own in sizes.items()}


def _declare_outputs(model: onnx.ModelProto, runs: list[tuple[Tensor, dict[str, Tensor]]]) -> None:
    """An extent that both runs share is fixed if it is the last, or lies within a point's values.
    One that is the points' has their name."""
    for port in model.graph.output:
        shapes = [results[port.name].shape for _, results in runs]
        declared = port.type.tensor_type.shape
        declared.ClearField("dim")
        for axis, extents in enumerate(zip(*shapes, strict=True)):
            if list(extents) == [len(points) for points, _ in runs] and len(set(extents)) > 1:
                declared.dim.add(dim_param="points")
            elif (
                axis > 0
                and len(set(extents)) == 1
                and (axis == len(shapes[0]) - 1 or declared.dim[0].dim_param == "points")
            ):
                declared.dim.add(dim_value=extents[0])
            else:
                declared.dim.add(dim_param=f"{port.name}.{axis}")


def _cast_outputs(model: onnx.ModelProto, results: dict[str, Tensor]) -> None:
    """PyTorch's exporter promotes an integer times a float to double, where PyTorch does not."""
    for port in model.graph.output:
        kind = helper.np_dtype_to_tensor_dtype(results[port.name].numpy().dtype)
        port.type.tensor_type.elem_type, inner = kind, f"{port.name}.uncast"
        for names in (side for node in model.graph.node for side in (node.input, node.output)):
            names[:] = [inner if name == port.name else name for name in names]
        model.graph.node.append(helper.make_node("Cast", [inner], [port.name], inner, to=kind))


def pipeline_of(
    model: nn.Module,
    points: Tensor,
    output_names: _Names,
    fields: _Names,
    class_names: _Names,
    dtype: str | None,
) -> bytes:
    plain = isinstance(points, Tensor) and points.dtype == torch.float32
    if not plain or points.ndim != 2 or len(points) < 2 or points.shape[1] < 3:
        shown = f"{points.dtype} of {list(points.shape)}" if isinstance(points, Tensor) else points
        raise error(
            f"points must be a real cloud, as float32 of [count, fields], got {shown!s:.80}"
        )
    if dtype not in (None, "f32", "f16", "int8"):
        raise error(f"dtype must be 'f32', 'f16' or 'int8', got {dtype!r}")
    named = {
        "fields": _listed("fields", fields, points.shape[1]),
        "class_names": _listed("class_names", class_names, None),
    }

    with torch.inference_mode(False), torch.no_grad(), LOCK, evaluating(model):
        clouds = {"the example": points.detach().clone()}
        clouds["a part of the example"] = _part_of(clouds["the example"], model)
        with check.StableOrder():
            results = [results_of(model(cloud.clone())) for cloud in clouds.values()]
        names = _listed("output_names", output_names, len(results[0])) or list(results[0])
        if not names or "points" in names or list(results[0]) != list(results[1]):
            raise error(
                "the model must always return the same tensors, and none named 'points', "
                f"got {list(results[0])} and {list(results[1])}"
            )
        placed, trace, voxelizers = traced(model, clouds["the example"], names)
    runs = [
        (cloud, {name: _on_host(y) for name, y in zip(names, own.values(), strict=True)})
        for cloud, own in zip(clouds.values(), results, strict=True)
    ]
    _declare_outputs(placed, runs)
    _cast_outputs(placed, runs[0][1])
    networks = networks_of(placed, trace, dtype)
    lists = {role: json.dumps(words) for role, words in named.items() if words}
    describe(placed, _description(voxelizers, networks) | lists)

    # The comparison is in fp32, so that it need allow for no more than the model's own rounding.
    exact = [network._replace(dtype="f32") for network in networks]
    run = check.runner(with_networks(placed, trace.regions, exact))
    tolerance = max(2e-3, 32 * max(trace.rounding, 0 if points.is_cpu else 2**-10))
    for which, (cloud, expected) in zip(clouds, runs, strict=True):
        check.compare(run(cloud, which), expected, len(cloud), which, tolerance)
    finished = with_networks(placed, trace.regions, networks)
    if any(network.dtype != "f32" for network in networks):
        check.runner(finished)(runs[1][0], "a part of the example")
    onnx.checker.check_model(finished)
    return bytes(finished.SerializeToString())
