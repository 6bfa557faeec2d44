"""Seeded random programs on one manager, against dense maps with a mask of their cells."""

import itertools
import operator
import random
from typing import NamedTuple

import pytest
import torch

import spvox.minkowski as ME
from support import close

SIDE, BATCH = 64, 3  # positions wrap round, and stay far from meeting


class Dense(NamedTuple):
    """At the finest cells. `terms` has a dict for each tensor that it was combined from: by tensor
    stride, the masks that that one came from."""

    values: torch.Tensor
    mask: torch.Tensor
    stride: int
    terms: list


def as_dense(x):
    where = x.C.cpu().long().unbind(1)
    mask = torch.zeros(BATCH, SIDE, SIDE, dtype=torch.bool).index_put(where, torch.tensor(True))
    assert mask.sum() == len(x)
    values = torch.zeros(BATCH, SIDE, SIDE, 2, dtype=torch.float64)
    return values.index_put(where, x.F.detach().cpu()), mask


def offsets(size, step):
    """With the first axis fastest."""
    steps = [(k - size // 2 * (size % 2)) * step for k in range(size)]
    return [(a, b) for b, a in itertools.product(steps, steps)]


def floored(mask, stride):
    coarse = torch.zeros_like(mask)
    coarse[:, ::stride, ::stride] = (
        mask.view(BATCH, -1, stride, SIDE // stride, stride).any(4).any(2)
    )
    return coarse


def convolved(x, kernel, size, step, sign, mask):
    taps = zip(offsets(size, step), kernel.detach().cpu(), strict=True)
    return (
        sum(x.values.roll((sign * a, sign * b), (1, 2)) @ w for (a, b), w in taps) * mask[..., None]
    )


def given(rng, manager, device):
    stride, samples = rng.choice([1, 1, 2]), rng.sample(range(BATCH), rng.randint(1, 2))
    cells = {
        (rng.choice(samples), stride * rng.randint(-3, 3), stride * rng.randint(-3, 3))
        for _ in range(9)
    }
    features = torch.randn(len(cells), 2, dtype=torch.float64)
    x = ME.SparseTensor(
        features, torch.tensor([*cells]), stride, coordinate_manager=manager, device=device
    )
    return x, Dense(*as_dense(x), stride, [{}])


def down(rng, x, dense, _):
    size, stride = rng.choice([2, 3]), rng.choice([1, 2]) if dense.stride < 4 else 1
    layer = ME.MinkowskiConvolution(2, 2, size, stride, dimension=2).to(x.device, torch.float64)
    mask = floored(dense.mask, dense.stride * stride)
    finer = [term | {dense.stride: dense.mask} if stride > 1 else term for term in dense.terms]
    return layer(x), Dense(
        convolved(dense, layer.kernel, size, dense.stride, -1, mask),
        mask,
        dense.stride * stride,
        finer,
    )


def up(rng, x, dense, others):
    if dense.stride == 1:
        return x, dense
    kind = rng.choice(
        [ME.MinkowskiConvolutionTranspose, ME.MinkowskiGenerativeConvolutionTranspose]
    )
    size, stride = rng.choice([2, 3]), dense.stride // 2
    layer = kind(2, 2, size, 2, dimension=2).to(x.device, torch.float64)
    target, onto = rng.choice(
        [(None, None)] * len(others) + [o for o in others if o[1].stride == stride]
    )
    finer = [{own: mask for own, mask in term.items() if own < stride} for term in dense.terms]
    if onto:
        mask, finer = onto.mask, finer if any(finer) else onto.terms
    else:
        terms = dense.terms if kind is ME.MinkowskiConvolutionTranspose else [{}]
        mask = torch.zeros_like(dense.mask)
        for term in filter(None, terms):
            mask |= floored(term[max(term)], stride)
        if not all(terms):
            strays = dense.mask & ~floored(mask, dense.stride)
            mask |= torch.stack([strays.roll(o, (1, 2)) for o in offsets(size, stride)]).any(0)
    return layer(x, target), Dense(
        convolved(dense, layer.kernel, size, stride, 1, mask), mask, stride, finer
    )


def prune(rng, x, dense, _):
    kept = torch.rand(dense.mask.shape) < rng.random()
    mask = dense.mask & kept
    y = ME.MinkowskiPruning()(x, kept[x.C.cpu().long().unbind(1)])
    return y, dense._replace(values=dense.values * mask[..., None], mask=mask)


def combine(rng, x, dense, others):
    y, other = rng.choice([o for o in others if o[1].stride == dense.stride])
    ours, theirs = rng.choice(
        [
            (ME.MinkowskiUnion(), operator.add),
            *[(f, f) for f in (operator.add, operator.sub, operator.mul)],
        ]
    )
    finer = list({id(term): term for term in dense.terms + other.terms}.values())
    return ours(x, y), Dense(
        theirs(dense.values, other.values), dense.mask | other.mask, dense.stride, finer
    )


@pytest.mark.parametrize("seed", range(24))
def test_a_program_equals_its_dense_maps(seed, device):
    rng, manager = random.Random(seed), ME.CoordinateManager(2)
    made = [given(rng, manager, device) for _ in range(3)]
    for _ in range(40 if device.type == "cpu" else 12):
        x, dense = rng.choice([down, down, up, up, prune, combine])(
            rng, *rng.choice(made[-6:]), made
        )
        values, mask = as_dense(x)
        assert x.tensor_stride == [dense.stride] * 2
        assert torch.equal(mask, dense.mask)
        close(values, dense.values, 1e-10)
        made.append((x, dense))
