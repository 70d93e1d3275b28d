"""A Llama-style language model written with the builder, with its KV cache in device tensors.

A graph cannot write to its own input, so adding one token to a single cache would copy all of it.
The cache therefore has two parts. The *settled* part holds whole blocks of tokens, and a step only
reads it. The *recent* part is the one block that is being filled, and a step writes it anew. A
third graph moves each full block from the one to the other.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import webnn
from webnn import Operand

BLOCK = 32  # tokens; the prompt is read a block at a time too
Tensors = dict[str, webnn.Tensor]


@dataclass(frozen=True)
class Config:
    """The entries of config.json that shape the network."""

    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    max_position_embeddings: int
    rms_norm_eps: float
    rope_theta: float

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads


def _cache(b: webnn.GraphBuilder, config: Config, capacity: int) -> dict[str, Operand]:
    """The cache as inputs. Keys are stored transposed, which is how attention reads them."""
    layers, heads, size = config.num_hidden_layers, config.num_key_value_heads, config.head_size
    shapes = {"keys": (layers, heads, size, BLOCK), "values": (layers, heads, BLOCK, size)}
    for layer in range(layers):
        shapes[f"keys {layer}"] = heads, size, capacity
        shapes[f"values {layer}"] = heads, capacity, size
    return {name: b.input(name, shape) for name, shape in shapes.items()}


def _of_layer(b: webnn.GraphBuilder, recent: Operand, layer: int) -> Operand:
    return b.reshape(b.slice(recent, [layer, 0, 0, 0], [1, *recent.shape[1:]]), recent.shape[1:])


class _Step:
    """The graph that reads one token or one block, of which the last token is at `position`."""

    def __init__(self, config: Config, weights: Tensors, capacity: int, count: int) -> None:
        self.b = b = webnn.GraphBuilder()
        self.config, self.count = config, count
        self.weights = {name: b.constant(tensor) for name, tensor in weights.items()}
        self.cache = _cache(b, config, capacity)
        self.recent: dict[str, list[Operand]] = {"keys": [], "values": []}
        self.tokens = b.input("tokens", [count], "int32")
        position = b.input("position", [1], "int32")

        start = position / BLOCK * BLOCK
        block = start + b.constant(range(BLOCK))
        self.slot, self.is_newest = position - start, b.equal(block, position)
        positions = b.reshape(position if count == 1 else block, [count, 1])
        settled = b.expand(b.lesser(b.constant(range(capacity)), start), [count, capacity])
        visible = b.concat([settled, b.lesser_or_equal(block, positions)], 1)
        self.mask = b.where(visible, b.constant(0.0), b.constant(-np.inf))

        exponents = np.arange(0, config.head_size, 2, np.float32) / config.head_size
        angles = b.cast(positions, "float32") * b.constant(1 / config.rope_theta**exponents)
        angles = b.reshape(angles, [count, 1, len(exponents)])
        self.cos, self.sin = b.cos(angles), b.sin(angles) * b.constant([[-1.0], [1.0]])

    def model(self) -> webnn.Model:
        b = self.b
        x = b.gather(self.weights["embed_tokens"], self.tokens)
        for layer in range(self.config.num_hidden_layers):
            name = f"layers.{layer}"
            x = x + self.attention(self.norm(x, f"{name}.input_layernorm"), layer)
            x = x + self.mlp(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")
        last = x if self.count == 1 else b.gather(x, self.slot)
        head = "lm_head" if "lm_head" in self.weights else "embed_tokens"
        scores = self.linear(self.norm(last, "norm"), head)
        outputs = {
            name: b.concat([b.reshape(each, [1, *each.shape]) for each in layers], 0)
            for name, layers in self.recent.items()
        }
        return b.model(outputs | {"token": b.arg_max(scores, 1)}, keep_inputs=True)

    def linear(self, x: Operand, name: str) -> Operand:
        return self.b.gemm(x, self.weights[name], b_transpose=True, label=name)

    def norm(self, x: Operand, name: str) -> Operand:
        squares = self.b.reduce_sum_square(x, axes=[1], keep_dimensions=True, label=name)
        scale = 1 / self.b.sqrt(squares / x.shape[1] + self.config.rms_norm_eps)
        return x * scale * self.weights[name]

    def mlp(self, x: Operand, name: str) -> Operand:
        gate, up = self.linear(x, f"{name}.gate_proj"), self.linear(x, f"{name}.up_proj")
        return self.linear(gate * self.b.sigmoid(gate) * up, f"{name}.down_proj")

    def heads(self, x: Operand, name: str) -> Operand:
        """A projection as [heads, tokens, head size]."""
        y, size = self.linear(x, name), self.config.head_size
        y = self.b.reshape(y, [self.count, y.shape[1] // size, size])
        return self.b.transpose(y, permutation=[1, 0, 2])

    def rotated(self, x: Operand) -> Operand:
        halves = self.b.reshape(x, [*x.shape[:2], 2, x.shape[2] // 2])
        turned = halves * self.cos + self.b.reverse(halves, axes=[2]) * self.sin
        return self.b.reshape(turned, x.shape)

    def remember(self, name: str, layer: int, new: Operand, along: Sequence[int]) -> Operand:
        """The layer's recent block, with what is new in it."""
        if self.count == 1:
            known = _of_layer(self.b, self.cache[name], layer)
            new = self.b.where(self.b.reshape(self.is_newest, along), new, known)
        self.recent[name].append(new)
        return new

    def attention(self, x: Operand, layer: int) -> Operand:
        b, name, size = self.b, f"layers.{layer}.self_attn", self.config.head_size
        q, k, v = (self.heads(x, f"{name}.{letter}_proj") for letter in "qkv")
        k = b.transpose(self.rotated(k), permutation=[0, 2, 1])
        keys = self.cache[f"keys {layer}"], self.remember("keys", layer, k, [BLOCK])
        values = self.cache[f"values {layer}"], self.remember("values", layer, v, [BLOCK, 1])

        # The heads that share keys become rows of one product, so the cache is read once.
        heads, groups = q.shape[0], k.shape[0]
        q = b.reshape(self.rotated(q), [groups, heads // groups * self.count, size])
        scores = b.concat([b.matmul(q, part, label=name) * size**-0.5 for part in keys], 2)
        masked = b.reshape(scores, [heads, *self.mask.shape]) + self.mask
        shares = b.reshape(b.softmax(masked, 2, label=name), scores.shape)
        parts = b.split(shares, [part.shape[1] for part in values], axis=2)
        old, new = (b.matmul(*pair, label=name) for pair in zip(parts, values))
        y = b.transpose(b.reshape(old + new, [heads, self.count, size]), permutation=[1, 0, 2])
        return self.linear(b.reshape(y, [self.count, heads * size]), f"{name}.o_proj")


def _settling(config: Config, capacity: int) -> webnn.Model:
    """The graph that copies the recent block into the settled cache, at the block of `position`."""
    b, blocks, outputs = webnn.GraphBuilder(), capacity // BLOCK, {}
    cache = _cache(b, config, capacity)
    chosen = b.equal(b.constant(range(blocks)), b.input("position", [1], "int32") / BLOCK)
    for layer in range(config.num_hidden_layers):
        for kind, axis in ("keys", 2), ("values", 1):
            old, new = cache[f"{kind} {layer}"], _of_layer(b, cache[kind], layer)
            before, after = new.shape[:axis], new.shape[axis:]
            merged = b.where(
                b.reshape(chosen, [blocks, *[1] * len(after)]),
                b.reshape(new, [*before, 1, *after]),
                b.reshape(old, [*before, blocks, *after]),
            )
            outputs[f"{kind} {layer}"] = b.reshape(merged, old.shape)
    return b.model(outputs)


class Llama:
    """Greedy decoding, for a prompt and an answer of at most `length` tokens together."""

    def __init__(
        self,
        context: webnn.Context,
        config: Config,
        weights: Mapping[str, np.ndarray],
        length: int,
    ) -> None:
        if length > config.max_position_embeddings:
            limit = config.max_position_embeddings
            raise ValueError(f"the model takes {limit} tokens in all, and this needs {length}")
        self._context, self._length = context, length
        capacity = max((length - 1) // BLOCK, 1) * BLOCK  # the last block never settles
        shared = {
            name.removeprefix("model.").removesuffix(".weight"): context.create_constant_tensor(
                np.asarray(array, np.float32)
            )
            for name, array in weights.items()
        }
        self.steps = {
            count: context.compile(_Step(config, shared, capacity, count).model())
            for count in (1, BLOCK)
        }
        self._settling = context.compile(_settling(config, capacity))
        self._tokens = {n: context.create_tensor([n], "int32", writable=True) for n in self.steps}
        self._position = context.create_tensor([1], "int32", writable=True)
        self._token = context.create_tensor([1], "int32", readable=True)
        # Each tensor of the cache has a spare: a graph writes that, and then the two trade places.
        shapes = {n: each.shape for n, each in self._settling.inputs.items() if n != "position"}
        self._cache, self._spare = (
            {name: context.create_tensor(shape) for name, shape in shapes.items()} for _ in range(2)
        )

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The tokens that follow, until the length is reached. One text at a time."""
        if not 0 < len(prompt) < self._length:
            raise ValueError(
                f"the prompt has {len(prompt)} tokens; expected 1 to {self._length - 1}"
            )
        for start in range(0, len(prompt), BLOCK):
            block = list(prompt[start : start + BLOCK])
            self._read(block + [0] * (BLOCK - len(block)), start, len(block))
        for position in range(len(prompt), self._length):
            (token,) = self._context.read_tensor(self._token).tolist()
            yield token
            if position + 1 < self._length:
                self._read([token], position, 1)

    def _read(self, tokens: list[int], start: int, count: int) -> None:
        if start and start % BLOCK == 0:  # the position is still that of the step before
            self._dispatch(self._settling, {}, {})
        self._context.write_tensor(self._position, [start + count - 1])
        self._context.write_tensor(self._tokens[len(tokens)], tokens)
        inputs = {"tokens": self._tokens[len(tokens)]}
        self._dispatch(self.steps[len(tokens)], inputs, {"token": self._token})

    def _dispatch(self, graph: webnn.Graph, inputs: Tensors, outputs: Tensors) -> None:
        written = {name: self._spare[name] for name in graph.outputs if name in self._spare}
        inputs = inputs | self._cache | {"position": self._position}
        self._context.dispatch(graph, inputs, outputs | written)
        for name, tensor in written.items():
            self._cache[name], self._spare[name] = tensor, self._cache[name]
