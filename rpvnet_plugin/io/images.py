"""Camera images."""

from pathlib import Path

from PIL import Image

from ..errors import InputError
from ..structures import Camera


def open_image(path: Path, camera: Camera) -> Image.Image:
    """The decoded image, which must have the size that `camera` was calibrated for."""
    try:
        with Image.open(path) as image:
            check_size(path, image.size, camera)
            image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image ({error}); copy it again") from None
    return image


def check_size(path: Path, size: tuple[int, ...], camera: Camera) -> None:
    if tuple(size) != tuple(camera.size):
        found, wanted = (" x ".join(map(str, sides)) for sides in (size, camera.size))
        raise InputError(f"{path} is {found} pixels, but its camera is {wanted}; resize it")
