"""Small whole models of the usual shapes, written as their projects write them."""

import numpy as np
import torch
from torch import nn

import spvox
import spvox.minkowski as ME
import spvox.pytorch as spconv
from spvox.pytorch import boxes
from spvox.torchsparse import v1 as torchsparse

RANGE = [0, -4, -1, 8, 4, 1]


def cloud(count, low=(0, -4, -1), high=(8, 4, 1), seed=0):
    """Clumps, some of whose points lie outside those corners."""
    generator, low, high = (
        torch.Generator().manual_seed(seed),
        torch.tensor(low),
        torch.tensor(high),
    )
    middles = low + (high - low) * torch.rand(12, 3, generator=generator)
    points = torch.randn(count, 4, generator=generator) * 0.3
    points[:, :3] += middles[torch.arange(count) % 12]
    return points


def session_of(path, threads=1):
    import onnxruntime  # the tests of voxelizing run without it

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("spvox.threads", str(threads))
    options.register_custom_ops_library(spvox.onnxruntime_library())
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run(path, points):
    arrays = session_of(path).run(None, {"points": np.asarray(points)})
    return [torch.from_numpy(array) for array in arrays]


def unit(layer):
    return spconv.SparseSequential(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())


def backbone():
    return spconv.SparseSequential(
        unit(spconv.SubMConv3d(4, 8, 3, bias=False)),
        unit(spconv.SparseConv3d(8, 8, 3, 2, 1, bias=False)),
        unit(spconv.SubMConv3d(8, 8, 3, bias=False)),
    )


def best_boxes(centres, values, limit):
    """As OpenPCDet chooses them, with its branch and its `min`."""
    scores, labels = values[:, 7:].sigmoid().max(1)
    found = torch.cat(
        [centres + values[:, :2], values[:, 2:3], values[:, 3:6].exp(), values[:, 6:7]], 1
    )
    mask = scores > scores.mean()
    mask &= (found[:, :2] > -1).all(1)
    found, scores, labels = found[mask], scores[mask], labels[mask]
    if scores.shape[0] > 0:
        best = scores.topk(min(limit, scores.shape[0]))[1]
        kept = best[boxes.nms(found[best], scores[best], 0.2, 40)]
        found, scores, labels = found[kept], scores[kept], labels[kept]
    return {"boxes": found, "scores": scores, "labels": labels + 1}


