"""The inputs and outputs of a call, and the matching of a caller's arrays to them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from webnn._system.errors import ValidationError
from webnn._system.properties import cached_property
from webnn._types import Array, Descriptor, Shape, numpy_type
from webnn._types import arguments as parse
from webnn._types.arrays import check_destination, conform


def check_names(
    kind: str, given: object, declared: Mapping[str, Descriptor], *, complete: bool = True
) -> None:
    if not isinstance(given, Mapping):
        raise parse.invalid(f"{kind}s", given, f"a dictionary with the names {list(declared)}")
    faults = [f"unknown {kind} {name!r}" for name in given if name not in declared]
    if complete:
        faults += [f"missing {kind} {name!r}" for name in declared if name not in given]
    if faults:
        raise ValidationError(f"{', '.join(faults)}; the graph's {kind}s are {dict(declared)}")


class Ports:
    """All their sizes are known."""

    def __init__(self, inputs: Mapping[str, Descriptor], outputs: Mapping[str, Descriptor]) -> None:
        self.inputs, self.outputs = inputs, outputs

    @cached_property
    def _input_layouts(self) -> list[tuple[str, Shape, np.dtype[Any]]]:
        return [(n, d.shape, numpy_type(d.data_type)) for n, d in self.inputs.items()]

    @cached_property
    def output_layouts(self) -> list[tuple[str, Shape, np.dtype[Any]]]:
        return [(n, d.shape, numpy_type(d.data_type)) for n, d in self.outputs.items()]

    def input_array(self, name: str, array: Any) -> Array:
        """As `input_arrays`, for one of them."""
        wanted = self.inputs[name]
        shape, dtype = wanted.shape, wanted.dtype
        ready = type(array) is np.ndarray and array.dtype == dtype and array.shape == shape
        if ready and array.flags.c_contiguous and array.flags.aligned:
            return array  # type: ignore[no-any-return]
        return conform(array, wanted, f"input {name!r}")

    def input_arrays(self, inputs: Mapping[str, Any]) -> list[Array]:
        if type(inputs) is not dict or inputs.keys() != self.inputs.keys():
            check_names("input", inputs, self.inputs)
        arrays = []
        for name, shape, dtype in self._input_layouts:
            array = inputs[name]
            ready = type(array) is np.ndarray and array.dtype is dtype and array.shape == shape
            if not (ready and (flags := array.flags).c_contiguous and flags.aligned):
                array = conform(array, self.inputs[name], f"input {name!r}")
            arrays.append(array)
        return arrays

    def check_out(
        self, out: Mapping[str, Array], inputs: Mapping[str, Any], arrays: list[Array]
    ) -> None:
        check_names("output", out, self.outputs, complete=False)
        taken = [
            (f"input {name!r}", inputs[name] if isinstance(inputs[name], np.ndarray) else array)
            for name, array in zip(self.inputs, arrays)
        ]
        for name, array in out.items():
            check_destination(array, self.outputs[name], f"out[{name!r}]")
            for other_name, other in taken:
                if np.shares_memory(array, other):
                    raise ValidationError(f"out[{name!r}] overlaps {other_name}")
            taken.append((f"out[{name!r}]", array))
