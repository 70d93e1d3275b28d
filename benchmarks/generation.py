"""A language model beside ONNX Runtime: the time for a prompt and for more tokens, and the memory.

`--model` is a folder from ONNX Runtime's model builder; docs/examples.md has the command. Every
engine is fed the tokens that ONNX Runtime chooses, and its own choices are compared with them.
"""

import argparse
import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from rounds import best_runs, wait_for_turn

TEXT = (
    "The keeper had lived alone on the rock for thirty years. Each evening he climbed the stairs, "
    "trimmed the wick and wrote the weather in his book. Ships passed far out, and none of their "
    "crews knew his name. Once a month a boat brought flour, oil and letters from his sister, who "
    "kept a shop in the town and thought him a fool. In the winter of the great storm the boat did "
    "not come. He counted his stores, mended the shutters and listened to the sea tear at the "
    "landing. On the ninth night, between two gusts, he heard a bell where no bell should be. He "
    "took the lantern, went down to the water, and saw a small girl in a broken skiff. "
)
PEER = "ONNX Runtime, one buffer"
LEAST_AGREEMENT = 0.9
TOKENS_IN_A_TURN = 32

Read = Callable[[list[int]], np.ndarray]  # adds tokens, and gives the scores of the next one
Start = Callable[[], Read]  # begins a new text


def stream(arguments: argparse.Namespace) -> Start:
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    from generate_text import Decoder

    import webnn

    context = webnn.create_context(device="cpu", threads=arguments.threads, fallback=False)
    decoder = Decoder(context, arguments.model / "model.onnx")

    def start() -> Read:
        decoder.reset()
        return decoder.read

    return start


class Session:
    """The two ways in which programs keep a cache with ONNX Runtime's interface."""

    def __init__(self, module: str, arguments: argparse.Namespace) -> None:
        self._ort = ort = importlib.import_module(module)
        options = ort.SessionOptions()
        options.intra_op_num_threads = arguments.threads
        self._session = ort.InferenceSession(arguments.model / "model.onnx", options)
        self._presents = [x.name for x in self._session.get_outputs() if x.name != "logits"]
        self._pasts = [name.replace("present", "past_key_values") for name in self._presents]
        self._names = {each.name for each in self._session.get_inputs()}
        config = json.loads((arguments.model / "genai_config.json").read_bytes())
        self._decoder = config["model"]["decoder"]
        self._capacity, self._length = arguments.prompt + arguments.tokens, 0

    def _cache(self, length: int) -> np.ndarray:
        heads, features = self._decoder["num_key_value_heads"], self._decoder["head_size"]
        return np.zeros((1, heads, length, features), np.float32)

    def _inputs(self, tokens: list[int]) -> dict[str, np.ndarray]:
        self._length += len(tokens)
        inputs = {"input_ids": np.array([tokens], np.int64)}
        inputs["attention_mask"] = np.ones((1, self._length), np.int64)
        if "position_ids" in self._names:
            inputs["position_ids"] = np.arange(self._length - len(tokens), self._length)[None]
        return inputs

    def fed_back(self) -> Read:
        past, self._length = {name: self._cache(0) for name in self._pasts}, 0

        def read(tokens: list[int]) -> np.ndarray:
            feed = self._inputs(tokens) | past
            logits, *presents = self._session.run(["logits", *self._presents], feed)
            past.update(zip(self._pasts, presents))
            return logits[0, -1]

        return read

    def one_buffer(self) -> Read:
        binding, self._length = self._session.io_binding(), 0
        binding.bind_output("logits")
        caches = [self._cache(self._capacity) for _ in self._pasts]
        values = list(map(self._ort.OrtValue.ortvalue_from_numpy, caches))
        for past, present, value in zip(self._pasts, self._presents, values):
            binding.bind_ortvalue_input(past, value)
            binding.bind_ortvalue_output(present, value)
        self._alive = caches, values

        def read(tokens: list[int]) -> np.ndarray:
            for name, array in (inputs := self._inputs(tokens)).items():
                binding.bind_cpu_input(name, array)
            binding.bind_output("logits")
            self._session.run_with_iobinding(binding)
            inputs.clear()  # a binding borrows its arrays, which had to live until here
            return binding.get_outputs()[0].numpy()[0, -1].copy()

        return read


