"""Published networks, on spvox or on spconv, under the keys of their checkpoints."""

import torch
from torch import nn

import spvox.minkowski as ME
from spvox.minkowski.modules.resnet_block import BasicBlock


def unit(sp, conv, eps=1e-3):
    return sp.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels, eps), nn.ReLU())


def calibrated(model, x):
    """Its norms get seeded factors, and the statistics of this input.

    The convolutions stay in training mode, since spconv's CPU build takes a bias only there.
    """
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 1.5)
            norm.bias.uniform_(-0.2, 0.6)
        model(x)
    for norm in norms:
        norm.eval()
    return model.requires_grad_(False)


def residual_block(sp, width):
    class Block(sp.SparseModule):
        def forward(self, x):
            y = self.conv1(x)
            y = self.conv2(y.replace_feature(self.bn1(y.features).relu()))
            y = y.replace_feature(self.bn2(y.features))
            return y.replace_feature(nn.functional.relu(y.features + x.features, inplace=True))

    block = Block()
    for i in "12":
        block.add_module(f"conv{i}", sp.SubMConv3d(width, width, 3))
        block.add_module(f"bn{i}", nn.BatchNorm1d(width, 1e-3))
    return block


def stages(sp, channels, widths, paddings, layer):
    """`conv_input`, and `conv1` on. `layer(width)` makes what follows each strided layer."""
    made = {"conv_input": unit(sp, sp.SubMConv3d(channels, 16, 3, bias=False))}
    made["conv1"] = sp.SparseSequential(layer(16), layer(16))
    for i, (width, padding) in enumerate(zip(widths[1:], paddings, strict=True)):
        down = unit(sp, sp.SparseConv3d(widths[i], width, 3, 2, padding, bias=False))
        made[f"conv{i + 2}"] = sp.SparseSequential(down, layer(width), layer(width))
    return made


def backbone8x(sp, channels, residual):
    """VoxelResBackBone8x, or VoxelBackBone8x."""

    def layer(width):
        plain = unit(sp, sp.SubMConv3d(width, width, 3, bias=False))
        return residual_block(sp, width) if residual else plain

    widths = 16, 32, 64, 128 if residual else 64
    made = stages(sp, channels, widths, (1, 1, (0, 1, 1)), layer)
    if not residual:
        made["conv1"] = sp.SparseSequential(layer(16))
    last = sp.SparseConv3d(widths[-1], 128, (3, 1, 1), (2, 1, 1), bias=False)
    return sp.SparseSequential(**made, conv_out=unit(sp, last))


class VoxelNeXt(nn.Module):
    CLASSES = 1, 2, 2, 1, 2, 2

    def __init__(self, sp):
        super().__init__()
        self.tensor = sp.SparseConvTensor
        widths = 16, 32, 64, 128, 128, 128
        made = stages(sp, 5, widths, [1] * 5, lambda width: residual_block(sp, width))
        made["conv_out"] = unit(sp, sp.SparseConv2d(128, 128, 3, padding=1, bias=False))
        made["shared_conv"] = unit(sp, sp.SubMConv2d(128, 128, 3), 1e-5)
        self.backbone_3d = nn.ModuleDict(made)

        def branch(width):
            hidden = unit(sp, sp.SubMConv2d(128, 128, 1), 1e-5)
            return sp.SparseSequential(hidden, sp.SubMConv2d(128, width, 1))

        shared = {"center": 2, "center_z": 1, "dim": 3, "rot": 2, "vel": 2}
        self.dense_head = nn.Module()
        self.dense_head.heads_list = nn.ModuleList(
            nn.ModuleDict({name: branch(width) for name, width in (shared | {"hm": n}).items()})
            for n in self.CLASSES
        )

    def forward(self, x):
        levels = [x]
        for stage in list(self.backbone_3d.values())[:7]:
            levels.append(stage(levels[-1]))
        fine, middle, coarse = levels[-3:]
        middle.indices[:, 1:] *= 2
        coarse.indices[:, 1:] *= 4
        rows = torch.cat([fine.features, middle.features, coarse.features])
        cells = torch.cat([fine.indices, middle.indices, coarse.indices])[:, [0, 2, 3]]
        cells, targets = cells.unique(dim=0, return_inverse=True)
        sums = rows.new_zeros(len(cells), 128)
        sums.index_add_(0, targets, rows)
        y = self.tensor(sums, cells, fine.spatial_shape[1:], x.batch_size)
        y = self.backbone_3d.shared_conv(self.backbone_3d.conv_out(y))
        return [{name: f(y) for name, f in head.items()} for head in self.dense_head.heads_list]


