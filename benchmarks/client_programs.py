"""Programs that use packages written for ONNX Runtime. They know nothing of webnn.

Each takes the folder of models, and gives a function and the inputs to call it on. clients.py runs
this file under each engine, and sends it a line for each round.
"""

import json
import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np

SENTENCES = [
    "The ferry leaves at half past nine.",
    "Nobody had told the new keeper that the lamp needed winding every four hours.",
    "Is it raining?",
    "Seven of the twelve bridges were closed, so the lorries went round by the old mill road.",
    "Please keep your receipt.",
    "A kettle, two cups and a tin of biscuits stood on the shelf above the stove.",
]


def rapidocr(models):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    def page(width, height, size):
        image = Image.new("RGB", (width, height), "white")
        for row, top in enumerate(range(size, height - 2 * size, 3 * size)):
            text = SENTENCES[(row + size) % len(SENTENCES)][: 2 * width // size - 8]
            ImageDraw.Draw(image).text((size, top), text, "black", ImageFont.load_default(size))
        return np.array(image)

    engine = RapidOCR()

    def read(image):
        boxes, texts, scores = zip(*engine(image)[0])
        return {"exact": texts, "pixels": np.array(boxes), "scores": np.array(scores, float)}

    return read, [page(640, 480, 24), page(900, 300, 30), page(500, 640, 36)]


def magika(models):
    from magika import Magika

    engine, library = Magika(), Path(json.__file__).parents[1]
    files = [path.read_bytes() for path in sorted(library.glob("*.py"))[:24]]
    for count in range(1, 9):
        lines = SENTENCES * count
        files += [
            json.dumps(dict(enumerate(lines)), indent=2).encode(),
            "\n".join(f"{i},{len(x)},{x.split()[0]}" for i, x in enumerate(lines)).encode(),
            f"<html><body><p>{'</p><p>'.join(lines)}</p></body></html>".encode(),
        ]

    def identify(contents):
        result = engine.identify_bytes(contents)
        return {"exact": str(result.output.label), "scores": np.array(result.score)}

    return identify, files


def piper(models):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(next((models / "piper-voices").rglob("*ljspeech-medium.onnx")))
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # which makes it deterministic

    def speak(text):
        chunks = voice.synthesize(text, config)
        return {"waveform": np.concatenate([chunk.audio_float_array for chunk in chunks])}

    return speak, SENTENCES


def _vowels(rate, seconds, pitch):
    """Syllables of a buzzing voice between pauses, over a little noise."""
    t = np.arange(rate * seconds) / rate
    phase = 2 * np.pi * np.cumsum(pitch * (1 + 0.15 * np.sin(5 * t))) / rate
    formants = 550 + 200 * np.sin(17 * t), 1500 + 500 * np.sin(11 * t), 2500
    voice = sum(
        np.sin(k * phase) / k * sum(1 / (1 + ((k * pitch - f) / 90) ** 2) for f in formants)
        for k in range(1, 24)
    )
    loudness = np.abs(np.sin(12 * t)) * (np.sin(2 * t) > -0.3)
    noise = np.random.default_rng(pitch).normal(0, 0.002, t.size)
    return (0.5 * voice * loudness + noise).astype(np.float32)


def silero(models):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)

    def detect(clip):
        audio, rate = clip
        spans = get_speech_timestamps(audio, model, sampling_rate=rate)
        return {"exact": spans, "scores": model.audio_forward(audio, rate).numpy()}

    clips = (16000, 10, 120), (16000, 25, 190), (8000, 15, 140)
    return detect, [(torch.from_numpy(_vowels(*clip)), clip[0]) for clip in clips]


def kokoro(models):
    from kokoro_onnx import Kokoro

    folder = models / "Kokoro-82M-v1.0-ONNX"
    style = np.random.default_rng(0).normal(0, 0.1, (1, 1, 256)).astype(np.float32)
    np.savez(folder / "synthetic.npz", voice=style.repeat(510, 0))
    engine = Kokoro(str(folder / "onnx" / "model.onnx"), str(folder / "synthetic.npz"))

    def speak(text):
        # The phases are ill-conditioned, so two correct engines give different waveforms.
        return {"sound": engine.create(text, "voice", trim=False)[0]}

    return speak, SENTENCES[::2]


def fastembed(models):
    from fastembed import TextEmbedding

    folder = models / "all-MiniLM-L6-v2"
    if not (folder / "model.onnx").exists():
        os.link(folder / "onnx" / "model.onnx", folder / "model.onnx")
    engine = TextEmbedding(
        "sentence-transformers/all-MiniLM-L6-v2", str(models), specific_model_path=str(folder)
    )
    passages = [" ".join((SENTENCES * 3)[i % 6 :][: 1 + i % 7]) for i in range(32)]
    batches = [[each] for each in SENTENCES] + [SENTENCES, passages[:12], passages]
    return lambda texts: {"scores": np.array(list(engine.embed(texts)))}, batches


def _use_threads(count):
    """Few clients have an option for it, and the engines count a machine's cores differently."""
    import onnxruntime

    start = onnxruntime.InferenceSession.__init__

    def with_threads(self, model, sess_options=None, *arguments, **options):
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.intra_op_num_threads = sess_options.intra_op_num_threads or count
        start(self, model, sess_options, *arguments, **options)

    onnxruntime.InferenceSession.__init__ = with_threads


def serve(name, models, threads):
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # for what clients print

    def reply(value):
        pickle.dump(value, replies)
        replies.flush()

    _use_threads(int(threads))
    run, inputs = globals()[name](Path(models))
    reply(run(inputs[0]))
    for _ in sys.stdin:
        start = time.perf_counter()
        results = [run(each) for each in inputs]
        reply((time.perf_counter() - start, results))


if __name__ == "__main__":
    serve(*sys.argv[1:])
