"""Image files as a model's input."""

import math
import struct
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from glowpy.errors import UsageError, check_choice
from glowpy.graph import Array, TensorType
from glowpy.graph.types import FLOAT32, FLOATS
from glowpy.spelling import spelled

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".pgm", ".ppm"),
)

# Pillow tells formats by their contents, and hands some others to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")


@dataclass(frozen=True)
class ImageOptions:
    """An image is resized, cropped about its centre, and becomes `(pixel - mean) / std`.

    With no `resize`, it is scaled until it just covers the crop.
    """

    resize: int | tuple[int, int] | None = None
    """The shorter side, or the height and the width."""
    crop: int | tuple[int, int] | None = None
    """By default, the input's height and width if the model fixes them."""
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    pixel_max: float = 1.0
    """What white is before `mean` and `std` apply. An input of integers gets 0 to 255."""
    channel_order: Literal["rgb", "bgr"] = "rgb"
    """That of the input, and so of `mean` and `std`."""
    layout: Literal["nchw", "nhwc"] | None = None
    """By default, the channels are the axis that has a size of 1 or 3."""


class ImageReader:
    def __init__(self, name: str, type: TensorType, options: ImageOptions) -> None:
        self._options, self._dtype = options, type.dtype
        sizes = [dim if isinstance(dim, int) else None for dim in type.shape[1:]]
        self._has_channels = len(sizes) == 3
        sizes = [1, *sizes] if len(sizes) == 2 else sizes
        if options.layout is not None:
            check_choice("layout", options.layout, ("nchw", "nhwc"))
        check_choice("channel_order", options.channel_order, ("rgb", "bgr"))

        looks_last = len(sizes) == 3 and sizes[0] not in (1, 3) and sizes[2] in (1, 3)
        is_last = options.layout == "nhwc" or (options.layout is None and looks_last)
        self._channels_last = is_last and self._has_channels
        if len(sizes) == 3 and self._channels_last:
            sizes = [sizes[2], *sizes[:2]]
        if len(sizes) != 3 or sizes[0] not in (1, 3, None):
            as_laid_out = f" as {options.layout}" if options.layout else ""
            raise UsageError(f"input {name!r} is {type}, which cannot hold an image{as_laid_out}")
        self._channels = sizes[0] or 3
        self._mode = "L" if self._channels == 1 else "RGB"
        self._crop = _pair(options.crop) if options.crop is not None else (sizes[1], sizes[2])
        self._mean, self._std = (self._per_channel(flag) for flag in ("mean", "std"))
        self._check_numbers(name)
        if any(own not in (None, n) for own, n in zip(sizes[1:], self._crop, strict=True)):
            raise UsageError(
                f"input {name!r} is {type}, so {spelled('crop')} cannot be {options.crop}"
            )

    def read(self, path: Path) -> Array:
        """One sample, with no batch axis."""
        pixels = np.atleast_3d(np.asarray(self._framed(decoded(path).convert(self._mode), path)))
        if self._options.channel_order == "bgr":
            pixels = pixels[..., ::-1]
        if self._dtype in FLOATS:
            pixels = (pixels * FLOAT32.type(self._options.pixel_max) / 255 - self._mean) / self._std
        if not self._has_channels:
            return pixels[..., 0]
        return pixels if self._channels_last else pixels.transpose(2, 0, 1)

    def _framed(self, image: "Image", path: Path) -> "Image":
        from PIL.Image import Resampling

        resize, own = self._options.resize, (image.height, image.width)
        if isinstance(resize, int):
            size = [max(resize, n * resize // min(own)) for n in own]
        elif resize is None:
            factor = max((c / n for c, n in zip(self._crop, own, strict=True) if c), default=1)
            size = [max(1, round(n * factor)) for n in own]
        else:
            size = list(resize)
        height, width = (crop or n for crop, n in zip(self._crop, size, strict=True))
        if height > size[0] or width > size[1]:
            raise UsageError(
                f"{spelled('resize')} makes {path} {size[0]}x{size[1]}, "
                f"too small to crop to {height}x{width}"
            )
        top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
        resized = image.resize((size[1], size[0]), Resampling.BILINEAR)
        return resized.crop((left, top, left + width, top + height))

    def _per_channel(self, flag: str) -> Array:
        numbers = np.array(getattr(self._options, flag), FLOAT32).reshape(-1)
        if len(numbers) not in (1, self._channels) or not np.isfinite(numbers).all():
            counts = "one finite number" + (", or three" if self._channels == 3 else "")
            raise UsageError(
                f"{spelled(flag)} takes {counts} for this model, not {numbers.tolist()}"
            )
        return numbers

    def _check_numbers(self, name: str) -> None:
        options = self._options
        sizes = [
            n for size in (options.resize, options.crop) if size is not None for n in _pair(size)
        ]
        if min(sizes, default=1) < 1:
            raise UsageError(f"{spelled('resize')} and {spelled('crop')} take sizes of at least 1")
        if not self._std.all() or not 0 < options.pixel_max < math.inf:
            raise UsageError(
                f"{spelled('std')} cannot be 0, and {spelled('pixel_max')} must be above 0"
            )
        is_scaled = self._mean.any() or (self._std != 1).any() or options.pixel_max not in (1, 255)
        if is_scaled and self._dtype not in FLOATS:
            raise UsageError(
                f"input {name!r} takes {self._dtype.name} pixels, "
                f"so {spelled('mean')}, {spelled('std')} and {spelled('pixel_max')} do not apply"
            )


def decoded(path: Path) -> "Image":
    """As a viewer shows it: upright, and on white. It is grey or RGB."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise UsageError("reading images needs Pillow: pip install pillow") from None
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        # Given a path, Pillow maps a raw TIFF, and then turns it wrongly.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            image: Image.Image = Image.open(file, "r", formats)
            if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
                raise ValueError("its pixels have 32 bits and no known white; save it with 8 or 16")
            image.load()
            with suppress(OSError, ValueError, SyntaxError, TypeError, struct.error):  # Bad EXIF.
                image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # Of 16 bits, which Pillow would clip to 8.
                image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            if image.has_transparency_data:
                image = Image.alpha_composite(
                    Image.new("RGBA", image.size, "white"), image.convert("RGBA")
                )
            return image.convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        is_unknown = isinstance(error, UnidentifiedImageError)
        problem = "it is not in a known format" if is_unknown else error
        raise UsageError(f"cannot read the image {path}: {problem}") from error


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
