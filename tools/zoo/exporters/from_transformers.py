"""Export transformers models. The zoo runs this with that package on the path."""

from dataclasses import dataclass

import click
import torch
import transformers
from torch import nn
from vision_import import prepare_torchvision


@dataclass(frozen=True)
class Recipe:
    """A network, example inputs by name, and names for its outputs."""

    network: nn.Module
    inputs: dict[str, torch.Tensor]
    outputs: str


def _vit(checkpoint: str) -> Recipe:
    network = transformers.ViTForImageClassification.from_pretrained(checkpoint)
    return Recipe(network, {"pixel_values": torch.zeros(1, 3, 224, 224)}, "logits")


def _gpt2(checkpoint: str) -> Recipe:
    network = transformers.GPT2LMHeadModel.from_pretrained(checkpoint, use_cache=False)
    names = ["input_ids", "attention_mask"]
    inputs = {name: torch.ones(1, 128, dtype=torch.int64) for name in names}
    return Recipe(network, inputs, "logits")


def _whisper_encoder(checkpoint: str) -> Recipe:
    network = transformers.WhisperModel.from_pretrained(checkpoint).encoder
    return Recipe(network, {"input_features": torch.zeros(1, 80, 3000)}, "last_hidden_state")


class _Detections(nn.Module):
    """From a photo's bytes to each query's corners, best score and class."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
        found = self.network(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
        centres, sizes = found.pred_boxes.chunk(2, -1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1) * pixels.shape[1]
        return corners, *found.logits.softmax(-1)[..., :-1].max(-1)


def _detr(checkpoint: str) -> Recipe:
    prepare_torchvision()
    network = _Detections(transformers.DetrForObjectDetection.from_pretrained(checkpoint))
    pixels = torch.zeros(1, 512, 512, 3, dtype=torch.uint8)
    return Recipe(network, {"pixels": pixels}, "boxes scores labels")


class _Letters(nn.Module):
    """From a waveform to the likeliest letter of each frame, and every letter's logit."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, audio: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = self.network((audio - audio.mean()) / (audio.var() + 1e-7).sqrt()).logits
        return logits.argmax(-1), logits


def _wav2vec2(checkpoint: str) -> Recipe:
    network = _Letters(transformers.Wav2Vec2ForCTC.from_pretrained(checkpoint))
    return Recipe(network, {"audio": torch.zeros(1, 48000)}, "letters logits")


RECIPES = {
    "vit": _vit,
    "gpt2": _gpt2,
    "whisper-encoder": _whisper_encoder,
    "detr": _detr,
    "wav2vec2": _wav2vec2,
}


@click.command()
@click.argument("architecture", type=click.Choice(list(RECIPES)))
@click.argument("checkpoint")
@click.argument("destination")
def main(architecture: str, checkpoint: str, destination: str) -> None:
    """Export a checkpoint at a fixed input size."""
    recipe = RECIPES[architecture](checkpoint)
    torch.onnx.export(
        recipe.network.eval(),
        (),
        destination,
        kwargs=recipe.inputs,
        output_names=recipe.outputs.split(),
    )


if __name__ == "__main__":
    main()
