"""Seeded ways to spoil the files of each format.

Changing bytes tests a parser. Changing the parsed structure reaches what lies behind it.
"""

import copy
import hashlib
import io
import json
import math
import struct
import zipfile
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import fuzz_seeds as seeds
import numpy as np
import safetensors.numpy

import webnn
from webnn._protocol.archive import MAGIC, Archive, ArchiveWriter
from webnn._types import DATA_TYPES
from webnn._types.dim import ARITHMETIC

DECOY = "decoy"  # a file that the fuzzer puts beside the model's folder, and none may open
_INTEGERS = [
    0, 1, 2, 3, 4, 5, 7, 8, 9, 16, 64, 255, 1000, 8192, 2**16, 10**6, 2**24, 2**30, 2**31 - 1,
    2**32 - 1, 2**40, 2**63 - 1, -1, -2, -3, -9, -(2**31), -(2**63),
]  # fmt: skip
_FLOATS = [0.0, 0.5, -1.0, 1e-30, 1e3, 1e6, 1e30, math.inf, -math.inf, math.nan]
_WORDS = ["", "\0", "größe", "x" * 5000, "nan", "float16", "int4", "int64", "uint8", "nhwc"]
# A dimension's name is never parsed, though it may look like a formula or like one of webnn's own.
_NAMES = [
    "n", "m", "2*n", "n + 1", "'n + 1'", "n//2", "min(m, n)", "7", "-1", "?", "x", "x:0", "n @ x:1",
    " @ ", "count", "count @ non_zero 0/", "count @ read_sizes 0/0/", "(" * 5000, "%s{0}\n", "ß",
]  # fmt: skip
# A change to one of these fields of ONNX seldom gets past the first check.
_WIRING = {
    "name",
    "type",
    "domain",
    "output",
    "op_type",
    "version",
    "dims",
    "data_type",
    "elem_type",
}
_OPERATORS = [*webnn.ops.OPERATORS, *webnn.ops.EXTENSIONS, *webnn.ops.HOST_OPERATORS]


class Spoiled(NamedTuple):
    """`options` are for `load`. `sizes` are those at which the output `y` must be `expected`."""

    suffix: str
    contents: bytes
    options: dict = MappingProxyType({})
    is_intact: bool = False
    sizes: dict | None = None
    expected: int | None = None


def _number(random, old):
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return random.choice(_FLOATS)
    near = old - 1, old + 1, 2 * old, old // 2, 0, 1
    return random.choice(_INTEGERS if random.random() < 0.5 else near)


def _respelled(random, items):
    """A list with one item dropped, repeated or moved."""
    items, place = list(items), random.randrange(len(items))
    moved = items.pop(place)
    for _ in range(random.choice((0, 1, 2, 9))):
        items.insert(random.randint(0, len(items)), copy.deepcopy(moved))
    return items


def _with_new_element(random, data, dtype):
    """The bytes of an array, with one or all of its elements changed."""
    array = np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize).copy()
    if array.size:
        where = random.choice((random.randrange(array.size), slice(None)))
        values = _FLOATS if array.dtype.kind == "f" else _INTEGERS
        array[where] = np.array(random.choice(values)).astype(dtype)
    return array.tobytes()


def spoil_bytes(random, contents):
    data = bytearray(contents)
    for _ in range(random.choice((1, 1, 2, 8))):
        place, way = random.randrange(len(data) or 1), random.random()
        if way < 0.6:
            data[place : place + 1] = random.randbytes(1)
        elif way < 0.9:
            place -= place % 4
            data[place : place + 4] = (random.choice(_INTEGERS) % 2**32).to_bytes(4, "little")
        else:
            del data[place : random.choice((place + 1, place + 8, None))]
    return bytes(data)


def _slots(tree):
    """Each container and key in a tree of dictionaries, lists and plain objects."""
    container = vars(tree) if hasattr(tree, "__dict__") else tree
    if isinstance(container, dict | list):
        for key in container if isinstance(container, dict) else range(len(container)):
            yield container, key
            yield from _slots(container[key])


def _spoil_tree(random, tree, *, keep_types):
    slots = list(_slots(tree))
    weights = [3 if isinstance(c[k], int | float | np.ndarray) else 1 for c, k in slots]
    ((container, key),) = random.choices(slots, weights)
    old = container[key]
    alike = [c[k] for c, k in slots if type(c[k]) is type(old)]
    if not keep_types and isinstance(container, dict) and random.random() < 0.03:
        del container[key]
        return
    if not keep_types and random.random() < 0.1:
        new = random.choice([None, [], {}, [[0]], 10**400, True, *_FLOATS, *_WORDS[:5]])
    elif random.random() < 0.2:
        new = copy.deepcopy(random.choice(alike))
    elif key == "data_type":
        new = random.choice([*DATA_TYPES, "float64"])
    elif key == "operator":
        new = random.choice(_OPERATORS)
    elif isinstance(old, int | float):
        new = _number(random, old)
    elif isinstance(old, str):
        new = random.choice(_WORDS + ([] if keep_types else ["\ud800", *_NAMES]))
    elif isinstance(old, np.ndarray):
        dtype = np.int32 if old.dtype == np.uint8 and old.size % 4 == 0 else old.dtype
        new = np.frombuffer(_with_new_element(random, old.tobytes(), dtype), old.dtype)
    else:
        new = _respelled(random, old) if isinstance(old, list) and old else None
    container[key] = new


