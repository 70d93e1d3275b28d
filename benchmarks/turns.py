"""An engine in a process of its own, which runs only during its turn.

A shared machine's speed drifts within seconds, so engines are compared call by call. Between its
turns a process is suspended, since its idle threads would otherwise spin on the others' cores.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import engines
import numpy as np
import psutil

import webnn

PEERS = ("ONNX Runtime", "OpenVINO")
Run = Callable[[dict], np.ndarray]


class EngineError(Exception):
    """An engine's process ended, or its result was wrong."""


class Worker:
    """Loads a model, and runs it on `first`. `startup` is the seconds that both took.

    Our engines keep their compiled code in `cache`. With `fixed` they compile for one shape.
    """

    def __init__(
        self, engine: str, file: Path, threads: int, cache: str, first: dict, *, fixed: bool = False
    ) -> None:
        self.engine = engine
        caches = {"WEBNN_CACHE_DIR": cache, "POCL_CACHE_DIR": cache}
        self._process = psutil.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | caches | {"PYTHONDONTWRITEBYTECODE": ""},  # as after an install
        )
        self.startup: float = self._ask((engine, file, threads, first, fixed))

    def _ask(self, request: object) -> Any:
        try:
            self._process.resume()
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
            self._process.suspend()
        except (EOFError, BrokenPipeError, psutil.NoSuchProcess):
            raise EngineError(f"{self.engine} ended with status {self._process.wait()}") from None
        return answer

    def run(self, inputs: dict, calls: int = 1) -> tuple[float, np.ndarray]:
        """The seconds that the last of the calls took, and its first output."""
        return self._ask((inputs, calls))

    def resident_bytes(self) -> int:
        return self._process.memory_info().rss

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is None:
            self._process.kill()
        self._process.wait()


def _loader(engine: str, file: Path, threads: int, shapes: dict | None) -> Callable[[], Run]:
    """Imports the engine, which is not timed, and gives the function that loads the model."""
    if engine == "ONNX Runtime":
        import onnxruntime  # noqa: F401

        def load() -> Run:
            session = engines.onnxruntime_session(file, threads, shapes_repeat=False)
            return lambda inputs: session.run(None, inputs)[0]

    elif engine == "OpenVINO":
        import openvino  # noqa: F401

        def load() -> Run:
            request = engines.openvino_request(file, threads)
            return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    else:
        device = engine.removeprefix("webnn ")
        context = webnn.create_context(device=device, threads=threads, fallback=False)

        def load() -> Run:
            graph = context.compile(webnn.load(file, shapes=shapes))
            name = next(iter(graph.outputs))
            return lambda inputs: context.compute(graph, inputs)[name]

    return load


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what an engine prints must not get among the answers

    def answer(value: object) -> None:
        pickle.dump(value, answers)
        answers.flush()

    engine, file, threads, first, fixed = pickle.load(sys.stdin.buffer)
    shapes = {name: array.shape for name, array in first.items()} if fixed else None
    load = _loader(engine, file, threads, shapes)
    start = time.perf_counter()
    run = load()
    run(first)
    answer(time.perf_counter() - start)
    while sys.stdin.buffer.peek(1):
        inputs, calls = pickle.load(sys.stdin.buffer)
        for _ in range(calls):
            output = None  # so that the engine may use its memory again
            start = time.perf_counter()
            output = run(inputs)
            seconds = time.perf_counter() - start
        answer((seconds, output))


if __name__ == "__main__":
    _serve()
