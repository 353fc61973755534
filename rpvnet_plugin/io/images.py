"""Camera images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from ..errors import InputError
from ..structures import Camera
from ..structures.limits import check_bytes


def open_image(path: Path, camera: Camera) -> Image.Image:
    """The decoded image, which must have the size that `camera` was calibrated for."""
    with reading_image(path, path) as image:
        check_size(path, image.size, camera)
        image.load()
    return image


def open_rgb(path: Path, camera: Camera) -> Image.Image:
    """Open an image as `open_image` does, in 8-bit RGB."""
    image = open_image(path, camera)
    if image.mode.startswith("I"):  # 16 bits, of which machine-vision cameras fill 10 or 12
        values = np.asarray(image)
        image = Image.fromarray((values / max(values.max(), 1) * 255).astype(np.uint8))
    return image.convert("RGB")


def image_size(path: Path) -> tuple[int, int]:
    """Width and height, from the file's header."""
    with reading_image(path, path) as image:
        return image.size


@contextmanager
def reading_image(file: Path | BinaryIO, source: object) -> Iterator[Image.Image]:
    """The opened image. Damage, which shows only while it is decoded, is blamed on `source`."""
    try:
        with Image.open(file) as image:
            check_bytes(4 * image.width * image.height, source)  # as Pillow stores RGB
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{source}: not a readable image ({error}); copy it again") from None


def check_size(path: Path, size: tuple[int, ...], camera: Camera) -> None:
    if tuple(size) != tuple(camera.size):
        raise InputError(
            f"{path} is {spell_size(size)} pixels, but its camera is {spell_size(camera.size)}; "
            "resize it"
        )


def spell_size(size: tuple[int, ...]) -> str:
    return " x ".join(map(str, size))