def _formula(random, names, depth):
    if not depth or random.random() < 0.2:
        numbers = _INTEGERS if random.random() < 0.1 else range(-3, 9)
        return random.choice(names if names and random.random() < 0.6 else numbers)
    return [random.choice([*ARITHMETIC]), *(_formula(random, names, depth - 1) for _ in "ab")]


def _spoil_graph(random, document):
    """Each kind of part has an equal chance, however few there are of it."""
    slots = list(_slots(document))

    def under(*keys):
        return [c[k] for c, k in slots if k in keys and any(_slots(c[k]))]

    formulas = [(c, k) for c, k in slots if isinstance(c[k], dict) and "formula" in c[k]]
    sizes = [(c, k) for c, k in slots if type(c[k]) is int and isinstance(c, list)]
    places = [c for c, k in slots if k == "place"]
    if random.random() < 0.25 and (targets := random.choice((formulas, formulas, sizes))):
        names = [x for c, k in formulas if isinstance(x := c[k]["formula"], str)]
        container, key = random.choice(targets)
        container[key] = {"formula": _formula(random, names, random.randint(0, 2))}
    elif len(places) > 1 and random.random() < 0.2:
        random.choice(places)["place"] = random.choice(places)["place"]
    else:
        kinds = [[document], under("inputs", "outputs"), under("operands"), under("body")]
        kinds += [under("options")] * 2
        part = random.choice(random.choice([each for each in kinds if each]))
        _spoil_tree(random, part, keep_types=False)


def _wnn(document, tensors):
    graph = np.frombuffer(json.dumps(document).encode(), np.uint8)
    metadata = {"format": "webnn", "format_version": "2"}
    return safetensors.numpy.save(tensors | {"graph": graph}, metadata)


def wnn_file(random, changes):
    seed = seeds.saved(random.choice(random.choice(seeds.model_families())))
    tensors = dict(sorted(safetensors.numpy.load(seed).items()))
    document = json.loads(tensors.pop("graph").tobytes())
    for _ in range(changes):
        tables = [name for name, x in tensors.items() if x.dtype.kind in "iu"]
        if tables and random.random() < 0.4:  # such as indices, or the nodes of trees
            old = tensors[name := random.choice(tables)]
            data = _with_new_element(random, old.tobytes(), old.dtype)
            tensors[name] = np.frombuffer(data, old.dtype).reshape(old.shape)
        else:
            _spoil_graph(random, document)
    return Spoiled(".wnn", _wnn(document, tensors))


def _compiled_seed(random):
    return seeds.saved(random.choice(seeds.models_to_compile()), webnn.save_compiled, ".wnnc")


def wnnc_file(random, changes):
    """Read as a plain model. Its checksums are made anew, so that the changes get past them."""
    archive, file = Archive(_compiled_seed(random)), io.BytesIO()
    index, writer = archive.index, ArchiveWriter(file)
    document = json.loads(archive.read(index["graph"]))
    of_index = sum(random.random() < 0.25 for _ in range(changes))
    for _ in range(changes - of_index):
        if document["constants"] and random.random() < 0.3:
            _spoil_tree(random, document["constants"], keep_types=False)
        else:
            _spoil_graph(random, document)
    for number, (_, kind, _) in enumerate(index.pop("parts")):
        add = writer.add_array if kind == "sums" else writer.add_bytes
        add(archive.array(number))
    writer.finish(index | {"graph": writer.add_bytes(json.dumps(document).encode())})
    (start,) = struct.unpack_from("<Q", contents := file.getvalue(), len(MAGIC))
    index = json.loads(contents[start:])
    for _ in range(of_index):
        _spoil_tree(random, index, keep_types=False)
    text = json.dumps(index).encode()
    header = MAGIC + struct.pack("<QQ", start, len(text)) + hashlib.sha256(text).digest()
    return Spoiled(".wnnc", header + contents[len(header) : start] + text)


