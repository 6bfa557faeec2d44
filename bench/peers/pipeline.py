"""SECOND from points to boxes, in ONNX Runtime and in PyTorch; see bench/pipeline."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

import cases
import library
import models
import spvox
import spvox.pytorch as package
import voxels
from compare import favour_the_peer
from host import GRID, microseconds
from models import Sparse
from voxels import KITTI

ANCHOR = [3.9, 1.6, 1.56]
ANCHORS, CANDIDATES, MOST_BOXES = 2, 1000, 100


def unit(conv: nn.Module) -> nn.Module:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels, momentum=1.0), nn.ReLU())


def stage(inputs: int, width: int, stride: int) -> nn.Module:
    convs = [nn.Conv2d(inputs, width, 3, stride, 1, bias=False)]
    convs += [nn.Conv2d(width, width, 3, 1, 1, bias=False) for _ in range(5)]
    return nn.Sequential(*map(unit, convs))


class Second(nn.Module):
    """The detector of cars, with the layers of the paper's last version."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.voxelize = package.Voxelize(KITTI.voxel_size, KITTI.low + KITTI.high, KITTI.max_points)
        self.backbone, self.neck = backbone, stage(128, 128, 1)
        self.up = unit(nn.ConvTranspose2d(128, 128, 1, bias=False))
        self.head = nn.Conv2d(128, ANCHORS * 8, 1)

    def sparse(self, points: Tensor) -> Sparse:
        x, _ = self.voxelize(points)
        return package.SparseConvTensor(x.features, x.indices, GRID, 1)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        above = self.backbone(self.sparse(points)).dense().flatten(1, 2)
        values = self.head(self.up(self.neck(above)))[0].permute(1, 2, 0).reshape(-1, 8)
        scores, best = values[:, 7].sigmoid().topk(CANDIDATES)
        values, cells, width = values[best], best // ANCHORS, above.shape[3]
        centres = torch.stack([cells % width, cells // width], 1).float() * 0.4
        centres += torch.tensor(KITTI.low[:2]) + values[:, :2]
        sizes = values[:, 3:6].exp() * torch.tensor(ANCHOR)
        yaws = values[:, 6:7] + (best % ANCHORS).float()[:, None] * torch.pi / 2
        boxes = torch.cat([centres, values[:, 2:3], sizes, yaws], 1)
        kept = package.boxes.nms(boxes, scores, 0.01, MOST_BOXES)
        return boxes[kept], scores[kept]


class SecondOnSpconv(Second):
    """spconv has no suppression of rotated boxes for tensors, so that stays spvox's."""

    def __init__(self, points: Tensor) -> None:
        super().__init__(models.sp_middle_fhd())
        self.voxelizer = voxels.voxelizer_for(points, KITTI, len(points))

    def sparse(self, points: Tensor) -> Sparse:
        padded, cells, counts = self.voxelizer(points)
        return voxels.sparse(padded.sum(1) / counts[:, None], cells, KITTI)


def runner(model: onnx.ModelProto, inputs: list[Tensor]) -> Callable[[], list[object]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("spvox.threads", "1")
    options.register_custom_ops_library(spvox.onnxruntime_library())
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    arrays = {port.name: x.numpy() for port, x in zip(model.graph.input, inputs, strict=True)}
    return lambda: session.run(None, arrays)


def alone(node: onnx.NodeProto, model: onnx.ModelProto) -> onnx.ModelProto:
    types = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
    inputs = list(map(onnx.helper.make_tensor_value_info, node.input, types, [None] * 3))
    outputs = [value for value in model.graph.value_info if value.name in node.output]
    graph = onnx.helper.make_graph([node], "region", inputs, outputs)
    versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
    return onnx.helper.make_model(graph, **versions)


def main(points: Tensor) -> None:
    theirs, ours = SecondOnSpconv(points), Second(cases.models_on_the_package().sp_middle_fhd())
    models.calibrate(theirs.backbone, theirs.sparse(points))
    theirs(points)  # gives the dense norms their statistics
    ours.load_state_dict(theirs.eval().state_dict())
    with tempfile.TemporaryDirectory() as folder:
        package.export_pipeline(ours.eval(), points[::2], Path(folder) / "second.onnx")
        model = onnx.load(Path(folder) / "second.onnx")
    whole, x = runner(model, [points]), ours.sparse(points)
    for found, expected in zip(whole(), theirs(points), strict=True):
        torch.testing.assert_close(torch.as_tensor(found), expected, rtol=2e-3, atol=2e-3)

    node = next(node for node in model.graph.node if node.op_type == "SparseNetwork")
    region = runner(alone(node, model), [x.features, x.indices, torch.tensor([1, *GRID])])
    network = spvox.Network(next(a.s for a in node.attribute if a.name == "network"), threads=1)
    blas = favour_the_peer(cases.forward("spmiddlefhd", theirs.sparse(points)))
    print(f"peer: {library.NAME}, with {blas} BLAS; ONNX Runtime {onnxruntime.__version__}")
    print("Times are medians in ms, in fp32 on one thread. Both give the same boxes.")
    works: dict[str, Callable[[], object]] = {
        "PyTorch on spconv": lambda: theirs(points),
        "  up to the dense map": lambda: theirs.backbone(theirs.sparse(points)).dense(),
        "PyTorch on spvox": lambda: ours(points),
        "the file in ONNX Runtime": whole,
        "  its sparse node": region,
        "  that region in Network": lambda: network(x.indices, x.features, batch_size=1),
    }
    for title, time in zip(works, microseconds(*works.values()), strict=True):
        print(f"{title:<28}{time / 1e3:9.1f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with torch.no_grad():
        main(voxels.read_scan(Path(sys.argv[1])))
