"""Where a convolution or a pooling lands, and what its operator needs to find its pairs."""

from torch import Tensor

from spvox._backend.cells import Place, listed_place
from spvox._backend.signed_cells import traceable
from spvox._errors import InvalidArgument
from spvox.minkowski._kernel import KernelGenerator
from spvox.minkowski._keys import BoundKey, CoordinateMapKey
from spvox.minkowski._regions import table_of
from spvox.minkowski._tensors import SparseTensor

Target = SparseTensor | CoordinateMapKey | Tensor | None


def require_dimension(operation: str, kernel: KernelGenerator, x: SparseTensor) -> None:
    if kernel.dimension != x.D:
        raise InvalidArgument(
            f"spvox::{operation}: its dimension is {kernel.dimension} but the input has {x.D} axes "
            "after the batch index; give them the same"
        )


@traceable
def route(
    operation: str,
    kernel: KernelGenerator,
    x: SparseTensor,
    target: Target,
    transposed: bool,
    expand: bool = False,
    pooling: bool = False,
) -> tuple[BoundKey, Place]:
    require_dimension(operation, kernel, x)
    manager, key, stride = x.coordinate_manager, x._key(), kernel.kernel_stride
    if transposed and any(own % step for own, step in zip(x.tensor_stride, stride, strict=True)):
        raise InvalidArgument(
            f"spvox::{operation}: the stride {stride} does not divide the tensor stride "
            f"{x.tensor_stride}; start from coarser cells"
        )
    window, offsets = kernel._window(transposed, pooling), kernel._listed(pooling)
    if isinstance(target, SparseTensor):
        x._require_manager(operation, target)
        target = target.coordinate_key
    unset = target if isinstance(target, CoordinateMapKey) and not target.is_key_set() else None
    if target is not None and unset is None:
        output = manager._onto(key, target, window)
    elif expand or kernel.expand_coordinates:
        output = manager._reach(key, window, offsets)
    elif transposed:
        output = manager._finer(key, window, offsets)
    elif max(stride) == 1:
        output = key
    else:
        steps = zip(key.tensor_stride, stride, strict=True)
        output = manager._floor(key, tuple(own * step for own, step in steps))
    if unset is not None:
        unset._become(output)
    place: Place = manager._place(operation, key, output, window)
    if offsets is not None:
        place = listed_place(table_of(key.cells, output.cells, offsets, transposed), len(x))
    return output, place
