"""An opened device: what it accepts, and compiling through the cache."""

import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import openvino as ov

from webnn import NotSupportedError, ops
from webnn.backend import (
    Device,
    DeviceOptions,
    Executable,
    Node,
    OpenDevice,
    Subgraph,
    source_digest,
)
from webnn.backend.mending import (
    QUANTIZED_PRODUCTS,
    centre_normalizations,
    compile_for_any_length,
    is_integer_network,
    keep_tails,
    keeping_nan,
    mended,
    split_long_sums,
    watching_activations,
)
from webnn_openvino._executable import OpenVinoExecutable
from webnn_openvino._integer_kernels import saturates
from webnn_openvino._lowering import build_model, needs_float32, products, rules_for
from webnn_openvino._lowering.casts import BLOCK
from webnn_openvino._narrow_images import stride_afterwards, unless_narrow
from webnn_openvino._runtime import core
from webnn_openvino._settings import settings

_IDENTITY = (
    "FULL_DEVICE_NAME", "DEVICE_ARCHITECTURE", "OPTIMIZATION_CAPABILITIES", "GPU_DRIVER_VERSION",
    "NPU_DRIVER_VERSION", "NPU_COMPILER_VERSION",
)  # fmt: skip
_RUN_AS_INT32 = frozenset({"int64", "uint64"})

# The CPU compiles fast. An entry holds the weights, and hashing and reading those takes longer
# than compiling unless the graph has many nodes for its size.
_CPU_CACHE_MIN_NODES = 32
_CPU_CACHE_MAX_BYTES_PER_NODE = 256 << 10

_CPU_KEPT_KERNELS = 512  # of each kind. Each new shape adds some, and 5,000 would take gigabytes.
_TOO_MUCH_FUSION = "Can't allocate registers for a snippet"

_SUMS = (
    split_long_sums,
    centre_normalizations(ops.layer_normalization, ops.instance_normalization),
)
_TAILS = keep_tails(ops.gelu, ops.sigmoid, ops.elu, ops.erf, ops.hard_swish)
_MISHANDLING_NAN = (
    ops.relu, ops.clamp, ops.max_pool2d, ops.reduce_max, ops.reduce_min, ops.resample2d,
)  # fmt: skip


def _complaint(error: Exception) -> str:
    """OpenVINO's message, without the source locations that it passed through."""
    lines = str(error).splitlines()
    return " ".join(line for line in lines if line and not line.startswith("Exception from"))


def identity(device: Device) -> dict[str, Any]:
    """What tells one kind of device, or one driver, from another."""
    name = device.id.partition(":")[2]
    supported = core().get_property(name, "SUPPORTED_PROPERTIES")
    return {key: core().get_property(name, key) for key in _IDENTITY if key in supported}


class OpenVinoDevice(OpenDevice):
    max_nodes = 5000  # its compile time grows faster than the graph

    def __init__(self, device: Device, options: DeviceOptions) -> None:
        self._device, self._options = device, options
        self._name = device.id.partition(":")[2]
        self._supported = set(core().get_property(self._name, "SUPPORTED_PROPERTIES"))
        self.free_dimensions = device.type != "npu"
        self.missing_integers = _RUN_AS_INT32 | ({"uint32"} if device.type == "npu" else set())
        if device.type == "cpu" and options.precision != "exact":
            self.extensions = QUANTIZED_PRODUCTS | {ops.dynamic_quantize}

    def check(self, node: Node) -> str | None:
        reason = rules_for(self._device.type).check(node)
        if reason is None and node.operator in QUANTIZED_PRODUCTS:
            return products.objection(node, saturates)
        return reason

    def compile(self, subgraph: Subgraph) -> Executable:
        if self._device.type == "npu":  # the mends need the range and the digits of float32
            return self._executable(subgraph)
        is_cpu = self._device.type == "cpu"
        tails = [] if self._options.precision == "fast" else [_TAILS]
        subgraph = mended(subgraph, self.check, *tails, *_SUMS)
        plain = watching_activations(self._on_cpu, self.check) if is_cpu else self._executable
        compile = keeping_nan(plain, self.check, _MISHANDLING_NAN, widens_float16=is_cpu)
        return compile_for_any_length(subgraph, self.check, compile)

    def _on_cpu(self, subgraph: Subgraph) -> Executable:
        def narrow() -> Executable:
            return self._executable(mended(subgraph, self.check, stride_afterwards))

        return unless_narrow(subgraph, self._executable(subgraph), narrow)

    def _executable(self, subgraph: Subgraph) -> Executable:
        options = self._options
        if options.precision == "fast" and any(map(needs_float32, subgraph.nodes)):
            options = replace(options, precision="default")
        config = settings(self._device.type, options, self._supported)
        if self._device.type == "cpu" and subgraph.dimensions:
            config["CPU_RUNTIME_CACHE_CAPACITY"] = str(_CPU_KEPT_KERNELS)
        if products.may_quantize_activations(subgraph):
            config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = str(BLOCK)
        try:
            return OpenVinoExecutable(self._compiled(subgraph, config), subgraph)
        except RuntimeError as error:
            raise NotSupportedError(_complaint(error)) from error

    def _compiled(self, subgraph: Subgraph, config: dict[str, str]) -> Any:
        cache = self._options.cache
        key = self._key(subgraph, config) if cache.enabled and self._cache_pays(subgraph) else None
        if key and (blob := cache.get(key)):
            with suppress(RuntimeError):  # a driver may refuse what an earlier one wrote
                return core().import_model(io.BytesIO(blob), self._name, config)
        in_integers = products.runs_in_integers(subgraph, saturates)
        model = build_model(subgraph, self._device.type, in_integers)
        compiled = self._compile_model(model, config)
        if key:
            with suppress(RuntimeError):  # not every device can export every model
                compiled.export_model(stream := io.BytesIO())
                cache.put(key, stream.getbuffer())
        return compiled

    def _compile_model(self, model: Any, config: dict[str, str]) -> Any:
        try:
            return core().compile_model(model, self._name, config)
        except RuntimeError as error:
            if _TOO_MUCH_FUSION not in str(error):
                raise
            return core().compile_model(model, self._name, config | {"SNIPPETS_MODE": "DISABLE"})

    def _cache_pays(self, subgraph: Subgraph) -> bool:
        nodes, weights = len(subgraph.nodes), sum(value.nbytes for value in subgraph.constants)
        return self._device.type != "cpu" or (
            nodes >= _CPU_CACHE_MIN_NODES and weights <= nodes * _CPU_CACHE_MAX_BYTES_PER_NODE
        )

    def _key(self, subgraph: Subgraph, config: dict[str, str]) -> str:
        facts = list(identity(self._device).values())
        software = ov.get_version(), source_digest(Path(__file__).parent)
        facts.append(is_integer_network(subgraph) and saturates())
        return repr((self._device.id, facts, software, config, subgraph.fingerprint()))
