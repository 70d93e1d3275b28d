"""A compiled model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from webnn._model import Model
from webnn._placement import Placement
from webnn._protocol.backend import KernelTime
from webnn._runtime.alike_caches import AlikeCaches
from webnn._runtime.compilation import Compilation
from webnn._runtime.free_program import FreeProgram, Shapes
from webnn._runtime.growth import Appending
from webnn._runtime.host_program import HostCall, HostProgram
from webnn._runtime.kept_model import KeptModel
from webnn._runtime.ports import Ports, check_names
from webnn._runtime.program import Program
from webnn._runtime.report import Report
from webnn._runtime.resource import Resource
from webnn._runtime.routine import Linker
from webnn._runtime.sizing import Conditions, Sizing
from webnn._system.errors import InvalidStateError, NotSupportedError
from webnn._types import Descriptor, Shape
from webnn._types import arguments as parse
from webnn._types.arrays import as_array
from webnn._types.binding import dimensions_of
from webnn._types.dim import Size, names_in, substitution

if TYPE_CHECKING:
    from webnn._runtime.context import Context

AnyProgram: TypeAlias = Program | FreeProgram | HostProgram
Call: TypeAlias = tuple[Ports, Program | HostCall]


def shape_of(array: Any, name: str) -> Shape:
    known = array if type(array) is np.ndarray else as_array(array, f"input {name!r}")
    shape: Shape = known.shape
    return shape


class Graph(Resource):
    """A model compiled for a context, from `GraphBuilder.build` or `Context.compile`.

    A `with` block destroys it at its end.

    >>> b = webnn.GraphBuilder(webnn.create_context(backend="reference"))
    >>> graph = b.build({"y": b.relu(b.input("x", ["batch", 3]))})
    >>> graph.devices
    ('reference',)
    >>> graph.compute_shapes({"x": [8, 3]})
    {'y': (8, 3)}
    """

    def __init__(
        self,
        context: Context,
        model: Model,
        program: AnyProgram,
        report: Report,
        *,
        compiled: Model,
        alike: AlikeCaches | None,
        prepare: Callable[[Model], Compilation],
    ) -> None:
        """`compiled` is the model as the program has it, which may rest on the guess `alike`."""
        self._context, self._report = context, report
        self._alike = alike
        self._prepare: Callable[[Model], Compilation] | None = prepare
        self._general: AnyProgram | None = None  # for the calls that prove the guess wrong
        self._inputs, self._outputs = model.inputs, model.outputs
        self._program: AnyProgram | None = program
        self._appending = Appending.of(compiled)
        self._ports = Ports(self._inputs, self._outputs)
        self._model: KeptModel | None = None  # a free program keeps the model that it compiles
        if compiled is not model or not isinstance(program, FreeProgram):
            self._model = KeptModel(model, program.programs)

    @property
    def model(self) -> Model:
        """The model as it was given, before simplifying."""
        program = self._program
        model = self._model or (program.kept if isinstance(program, FreeProgram) else None)
        if model is None:
            raise InvalidStateError("the graph has been destroyed")
        return model.get()

    @property
    def inputs(self) -> Mapping[str, Descriptor]:
        """The shape and data type of each input, by name."""
        return dict(self._inputs)

    @property
    def outputs(self) -> Mapping[str, Descriptor]:
        """The shape and data type of each output, by name."""
        return dict(self._outputs)

    @property
    def devices(self) -> tuple[str, ...]:
        """The ids of the devices that run a part of the graph."""
        return self._report.devices

    @property
    def placement(self) -> tuple[Placement, ...]:
        """Where each operation of the simplified model runs, and why."""
        return self._report.placement

    def explain(self) -> str:
        """`placement` as text to read, and where the code came from."""
        return self._report.explanation

    def compute_shapes(
        self, shapes: Mapping[str, Sequence[int]]
    ) -> dict[str, tuple[int | None, ...]]:
        """The shape of each output for inputs of these shapes, which are checked. Nothing runs.

        A size that depends on the data is None.
        """
        self._context._program_of(self)
        check_names("input", shapes, self._inputs)
        given = [parse.integers(f"shapes[{name!r}]", shapes[name]) for name in self._inputs]
        program, leaders = self._program_at(given), self._alike.leaders if self._alike else {}
        is_fixed = isinstance(program, Program)
        sizing = Sizing(self._inputs, self._outputs) if is_fixed else program.sizing  # type: ignore[union-attr]
        sizes = sizing(given)[0]
        sizes = {name: sizes[leader] for name, leader in leaders.items()} | sizes
        resize = substitution(sizes.__getitem__)

        def known(size: Size) -> int | None:
            """Not even a product with 0 counts, since `compute` takes no array for its output."""
            return resize(size) if sizes.keys() >= set(names_in([size])) else None

        return {name: tuple(map(known, each.shape)) for name, each in self._outputs.items()}

    def destroy(self) -> None:
        """Free the compiled code and the weights, once calls in flight have finished."""
        self._program = self._general = self._model = self._appending = self._prepare = None

    def _lose(self) -> None:
        """The model stays, so that it can be compiled for another device."""
        if isinstance(program := self._program, FreeProgram):
            self._model = self._model or program.kept
        self._program = self._general = self._appending = self._prepare = None

    def _linker(self) -> Linker:
        """For what is compiled after the graph is made."""
        if (prepare := self._prepare) is None:
            raise InvalidStateError(self._context.lost or "the graph has been destroyed")
        return self._context._linker(prepare)

    def _program_at(self, shapes: Sequence[Shape]) -> AnyProgram:
        context = self._context
        program = context._program_of(self)
        if self._alike is None or self._alike.hold(shapes):
            return program
        if (general := self._general) is None:
            with context._guarded("compile the graph"):
                model = self.model
                known = dimensions_of(self._inputs)
                conditions = Conditions.among([Conditions(model.nodes)], known)
                Sizing(self._inputs, {}, conditions)(shapes)  # a mistake is not worth compiling for
                self._general = general = context._linked(model, self._linker())[0]
        return general

    def _call_at(self, shapes: Shapes) -> Call:
        program = self._program_at(shapes) if self._alike else self._context._program_of(self)
        if isinstance(program, Program):
            return self._ports, program
        if call := program.recent(shapes):
            return call
        with self._context._guarded("prepare the graph for its sizes"):
            return program.at(shapes)

    def _call_for(self, inputs: Mapping[str, Any]) -> Call:
        """The ports and the program for a caller's arrays."""
        if type(inputs) is not dict or inputs.keys() != self._inputs.keys():
            check_names("input", inputs, self._inputs)
        return self._call_at(tuple(shape_of(inputs[name], name) for name in self._inputs))

    def _require_sized(self, names: object, ports: Ports) -> None:
        """A caller cannot bring the memory for an output whose size depends on the data."""
        for name in names if isinstance(names, Mapping) else ():
            if name in self._outputs and name not in ports.outputs:
                raise NotSupportedError(
                    f"output {name!r} is {self._outputs[name]}, and its size depends on the data; "
                    "let compute() return it"
                )

    def _profile(self, inputs: Mapping[str, Any]) -> list[KernelTime]:
        ports, program = self._call_for(inputs)
        return program.profile(ports.input_arrays(inputs))

    def __repr__(self) -> str:
        return f"<Graph {self._inputs} -> {self._outputs} on {', '.join(self.devices)}>"
