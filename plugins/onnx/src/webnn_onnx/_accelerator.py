"""Any provider but the CPU's at work for one context. Only trying tells which kernels it has."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import defs

from webnn import GraphBuilder, NotSupportedError, ops
from webnn.backend import Executable, Node, OpenDevice, Subgraph, cached_property, describe
from webnn.backend.mending import (
    centre_normalizations,
    keep_tails,
    keeping_nan,
    mended,
    split_long_sums,
)
from webnn_onnx._faults import MAX_NODES, MISHANDLING_NAN, inexact_kernels, objection
from webnn_onnx._lowering import USUAL, Dialect, Operation, operations, webgpu
from webnn_onnx._providers import WEBGPU, Provider
from webnn_onnx._session import Session, session_options

_OPSETS = (USUAL.opset, 18)  # 19 renewed Pad and Resize, which CUDA's provider long lacked
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU")
# TensorRT's provider has no option for TF32. The variable would slow PyTorch in this process too,
# so it is the user's to set.
_TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"

# A provider may have any of the faults that the CPU's or WebGPU's has.
_SUMS = (split_long_sums, centre_normalizations(ops.instance_normalization))
_TAILS = keep_tails(ops.gelu, ops.tanh, ops.hard_swish, ops.erf, ops.softplus)
_MISHANDLING_NAN = (*MISHANDLING_NAN, ops.relu, ops.clamp)


def _alone(node: Node) -> Subgraph:
    inputs = tuple(dict.fromkeys(x for x in node.inputs if x.constant is None))
    return Subgraph(inputs, node.outputs, (node,))


def _kind(node: Node, lowered: Sequence[Operation]) -> Hashable:
    """Equal for nodes that a provider has no cause to tell apart."""
    values = [(x.data_type, x.shape, x.constant is None) for x in (*node.inputs, *node.outputs)]
    return repr((values, [(each.op_type, each.attributes) for each in lowered]))


def _too_new(operation: Operation, opset: int) -> str | None:
    if not defs.has(operation.op_type, opset):
        return f"opset {opset} has no {operation.op_type}"
    known = defs.get_schema(operation.op_type, opset).attributes
    if unknown := [name for name in operation.attributes if name not in known]:
        return f"opset {opset} has no {operation.op_type} with {unknown[0]}"
    return None


class Accelerator(OpenDevice):
    max_nodes = MAX_NODES

    def __init__(self, provider: Provider, threads: int, precision: str) -> None:
        self._provider, self._threads = provider, threads
        is_fast = precision == "fast"
        self._settings = {**provider.settings, **({} if is_fast else provider.exact_settings)}
        self._declined = {} if is_fast else inexact_kernels()
        self._refuses_tf32 = (
            not is_fast and provider.is_tensorrt and os.environ.get(_TF32_SWITCH) != "0"
        )
        self._is_webgpu = provider.name == WEBGPU
        self._mends = _SUMS if is_fast else (*_SUMS, _TAILS)
        if self._is_webgpu:
            self.missing_integers = webgpu.MISSING_INTEGERS
        if self._is_webgpu and not is_fast:
            self._declined |= webgpu.INEXACT
        self._trials: dict[Hashable, str | None] = {}

    @cached_property
    def _dialect(self) -> Dialect:
        """With the newest opset in which the provider pads and resizes, if there is one."""
        usual = webgpu.DIALECT if self._is_webgpu else USUAL
        b = GraphBuilder()
        padded = b.pad(b.input("x", [1, 1, 2, 2]), [0, 0, 1, 1], [0, 0, 1, 1])
        nodes = b.model({"y": b.resample2d(padded, scales=[2, 2])}).nodes
        subgraph = Subgraph(nodes[0].inputs, nodes[-1].outputs, tuple(nodes))
        dialects = (replace(usual, opset=opset) for opset in _OPSETS)
        return next((each for each in dialects if not self._refusal(subgraph, each)), usual)

    def check(self, node: Node) -> str | None:
        if reason := objection(node, self._declined):
            return reason
        lowered = operations(node, self._dialect)
        reasons = (self._objection_to(each) for each in lowered)
        return next(filter(None, reasons), None) or self._trials.get(_kind(node, lowered))

    def _objection_to(self, operation: Operation) -> str | None:
        is_product = operation.op_type in _PRODUCTS and operation.outputs[0].data_type == "float32"
        if self._refuses_tf32 and is_product:
            return f'it may round float32 to TF32; set {_TF32_SWITCH}=0, or use precision="fast"'
        return _too_new(operation, self._dialect.opset)

    def compile(self, subgraph: Subgraph) -> Executable:
        try:
            return self._mended_session(subgraph, self._dialect)
        except NotSupportedError:
            for node in subgraph.nodes:  # so that `check` can name those at fault
                self._try_alone(node)
            raise

    def _try_alone(self, node: Node) -> None:
        kind = _kind(node, operations(node, self._dialect))
        if kind not in self._trials:
            self._trials[kind] = self._refusal(_alone(node), self._dialect)

    def _refusal(self, subgraph: Subgraph, dialect: Dialect) -> str | None:
        try:
            self._mended_session(subgraph, dialect)
        except NotSupportedError as error:
            return str(error)
        return None

    def _mended_session(self, subgraph: Subgraph, dialect: Dialect) -> Executable:
        if self._provider.precision == "float16":  # the mends need float32's range and digits
            return self.session(subgraph, dialect)
        compile = keeping_nan(partial(self.session, dialect=dialect), self.check, _MISHANDLING_NAN)
        return compile(mended(subgraph, self.check, *self._mends))

    def session(self, subgraph: Subgraph, dialect: Dialect) -> Session:
        provider, options = self._provider, session_options(self._threads)
        name, ep_device = provider.full_name, provider.ep_device
        return Session(subgraph, name, self._settings, options, dialect, ep_device)


def start_up_failure(provider: Provider) -> str | None:
    """None if the provider gets a small matrix product right, with no help from the CPU."""
    b = GraphBuilder()
    x, y = np.eye(4, dtype=np.float32), np.zeros((4, 4), np.float32)
    (node,) = b.model({"y": b.matmul(b.input("x", x.shape), b.constant(2 * x))}).nodes
    try:
        Accelerator(provider, 1, "default").session(_alone(node), USUAL).run([x], [y])
    except Exception as error:  # one bad driver must not hide the other devices
        return f"it cannot run a small matrix product ({' '.join(describe(error).split())})"
    return None if np.allclose(y, 2 * x, atol=0.01) else "it gets a small matrix product wrong"