def smart_tree(sp):
    """Smart-Tree's U-Net, by UC Vision, with its three heads."""

    class Named(sp.SparseModule):
        def __init__(self, run, **members):
            super().__init__()
            self.run = run
            for name, member in members.items():
                self.add_module(name, member)

        def forward(self, x):
            return self.run(self, x)

    def conv(inputs, outputs, size=3):
        return sp.SubMConv3d(inputs, outputs, size, bias=False)

    def sequence(*convs, last_relu=True):
        layers = [layer for c in convs for layer in unit(sp, c, 1e-4)]
        return sp.SparseSequential(*(layers if last_relu else layers[:-1]))

    def plain(*layers):
        return Named(lambda own, x: own.sequence(x), sequence=sp.SparseSequential(*layers))

    def block(inputs, width):
        def run(own, x):
            y = own.sequence(x)
            return y.replace_feature(torch.relu(y.features + own.identity(x).features))

        shortcut = nn.Identity() if inputs == width else conv(inputs, width, 1)
        both = sequence(conv(inputs, width), conv(width, width), last_relu=False)
        return Named(run, sequence=both, identity=sp.SparseSequential(shortcut))

    def level(w):
        def run(own, x):
            x = own.Head(x)
            y = own.Decode(own.U(own.Encode(x)))
            return own.Tail(y.replace_feature(torch.cat((x.features, y.features), dim=1)))

        if w == 64:
            return Named(lambda own, x: own.Head(x), Head=block(w, w))
        down = sp.SparseConv3d(w, 2 * w, 3, 2, 1, bias=False, indice_key=str(w))
        up = sp.SparseInverseConv3d(2 * w, w, 3, str(w), bias=False)
        ways = {"Encode": plain(*sequence(down)), "Decode": plain(*sequence(up))}
        return Named(run, Head=block(w, w), U=level(2 * w), Tail=block(2 * w, w), **ways)

    def run(own, x):
        y = own.UNet(own.input_conv(x))
        return {"unet": y.features} | {n: getattr(own, f"{n}_head")(y).features for n in widths}

    widths = {"radius": 1, "direction": 3, "class": 2}
    heads = {
        f"{name}_head": plain(*sequence(conv(8, 8, 1), conv(8, 4, 1)), conv(4, width, 1))
        for name, width in widths.items()
    }
    return Named(run, input_conv=plain(*sequence(conv(3, 8, 1))), UNet=level(8), **heads)


class MinkUNet(ME.MinkowskiNetwork):
    """With one block a stage, and the keys of MinkowskiEngine's example."""

    def __init__(self, planes):
        super().__init__(3)
        self.conv0p1s1 = ME.MinkowskiConvolution(3, 4, kernel_size=5, dimension=3)
        self.bn0 = ME.MinkowskiBatchNorm(4)
        self.stages, skips, width = [], [], 4
        for stage, out in enumerate(planes):
            if stage < 4:
                names, joined = (f"conv{stage + 1}p{2**stage}s2", f"bn{stage + 1}"), width
                conv = ME.MinkowskiConvolution(width, width, 2, 2, dimension=3)
                skips.append(width)
            else:
                names, joined = (
                    (f"convtr{stage}p{2 ** (8 - stage)}s2", f"bntr{stage}"),
                    out + skips.pop(),
                )
                conv = ME.MinkowskiConvolutionTranspose(width, out, 2, 2, dimension=3)
            shortcut = nn.Sequential(
                ME.MinkowskiConvolution(joined, out, 1, dimension=3), ME.MinkowskiBatchNorm(out)
            )
            block = BasicBlock(
                joined, out, downsample=shortcut if joined != out else None, dimension=3
            )
            layers = conv, ME.MinkowskiBatchNorm(conv.out_channels), nn.Sequential(block)
            for name, layer in zip((*names, f"block{stage + 1}"), layers, strict=True):
                self.add_module(name, layer)
            self.stages.append(layers)
            width = out
        self.final = ME.MinkowskiConvolution(width, 5, kernel_size=1, bias=True, dimension=3)

    def forward(self, x):
        relu, skips = ME.MinkowskiFunctional.relu, []
        x = relu(self.bn0(self.conv0p1s1(x)))
        for conv, norm, block in self.stages:
            y = relu(norm(conv(x)))
            if not conv.is_transpose:
                skips.append(x)
            x = block(ME.cat(y, skips.pop()) if conv.is_transpose else y)
        return self.final(x)
