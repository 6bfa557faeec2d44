"""Inputs, a small network, and a dense convolution to compare with."""

import itertools
import math

import shapely
import torch
from torch import nn

import spvox.minkowski as ME
import spvox.pytorch as spconv


def random_tensor(shape, rows, channels, device="cpu", dtype=torch.float64, repeats=0):
    """A batch of two, in no order. The last `repeats` rows lie on cells of earlier ones."""
    keys = torch.randperm(2 * math.prod(shape))[:rows]
    keys = torch.cat([keys, keys[torch.randint(max(len(keys) // 2, 1), [repeats])]])
    indices = torch.stack(torch.unravel_index(keys, (2, *shape)), 1).int()
    features = torch.randn(len(keys), channels).to(device, dtype).requires_grad_()
    return spconv.SparseConvTensor(features, indices.to(device), shape, 2)


def line(positions, values, device):
    """One channel, on one row of a grid of 8 cubed."""
    indices = torch.tensor([[0, 2, 2, x] for x in positions], dtype=torch.int32).view(-1, 4)
    features = torch.tensor(values, dtype=torch.float32).view(-1, 1).to(device).requires_grad_()
    return spconv.SparseConvTensor(features, indices.to(device), [8, 8, 8], 1)


def fresh(x, library=spconv):
    """The same values, with no pairs and no gradient yet."""
    features = x.features.detach().clone().requires_grad_()
    return library.SparseConvTensor(features, x.indices.clone(), x.spatial_shape, x.batch_size)


def ones(layer, device):
    nn.init.ones_(layer.weight)
    return layer.to(device)


def values(x):
    return x.features.detach().cpu().flatten().tolist()


def in_cell_order(x):
    order = sorted(range(len(x.indices)), key=x.indices.cpu().tolist().__getitem__)
    return x.indices.cpu()[order], x.features.cpu()[order]


def close(actual, expected, tolerance=1e-12):
    """Relative to the largest expected value."""
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    scale = float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale)


def scattered(features, indices, grid):
    """`[*grid, channels]`."""
    zeros = features.new_zeros(*grid, features.shape[1])
    return zeros.index_put(indices.cpu().long().unbind(1), features, accumulate=True)


def dense_convolution(x, weight, stride, padding, dilation, groups=1, transposed=False):
    """Tap by tap, with the channels last, in any number of dimensions."""
    kernel = weight.shape[1:-1]
    axes = list(zip(x.shape[1:-1], kernel, stride, padding, dilation, strict=True))
    if transposed:
        few = x.shape[1:-1]
        y = x.new_zeros(
            len(x), *[(n - 1) * s + (k - 1) * d + 1 for n, k, s, _, d in axes], len(weight)
        )
    else:
        few = [(n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in axes]
        x = nn.functional.pad(x, [0, 0, *[p for p in padding[::-1] for _ in range(2)]])
        y = x.new_zeros(len(x), *few, len(weight))
    for tap in itertools.product(*map(range, kernel)):
        matrix = torch.block_diag(*weight[(slice(None), *tap)].chunk(groups)).T
        steps = zip(tap, few, stride, dilation, strict=True)
        spread = slice(None), *[slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps]
        if transposed:
            y[spread] += x @ matrix
        else:
            y += x[spread] @ matrix
    return y[(slice(None), *[slice(p, -p or None) for p in padding])] if transposed else y


class UNet(nn.Module):
    """On either library, with a layer of each kind."""

    def __init__(self, library=spconv, channels=3):
        super().__init__()
        self.stem = library.SparseSequential(
            library.SubMConv3d(channels, 8, 3, bias=False, indice_key="fine"),
            nn.BatchNorm1d(8),
            nn.ReLU(),
        )
        self.middle = library.SparseSequential(
            library.SparseConv3d(8, 16, 3, 2, 1, bias=False, indice_key="down"),
            nn.BatchNorm1d(16),
            nn.Tanh(),
            library.SubMConv3d(16, 16, 3, indice_key="coarse"),
            library.SparseInverseConv3d(16, 8, 3, "down"),
        )
        self.head = library.SubMConv3d(16, 5, 1)

    def forward(self, x):
        x = self.stem(x)
        y = self.middle(x)
        return self.head(y.replace_feature(torch.cat([x.features, y.features], 1)))


def minkowski_net(norm=ME.MinkowskiBatchNorm):
    """On two axes and two channels."""
    return nn.Sequential(
        ME.MinkowskiConvolution(2, 4, 2, 2, bias=True, dimension=2),
        norm(4),
        ME.MinkowskiTanh(),
        ME.MinkowskiSumPooling(3, dimension=2),
        ME.MinkowskiConvolutionTranspose(4, 2, 3, 2, dimension=2),
    )


def step(model, x, run=None):
    """The output, and the gradients of the input and of each parameter."""
    y = (model if run is None else run)(x).features
    return y, *torch.autograd.grad(y.sin().sum(), [x.features, *model.parameters()])


def same_bits(ours, theirs):
    return all(torch.equal(a.cpu(), b.cpu()) for a, b in zip(ours, theirs, strict=True))


def outlines(boxes):
    x, y, _, length, width, _, yaw = boxes[:, :7].double().T
    signs = torch.tensor([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2
    corners = torch.complex(length[:, None] * signs[:, 0], width[:, None] * signs[:, 1])
    corners = corners * (1j * yaw).exp()[:, None] + torch.complex(x, y)[:, None]
    return shapely.polygons(torch.view_as_real(corners).numpy())


def overlaps(a, b):
    """The areas that boxes share when seen from above, by shapely."""
    shared = shapely.intersection(outlines(a)[:, None], outlines(b), grid_size=1e-9)
    return torch.from_numpy(shapely.area(shared))


def greedy_nms(boxes, scores, threshold):
    kept, areas = [], boxes[:, 3] * boxes[:, 4]
    for row in scores.argsort(descending=True, stable=True).tolist():
        shared = overlaps(boxes[[row]], boxes[kept])
        if not (shared / (areas[row] + areas[kept] - shared) > threshold).any():
            kept.append(row)
    return kept


def operators_in(run):
    """The names of PyTorch's operators that `run()` calls itself, but for those with no kernel."""
    with torch.profiler.profile() as seen:
        run()
    names = {event.name for event in seen.events() if event.cpu_parent is None}
    return {name for name in names if "::" in name and "empty" not in name}


def with_statistics(model):
    """In evaluation mode, with seeded values in all its batch norms."""
    for norm in model.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            norm.running_mean.uniform_(-0.1, 0.1)
            norm.running_var.uniform_(0.1, 0.3)
            if norm.affine:
                norm.weight.data.uniform_(0.5, 1.5)
                norm.bias.data.uniform_(-0.1, 0.4)
    return model.eval()
