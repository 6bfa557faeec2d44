"""spconv's interface for PyTorch: `import spvox.pytorch as spconv`."""

from spvox._cumm.tensorview import Activation
from spvox.pytorch import _fusion as _fusion
from spvox.pytorch import boxes, functional, ops
from spvox.pytorch import hash as hash
from spvox.pytorch import spatial as spatial
from spvox.pytorch import utils as utils
from spvox.pytorch._calibrate import LayerCalibration, calibrate
from spvox.pytorch.conv import (
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseConvTranspose4d,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseInverseConv4d,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)
from spvox.pytorch.core import ConvAlgo, SparseConvTensor
from spvox.pytorch.export import export_onnx, export_pipeline
from spvox.pytorch.identity import Identity
from spvox.pytorch.modules import (
    RemoveGrid,
    SparseBatchNorm,
    SparseIdentity,
    SparseModule,
    SparseReLU,
    SparseSequential,
    ToDense,
    assign_name_for_sparse_modules,
)
from spvox.pytorch.optimize import check_capacities, network_report, optimize_for_inference
from spvox.pytorch.pool import (
    CornerPool,
    SparseAvgPool1d,
    SparseAvgPool2d,
    SparseAvgPool3d,
    SparseAvgPool4d,
    SparseGlobalAvgPool,
    SparseGlobalMaxPool,
    SparseMaxPool1d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseMaxPool4d,
)
from spvox.pytorch.tables import AddTable, ConcatTable, JoinTable
from spvox.pytorch.voxelize import Voxelize

__all__ = [
    "Activation",
    "AddTable",
    "ConcatTable",
    "ConvAlgo",
    "CornerPool",
    "Identity",
    "JoinTable",
    "LayerCalibration",
    "RemoveGrid",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseAvgPool4d",
    "SparseBatchNorm",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseIdentity",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "Voxelize",
    "assign_name_for_sparse_modules",
    "boxes",
    "calibrate",
    "check_capacities",
    "export_onnx",
    "export_pipeline",
    "functional",
    "network_report",
    "ops",
    "optimize_for_inference",
]
