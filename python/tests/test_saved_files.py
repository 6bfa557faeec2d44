"""What a release pickled still opens, and gives the results that were saved beside it."""

import copy
from pathlib import Path

import pytest
import torch

import spvox.minkowski as ME
from support import close


@pytest.fixture
def saved():
    return torch.load(Path(__file__).parent / "data/pickles_1.pt", weights_only=False)


def test_spconv_models_state_dicts_and_tensors(saved):
    kept = saved["spconv"]
    encoder, decoder = kept["encoder"], kept["decoder"]
    assert encoder.state_dict().keys() == kept["state"].keys()
    assert "0.input_range" in kept["state"]
    state = copy.deepcopy(kept["state"])  # it shares the encoder's memory
    for _ in "as it was pickled", "from its state dict":
        close(decoder(encoder(kept["x"])), kept["y"], 1e-5)
        torch.nn.init.zeros_(encoder[0].weight)
        encoder.load_state_dict(state)
    close(decoder(kept["middle"]), kept["y"], 1e-5)
    close(kept["pool"](kept["middle"]), kept["pooled"], 1e-5)


def test_minkowski_models_and_tensors_with_their_manager(saved):
    kept = saved["minkowski"]
    down, up, x = kept["down"], kept["up"], kept["x"]
    down.load_state_dict(kept["state"])
    for middle in kept["middle"], down(x):
        close(ME.cat(up(middle), x).F, kept["y"], 1e-5)
        close(kept["pool"](middle).F, kept["pooled"], 1e-5)
    for sparse in kept["sparse"], kept["field"].sparse():
        close(sparse.slice(kept["field"]).F, kept["sliced"], 1e-5)


def test_voxelizers(saved):
    kept = saved["voxels"]
    found = [voxelizer(kept["points"]) for voxelizer in kept["voxelizers"]]
    found.append(map(torch.from_numpy, kept["generator"].generate(kept["points"].numpy())))
    for ours, theirs in zip(found, [*kept["results"], kept["generated"]], strict=True):
        assert all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))
