"""Whisper under torch.compile(backend="webnn"), beside eager PyTorch, once both are warm.

The sound is noise, and the number of tokens is forced. Needs webnn-torch and transformers.
"""

import argparse
import sys

from rounds import best_of_rounds, median_ms

ENGINES = ["eager", "webnn"]


def measure(engine: str, arguments: argparse.Namespace) -> dict:
    import torch
    from transformers import WhisperForConditionalGeneration, logging

    logging.set_verbosity_error()
    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    spectrogram = torch.randn(1, 80, 3000) / 2
    if engine == "webnn":
        options = {"device": "cpu", "threads": arguments.threads}
        for part in model.model.encoder, model:
            part.forward = torch.compile(part.forward, backend="webnn", options=options)

    def transcribe(count: int = arguments.tokens) -> list[int]:
        limits = {"min_new_tokens": count, "max_new_tokens": count}
        return model.generate(spectrogram, language="en", **limits)[0].tolist()

    with torch.no_grad():
        transcribe(arguments.tokens // 4)
        with torch.compiler.set_stance("fail_on_recompile"):
            return {"tokens": transcribe(), "ms": median_ms(transcribe, arguments.seconds)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=32)
    results = best_of_rounds(parser, ENGINES, measure)
    eager, ours = (results[engine] for engine in ENGINES)
    print(f"eager: {eager['ms']:.0f} ms")
    print(f"webnn: {ours['ms']:.0f} ms ({ours['ms'] / eager['ms']:.2f})")
    print("The tokens are the same." if ours["tokens"] == eager["tokens"] else "The tokens differ.")
    return int(ours["tokens"] != eager["tokens"])


if __name__ == "__main__":
    sys.exit(main())
