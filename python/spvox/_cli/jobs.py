"""`spvox run`: names the outputs, checks them before any work, and runs what is not done."""

import hashlib
import os
from argparse import Namespace
from pathlib import Path

import spvox
from spvox._cli.boxes import box_output
from spvox._cli.formats import BOX_WRITERS, CLOUD_WRITERS
from spvox._cli.memory import Budget
from spvox._cli.messages import complain, say
from spvox._cli.model import Model
from spvox._cli.one_cloud import Job, version_of
from spvox._errors import Error, InvalidArgument
from spvox._files import require_replaceable

_JOURNAL = ".spvox-done"
"""In an output folder, with a line for each finished input."""


def _checked_suffix(suffix: str, model: Model) -> str:
    fitting = [*CLOUD_WRITERS] if model.point_outputs else []
    fitting += [*BOX_WRITERS] if box_output(model) else []
    if not fitting:
        raise InvalidArgument(
            f"{model.path} gives neither a value for each point nor boxes of [count, 7 or more]; "
            "index its results by the voxel of each point"
        )
    if suffix.lower() not in fitting:
        raise InvalidArgument(
            f"this model's results cannot be written as '{suffix}'; end the output in "
            f"{', '.join(fitting)}, or in / for a folder"
        )
    return suffix


def _in_folder(source: Path, folder: Path, options: Namespace, model: Model) -> Path:
    own = source.suffix if source.suffix.lower() in CLOUD_WRITERS else ".ply"
    suffix = options.format or (own if model.point_outputs else ".json")
    return folder / (source.stem + _checked_suffix("." + suffix.removeprefix("."), model))


def _written(target: Path, options: Namespace) -> list[Path]:
    return [target, target.with_suffix(".png")] if options.picture else [target]


def _identity(path: Path) -> object:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def _check_outputs(pairs: list[tuple[Path, Path]], options: Namespace) -> None:
    roles = {_identity(path): f"the input {path}" for path in (options.model, *options.inputs)}
    for source, target in pairs:
        for path in _written(target, options):
            if role := roles.get(_identity(path)):
                raise InvalidArgument(f"{path} would replace {role}; choose another output")
            if path.is_dir():
                raise InvalidArgument(f"{path} is a folder; choose another output")
            if not path.resolve().parent.is_dir():
                raise InvalidArgument(f"the folder {path.parent} does not exist; make it first")
            require_replaceable(path)
            roles[_identity(path)] = f"the output for {source}"


def _stamp(model: Model, source: Path, target: Path, options: Namespace) -> str | None:
    """It changes with anything that would change the output, and with the output itself."""
    files = [source, *_written(target, options)]
    if not all(path.is_file() for path in files):
        return None
    reading = options.fields, options.origin, options.raw_fields, options.raw_type
    facts = [(path.name, version_of(path)) for path in files], reading, options.point_axis
    return hashlib.sha256(ascii((spvox.__version__, model.digest, facts)).encode()).hexdigest()


def run_all(options: Namespace) -> bool:
    """Whether every input has its output."""
    budget, output = Budget(options.memory), Path(options.output)
    model = Model(options.model, options.gpu, options.threads)
    named = options.output.endswith(("/", os.sep)) or output.is_dir()
    if is_folder := named or (len(options.inputs) > 1 and not output.suffix):
        pairs = [(source, _in_folder(source, output, options, model)) for source in options.inputs]
    elif len(options.inputs) > 1 or options.format:
        raise InvalidArgument(f"several inputs and --format need a folder, such as {output.stem}/")
    else:
        _checked_suffix(output.suffix, model)
        pairs = [(options.inputs[0], output)]
    model.load()
    budget.require_start()
    budget.result_bytes = sum(kind.itemsize for kind in model.point_outputs.values())
    if is_folder:
        output.mkdir(parents=True, exist_ok=True)
    _check_outputs(pairs, options)

    journal, failures = output / _JOURNAL, 0
    done = set(journal.read_bytes().split()) if is_folder and journal.exists() else set()
    for source, target in pairs:
        try:
            if (_stamp(model, source, target, options) or "").encode() in done:
                say(f"{target}: skipped, since it is done")
                continue
            report = Job(model, source, target, options, budget).run()
            if is_folder:
                with journal.open("a") as file:
                    file.write(f"\n{_stamp(model, source, target, options)}")
            say(f"{target}: {report}")
        except (Error, OSError, MemoryError) as error:
            complain(error, source)
            failures += 1
    if failures and len(pairs) > 1:
        complain(f"{failures} of the {len(pairs)} inputs failed")
    return not failures
