"""Export seeded networks that hold their own pre- and post-processing."""

from itertools import pairwise
from typing import Any

import click
import numpy as np
import torch
from seeding import seed_batch_norms
from torch import Tensor, nn
from torch.nn import functional

_CLASSES = 80
_CANDIDATES = 200
_SCORE_THRESHOLD = 0.25


def _planes(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).float() / 255


def _layer(given: int, made: int, size: int = 3, stride: int = 1, act: Any = nn.SiLU) -> nn.Module:
    convolution = nn.Conv2d(given, made, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(made), act())


class _SplitBlock(nn.Module):
    """Half of the channels pass through residual steps, and all that was made is mixed."""

    def __init__(self, given: int, made: int, steps: int = 1) -> None:
        super().__init__()
        half = made // 2
        self.split, self.mix = _layer(given, made, 1), _layer((2 + steps) * half, made, 1)
        self.steps = nn.ModuleList(
            nn.Sequential(_layer(half, half), _layer(half, half)) for _ in range(steps)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]))
        return self.mix(torch.cat(parts, 1))


class _Detector(nn.Module):
    """Of YOLO's smallest size: a box and 80 scores for each cell of three grids."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _layer(3, 16, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(_layer(n, 2 * n, stride=2), _SplitBlock(2 * n, 2 * n, steps))
            for n, steps in [(16, 1), (32, 2), (64, 2), (128, 1)]
        )
        self.narrow, self.pooled = _layer(256, 128, 1), _layer(512, 256, 1)
        self.rising = nn.ModuleList(_SplitBlock(3 * n, n) for n in (128, 64))
        self.halving = nn.ModuleList(_layer(n, n, stride=2) for n in (64, 128))
        self.falling = nn.ModuleList(_SplitBlock(3 * n, 2 * n) for n in (64, 128))
        self.box_heads, self.class_heads = (
            nn.ModuleList(
                nn.Sequential(_layer(n, width), _layer(width, width), nn.Conv2d(width, width, 1))
                for n in (64, 128, 256)
            )
            for width in (64, _CLASSES)
        )
        self.register_buffer("shift", torch.zeros(()))

    def _grids(self, pixels: Tensor) -> list[Tensor]:
        maps = [self.stem(_planes(pixels))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [self.narrow(maps.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        upward = [self.pooled(torch.cat(pools, 1))]
        for block in self.rising:
            larger = functional.interpolate(upward[-1], scale_factor=2.0)
            upward.append(block(torch.cat([larger, maps.pop()], 1)))
        grids = [upward.pop()]
        for halve, block in zip(self.halving, self.falling, strict=True):
            grids.append(block(torch.cat([halve(grids[-1]), upward.pop()], 1)))
        return grids

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Corners as [batch, cells, 4], and logits as [batch, classes, cells]."""
        grids = self._grids(pixels)
        sides, logits = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, grids, strict=True)], 2)
            for heads in (self.box_heads, self.class_heads)
        )
        counts = [int(x.shape[-1]) for x in grids]
        centres = np.hstack([np.indices((n, n)).reshape(2, -1) + 0.5 for n in counts])
        strides = np.hstack([np.full(n * n, int(pixels.shape[1]) / n) for n in counts])
        centres, strides = (torch.tensor(x, dtype=torch.float32) for x in (centres, strides))
        chances = sides.unflatten(1, (4, 16)).softmax(2)
        before, after = (chances * torch.arange(16.0)[:, None]).sum(2).chunk(2, 1)
        corners = torch.cat([centres - before, centres + after], 1) * strides
        return corners.transpose(1, 2), logits + self.shift

    def calibrate(self, pixels: Tensor) -> None:
        """Let as many scores pass the threshold as do in a trained detector."""
        least = self.predict(pixels)[1].flatten(1).topk(_CANDIDATES).values[:, -1].median()
        self.shift = torch.logit(torch.tensor(_SCORE_THRESHOLD)) - least


class _Suppression(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, boxes: Tensor, scores: Tensor) -> Tensor:
        """Only its type is used, by the exporter."""
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([x])) for x in (100, 0.45, 0.25))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


class DetectorWithNms(_Detector):
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        boxes, logits = self.predict(pixels)
        scores = logits.sigmoid()
        chosen = _Suppression.apply(boxes, scores)
        labels, cells = chosen[:, 1], chosen[:, 2]
        return boxes[0][cells], scores[0][labels, cells], labels


class DetectorWithTopK(_Detector):
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        boxes, logits = self.predict(pixels)
        scores = logits.sigmoid()[0].T
        cells = scores.amax(1).topk(300).indices
        best = scores[cells].flatten().topk(20)
        return boxes[0][cells[best.indices // _CLASSES]], best.values, best.indices % _CLASSES


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(given: int, made: int) -> nn.Module:
            return nn.Sequential(_layer(given, made, act=nn.ReLU), _layer(made, made, act=nn.ReLU))

        widths = [32, 64, 128, 256, 512]
        self.down = nn.ModuleList(block(*pair) for pair in pairwise([3, *widths]))
        self.up = nn.ModuleList(block(3 * n, n) for n in reversed(widths[:-1]))
        self.classify = nn.Conv2d(widths[0], 21, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        maps = [self.down[0](_planes(pixels))]
        for block in self.down[1:]:
            maps.append(block(functional.max_pool2d(maps[-1], 2)))
        x = maps.pop()
        for block in self.up:
            larger = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = block(torch.cat([maps.pop(), larger], 1))
        return self.classify(x).softmax(1)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50257, 128)
        self.recur = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
        self.classify = nn.Linear(512, 17)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.classify(self.recur(self.embed(tokens))[0]).log_softmax(-1)


_FOUND = ["boxes", "scores", "labels"]
_NETWORKS = {
    "detector-nms": (DetectorWithNms, _FOUND),
    "detector-topk": (DetectorWithTopK, _FOUND),
    "unet": (UNet, ["chances"]),
    "bilstm": (Tagger, ["tags"]),
}


@click.command()
@click.argument("architecture", type=click.Choice(list(_NETWORKS)))
@click.argument("samples_file")
@click.argument("destination")
@torch.no_grad()
def main(architecture: str, samples_file: str, destination: str) -> None:
    """Export a network whose input is like the samples, which also set BatchNorm's statistics."""
    torch.manual_seed(0)
    kind, outputs = _NETWORKS[architecture]
    ((name, samples),) = np.load(samples_file).items()
    network, batch = kind(), torch.from_numpy(samples)
    seed_batch_norms(network, batch)
    if isinstance(network.eval(), _Detector):
        network.calibrate(batch)
    # The older exporter writes LSTM and NonMaxSuppression as single nodes.
    torch.onnx.export(
        network,
        (batch[:1],),
        destination,
        input_names=[name],
        output_names=outputs,
        dynamic_axes={output: {0: "found"} for output in outputs if kind is DetectorWithNms},
        dynamo=False,
    )


if __name__ == "__main__":
    main()