ENGINES: dict[str, Callable[[argparse.Namespace], Start]] = {
    PEER: lambda arguments: Session("onnxruntime", arguments).one_buffer,
    "ONNX Runtime, fed back": lambda arguments: Session("onnxruntime", arguments).fed_back,
    "stream": stream,
    "stand-in, one buffer": lambda arguments: Session("webnn_onnx.compat", arguments).one_buffer,
    "stand-in, fed back": lambda arguments: Session("webnn_onnx.compat", arguments).fed_back,
}


def measure(arguments: argparse.Namespace, prompt: list[int], fed: list[int]) -> dict[str, Any]:
    """Without tokens to feed, the engine is fed its own."""
    start, runs = ENGINES[arguments.only](arguments), []
    for _ in range(1 + arguments.repeats):
        wait_for_turn()
        read, before = start(), time.perf_counter()
        chosen = [int(read(prompt).argmax())]
        reading, writing = time.perf_counter() - before, 0.0
        for step in range(arguments.tokens):
            if step % TOKENS_IN_A_TURN == 0:
                wait_for_turn()
            before = time.perf_counter()
            chosen.append(int(read([(fed or chosen)[step]]).argmax()))
            writing += time.perf_counter() - before
        runs.append((reading, writing))
    prompt_ms, ms = (1000 * statistics.median(times[1:]) for times in zip(*runs))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak >> (20 if sys.platform == "darwin" else 10)
    times = {"prompt": len(prompt), "prompt_ms": prompt_ms, "tokens": arguments.tokens, "ms": ms}
    return times | {"chosen": chosen, "megabytes": megabytes}


def compared(arguments: argparse.Namespace) -> int:
    """Its imports would count towards the memory of the engines' processes."""
    from tokenizers import Tokenizer

    from webnn._system.machine import usable_cores

    tokenizer = Tokenizer.from_file(str(arguments.model / "tokenizer.json"))
    prompt = tokenizer.encode(TEXT * arguments.prompt).ids[: arguments.prompt]
    threads, fed = arguments.threads or usable_cores(), list[int]()

    def command(engine: str) -> list[object]:
        tokens = json.dumps([prompt, fed])
        return [sys.executable, *sys.argv, "--only", engine, "--fed", tokens, "--threads", threads]

    fed += best_runs([PEER], 1, lambda engine: [*command(engine), "--repeats", 1])[PEER]["chosen"]
    engines = list(dict.fromkeys([PEER, *arguments.engines]))
    results = best_runs(engines, arguments.rounds, command)
    peers = [run for engine, run in results.items() if engine.startswith("ONNX Runtime")]
    best = {key: min(run[key] for run in peers) for key in ("prompt_ms", "ms")}
    print(
        f"| On {threads} threads | Prompt of {arguments.prompt}, ms | Ratio "
        f"| {arguments.tokens} more tokens, ms | Ratio | Same choice | Peak, MB |\n{'| --- ' * 7}|"
    )
    agreements = []
    for engine, run in results.items():
        agreements.append(np.mean(np.equal(run["chosen"], fed)))
        times = " | ".join(f"{run[key]:.0f} | {run[key] / best[key]:.2f}" for key in best)
        print(f"| {engine} | {times} | {agreements[-1]:.0%} | {run['megabytes']} |")
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    return int(min(agreements) < LEAST_AGREEMENT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, metavar="DIR")
    parser.add_argument("--prompt", type=int, default=128, help="its length in tokens")
    parser.add_argument("--tokens", type=int, default=128, help="the length of the answer")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=2, help="processes for each engine")
    parser.add_argument("--repeats", type=int, default=3, help="timed texts in each process")
    parser.add_argument("--threads", type=int, help="default: all usable cores")
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("--fed", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.only:
        return compared(arguments)
    print(json.dumps(measure(arguments, *arguments.fed)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