def trusted_file(random, changes):
    """Its checksums stay. Whoever can make new ones can as well write any code."""
    seed = _compiled_seed(random)
    contents = bytearray(seed)
    for _ in range(changes):
        first, second = (random.randrange(len(seed) - 8) & -8 for _ in "ab")
        if (way := random.random()) < 0.3:
            contents[first : first + 8], contents[second : second + 8] = (
                seed[second : second + 8],
                seed[first : first + 8],
            )
        elif way < 0.7 and first + 8 <= len(contents):
            contents[first + random.randrange(8)] ^= 1 << random.randrange(8)
        else:
            contents = bytearray(spoil_bytes(random, contents))
    return Spoiled(".wnnc", bytes(contents), {"trust_code": True}, contents == seed)


def _value(tree, sizes):
    """None where the formula means nothing."""
    if not isinstance(tree, list):
        return sizes.get(tree, tree)
    kind, a, b = tree[0], _value(tree[1], sizes), _value(tree[2], sizes)
    if None in (a, b) or (kind == "//" and b == 0):
        return None
    if kind == "broadcast" and (min(a, b) < 0 or len({a, b, 1}) > 2):
        return None
    return ARITHMETIC[kind](a, b)


def formula_file(random, changes):
    """A model that gives the value of a random formula, which plain arithmetic tells too."""
    sizes = {name: random.randint(0, 9) for name in random.sample(_NAMES, 3)}
    tree = _formula(random, list(sizes), 2 + changes)
    bounds = {"start": {"formula": tree}, "limit": {"formula": ["+", tree, 1]}, "delta": 1}
    document = {
        "inputs": [{"name": "in", "shape": [{"formula": x} for x in sizes], "data_type": "int8"}],
        "constants": [],
        "nodes": [{"operator": "range", "operands": {}, "options": bounds, "label": ""}],
        "outputs": [{"name": "y", "value": 1}],
    }
    options = {"shapes": {"in": [random.choice(each) for each in sizes.items()]}}
    return Spoiled(".wnn", _wnn(document, {}), options, False, sizes, _value(tree, sizes))


def _shapes(random, inputs):
    """An argument for `shapes`, given each input's shape."""
    name, shape = random.choice(list(inputs.items()))
    if random.random() < 0.3:
        return {random.choice(("batch", "n", "b", f"{name}:0")): random.choice(_INTEGERS[:12])}
    return {name: [x if x > 0 else random.choice([*_NAMES, *range(9)]) for x in shape]}


def _with_archive(random, contents):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "cat\ndog\n" * 9, zipfile.ZIP_DEFLATED)
    return contents + spoil_bytes(random, file.getvalue())


def tflite_file(random, changes):
    from ai_edge_litert import schema_py_generated as schema
    from tflite_models import assemble, pack

    graphs = copy.deepcopy(random.choice(random.choice(seeds.tflite_families())))
    for x in graphs[0].inputs:
        x.is_input = random.random() < 0.8  # constants reach the code that folds
    model, options = assemble(*graphs), {}
    main = model.subgraphs[0]
    main.inputs = [index for index in main.inputs if not main.tensors[index].buffer]
    inputs = {main.tensors[index].name: main.tensors[index] for index in main.inputs}
    if inputs and random.random() < 0.3:
        for x in inputs.values():
            x.shapeSignature = x.shapeSignature or [random.choice((n, -1)) for n in x.shape]
        options["shapes"] = _shapes(random, {n: x.shapeSignature for n, x in inputs.items()})
    elif random.random() < 0.2:
        model.signatureDefs = [
            schema.SignatureDefT(
                *([schema.TensorMapT(f"s{n}", n) for n in side] for side in (x.inputs, x.outputs)),
                f"key{number}",
                number,
            )
            for number, x in enumerate(model.subgraphs)
        ]
        options["signature"] = random.choice(model.signatureDefs).signatureKey
    for _ in range(changes):
        graph = random.choice(model.subgraphs)
        operator = random.choice(graph.operators or main.operators)
        if random.random() < 0.05:
            code = random.choice(model.operatorCodes)
            code.deprecatedBuiltinCode = 0
            code.builtinCode = random.randint(0, schema.BuiltinOperator.SIGN)
        elif operator.customOptions and random.random() < 0.5:
            packed = bytes(operator.customOptions)
            place = random.randrange(len(packed) // 2, len(packed))
            operator.customOptions = [*packed[:place], *spoil_bytes(random, packed[place:])]
        else:
            tensor = random.choice(graph.tensors)
            parts = [model, model.buffers, model.signatureDefs, operator, operator.builtinOptions]
            parts += [tensor, tensor.shape, tensor.quantization]
            _spoil_tree(
                random, random.choice([x for x in parts if any(_slots(x))]), keep_types=True
            )
    contents = _with_archive(random, pack(model)) if random.random() < 0.05 else pack(model)
    return Spoiled(".tflite", contents, options)


def _fields(message):
    for field, value in message.ListFields():
        if field.name not in ("doc_string", "producer_name", "ir_version"):
            yield message, field
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _fields(child)


def _spoil_message(random, root):
    import onnx

    fields = list(_fields(root))
    weights = [1 if f.message_type or f.name in _WIRING else 10 for _, f in fields]
    ((message, field),) = random.choices(fields, weights)
    old = getattr(message, field.name)

    def changed(value):
        if field.name == "op_type":
            return random.choice(sorted(each.name for each in onnx.defs.get_all_schemas()))
        if field.name == "raw_data":
            dtype = onnx.helper.tensor_dtype_to_np_dtype(message.data_type)
            return _with_new_element(random, value, dtype if dtype.kind in "fi" else np.uint8)
        if field.name == "dim_param":
            return random.choice(_NAMES)
        if field.name == "input" and random.random() < 0.8:
            return random.choice(["", *(x for m, f in fields if f is field for x in m.input)])
        if field.name in ("s", "strings") and random.random() < 0.5:
            return random.choice([b"NONE", b"LEAF", b"BRANCH_EQ", b"PROBIT", b"MAX", b"reflect"])
        if isinstance(value, str):
            return random.choice(_WORDS + [m.name for m, f in fields if f.name == "name"])
        return (
            random.choice(_WORDS).encode() if isinstance(value, bytes) else _number(random, value)
        )

    if field.name == "dim_value" and random.random() < 0.5:
        message.dim_param = random.choice(_NAMES)
    elif field.is_repeated and (field.message_type or random.random() < 0.3):
        items = _respelled(random, map(copy.deepcopy, old))
        del old[:]
        old.extend(items)
    elif field.is_repeated:
        place = random.randrange(len(old))
        old[place] = changed(old[place])
    elif field.message_type:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, changed(old))


