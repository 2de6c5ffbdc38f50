"""torch.compile with glowpy and with Inductor, on one thread. The weights are seeded."""

import sys
import time
import warnings
from statistics import median

import torch
import transformers as hf

MODELS = {
    "resnet50": (hf.ResNetModel, hf.ResNetConfig, lambda n: torch.randn(n, 3, 224, 224)),
    "vit": (hf.ViTModel, hf.ViTConfig, lambda n: torch.randn(n, 3, 224, 224)),
    "distilbert": (
        hf.DistilBertModel,
        hf.DistilBertConfig,
        lambda n: torch.randint(999, (n, 135 - 7 * n)),
    ),
}


def seconds(model, x):
    start = time.perf_counter()
    model(x)
    return time.perf_counter() - start


def error(model, eager, x):
    found, wanted = model(x).last_hidden_state, eager(x).last_hidden_state
    return float((found - wanted).abs().max() / wanted.abs().max())


torch.set_num_threads(1)
warnings.filterwarnings("error", "glowpy")
for name in sys.argv[1:] or MODELS:
    torch.manual_seed(0)
    torch.compiler.reset()
    network, config, example = MODELS[name]
    eager, twin, x = network(config()).eval(), network(config()).eval(), example(1)
    ours, theirs = (
        torch.compile(eager, backend="glowpy"),
        torch.compile(twin, options={"freezing": True}),
    )
    with torch.no_grad():
        first = seconds(ours, x), seconds(theirs, x)
        turns = [(seconds(ours, x), seconds(theirs, x)) for _ in range(11)]
        worst = max(error(ours, eager, example(n)) for n in (1, 2, 3))
    own, other = (1e3 * median(times) for times in zip(*turns, strict=True))
    print(
        f"{name}: {own:.1f} ms against {other:.1f}: {median(b / a for a, b in turns):.2f}; "
        f"first calls {first[0]:.0f} s and {first[1]:.0f} s; error {worst:.1e} over three sizes",
        flush=True,
    )
