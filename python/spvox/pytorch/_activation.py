"""spconv's `act_type`."""

from torch import Tensor, nn

from spvox._cumm.tensorview import Activation
from spvox._errors import InvalidArgument


def activation_of(operation: str, act_type: object) -> Activation | None:
    """`act_type` may also be a member of cumm's own enumeration."""
    name = getattr(act_type, "name", None)
    if name not in ("None_", "ReLU", "Sigmoid", "LeakyReLU"):
        raise InvalidArgument(
            f"spvox::{operation}: act_type must be a member of Activation, got {act_type!r}"
        )
    return None if name == "None_" else getattr(Activation, name)


def activated(operation: str, x: Tensor, act_type: object, slope: float) -> Tensor:
    activation = activation_of(operation, act_type)
    if activation is Activation.Sigmoid:
        return x.sigmoid()
    if activation is Activation.LeakyReLU:
        return nn.functional.leaky_relu(x, slope)
    return x if activation is None else x.relu()
