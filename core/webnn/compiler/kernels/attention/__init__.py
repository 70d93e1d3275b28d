"""Attention with an online softmax.

The keys go by in blocks. Each query keeps its greatest score so far, and its sum of weights and of
weighted values, which shrink whenever a block raises that score. Keys and values are read where
they lie, and those that no query of an item sees are skipped.
"""

import math
from dataclasses import replace
from math import prod

from webnn._types.dim import Size
from webnn.compiler.hardware import Hardware
from webnn.compiler.kernels.attention.many_queries import ManyQueriesKernel
from webnn.compiler.kernels.attention.one_query import OneQueryKernel
from webnn.compiler.kernels.attention.team import TeamKernel
from webnn.compiler.kernels.base import GPU_GROUP, Launch, Planner, is_at_most
from webnn.compiler.kernels.microkernels import Rows, Variant
from webnn.compiler.scheduling.steps import Attention

_SOFTMAX_CYCLES = 16  # for a vector of scores
_MOST_OWN_FEATURES = 8  # each takes a vector of registers
_FEW_ON_A_GPU = 8


def _heads_together(step: Attention, planner: Planner) -> int:
    """The most heads of a group that one item can take without leaving threads idle."""
    (batch, heads, _, _), threads = step.query.shape, planner.usual_units
    group, total = heads // step.key.shape[1], planner.typical(batch * heads)

    def longest_share(together: int) -> float:
        # Each item reads the keys from memory once, which costs about as much as one head's work.
        return float(math.ceil(total / together / threads) * (together + 1))

    return min((n for n in range(1, group + 1) if group % n == 0), key=longest_share)


def _team(step: Attention, hardware: Hardware, most_vectors: int) -> TeamKernel | None:
    members = 1 << (min(hardware.group, GPU_GROUP).bit_length() - 1)
    for vectors in (n for n in (8, 4, 2, 1) if n <= min(most_vectors, members)):
        team = TeamKernel(step, hardware.lanes, vectors, members // vectors)
        if team.local_bytes <= hardware.local_bytes and team.own_features <= _MOST_OWN_FEATURES:
            return team
    return None


def variants(step: Attention, planner: Planner) -> list[Variant]:
    """A GPU's team may take fewer queries. It keeps its parts, and so the order of its sums.

    With a window, the blocks of keys would start elsewhere.
    """
    team = None if planner.hardware.is_cpu or step.window else _team(step, planner.hardware, 8)
    counts = (n for n in (8, 4, 2, 1) if team and n <= team.vectors)
    return [Variant(Rows(count * planner.hardware.lanes)) for count in counts]


def plan(step: Attention, planner: Planner, queries_together: int | None = None) -> list[Launch]:
    """Kernels for few queries and for many, of which a call runs one."""
    hardware, (batch, heads, queries, features) = planner.hardware, step.query.shape
    keys, lanes = step.key.shape[2], hardware.lanes
    scores, depth = batch * heads * queries * keys, features + step.value.shape[3]
    cycles: Size = scores * (depth + _SOFTMAX_CYCLES) // lanes
    title, flops = ("attention", (batch * heads, queries, keys, features)), 2 * scores * depth
    if hardware.is_cpu:
        one = OneQueryKernel(step, lanes, _heads_together(step, planner))
        many = ManyQueriesKernel(step, lanes, height=8 if hardware.registers > 16 else 6, vectors=2)
        are_few = is_at_most(queries, many.width // 4)
        for_few = planner.launch(one, prod(one.items), 2 * cycles, title, flops=flops)
        for_many = planner.launch(many, prod(many.items), cycles, title, flops=flops)
    elif (narrow := _team(step, hardware, 1)) and (wide := _team(step, hardware, 8)):
        are_few = is_at_most(queries, _FEW_ON_A_GPU)
        wide = replace(wide, vectors=(queries_together or wide.width) // lanes)
        for_few, for_many = (
            Launch(team, prod(team.groups), team.vectors * team.parts, cycles, title, flops)
            for team in (narrow, wide)
        )
    else:  # the device has too little local memory
        one = OneQueryKernel(step, lanes, 1)
        return [planner.launch(one, prod(one.items), 2 * cycles, title, flops=flops)]
    return [for_few.only_if(are_few), for_many.only_if(1 - are_few)]
