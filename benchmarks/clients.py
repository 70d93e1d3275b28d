"""Runs real clients of ONNX Runtime, unchanged, on it and on the stand-in. See docs/stand-in.md.

It fails if their results differ. Each ratio is the stand-in's time over ONNX Runtime's.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import client_setup
import numpy as np

from webnn._system.machine import usable_cores

HERE = Path(__file__).parent
_SETTLING_SECONDS = 0.2  # for the other engine's threads to stop spinning
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_TOKENIZER = "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"


class Client(NamedTuple):
    requirement: str
    repository: str = ""
    files: tuple[str, ...] = ()


CLIENTS = {
    "rapidocr": Client("rapidocr-onnxruntime==1.4.4"),
    "magika": Client("magika==1.0.3"),
    "piper": Client("piper-tts==1.8.0", "rhasspy/piper-voices", (_VOICE, f"{_VOICE}.json")),
    "silero": Client("silero-vad==6.3"),
    "kokoro": Client(
        "kokoro-onnx==0.6.1", "onnx-community/Kokoro-82M-v1.0-ONNX", ("onnx/model.onnx",)
    ),
    "fastembed": Client(
        "fastembed==0.10.0", "Xenova/all-MiniLM-L6-v2", ("onnx/model.onnx", *_TOKENIZER)
    ),
}


def _largest_difference(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(a - b).max())


def _decibels(sound: np.ndarray) -> np.ndarray:
    """A spectrogram of 32 bands."""
    frames = np.lib.stride_tricks.sliding_window_view(sound, 1024)[::256]
    power = np.abs(np.fft.rfft(frames * np.hanning(1024))[:, :512]) ** 2
    return 10 * np.log10(power.reshape(-1, 32, 16).mean(axis=2) + 1e-6)


def _spectral_distance(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(_decibels(a) - _decibels(b)).mean())


# For each kind of result but "exact", its distance from ONNX Runtime's and the most allowed.
DISTANCES = {
    "scores": (_largest_difference, 1e-3),
    "pixels": (_largest_difference, 1),
    "waveform": (_largest_difference, 1e-2),
    "sound": (_spectral_distance, 2.5),  # ONNX Runtime's optimizer alone moves it by 1.3
}


def differences(ours: list[dict], theirs: list[dict]) -> Iterator[str]:
    for index, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        for kind, b in expected.items():
            a = actual[kind]
            if kind == "exact":
                if a != b:
                    yield f"input {index}: {a} in place of {b}"
            elif a.shape != b.shape:
                yield f"input {index}: {kind} of shape {a.shape} in place of {b.shape}"
            elif not (distance := DISTANCES[kind][0](a, b)) <= DISTANCES[kind][1]:
                yield f"input {index}: {kind} off by {distance:.3g}"


class Worker:
    """A process that runs one client, and has given its first result."""

    def __init__(self, process: subprocess.Popen) -> None:
        self._process, start = process, time.perf_counter()
        pickle.load(process.stdout)
        self.first_seconds = time.perf_counter() - start

    def ask(self) -> tuple[float, list[dict]]:
        """The seconds that all the inputs took, and their results."""
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


@contextmanager
def started(name: str, arguments: argparse.Namespace, cache: str | None) -> Iterator[Worker]:
    """On the stand-in with that folder for compiled code, or without one on ONNX Runtime."""
    work = arguments.work
    folders = [work / "clients"] if cache else [work / "clients", work / "onnxruntime"]
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "WEBNN_CACHE_DIR": cache or "",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    switch = ["-m", "webnn_onnx.compat"] if cache else []
    program = [HERE / "client_programs.py", name, work / "models", str(arguments.threads)]
    command, pipe = [arguments.python, *switch, *program], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables) as process:
        yield Worker(process)


class Measured(NamedTuple):
    """Pairs have the stand-in's figure first."""

    faults: list[str]
    seconds: tuple[float, float]
    first_seconds: tuple[float, float, float]  # with an empty cache, a warm one, and ONNX Runtime's


def check(name: str, arguments: argparse.Namespace, cache: str) -> list[str]:
    with started(name, arguments, None) as theirs, started(name, arguments, cache) as ours:
        return list(differences(ours.ask()[1], theirs.ask()[1]))


def measure(name: str, arguments: argparse.Namespace, cache: str) -> Measured:
    with started(name, arguments, None):
        pass  # so that every timed start finds the files in memory, and Python's code compiled
    with started(name, arguments, cache) as cold:
        pass
    with started(name, arguments, cache) as ours, started(name, arguments, None) as theirs:
        faults = list(differences(ours.ask()[1], theirs.ask()[1]))
        times: dict[Worker, list[float]] = {ours: [], theirs: []}
        deadline = time.perf_counter() + arguments.seconds
        while len(times[ours]) < arguments.rounds or time.perf_counter() < deadline:
            for worker in (theirs, ours) if len(times[ours]) % 2 else (ours, theirs):
                time.sleep(_SETTLING_SECONDS)
                times[worker].append(worker.ask()[0])
    return Measured(
        faults,
        (statistics.median(times[ours]), statistics.median(times[theirs])),
        (cold.first_seconds, ours.first_seconds, theirs.first_seconds),
    )


def report(results: dict[str, Measured]) -> None:
    print(
        "| Client | Stand-in, ms | ONNX Runtime, ms | Ratio | First result, empty cache, s "
        "| Warm cache, s | ONNX Runtime, s |\n|" + " --- |" * 7
    )
    for name, (_, (ours, theirs), first) in results.items():
        cells = [f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{ours / theirs:.2f}"]
        print(f"| {' | '.join([name, *cells, *(f'{each:.1f}' for each in first)])} |")
    mean = statistics.geometric_mean(each.seconds[0] / each.seconds[1] for each in results.values())
    print(f"\nThe geometric mean of the ratios is {mean:.2f}.")


def prepare(names: list[str], work: Path) -> Path:
    work.mkdir(parents=True, exist_ok=True)
    client_setup.install([CLIENTS[name].requirement for name in names], work / "clients")
    for name in names:
        if CLIENTS[name].repository:
            client_setup.download(CLIENTS[name].repository, CLIENTS[name].files, work / "models")
    python = client_setup.link_environment(work)
    absent = "import importlib.util as u; assert u.find_spec('onnxruntime') is None"
    subprocess.run([python, "-c", absent], env={"PYTHONPATH": str(work / "clients")}, check=True)
    return python


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", nargs="*", help=f"any of {', '.join(CLIENTS)}; by default all")
    parser.add_argument("--work", type=Path, default=HERE / ".work" / "clients")
    parser.add_argument("--check", action="store_true", help="compare results, and time nothing")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=3, help="at least so many for each client")
    parser.add_argument("--seconds", type=float, default=8, help="of rounds for each client")
    arguments = parser.parse_args()
    names, arguments.work = arguments.clients or list(CLIENTS), arguments.work.resolve()
    if unknown := set(names) - set(CLIENTS):
        parser.error(f"there is no client {unknown.pop()!r}")
    arguments.python = prepare(names, arguments.work)

    results, has_failed = {}, False
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            try:
                if arguments.check:
                    faults = check(name, arguments, cache)
                else:
                    results[name] = measure(name, arguments, cache)
                    faults = results[name].faults
            except EOFError:
                faults = ["its process failed"]
        print(f"{name}: {'; '.join(faults) or 'the results agree'}", flush=True)
        has_failed |= bool(faults)
    if results:
        report(results)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
