"""Builder methods for recurrent networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from webnn import ops
from webnn._builder.operand import Operand
from webnn._builder.recorder import Recorder

Activation = Literal["relu", "sigmoid", "tanh"]
Direction = Literal["forward", "backward", "both"]


class RecurrentMethods(Recorder):
    def gru(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        steps: int,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        initial_hidden_state: Operand | None = None,
        reset_after: bool = True,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: Literal["zrn", "rzn"] = "zrn",
        activations: Sequence[Activation] = ("sigmoid", "tanh"),
        label: str = "",
    ) -> list[Operand]:
        """A gated recurrent unit over `input` of shape [steps, batch, features].

        Gives the last hidden state, [directions, batch, hidden_size], and with `return_sequence`
        also every step's, [steps, directions, batch, hidden_size].
        """
        return self._record_all(
            ops.gru,
            label,
            input,
            weight,
            recurrent_weight,
            initial_hidden_state,
            bias,
            recurrent_bias,
            steps=steps,
            hidden_size=hidden_size,
            reset_after=reset_after,
            return_sequence=return_sequence,
            direction=direction,
            layout=layout,
            activations=activations,
        )

    def gru_cell(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        hidden_state: Operand,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        reset_after: bool = True,
        layout: Literal["zrn", "rzn"] = "zrn",
        activations: Sequence[Activation] = ("sigmoid", "tanh"),
        label: str = "",
    ) -> Operand:
        """One step of a gated recurrent unit. Gives the new hidden state."""
        return self._record(
            ops.gru_cell,
            label,
            input,
            weight,
            recurrent_weight,
            hidden_state,
            bias,
            recurrent_bias,
            hidden_size=hidden_size,
            reset_after=reset_after,
            layout=layout,
            activations=activations,
        )

    def lstm(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        steps: int,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        peephole_weight: Operand | None = None,
        initial_hidden_state: Operand | None = None,
        initial_cell_state: Operand | None = None,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: Literal["iofg", "ifgo"] = "iofg",
        activations: Sequence[Activation] = ("sigmoid", "tanh", "tanh"),
        label: str = "",
    ) -> list[Operand]:
        """A long short-term memory over `input` of shape [steps, batch, features].

        Gives the last hidden and cell states, [directions, batch, hidden_size], and with
        `return_sequence` also every hidden state, [steps, directions, batch, hidden_size].
        """
        return self._record_all(
            ops.lstm,
            label,
            input,
            weight,
            recurrent_weight,
            initial_hidden_state,
            initial_cell_state,
            bias,
            recurrent_bias,
            peephole_weight,
            steps=steps,
            hidden_size=hidden_size,
            return_sequence=return_sequence,
            direction=direction,
            layout=layout,
            activations=activations,
        )

    def lstm_cell(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        hidden_state: Operand,
        cell_state: Operand,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        peephole_weight: Operand | None = None,
        layout: Literal["iofg", "ifgo"] = "iofg",
        activations: Sequence[Activation] = ("sigmoid", "tanh", "tanh"),
        label: str = "",
    ) -> list[Operand]:
        """One step of a long short-term memory. Gives the new hidden and cell states.

        Peepholes are in the order input, output, forget, and all see the old cell state.
        """
        return self._record_all(
            ops.lstm_cell,
            label,
            input,
            weight,
            recurrent_weight,
            hidden_state,
            cell_state,
            bias,
            recurrent_bias,
            peephole_weight,
            hidden_size=hidden_size,
            layout=layout,
            activations=activations,
        )
