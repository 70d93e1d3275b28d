"""The model that a command is given, and the arrays that go in and out of it."""

import argparse
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import webnn
from webnn._cli import options
from webnn._formats import format_for
from webnn._system.files import replacing
from webnn._tools.measuring import sample_inputs
from webnn._types import FOUR_BIT, Array


def add_model(parser: argparse.ArgumentParser, metavar: str = "MODEL") -> None:
    meaning = "a .wnn or .wnnc file, or one that a plugin reads, such as .onnx"
    parser.add_argument("model", type=Path, metavar=metavar, help=meaning)
    options.add_shapes(parser)
    options.add_signature(parser)
    options.add_trust(parser)
    options.add_tensors(parser)


def load_model(arguments: argparse.Namespace) -> webnn.Model:
    return webnn.load(
        arguments.model,
        shapes=options.shapes(arguments),
        signature=arguments.signature,
        trust_code=arguments.trust_code,
        allow_compiling=arguments.allow_compiling,
        outputs=arguments.tensor,
    )


def refuse_overwriting(output: Path | None, source: Path) -> None:
    if output and output.exists() and source.exists() and output.samefile(source):
        raise webnn.ValidationError(
            f"the output {output} is the input {source}, which would be lost; choose another name"
        )


def add_inputs(parser: argparse.ArgumentParser, default: str = "") -> None:
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help=f"a .npy file for one input, or a .npz file with several; may be repeated{default}",
    )


def _read(path: str, names: Sequence[str], model_path: Path) -> Array | dict[str, Array]:
    suffix, read_tensor = format_for("load", model_path)[0].tensor_file or ("", None)
    if read_tensor and Path(path).suffix.lower() == suffix:
        name, array = read_tensor(Path(path))
        return {name: array} if name in names else array
    try:
        with Path(path).open("rb") as file:
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        message = f"cannot read {path}: expected a whole .npy or .npz file of numbers"
        raise webnn.ValidationError(message) from error


def read_arrays(
    texts: Sequence[str],
    flag: str,
    names: Sequence[str],
    model_path: Path,
    output: Path | None = None,
) -> dict[str, Array]:
    """From the `[NAME=]FILE` of each `--input` or `--expected`."""
    arrays: dict[str, Array] = {}
    kind = "input" if flag == "--input" else "output"
    for text in texts:
        name = max((each for each in names if text.startswith(f"{each}=")), key=len, default="")
        path = text.removeprefix(f"{name}=") if name else text
        if not name and "=" in text and not Path(text).exists():
            raise webnn.ValidationError(f"{flag} {text} names no {kind}; the model's are {names}")
        refuse_overwriting(output, Path(path))
        found = _read(path, names, model_path)
        if isinstance(found, dict) and name:
            if len(found) != 1 and name not in found:
                raise webnn.ValidationError(f"{path} holds {list(found)}; expected {name!r}")
            found = {name: found[name] if name in found else next(iter(found.values()))}
        elif not isinstance(found, dict):
            if not name and len(names) != 1:
                raise webnn.ValidationError(f"say which of {names} {path} is: {flag} NAME={path}")
            found = {name or names[0]: found}
        if repeated := sorted(found.keys() & arrays.keys()):
            raise webnn.ValidationError(f"{flag} gives {repeated} twice")
        arrays |= found
    return arrays


def read_inputs(
    arguments: argparse.Namespace, model: webnn.Model, output: Path | None = None
) -> dict[str, Array]:
    return read_arrays(arguments.input, "--input", list(model.inputs), arguments.model, output)


def completed_inputs(arguments: argparse.Namespace, model: webnn.Model) -> dict[str, Array]:
    """Those that `--input` gives, and made-up ones for the rest, of sizes that suit them."""
    given = read_inputs(arguments, model)
    if given.keys() >= model.inputs.keys():
        return given
    if not model.is_fixed:
        model = model.bind({name: given[name].shape for name in model.inputs if name in given})
    return sample_inputs(model) | given


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """`np.savez` takes names as keywords, and so loses one called "file" or "allow_pickle"."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            if "\0" in name:
                raise webnn.ValidationError(f"a .npz file cannot hold the name {name!r}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(np.int8) if array.dtype.name in FOUR_BIT else array)
