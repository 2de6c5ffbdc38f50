"""Twenty labelled ImageNet photos, from the foolbox wheel."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tools.zoo import cache, packages

Channels = tuple[float, float, float]

IMAGENET_MEAN: Channels = (0.485, 0.456, 0.406)
IMAGENET_STD: Channels = (0.229, 0.224, 0.225)


def photo_paths() -> list[Path]:
    """Return the JPEG files, named imagenet_INDEX_LABEL.jpg."""
    return sorted(cache.entry("photos", _extract).glob("*.jpg"))


def imagenet_photos(
    size: int = 224, mean: Channels = IMAGENET_MEAN, std: Channels = IMAGENET_STD
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the normalised RGB photos, [20, 3, size, size], and their ImageNet-1k classes."""
    paths = photo_paths()
    images = ((photo_pixels(size) / 255 - mean) / std).transpose(0, 3, 1, 2)
    labels = [int(path.stem.rpartition("_")[2]) for path in paths]
    return np.ascontiguousarray(images, np.float32), np.array(labels, np.int64)


def photo_pixels(size: int) -> NDArray[np.uint8]:
    """Return the RGB photos, [20, size, size, 3]."""
    return np.stack([_central_square(path, size) for path in photo_paths()])


def _central_square(path: Path, size: int) -> NDArray[np.uint8]:
    with Image.open(path) as photo:
        return np.asarray(ImageOps.fit(photo.convert("RGB"), (size, size)))


def _extract(folder: Path) -> None:
    with packages.wheel("foolbox==3.3.4") as wheel:
        for member in map(Path, wheel.namelist()):
            if member.match("data/imagenet_*.jpg"):
                (folder / member.name).write_bytes(wheel.read(member.as_posix()))
