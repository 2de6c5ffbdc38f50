"""Two packages, unedited, each run with ONNX Runtime and with glowpy in its place."""

import json
import subprocess
import sys
import time
from importlib import import_module

import numpy as np


def timed(work):
    """Its result once all is compiled, and its best time."""
    work(), work()
    times = []
    for _ in range(5):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, min(times)


def ocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    pages, font = [], ImageFont.load_default(28)
    for size, lines in [((800, 500), 7), ((640, 300), 3)]:
        pages.append(page := Image.new("RGB", size, "white"))
        for n in range(lines):
            text = " ".join(["Invoice", f"{n * 1371}", "paid", "in", "full", "today"][: n % 4 + 3])
            ImageDraw.Draw(page).text((30, 30 + 60 * n), text, "black", font)
    engine = RapidOCR()
    return timed(lambda: [[box, text] for page in pages for box, text, _ in engine(page)[0]])


def vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    # Bursts of a buzz with two formants, which pass for a voice.
    t = np.arange(160_000) / 16_000
    phase = 2 * np.pi * np.cumsum(120 + 30 * np.sin(5 * t)) / 16_000
    formants = 500 + 300 * np.sin(17 * t), 1500 + 600 * np.cos(13 * t)
    voice = sum(
        np.sin(k * phase) / (1 + ((120 * k - f) / 90) ** 2) for k in range(1, 25) for f in formants
    )
    audio, model = torch.tensor(0.1 * voice * (t % 2.5 < 1.5)).float(), load_silero_vad(onnx=True)
    return timed(lambda: get_speech_timestamps(audio, model))


if __name__ == "__main__" and len(sys.argv) > 1:
    sys.modules["onnxruntime"] = import_module(sys.argv[2])
    print(json.dumps({"ocr": ocr, "vad": vad}[sys.argv[1]]()))
elif __name__ == "__main__":
    for task in "ocr", "vad":
        (ours, own), (theirs, other) = (
            json.loads(subprocess.check_output([sys.executable, __file__, task, package]))
            for package in ("glowpy.onnxruntime", "onnxruntime")
        )
        verdict = f"{len(ours)} results, {'the same' if ours == theirs else 'DIFFERENT'}"
        print(f"{task}: {verdict}; {own * 1e3:.0f} ms against {other * 1e3:.0f}: {other / own:.2f}")
