"""`spvox info`: what a model or a cloud holds."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from spvox._cli.clouds import bounds_of
from spvox._cli.formats import open_cloud
from spvox._cli.locality import obstacle_to_tiles
from spvox._cli.memory import Budget
from spvox._cli.messages import complain, say
from spvox._cli.model import Model
from spvox._errors import Error


def _of_model(path: Path) -> Iterator[tuple[str, object]]:
    model = Model(path)
    model.load()
    yield "fields", ", ".join(model.fields) or f"{model.width}, with no names"
    for name, shape in model.shapes.items():
        yield f"output {name}", f"{model.types[name]} [{', '.join(map(str, shape))}]"
    if model.class_names:
        yield "classes", ", ".join(f"{i} {name}" for i, name in enumerate(model.class_names))
    for key, value in model.described.items():
        if key not in ("fields", "class_names"):
            yield key.replace("_", " "), value
    obstacle = obstacle_to_tiles(model)
    yield "tiles", f"no, since {obstacle}" if obstacle else "yes"


def _of_cloud(path: Path, reading: Namespace) -> Iterator[tuple[str, object]]:
    cloud = open_cloud(path, reading, Budget(None))
    yield "points", f"{cloud.count:,}"
    yield "fields", ", ".join(cloud.types)
    if system := cloud.coordinate_system():
        yield "coordinate system", system.split('"')[1]
    for axis, (low, high) in zip("xyz", bounds_of(cloud).T, strict=True):
        if low <= high:
            yield axis, f"{low:.10g} to {high:.10g}"


def describe_files(options: Namespace) -> bool:
    failures = 0
    for path in options.inputs:
        try:
            is_model = path.suffix.lower() == ".onnx"
            lines = list(_of_model(path) if is_model else _of_cloud(path, options))
        except (Error, OSError) as error:
            complain(error, path)
            failures += 1
            continue
        say(str(path))
        for title, value in lines:
            say(f"  {title}: {value}")
    return not failures
