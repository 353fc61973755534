"""Camera images for distillation. A step that moves pixels moves the camera with them.

After `LoadImages`, a sample's `cameras` hold images in place of paths.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS
from PIL import Image, ImageEnhance

from ...errors import InputError
from ...io.images import open_rgb
from ...structures import Camera
from ..camera_review import review_cameras
from ..rig import RigScans
from .loading import PackScan
from .sample import Sample, points_of

View = tuple[Image.Image, Camera]


class EachImage(BaseTransform):
    def change(self, image: Any, camera: Camera) -> View:
        raise NotImplementedError

    def transform(self, sample: Sample) -> Sample:
        if "cameras" not in sample:
            raise InputError(f"{type(self).__name__} needs LoadScan(cameras=True) before it")
        sample["cameras"] = {name: self.change(*view) for name, view in sample["cameras"].items()}
        return sample


@TRANSFORMS.register_module()
class LoadImages(EachImage):
    """Decode each camera's image, at `scale` times its size. Some scans may have no image."""

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale

    def prepare(self, dataset: Any) -> None:
        if not any(dataset.cameras(dataset.scan_info(i)) for i in range(len(dataset))):
            raise InputError(
                f"no scan under {dataset.root} has a camera image; add the data set's images, or "
                "use a config with no image teacher, such as distill-no-image_semantickitti"
            )
        if isinstance(dataset, RigScans):
            review_cameras(dataset)

    def change(self, image: str, camera: Camera) -> View:
        width, height = (max(round(side * self.scale), 1) for side in camera.size)
        pixels = open_rgb(Path(image), camera)
        x, y = width / camera.size[0], height / camera.size[1]
        return _moved(
            pixels.resize((width, height), Image.Resampling.BILINEAR),
            camera,
            scale=(x, y),
            shift=((x - 1) / 2, (y - 1) / 2),
        )


@TRANSFORMS.register_module()
class RandomImageCrop(EachImage):
    """At most `size` (width, height), from anywhere along the bottom, where the LiDAR sees."""

    def __init__(self, size: Sequence[int] = (480, 320)) -> None:
        self.size = size

    def change(self, image: Image.Image, camera: Camera) -> View:
        width, height = map(min, self.size, image.size)
        left, top = np.random.randint(image.width - width + 1), image.height - height
        cropped = image.crop((left, top, left + width, top + height))
        return _moved(cropped, camera, shift=(-left, -top))


@TRANSFORMS.register_module()
class RandomImageFlip(EachImage):
    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob

    def change(self, image: Image.Image, camera: Camera) -> View:
        if np.random.rand() >= self.prob:
            return image, camera
        mirrored = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return _moved(mirrored, camera, scale=(-1, 1), shift=(image.width - 1, 0))


@TRANSFORMS.register_module()
class RandomImageColour(EachImage):
    """Scale brightness, contrast and saturation, each by up to `strength` either way."""

    def __init__(self, strength: float = 0.4) -> None:
        self.strength = strength

    def change(self, image: Image.Image, camera: Camera) -> View:
        for kind in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = kind(image).enhance(1 + np.random.uniform(-self.strength, self.strength))
        return image, camera


@TRANSFORMS.register_module()
class PackScanWithImages(PackScan):
    """`PackScan`, with two more inputs.

    `images` is (V, 3, H, W) uint8, padded on the right and below. `pixels` is (N, 3): the first
    image that sees each point, and its column and row there. The image is -1 for a point that was
    pasted in, or that no camera sees.
    """

    def __init__(self) -> None:
        super().__init__(meta_keys=("name", "lidar_path", "sample_idx"))

    def transform(self, sample: Sample) -> Sample:
        packed = super().transform(sample)
        views = list(sample["cameras"].values())
        width, height = np.max([(0, 0), *(image.size for image, _ in views)], axis=0)
        images = np.zeros((len(views), height, width, 3), np.uint8)
        xyz = points_of(sample)[:, :3]
        pixels = np.full((len(xyz), 3), -1, np.float32)
        free = ~sample["pasted"]
        for index, (image, camera) in enumerate(views):
            images[index, : image.height, : image.width] = image
            uv, _, seen = camera.project(xyz)
            rows = np.flatnonzero(seen & free)
            pixels[rows, 0], pixels[rows, 1:], free[rows] = index, uv[rows], False
        packed["inputs"].update(
            images=torch.from_numpy(images).permute(0, 3, 1, 2), pixels=torch.from_numpy(pixels)
        )
        return packed


def _moved(
    image: Image.Image,
    camera: Camera,
    scale: tuple[float, float] = (1, 1),
    shift: tuple[float, float] = (0, 0),
) -> View:
    """An image whose pixels went from p to scale · p + shift, and its camera."""
    affine = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])
    return image, camera.after_image(affine, image.size)
