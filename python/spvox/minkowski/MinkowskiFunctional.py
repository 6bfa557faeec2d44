"""The functions of `torch.nn.functional`, on the features of a tensor."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import functional

from spvox.minkowski._lacking import lacking
from spvox.minkowski._rows import Rows, require_kind


def _lifted(function: Callable[..., Tensor], keeps_rows: bool = True) -> Callable[..., Any]:
    @functools.wraps(function, ("__name__", "__doc__"))
    def lifted(input: Rows, *args: object, **kwargs: object) -> Rows | Tensor:
        require_kind(function.__name__, input)
        result = function(input.F, *args, **kwargs)
        return input._with(result) if keeps_rows else result

    return lifted


alpha_dropout = _lifted(functional.alpha_dropout)
batch_norm = _lifted(functional.batch_norm)
celu = _lifted(functional.celu)
dropout = _lifted(functional.dropout)
elu = _lifted(functional.elu)
gelu = _lifted(functional.gelu)
glu = _lifted(functional.glu)
gumbel_softmax = _lifted(functional.gumbel_softmax)
hardshrink = _lifted(functional.hardshrink)
hardsigmoid = _lifted(functional.hardsigmoid)
hardswish = _lifted(functional.hardswish)
hardtanh = _lifted(functional.hardtanh)
leaky_relu = _lifted(functional.leaky_relu)
linear = _lifted(functional.linear)
log_softmax = _lifted(functional.log_softmax)
logsigmoid = _lifted(functional.logsigmoid)
normalize = _lifted(functional.normalize)
prelu = _lifted(functional.prelu)
relu = _lifted(functional.relu)
relu6 = _lifted(functional.relu6)
rrelu = _lifted(functional.rrelu)
selu = _lifted(functional.selu)
sigmoid = _lifted(functional.sigmoid)
silu = _lifted(functional.silu)
softmax = _lifted(functional.softmax)
softmin = _lifted(functional.softmin)
softplus = _lifted(functional.softplus)
softshrink = _lifted(functional.softshrink)
softsign = _lifted(functional.softsign)
tanh = _lifted(functional.tanh)
tanhshrink = _lifted(functional.tanhshrink)
threshold = _lifted(functional.threshold)

binary_cross_entropy = _lifted(functional.binary_cross_entropy, keeps_rows=False)
binary_cross_entropy_with_logits = _lifted(
    functional.binary_cross_entropy_with_logits, keeps_rows=False
)
cross_entropy = _lifted(functional.cross_entropy, keeps_rows=False)
hinge_embedding_loss = _lifted(functional.hinge_embedding_loss, keeps_rows=False)
kl_div = _lifted(functional.kl_div, keeps_rows=False)
l1_loss = _lifted(functional.l1_loss, keeps_rows=False)
mse_loss = _lifted(functional.mse_loss, keeps_rows=False)
multi_margin_loss = _lifted(functional.multi_margin_loss, keeps_rows=False)
multilabel_margin_loss = _lifted(functional.multilabel_margin_loss, keeps_rows=False)
multilabel_soft_margin_loss = _lifted(functional.multilabel_soft_margin_loss, keeps_rows=False)
nll_loss = _lifted(functional.nll_loss, keeps_rows=False)
poisson_nll_loss = _lifted(functional.poisson_nll_loss, keeps_rows=False)
smooth_l1_loss = _lifted(functional.smooth_l1_loss, keeps_rows=False)
soft_margin_loss = _lifted(functional.soft_margin_loss, keeps_rows=False)


if not TYPE_CHECKING:
    __getattr__ = lacking("MinkowskiFunctional.")
