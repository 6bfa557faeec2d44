"""`conv_config` and the modes. Only a config's `kmap_mode` and `downsample_mode` have an effect."""

import enum
from collections.abc import Mapping
from typing import Any

from spvox._errors import InvalidArgument

_CHOICES = {
    "kmap_mode": ("hashmap_on_the_fly", "hashmap"),
    "downsample_mode": ("spconv", "minkowski"),
}


class Dataflow(enum.Enum):
    """TorchSparse's kernels. All give the same here."""

    ImplicitGEMM = 0
    GatherScatter = 1
    FetchOnDemand = 2
    CodedCSR = 3


class ConvMode(enum.Enum):
    """How TorchSparse sorts its rows. All give the same here."""

    mode0 = 0
    mode1 = 1
    mode2 = 2


class AttributeDict(dict[str, Any]):
    """A dict whose keys are also its attributes."""

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def copy(self) -> "AttributeDict":
        return AttributeDict(self)


_default = AttributeDict(
    {name: choices[0] for name, choices in _CHOICES.items()},
    dataflow=Dataflow.ImplicitGEMM,
    ifsort=False,
    split_mask_num=1,
    split_mask_num_bwd=3,
    epsilon=0.0,
    mm_thresh=0,
    FOD_fusion=True,
)
_global: Mapping[str, Any] | None = None
_modes: dict[str, Any] = {name: _default[name] for name in _CHOICES} | {"conv": ConvMode.mode0}


def get_default_conv_config(
    conv_mode: ConvMode = ConvMode.mode0, training: bool = False
) -> AttributeDict:
    """The default itself, so that a change to it counts even if it is never set."""
    return _default


def get_global_conv_config() -> Mapping[str, Any] | None:
    return _global


def set_global_conv_config(conv_config: Mapping[str, Any] | None) -> None:
    """For the layers that have no `config`. A key that it lacks is the default's."""
    global _global
    _global = conv_config


def clear_global_conv_config() -> None:
    set_global_conv_config(None)


def checked_mode(name: str, mode: str) -> str:
    if mode not in _CHOICES[name]:
        raise InvalidArgument(
            f"spvox::conv_config: {name} is {mode!r}; use one of {_CHOICES[name]}"
        )
    return mode


def modes_in_force(config: Mapping[str, Any] | None = None) -> list[str]:
    """`kmap_mode` and `downsample_mode`, for a layer with that `config`."""
    config = config or _global or _default
    return [checked_mode(name, config.get(name, _default[name])) for name in _CHOICES]


def get_kmap_mode() -> str:
    return str(_modes["kmap_mode"])


def set_kmap_mode(kmap_mode: str) -> None:
    """As in 2.1.0, no layer reads this. Set the `kmap_mode` of a config."""
    _modes["kmap_mode"] = checked_mode("kmap_mode", kmap_mode)


def get_downsample_mode() -> str:
    return str(_modes["downsample_mode"])


def set_downsample_mode(downsample_mode: str) -> None:
    """As in 2.1.0, no layer reads this. Set the `downsample_mode` of a config."""
    _modes["downsample_mode"] = checked_mode("downsample_mode", downsample_mode)


def get_conv_mode() -> ConvMode:
    return ConvMode(_modes["conv"])


def set_conv_mode(conv_mode: ConvMode | int) -> None:
    if conv_mode not in (*ConvMode, 0, 1, 2):
        raise InvalidArgument(f"spvox::set_conv_mode: got {conv_mode!r}; use 0, 1 or 2")
    _modes["conv"] = conv_mode
