"""What importing the package does, each time in a new interpreter."""

import subprocess
import sys
import textwrap
from importlib.resources import files

import pytest

import spvox
from spvox import _native


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_it_says_what_it_holds_and_ships_its_types():
    version, back_ends, architectures = python("-m", "spvox").splitlines()
    assert version == f"spvox {spvox.__version__}"
    assert back_ends == "back ends: cpu" + ", cuda" * bool(spvox.cuda_architectures())
    assert all(name in architectures for name in spvox.cuda_architectures())
    assert files("spvox").joinpath("py.typed").is_file()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads an ELF file")
def test_the_module_exports_its_entry_alone_and_needs_no_pytorch():
    def read(*command):
        return subprocess.check_output([*command, _native.__file__], text=True)

    assert read("nm", "--dynamic", "--defined-only", "--just-symbols").split() == ["PyInit__native"]
    needed = [line.split()[1] for line in read("objdump", "-p").splitlines() if "NEEDED" in line]
    assert "libc.so.6" in needed
    assert not [name for name in needed if "python" in name or "torch" in name or "c10" in name]


def test_nothing_is_shadowed_unless_asked_for_in_time():
    program = """
        import sys, types
        import spvox.pytorch, spvox.utils
        assert not {"spconv", "cumm"} & set(sys.modules)
        sys.modules["spconv"] = types.ModuleType("spconv")
        try:
            import spvox.as_spconv
        except ImportError as error:
            print(error, "cumm" in sys.modules)
    """
    expected = "spconv has been imported already; import spvox.as_spconv first False\n"
    assert python("-c", textwrap.dedent(program)).endswith(expected)


def test_code_that_was_written_for_spconv_runs():
    program = """
        import spvox.as_spconv

        import importlib.util
        import numpy as np
        import torch
        import cumm.tensorview as tv
        import spconv
        import spconv.pytorch.functional
        import spconv.pytorch.ops
        from spconv.conv import SparseConvolution
        from spconv.core import ConvAlgo
        from spconv.pytorch.modules import is_spconv_module
        from spconv.pytorch.utils import PointToVoxel
        from spconv.utils import Point2VoxelCPU3d, VoxelGenerator, VoxelGeneratorV2

        assert importlib.util.find_spec("spconv") and float(spconv.__version__[2:]) >= 2.2
        assert spconv.pytorch is spvox.pytorch and spconv.ConvAlgo is ConvAlgo
        spconv.constants.SPCONV_USE_DIRECT_TABLE = False

        points = np.array([[0.5, 0.5, 0.5, 1], [1.5, 0.5, 0.5, 2]], np.float32)
        generator = Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 4, 10, 1)
        voxels, cells, _ = generator.point_to_voxel(tv.from_numpy(points))
        indices = torch.from_numpy(np.pad(cells.numpy(), ((0, 0), (1, 0))))
        features = torch.from_numpy(voxels.numpy())[:, 0, 3:]
        x = spconv.SparseConvTensor(features, indices, np.array([4, 4, 4]), 1)

        conv = spconv.SubMConv3d(1, 1, 3, bias=False, indice_key="a", use_hash=False)
        assert isinstance(conv, SparseConvolution) and is_spconv_module(conv)
        conv.weight.data.fill_(1)
        kept = conv(x)
        kept.features = kept.features * 2
        assert kept.find_indice_pair("a").indices is indices
        print(kept.features.flatten().tolist())
    """
    assert python("-c", textwrap.dedent(program)) == "[6.0, 6.0]\n"
