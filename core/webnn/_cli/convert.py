"""Write a model in another format, which the suffix names."""

import argparse
from pathlib import Path

import webnn
from webnn._cli import model_files
from webnn._cli.output import printable
from webnn._model import all_nodes
from webnn._tools.inspecting import shown


def _entry(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected KEY=TEXT, not {text!r}")
    return key, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_files.add_model(parser, "IN")
    parser.add_argument(
        "target", type=Path, metavar="OUT", help="the file to write; its suffix names the format"
    )
    parser.add_argument(
        "--metadata",
        type=_entry,
        action="append",
        default=[],
        metavar="KEY=TEXT",
        help="an entry to add to the model's metadata; may be repeated",
    )


def run(arguments: argparse.Namespace) -> int:
    model_files.refuse_overwriting(arguments.target, arguments.model)
    model = model_files.load_model(arguments)
    model = model.with_metadata({**model.metadata, **dict(arguments.metadata)})
    webnn.save(model, arguments.target)
    inputs, outputs = (
        {name: shown(each) for name, each in side.items()} for side in (model.inputs, model.outputs)
    )
    contents = f"{len(list(all_nodes(model)))} operations, {inputs} -> {outputs}"
    print(f"{printable(arguments.target)}: {contents}")
    return 0
