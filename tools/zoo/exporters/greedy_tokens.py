"""Continue some tokens greedily with transformers, and with no cache. The zoo runs this."""

from pathlib import Path

import click
import numpy as np
import torch
import transformers


@click.command()
@click.argument("checkpoint")
@click.argument("count", type=int)
@click.argument("file", type=Path)
def main(checkpoint: str, count: int, file: Path) -> None:
    """The file has `tokens`, and any inputs of an encoder. It gets `tokens` and `logits`."""
    source = {name: torch.from_numpy(x) for name, x in np.load(file).items()}
    tokens, config = source.pop("tokens")[None], transformers.AutoConfig.from_pretrained(checkpoint)
    kind = getattr(transformers, config.architectures[0])
    model = kind.from_pretrained(checkpoint, dtype=torch.float32)
    with torch.no_grad():
        given = {"encoder_outputs": model.get_encoder()(**source)} if source else {}
        for _ in range(count):
            given["decoder_input_ids" if source else "input_ids"] = tokens
            logits = model(**given, use_cache=False).logits
            tokens = torch.cat([tokens, logits[:, -1:].argmax(-1)], 1)
    np.savez(file, tokens=tokens[0].numpy(), logits=logits[0].numpy())


if __name__ == "__main__":
    main()
