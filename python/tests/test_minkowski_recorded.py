"""spvox.minkowski against recordings of MinkowskiEngine 0.5.4: outputs and gradients."""

import pytest
import torch
from safetensors import safe_open

import spvox.minkowski as ME
from networks import MinkUNet
from support import close


@pytest.fixture
def recording(data, device):
    def load(name):
        with safe_open(data / "minkowski" / f"{name}.safetensors", "pt") as file:
            values = {key: file.get_tensor(key).to(device) for key in file.keys()}  # noqa: SIM118
            for key, text in file.metadata().items():
                if key.endswith(("size", "stride", "dilation", "planes")) and "," in text:
                    values[key] = [int(word) for word in text.split(",")]
        return values

    return load


def tensor(r, part="in", **options):
    features = r[f"{part}_features"].requires_grad_()
    return ME.SparseTensor(features, r[f"{part}_indices"], r.get("in_tensor_stride", 1), **options)


def check(r, y, **operands):
    """Rows are matched by their cells. `operands` name the gradients beside that of the input."""
    if isinstance(y, ME.SparseTensor):
        rows = {tuple(cell): row for row, cell in enumerate(y.C.tolist())}
        assert len(y) == len(r["out_indices"])
        assert y.tensor_stride == r["out_tensor_stride"]
        y = y.F[[rows[tuple(cell)] for cell in r["out_indices"].tolist()]]
    close(y, r["out_features"], 1e-5)
    operands["in"] = r["in_features"]
    gradients = torch.autograd.grad(y, [*operands.values()], r["grad_out"])
    for name, gradient in zip(operands, gradients, strict=True):
        close(gradient, r[f"grad_{name}"], 1e-5)


def loaded(layer, r):
    layer.to(r["in_features"].device).load_state_dict({k: r[k] for k in layer.state_dict()})
    return layer


WINDOWS = {
    ME.MinkowskiConvolution: "conv_k1 conv_k1_s2 conv_k2 conv_k2_s2 conv_k3 conv_k3_d2 conv_k3_s2 "
    "conv_k3_s2_ts2 conv_k3_ts2 conv_k432 conv_k3_onto expand_k2 expand_k3 expand_k3_s2",
    ME.MinkowskiConvolutionTranspose: "transposed_k2_s2 transposed_k2_s2_pruned transposed_k3_s2",
    ME.MinkowskiGenerativeConvolutionTranspose: "generative_k2_s2 generative_k3_s2",
    ME.MinkowskiChannelwiseConvolution: "channelwise_k2_s2 channelwise_k3",
    ME.MinkowskiAvgPooling: "avgpool_k2_s2 avgpool_k3_s2 avgpool_k3_s3",
    ME.MinkowskiMaxPooling: "maxpool_k2_s2 maxpool_k3_s2",
    ME.MinkowskiSumPooling: "sumpool_k2_s2 sumpool_k3_s2",
    ME.MinkowskiPoolingTranspose: "unpool_k2_s2 unpool_k3_s2",
}


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for kind, names in WINDOWS.items() for name in names.split()]
)
def test_a_layer_with_a_window(name, kind, recording):
    r = recording(name)
    options = {key: r[key] for key in ("kernel_size", "stride", "dilation")}
    if "kernel" in r:
        options |= {"in_channels": 4, "bias": "bias" in r}
        options |= {} if "channelwise" in name else {"out_channels": 6}
        options |= {"expand_coordinates": True} if "expand" in name else {}
    layer, x, target = loaded(kind(**options, dimension=3), r), tensor(r), None
    if name.startswith(("conv_k3_onto", "transposed", "unpool")):
        target, _ = x.coordinate_manager.insert_and_map(r["out_indices"], r["out_tensor_stride"])
    y = layer(x, target if "onto" in name else None)  # the others find the finer cells themselves
    assert target in (None, y.coordinate_map_key)
    check(r, y, **dict(layer.named_parameters()))


@pytest.mark.parametrize("name", ["Avg", "Max", "Sum"])
def test_global_pooling(name, recording):
    r = recording(f"global_{name.lower()}")
    check(r, getattr(ME, f"MinkowskiGlobal{name}Pooling")()(tensor(r)))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("add", "Addition"), ("multiply", "Multiplication"), ("concat", "Concatenation")],
)
def test_broadcasts(name, kind, recording):
    r = recording(f"broadcast_{name}")
    x, sample = tensor(r), r["sample_features"].requires_grad_()
    manager = x.coordinate_manager
    shared = ME.SparseTensor(
        sample, coordinate_map_key=manager.origin(), coordinate_manager=manager
    )
    check(r, getattr(ME, f"MinkowskiBroadcast{kind}")()(x, shared), sample=sample)


def test_instance_norm(recording):
    r = recording("instance_norm")
    norm = loaded(ME.MinkowskiInstanceNorm(4), r)
    check(r, norm(tensor(r)), weight=norm.weight, bias=norm.bias)


def test_pruning(recording):
    r = recording("prune")
    check(r, ME.MinkowskiPruning()(tensor(r), r["keep"].bool()))


@pytest.mark.parametrize("join", [ME.MinkowskiUnion(), ME.SparseTensor.__add__])
def test_union(join, recording):
    r = recording("union")
    x = tensor(r)
    other = tensor(r, "other", coordinate_manager=x.coordinate_manager)
    check(r, join(x, other), other=other.F)


@pytest.mark.parametrize("name", ["interpolate", "interpolate_ts2"])
def test_interpolation(name, recording):
    r = recording(name)
    check(r, ME.MinkowskiInterpolation()(tensor(r), r["points"]))


def test_splatting(recording):
    r = recording("splat")
    check(r, ME.TensorField(r["in_features"].requires_grad_(), r["points"]).splat())


def test_a_field_is_averaged_into_voxels_and_sliced_back(recording):
    r = recording("field_slice")
    field = ME.TensorField(r["in_features"].requires_grad_(), r["points"])
    voxels, conv = field.sparse(), loaded(ME.MinkowskiConvolution(4, 6, 3, dimension=3), r)
    assert voxels.C.tolist() == r["mid_indices"].tolist()
    close(voxels.F, r["mid_features"], 1e-6)
    check(r, conv(voxels).slice(field).F, kernel=conv.kernel)


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.Tensor.clone])
def test_quantising_with_labels(convert, recording):
    r = {key: value.cpu() for key, value in recording("quantize_labels").items()}
    given = [convert(r[key]) for key in ("points", "in_features", "in_labels")]
    results = ME.utils.sparse_quantize(
        *given, return_index=True, return_inverse=True, quantization_size=[1, 0.25, 0.25, 0.25]
    )
    keys = "out_indices", "out_features", "out_labels", "index", "inverse"
    for result, key in zip(results, keys, strict=True):
        assert type(result) is type(given[0])
        assert result.tolist() == r[key].tolist()


def test_minkunet_loads_its_checkpoint_and_trains_alike(recording, device):
    r, state = recording("minkunet"), recording("minkunet_state_dict")
    model = MinkUNet(state.pop("planes")).to(device)
    model.load_state_dict(state)
    close(model.eval()(tensor(r)).F, r["out_features"], 1e-5)
    y = model.train()(tensor(r)).F
    close(y, r["train_features"], 1e-5)
    y.backward(r["grad_out"])
    close(r["in_features"].grad, r["grad_in"], 1e-4)
    for key, parameter in model.named_parameters():
        close(parameter.grad, r[f"grad.{key}"], 1e-4)
