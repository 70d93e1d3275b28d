"""`webnn.save` for .mlpackage folders."""

import errno
import tempfile
from contextlib import suppress
from pathlib import Path

from webnn import Model, NotSupportedError, ValidationError
from webnn.backend import Node, copy_access, decompose, simplify
from webnn.importing import Blockers
from webnn_coreml._lowering import MISSING_INTEGERS, check, translate
from webnn_coreml._names import FAILURE, feature_names
from webnn_coreml._package import FEATURES_KEY, LABELS_KEY, write_package


def _pieces(node: Node) -> list[Node]:
    """The nodes that Core ML takes in the place of `node`."""
    reason = check(node)
    if reason is None:
        return [node]
    try:
        pieces = decompose(node)
    except ValidationError:
        raise NotSupportedError(f"Core ML has {reason}") from None
    return [each for piece in pieces for each in _pieces(piece)]


def _lowerable(model: Model, conversions: frozenset[Node]) -> list[Node]:
    nodes, blockers, blocked = [], Blockers(), False
    for node in model.nodes:
        try:
            # The package's inputs and outputs are int32 already, so these lose nothing.
            nodes += [node] if node in conversions else _pieces(node)
        except NotSupportedError as error:
            blockers.add(node.operator.name, error, node.label)
            blocked = True
    if blocked:
        raise blockers.error()
    return nodes


def _replace(target: Path, package: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside first."""
    old = package.with_name("old.mlpackage")
    if target.is_dir():
        copy_access(target, package)
    try:
        with suppress(FileNotFoundError):
            target.rename(old)
        package.rename(target)
    except BaseException:
        if old.exists() and not target.exists():
            old.rename(target)
        raise


def save(model: Model, path: Path) -> None:
    target = path.resolve()
    if target.is_dir() and any(target.iterdir()) and not (target / "Manifest.json").is_file():
        raise FileExistsError(errno.EEXIST, "it is a folder of other files, and not a package")
    metadata = model.metadata
    if taken := [key for key in (FEATURES_KEY, LABELS_KEY) if key in metadata]:
        raise NotSupportedError(f"cannot save {path}: a package needs the metadata {taken} itself")
    model, conversions = simplify(model, MISSING_INTEGERS)
    results = dict(model.output_values)
    failure = results.pop(FAILURE, None)
    names = [*model.inputs, *results]
    features = feature_names(names)
    inputs = dict(zip(features, model.input_values.values()))
    outputs = dict(zip(features[len(inputs) :], results.values()))
    try:
        program = translate(_lowerable(model, conversions), inputs, outputs, failure=failure)
    except NotSupportedError as error:
        raise NotSupportedError(f"cannot save {path}: {error}") from error
    described = {
        feature: {"name": name, "shape": value.shape, "data_type": value.data_type}
        for name, (feature, value) in zip(names, (inputs | outputs).items())
    }
    with tempfile.TemporaryDirectory(".draft", ".webnn-", target.parent) as folder:
        _replace(target, write_package(program, Path(folder), described, metadata))
