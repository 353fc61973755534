"""What is known of each benchmark, beside its class file in `taxonomies/`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .taxonomy import Taxonomy


class Benchmark(NamedTuple):
    """A public data set. The index reads any but nuScenes from this and its table of layouts."""

    licence: str  # of its data, and so of the weights that learn from it
    absent: str  # how its scorer counts a class that the truth lacks; see `StreamingIoU`
    scans: str  # the pattern of its scans' paths, as in a layout
    sensor: Mapping[str, Any] = {}  # the fields of a sensor file
    split: Mapping[str, Sequence[int]] = {}  # sequences, unless its folders or lists state them
    subsets: Mapping[str, Sequence[str]] = {}  # further means
    min_points: int = 50  # a smaller segment is neither a miss nor a false find in panoptic quality


SEQUENCES = "sequences/*/velodyne/*.bin"
# Each sensor is upright. With `min_range` at 0, the vehicle's own returns stay, as in the truth.
AS_RECORDED = dict(rotation=(0, 0, 0), min_range=0)
COMMON_CLASSES = (
    *("car", "road", "sidewalk", "building", "fence"),
    *("vegetation", "trunk", "terrain", "pole", "traffic-sign"),
)
BENCHMARKS = {
    "semantickitti": Benchmark(
        "CC-BY-NC-SA-4.0", "zero", SEQUENCES, subsets={"mIoU-10": COMMON_CLASSES}
    ),
    "semantickitti-multiscan": Benchmark("CC-BY-NC-SA-4.0", "zero", SEQUENCES),
    "nuscenes": Benchmark(
        "CC-BY-NC-SA-4.0", "skip_unpredicted", "samples/LIDAR_TOP/*.pcd.bin", min_points=15
    ),
    "semanticposs": Benchmark(
        "CC-BY-NC-SA-3.0",
        "zero",
        SEQUENCES,
        dict(AS_RECORDED, preset="pandora", intensity_scale=255),
        split=dict(val=[2]),
    ),
    "rellis3d": Benchmark(
        "CC-BY-NC-SA-3.0",
        "zero",
        "os1_cloud_node_kitti_bin/*.bin",
        dict(AS_RECORDED, preset="os1-64-gen1", height=1.3, intensity_scale=0.015),
    ),
    "goose": Benchmark(
        "CC-BY-SA-4.0", "zero", "lidar/**/*_(vls128|pcl).bin", dict(AS_RECORDED, preset="vls-128")
    ),
    # The points of five LiDARs, in the vehicle's frame, whose origin is on the ground.
    "waymo": Benchmark(
        "LicenseRef-Waymo-Dataset-NonCommercial",
        "zero",
        "segment-*/*/coord.npy",
        dict(AS_RECORDED, name="waymo", beams=64, height=0, intensity_scale=1),
    ),
}


def benchmark_with(taxonomy: Taxonomy) -> str | None:
    """The benchmark whose classes these are, in any order and under any file's name."""

    def meanings(classes: Taxonomy) -> dict[int, str]:
        return {ids[0]: name.lower() for name, ids in zip(classes.names, classes.raw_ids)}

    return next((n for n in BENCHMARKS if meanings(Taxonomy.load(n)) == meanings(taxonomy)), None)
