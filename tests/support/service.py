"""A service of eight threads, under forks, Ctrl-C, failing steps and a full disk. Linux only.

python tests/support/service.py --seconds 600

It ends with status 1 on a wrong answer, on a deadlock, or with `--seconds` if its memory grows.
"""

import argparse
import faulthandler
import os
import queue
import signal
import statistics
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from service_jobs import FILE_LIMIT, Client, Shared, files_limited

from webnn_cpu._footprint import return_freed_memory

THREADS = 8
PATIENCE = 120  # seconds for a round, after which all stacks are shown and the process ends
MOST_GROWTH = 0.01  # of resident memory, from the run's third quarter to its last

# Each thread does these in a round, in a random order and on random devices.
JOBS = 3 * ["dense"] + 2 * ["convolution", "quantized", "host_step", "shared_stream", "session"]
JOBS += ["loop", "dispatch", "stream", "decoding_session", "failing_step"]
SLOW_JOBS = ["rebuild", "rebuild", "save", "fork"]  # one thread does each in a round
INTERRUPTED_JOBS = 4 * ["dense", "quantized", "loop", "dispatch", "session"]
INTERRUPTED_JOBS += 2 * ["stream", "rebuild"] + ["decoding_session"]


class MainClient(Client):
    """Each of its calls is sent a SIGINT, at a random moment of the time that it usually takes."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._is_in_call, self._delays = False, queue.SimpleQueue()
        self._seconds = defaultdict(float)
        signal.signal(signal.SIGINT, self._on_signal)
        threading.Thread(target=self._send_signals, daemon=True).start()

    def _send_signals(self):
        while True:
            time.sleep(self._delays.get())
            os.kill(os.getpid(), signal.SIGINT)

    def _on_signal(self, number, frame):
        """A signal that comes late would hit the checking of an answer."""
        if self._is_in_call:
            self._is_in_call = False
            raise KeyboardInterrupt

    def call(self, kind, function, *arguments):
        start = time.monotonic()
        if self._delays.empty():
            self._delays.put(self.random.uniform(0, self._seconds[kind]))
        try:
            self._is_in_call = True
            results = function(*arguments)
        except KeyboardInterrupt:
            self.counts["interrupts", kind] += 1
            self._seconds[kind] = 1.2 * max(self._seconds[kind], time.monotonic() - start)
            raise
        finally:
            self._is_in_call = False
        self._seconds[kind] = time.monotonic() - start
        self.counts["calls", kind] += 1
        return results


def work(client, jobs):
    for job in client.random.permutation(jobs):
        with suppress(KeyboardInterrupt):
            getattr(client, job)(client.pick(client.shared.devices))


def megabytes():
    """Without glibc's free pages and the pages of files, which come and go by tens of megabytes."""
    return_freed_memory()
    _, resident, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE") / 1e6


def serve(shared, seed, is_over):
    """Give all clients, and the time and the resident memory at the end of each round."""
    clients = [Client(shared, seed, word) for word in range(1, THREADS + 1)]
    main, random = MainClient(shared, seed, THREADS + 1), np.random.default_rng(seed)
    start, samples, unraisable = time.monotonic(), [], []

    def on_unraisable(report):
        if report.exc_type is KeyboardInterrupt:
            main.counts["interrupts", "dropped by Python in a destructor"] += 1
        else:
            unraisable.append(repr(report.exc_value))
            sys.__unraisablehook__(report)

    sys.unraisablehook = on_unraisable
    with ThreadPoolExecutor(THREADS) as threads, files_limited(FILE_LIMIT):
        while not is_over(len(samples), time.monotonic() - start):
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            extras = [[job] for job in SLOW_JOBS] + [[]] * (THREADS - len(SLOW_JOBS))
            jobs = [JOBS + extras[number] for number in random.permutation(THREADS)]
            done = threads.map(work, clients, jobs)
            work(main, INTERRUPTED_JOBS)
            list(done)
            assert not unraisable, unraisable
            samples.append((time.monotonic() - start, megabytes()))
            if len(samples) % 20 == 0:
                print(f"round {len(samples)}, {samples[-1][0]:.0f} s, {samples[-1][1]:.0f} MB")
                sys.stdout.flush()
    faulthandler.cancel_dump_traceback_later()
    return [*clients, main], samples


def report(clients, rounds):
    counts = sum((client.counts for client in clients), Counter())
    print(f"rounds: {rounds}")
    print(f"shapes: {len(set().union(*(client.shapes for client in clients)))}")
    for group in "calls", "failures", "interrupts", "forks":
        parts = {kind: count for (each, kind), count in sorted(counts.items()) if each == group}
        print(f"{group}: {sum(parts.values())} {parts}")


def is_flat(samples):
    def median(start, end):
        return statistics.median([size for at, size in samples if start < at <= end] or [np.nan])

    end = samples[-1][0]
    minutes = [round(median(start, start + 60)) for start in range(0, max(int(end) - 59, 1), 60)]
    before, after = median(end / 2, end * 3 / 4), median(end * 3 / 4, end)
    print(f"resident MB by minute: {minutes}")
    print(f"from the third quarter to the last: {after - before:+.1f} MB")
    return after <= before * (1 + MOST_GROWTH)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--seconds", type=float)
    length.add_argument("--rounds", type=int)
    parser.add_argument("--backends", default="cpu,onnxruntime,openvino,opencl")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    def is_over(rounds, seconds):
        return seconds > arguments.seconds if arguments.seconds else rounds == arguments.rounds

    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    warnings.simplefilter("ignore", ResourceWarning)  # Ctrl-C can come between `open` and `with`
    warnings.filterwarnings("ignore", "(onnxruntime|openvino).* has compiled this graph")
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # for a child that hangs
    sys.setswitchinterval(0.0005)  # so that threads meet at many more places
    with tempfile.TemporaryDirectory() as name:
        shared = Shared(arguments.backends.split(","), folder := Path(name))
        for device in shared.devices if arguments.seconds else ():
            Client(shared, arguments.seed, THREADS + 2).warm_up(device)
        clients, samples = serve(shared, arguments.seed, is_over)
        assert not list(folder.rglob("*.draft")), "a failed write has left its draft"
    report(clients, len(samples))
    if arguments.seconds and not is_flat(samples):
        sys.exit("memory is not flat")


if __name__ == "__main__":
    main()