def _standard_model(random):
    import onnx

    case = random.choice(random.choice(seeds.onnx_standard_cases()))
    model, share = copy.deepcopy(case.model), random.choice((0, 0, 0.5, 1))
    graph = model.graph
    for value, array in zip(graph.input, case.data_sets[0][0]):
        if isinstance(array, np.ndarray | np.generic) and array.nbytes < seeds.LARGEST_SEED:
            shape_like = array.ndim <= 1 and value.name != graph.input[0].name
            if random.random() < (0.8 if shape_like else share):
                graph.initializer.append(
                    onnx.numpy_helper.from_array(np.asarray(array), value.name)
                )
    free = random.sample(range(1, 8), random.choice((0, 2, 7)))
    for dim in (dim for value in graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_value in free:
            dim.dim_param = f"n{dim.dim_value}"
    return model


def _add_attribute(random, node):
    """One that its operator may have."""
    from webnn_onnx._importer.functions import schema_of

    name, formal = random.choice(
        sorted(schema_of(node.domain, node.op_type, 23).attributes.items())
    )
    attribute = node.attribute.add(name=name, type=formal.type.value)
    numbers = [_number(random, 2) for _ in range(random.randint(1, 4))]
    match formal.type.name:
        case "INT":
            attribute.i = numbers[0]
        case "FLOAT":
            attribute.f = _number(random, 0.0)
        case "INTS" | "FLOATS" as kind:
            getattr(attribute, kind.lower()).extend(numbers)


def _move_out(random, tensor):
    places = ["link", f"../{DECOY}", f"data/../../{DECOY}", f"up/{DECOY}", ".", "\0", *["data"] * 6]
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=random.choice(places))
    key = random.choice(("offset", "length", "checksum"))
    tensor.external_data.add(key=key, value=str(random.choice(_INTEGERS + _WORDS)))


def _onnx_file(seed, random, changes):
    model, options = seed(random), {}
    graph = model.graph
    if graph.input and random.random() < 0.1:
        dims = {x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in graph.input}
        options["shapes"] = _shapes(random, dims)
    for _ in range(changes):
        if graph.initializer and random.random() < 0.05:
            _move_out(random, random.choice(graph.initializer))
            continue
        if random.random() < 0.15:
            _add_attribute(random, random.choice(graph.node))
            continue
        attributes = [each for node in graph.node for each in node.attribute]
        groups = [[model], graph.node, graph.input, graph.initializer, model.functions]
        groups += [attributes] * 2
        _spoil_message(random, random.choice(random.choice([each for each in groups if each])))
    return Spoiled(".onnx", model.SerializeToString(), options)


def _other_model(random):
    return copy.deepcopy(random.choice(random.choice(seeds.onnx_families())))


def _any_model(random):
    return random.choice((_standard_model, _other_model))(random)


FORMATS = {
    "wnn": wnn_file,
    "formulas": formula_file,
    "wnnc": wnnc_file,
    "trusted-wnnc": trusted_file,
    "onnx-standard": partial(_onnx_file, _standard_model),
    "onnx": partial(_onnx_file, _other_model),
    "stand-in": partial(_onnx_file, _any_model),
    "tflite": tflite_file,
}
