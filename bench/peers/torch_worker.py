"""The race's worker for the module that SPARSE_MODULE names, which has spconv's interface.

It says "ready", and then answers `load` and `time` as spvox_worker does. After an exception it
answers with the message, and goes on. With --optimize, models go through optimize_for_inference.
"""

import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

import models
from job_files import options_of
from library import spconv
from models import Sparse
from settings import set_up

Results = dict[str, torch.Tensor]
Task = Callable[[], Results]
OPTIMIZES = sys.argv[1:] == ["--optimize"]


def forward(model: nn.Module, make_input: Callable[[], Sparse]) -> Results:
    y = model(make_input())
    return {"indices": y.indices, "features": y.features}


def train(model: nn.Module, make_input: Callable[[], Sparse], options: dict[str, str]) -> Task:
    parameters = list(model.parameters())
    compared = model.get_parameter(options["parameter"])
    scale = float(options["loss_scale"])
    autocast = "autocast" in options and compared.is_cuda

    def task() -> Results:
        for parameter in parameters:  # zero_grad would walk the modules each time
            parameter.grad = None
        with torch.autocast("cuda", torch.float16, enabled=autocast):
            results = forward(model, make_input)
        results["features"].backward(scale * results["features"].detach())
        return results | {"gradient": compared.grad}

    return task


def train_layer(conv: nn.Module, x: Sparse) -> Task:
    def task() -> Results:
        y = conv(x)
        by_input, by_weight = torch.autograd.grad(
            y.features, (x.features, conv.weight), y.features.detach()
        )
        results = {"indices": y.indices, "features": y.features}
        return results | {"gradient": by_weight, "input_gradient": by_input}

    x.features.requires_grad_()
    return task


def task_of(job: Path, rows: int | None = None) -> Task:
    """On so many of its rows. Also chooses the GPU, and whether gradients are recorded."""
    options = options_of(job)
    device, training = torch.device(options["device"]), options["task"].startswith("train")
    dtype = torch.float16 if device.type == "cuda" and "autocast" not in options else torch.float32
    torch.get_device_module(device).set_device(device)
    torch.set_grad_enabled(training)

    tensors = load_file(job)
    features = tensors.pop("features")[:rows].to(device, dtype)
    indices = tensors.pop("indices")[:rows].to(device)
    shape, batch_size = tensors.pop("shape").tolist(), int(options["batch_size"])
    channels = features.shape[1]
    if "model" in options:
        model = models.by_name(options["model"], channels)
    else:
        model = spconv.SubMConv3d(channels, channels, 3, bias=False, indice_key="cached")
    model.load_state_dict({key.removeprefix("model."): value for key, value in tensors.items()})
    set_up(model.to(device), training, dtype)

    def fresh() -> Sparse:
        return spconv.SparseConvTensor(features, indices, shape, batch_size)

    if OPTIMIZES:
        model = spconv.optimize_for_inference(model, fresh())
    if "model" in options:
        return train(model, fresh, options) if training else lambda: forward(model, fresh)
    with_pairs = model(fresh()).replace_feature(features)
    return (
        train_layer(model, with_pairs) if training else lambda: forward(model, lambda: with_pairs)
    )


def load(job: Path) -> Task:
    torch.cuda.empty_cache()  # the contestants share one GPU
    options = options_of(job)
    timed = task_of(job)
    timed()  # tunes the kernels, so that the results are those of the ones that are timed
    # Which row of a cell the peers' neighbours read is left to chance.
    compared = task_of(job, int(options["distinct_rows"])) if "distinct_rows" in options else timed
    results = {key: value.detach().cpu().contiguous() for key, value in compared().items()}
    save_file(results, options["results"])
    return timed


def seconds_each(task: Task, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        task()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def serve() -> None:
    torch.backends.cudnn.benchmark = True  # spvox then times its tiles, as the peers do unasked
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a peer prints is no answer
    print("ready", file=answers)
    for line in sys.stdin:
        request, _, argument = line.rstrip("\n").partition(" ")
        try:
            if request == "load":
                task = load(Path(argument))
                print("ready", file=answers)
            else:
                print(seconds_each(task, int(argument)), file=answers)
        except Exception as error:
            traceback.print_exc()
            print(f"{type(error).__name__}: {error}".splitlines()[0], file=answers)


if __name__ == "__main__":
    serve()
