"""Blocks of layers."""

from spvox.minkowski.modules import resnet_block as resnet_block