class Second(nn.Module):
    """A map from above, a dense neck, and boxes from every cell."""

    def __init__(self):
        super().__init__()
        self.voxelize, self.backbone = spconv.Voxelize([0.25, 0.25, 0.5], RANGE, 5), backbone()
        self.neck = nn.Sequential(nn.Conv2d(24, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Conv2d(8, 9, 1)

    def values(self, points):
        x, _ = self.voxelize(points)
        shape = np.array(x.spatial_shape) + np.array([1, 0, 0])
        dense = self.backbone(
            spconv.SparseConvTensor(x.features, x.indices.int(), shape, 1)
        ).dense()
        n, c, d, h, w = dense.shape
        return self.head(self.neck(dense.view(n, c * d, h, w)))

    def forward(self, points):
        values = self.values(points)
        centres = torch.stack(torch.meshgrid(*[torch.arange(16) * 0.5] * 2, indexing="xy"), 2).view(
            -1, 2
        )
        return best_boxes(centres, values[0].flatten(1).T, 60)


class CenterPoint(Second):
    """Boxes from the peaks of a heat map."""

    def forward(self, points):
        values = self.values(points)
        width = values.size(3)
        places = values[0, 7].flatten().topk(50)[1]
        centres = torch.stack([places % width, places // width], 1) * 0.5
        return best_boxes(centres, values[0].flatten(1).T[places], 1000)


class VoxelNeXt(nn.Module):
    """Two scales are merged by their indices, and a sparse head gives a box for each cell."""

    def __init__(self):
        super().__init__()
        self.voxelize, self.backbone = spconv.Voxelize([0.25, 0.25, 0.5], RANGE), backbone()
        self.coarser = unit(spconv.SparseConv3d(8, 8, 3, 2, 1))
        self.head = spconv.SubMConv2d(8, 9, 3)

    def forward(self, points):
        fine = self.backbone(self.voxelize(points)[0])
        coarse = self.coarser(fine)
        coarse.indices[:, 1:] *= 2
        features = torch.cat([fine.features, coarse.features])
        indices = torch.cat([fine.indices, coarse.indices])[:, [0, 2, 3]]
        cells, inverse = torch.unique(indices, dim=0, return_inverse=True)
        sums = features.new_zeros((cells.shape[0], features.shape[1]))
        sums.index_add_(0, inverse, features)
        y = self.head(spconv.SparseConvTensor(sums, cells, fine.spatial_shape[1:], fine.batch_size))
        return best_boxes(y.indices[:, [2, 1]] * 0.5, y.features, 30)


class SpUNet(nn.Module):
    """It works out its own grid, as Pointcept's does."""

    def __init__(self, between=None):
        super().__init__()
        self.voxelize = spconv.Voxelize(0.2, axis_order="xyz", divide_in_double=True)
        self.stem = unit(spconv.SubMConv3d(4, 8, 3))
        self.inner = spconv.SparseSequential(
            unit(spconv.SparseConv3d(8, 8, 2, 2, indice_key="down")),
            between or nn.Identity(),
            unit(spconv.SubMConv3d(8, 8, 3)),
            unit(spconv.SparseInverseConv3d(8, 8, 2, "down")),
        )
        self.head = spconv.SubMConv3d(16, 5, 1)

    def forward(self, points):
        x, voxels = self.voxelize(points)
        offset = torch.ones_like(voxels[:1]) * len(x.features)
        counts = torch.diff(offset, prepend=torch.tensor([0]).to(offset))
        batch = torch.arange(len(counts)).to(offset).repeat_interleave(counts)
        shape = torch.add(torch.max(x.indices[:, 1:], dim=0).values, 96).tolist()
        indices = torch.cat([batch.unsqueeze(-1).int(), x.indices[:, 1:]], 1)
        x = spconv.SparseConvTensor(x.features, indices, shape, batch[-1].tolist() + 1)
        x = self.stem(x)
        y = self.inner(x)
        scores = self.head(y.replace_feature(torch.cat([x.features, y.features], 1))).features
        return scores[voxels], scores.argmax(1)[voxels]


class MinkUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.voxelize = spconv.Voxelize(0.2, axis_order="xyz")
        self.down = nn.Sequential(
            ME.MinkowskiConvolution(4, 8, 2, 2, dimension=3),
            ME.MinkowskiBatchNorm(8),
            ME.MinkowskiReLU(),
        )
        self.up = ME.MinkowskiConvolutionTranspose(8, 8, 2, 2, dimension=3)
        self.head = ME.MinkowskiConvolution(12, 5, 3, dimension=3)

    def forward(self, points):
        x, voxels = self.voxelize(points)
        x = ME.SparseTensor(x.features, x.indices)
        return self.head(ME.cat(self.up(self.down(x)), x)).F[voxels]


class FieldUNet(MinkUNet):
    """Through a field and back, as Pointcept's MinkUNet goes."""

    def forward(self, points):
        x, voxels = self.voxelize(points)
        field = ME.TensorField(x.features, coordinates=x.indices, device=points.device)
        x = field.sparse()
        return self.head(ME.cat(self.up(self.down(x)), x)).slice(field).F[voxels]


class TorchSparseUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.voxelize, layers = spconv.Voxelize(0.2, axis_order="xyz"), torchsparse.nn
        self.layers = nn.Sequential(
            layers.Conv3d(4, 8, 2, 2), layers.ReLU(), layers.Conv3d(8, 5, 2, 2, transposed=True)
        )

    def forward(self, points):
        x, voxels = self.voxelize(points)
        x = torchsparse.SparseTensor(x.features, x.indices[:, [1, 2, 3, 0]])
        return self.layers(x).F[voxels]


class SmartTree(nn.Module):
    """Heads with row operations, on the grid that `Voxelize` fits."""

    def __init__(self):
        super().__init__()
        self.voxelize = spconv.Voxelize(0.2, max_points=1)
        self.body = spconv.SparseSequential(
            unit(spconv.SparseConv3d(4, 8, 3, 2, indice_key="down")),
            spconv.SparseInverseConv3d(8, 6, 3, "down"),
        )

    def forward(self, points):
        x, voxels = self.voxelize(points)
        y = self.body(x).features
        parts = y[:, :1].exp(), nn.functional.normalize(y[:, 1:4]), y[:, 4:].softmax(1)
        return [spconv.utils.gather_features_by_pc_voxel_id(part, voxels) for part in parts]
