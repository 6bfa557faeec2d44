"""Blocks of layers."""

from spvox.minkowski.modules import resnet_block as resnet_block
from spvox.minkowski.modules import senet_block as senet_block
