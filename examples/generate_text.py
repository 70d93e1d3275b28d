"""Answer a question with SmolLM2-135M-Instruct. The network is in llama.py.

pip install . ./webnn_cpu huggingface_hub "tokenizers<1"
python examples/generate_text.py "Why is the sky blue?"
"""

import argparse
import dataclasses
import json
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import ml_dtypes  # noqa: F401  (it teaches NumPy the bfloat16 of the weights)
import safetensors.numpy
from huggingface_hub import snapshot_download
from llama import Config, Llama
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import webnn

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"  # as it was tuned
START, END = "<|im_start|>", "<|im_end|>"


def download() -> Path:
    """The folder with the model's files. Only the first use needs a network."""
    with suppress(OSError):
        folder = Path(snapshot_download(REPOSITORY, allow_patterns=FILES, local_files_only=True))
        if all((folder / name).exists() for name in FILES):
            return folder
    return Path(snapshot_download(REPOSITORY, allow_patterns=FILES))


def load_tokenizer(folder: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # a marker that the user types stays text
    return tokenizer


def load_model(context: webnn.Context, folder: Path, length: int) -> Llama:
    entries = json.loads((folder / "config.json").read_bytes())
    config = Config(*(entries[field.name] for field in dataclasses.fields(Config)))
    return Llama(context, config, safetensors.numpy.load_file(folder / "model.safetensors"), length)


def chat_prompt(tokenizer: Tokenizer, question: str) -> list[int]:
    start, end = map(tokenizer.token_to_id, (START, END))
    system, user, gap, assistant = (
        tokenizer.encode(text).ids
        for text in (f"system\n{SYSTEM}", f"user\n{question}", "\n", "assistant\n")
    )
    return [start, *system, end, *gap, start, *user, end, *gap, start, *assistant]


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question with a small language model.")
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=200, help="the longest answer (default: 200)")
    parser.add_argument("--device", help="an id from `webnn devices`")
    parser.add_argument("--folder", type=Path, help=f"one with {', '.join(FILES)}; no download")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    if options.folder and (missing := [n for n in FILES if not (options.folder / n).is_file()]):
        parser.error(f"{options.folder} lacks {', '.join(missing)}")

    context = webnn.create_context(device=options.device)
    folder = options.folder or download()
    tokenizer = load_tokenizer(folder)
    prompt = chat_prompt(tokenizer, options.question)
    model = load_model(context, folder, len(prompt) + options.tokens)
    text, end = DecodeStream(skip_special_tokens=True), tokenizer.token_to_id(END)
    for token in takewhile(lambda token: token != end, model.generate(prompt)):
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except (webnn.Error, OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
