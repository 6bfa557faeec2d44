"""Operators on pairs that the caller holds as tensors."""

import pytest
import torch

import spvox
from spvox._backend.cells import listed_place
from spvox._backend.codes import MAX
from spvox._backend.convolve import convolve
from spvox._backend.pool import pool
from support import close


def random_table(outputs, inputs, taps):
    columns = [torch.randperm(2 * max(outputs, inputs))[:outputs] for _ in range(taps)]
    table = torch.stack(columns, 1).int()
    return table.masked_fill(table >= inputs, -1)


@pytest.mark.parametrize(
    ("outputs", "inputs", "taps"), [(9, 14, 1), (600, 530, 7), (20, 11, 70), (0, 5, 3), (5, 0, 3)]
)
def test_any_table_against_a_gather(device, outputs, inputs, taps):
    table = random_table(outputs, inputs, taps)
    x, weight = (torch.randn(shape).double() for shape in ((inputs, 3), (2, taps, 3)))
    place = listed_place(table.to(device), inputs)

    def by_gather(x, weight):
        y = torch.einsum("ntc,otc->no", torch.cat([x, x.new_zeros(1, 3)])[table], weight)
        most = torch.cat([x, x.new_full((1, 3), -torch.inf)])[table].amax(1)
        return y, most.nan_to_num(neginf=0)

    def by_engine(x, weight):
        return convolve(x, weight, None, *place, 1, outputs), pool(x, *place, MAX, outputs)

    def two_orders(run, where):
        operands = [t.to(where, copy=True).requires_grad_() for t in (x, weight)]
        y = torch.cat(run(*operands), 1)
        first = torch.autograd.grad(y.sin().sum(), operands, create_graph=True)
        return y, *first, *torch.autograd.grad(first[0].square().sum(), operands)

    for pair in zip(two_orders(by_engine, device), two_orders(by_gather, "cpu"), strict=True):
        close(*pair)


@pytest.mark.parametrize("second", [-2, 0, 3])
def test_a_bad_table_names_its_row(device, second):
    table = torch.tensor([[0], [second]], dtype=torch.int32).to(device)
    with pytest.raises(spvox.InvalidArgument, match="row 1 of the table"):
        pool(torch.ones(3, 1).to(device), *listed_place(table, 3), MAX, 2)
