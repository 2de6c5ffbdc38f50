"""Export timm and torchvision classifiers. The zoo runs this with those packages on the path."""

import click
import numpy as np
import torch
from seeding import seed_batch_norms
from torch import nn
from vision_import import prepare_torchvision


@click.group()
def main() -> None:
    """Export an image classifier with input `image` and output `logits`."""
    prepare_torchvision()


@main.command()
@click.argument("checkpoint")
@click.argument("destination")
@click.option("--legacy", is_flag=True, help="Use the TorchScript-based exporter.")
def pretrained(checkpoint: str, destination: str, legacy: bool) -> None:
    """Export a timm checkpoint."""
    import timm

    network = timm.create_model(checkpoint, pretrained=True)
    image = torch.zeros(1, *network.pretrained_cfg["input_size"])
    _export(network, image, destination, legacy=legacy)


@main.command()
@click.argument("architecture")
@click.argument("batch_file")
@click.argument("destination")
@click.option("--images", default=1, help="The exported model's batch size.")
def seeded(architecture: str, batch_file: str, destination: str, images: int) -> None:
    """Export a torchvision architecture with random weights, normalised on a batch of images."""
    import torchvision

    torch.manual_seed(0)
    options = {"aux_logits": False, "init_weights": False} if "inception" in architecture else {}
    network = torchvision.models.get_model(architecture, **options)
    batch = torch.from_numpy(np.load(batch_file))
    seed_batch_norms(network, batch)
    _export(network, batch[:images], destination)


def _export(
    network: nn.Module, image: torch.Tensor, destination: str, *, legacy: bool = False
) -> None:
    torch.onnx.export(
        network.eval(),
        (image,),
        destination,
        input_names=["image"],
        output_names=["logits"],
        dynamo=not legacy,
    )


if __name__ == "__main__":
    main()
