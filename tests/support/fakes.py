"""Made-up backends. They compute with the reference, and hold the core to its side of the deal."""

import numpy as np

import webnn
from webnn import ops
from webnn._reference import ReferenceExecutable
from webnn.backend import API_VERSION, Backend, Buffer, Device, Executable, OpenDevice

WIDE_INTEGERS = frozenset({"int64", "uint64", "uint32"})


def without(*operators):
    """A `check` that declines these operators."""
    return lambda node: f"no {node.operator}" if node.operator in operators else None


def primitives_only(node):
    return None if node.operator in ops.PRIMITIVES else "not a primitive"


class FakeBuffer(Buffer):
    def __init__(self, descriptor):
        self.array = np.zeros(descriptor.shape, descriptor.dtype)

    def write(self, array):
        assert array.flags.c_contiguous
        self.array[...] = array

    def read(self, out):
        assert out.flags.c_contiguous
        out[...] = self.array


class FakeExecutable(Executable):
    def __init__(self, backend, subgraph):
        self.backend, self.subgraph = backend, subgraph
        self.reentrant = backend.reentrant

    def run(self, inputs, outputs):
        backend, subgraph = self.backend, self.subgraph
        backend.seen_types.update(map(type, (*inputs, *outputs)))
        if backend.buffers:
            inputs, outputs = ([getattr(x, "array", x) for x in side] for side in (inputs, outputs))
        for x, value in zip((*inputs, *outputs), subgraph.inputs + subgraph.outputs, strict=True):
            assert (x.shape, x.dtype) == (value.shape, value.dtype)
            assert x.flags.c_contiguous and x.flags.aligned
        backend.run(ReferenceExecutable(subgraph).run, inputs, outputs)


class FakeDevice(OpenDevice):
    def __init__(self, backend):
        self.backend = backend
        self.missing_integers = backend.missing_integers

    def check(self, node):
        for value in (*node.inputs, *node.outputs):
            if value.data_type in self.missing_integers:
                return f"no {value.data_type}"
        return self.backend.check(node)

    def compile(self, subgraph):
        known = {*subgraph.inputs, *subgraph.constants}
        for node in subgraph.nodes:
            assert self.check(node) is None
            assert known.issuperset(node.inputs)
            known.update(node.outputs)
        assert 0 < len(subgraph.outputs) == len(set(subgraph.outputs))
        self.backend.on_compile(subgraph)
        self.backend.compiled.append(subgraph)
        return FakeExecutable(self.backend, subgraph)

    def allocate(self, descriptor):
        return FakeBuffer(descriptor) if self.backend.buffers else None


class FakeBackend(Backend):
    """`kinds` are "cpu", "integrated", "discrete" and "npu", and each gives `name:kind`."""

    api_version = API_VERSION

    def __init__(
        self,
        name="fake",
        kinds=("integrated",),
        *,
        priority=10,
        check=lambda node: None,
        on_open=lambda device: None,
        on_compile=lambda subgraph: None,
        run=lambda compute, inputs, outputs: compute(inputs, outputs),
        missing_integers=frozenset(),
        buffers=False,
        reentrant=False,
        **device_fields,
    ):
        self.name, self.kinds, self.priority = name, kinds, priority
        self.check, self.on_open, self.on_compile, self.run = check, on_open, on_compile, run
        self.missing_integers, self.buffers, self.reentrant = missing_integers, buffers, reentrant
        self.device_fields = device_fields
        self.probes, self.opened, self.compiled, self.seen_types = 0, [], [], set()

    def devices(self):
        self.probes += 1
        return [
            Device(
                f"{self.name}:{kind}",
                self.name,
                kind if kind in ("cpu", "npu") else "gpu",
                f"Made-up {kind}",
                discrete=kind == "discrete",
                **{"precision": "float16" if kind == "npu" else "float32"} | self.device_fields,
            )
            for kind in self.kinds
        ]

    def open(self, device, options):
        self.opened.append((device, options))
        self.on_open(device)
        return FakeDevice(self)

    def context(self, **options):
        return webnn.create_context(backend=self, **options)


def raising(error):
    """A hook of `FakeBackend` that always fails."""

    def hook(*arguments):
        raise error

    return hook
