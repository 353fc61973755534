"""The tables of accuracy in the manual, measured again. Each figure holds within a point."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.metrics import jaccard_score

from rpvnet_plugin import Segmenter
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.sources.options import UNSTATED
from rpvnet_plugin.sources.recording import resolve
from rpvnet_plugin.sources.table import Row, Source
from rpvnet_plugin.structures import Taxonomy

DOCS = Path(__file__).parents[2] / "docs"
CLASSES = Taxonomy.load("semantickitti")
TEN = "car road sidewalk building fence vegetation trunk terrain pole traffic-sign".split()  # noqa: SIM905
FIVE = [
    "road parking",
    "sidewalk",
    "building fence",
    "vegetation trunk terrain",
    "car truck other-vehicle",
]
ROAD_USERS = {
    "People": "person",
    "Two-wheelers": "bicycle motorcycle bicyclist motorcyclist",
    "Cars": "car",
    "Trucks and buses": "truck other-vehicle",
}


def documented(page, corner):
    """The table whose first header is `corner`, as {row: {column: text}}."""
    lines = (DOCS / page).read_text("utf-8").partition(f"| {corner} |")[2].partition("\n\n")[0]
    header, _, *rows = (
        [c.strip(" `") for c in line.strip("| ").split("|")] for line in lines.splitlines()
    )
    return {name: dict(zip(header, cells)) for name, *cells in rows}


@cache
def segmenter(name="rpvnet-tiny"):
    return Segmenter(name, precision="float32")


def labelled(paths):
    """Each scan's points and raw labels, which lie beside it or in `labels`."""
    files = [Path(str(path).replace("velodyne", "labels")).with_suffix(".label") for path in paths]
    return [(read_scan(path).points, np.fromfile(file, "u4")) for path, file in zip(paths, files)]


def sequence(data, folder="semantickitti", number="08"):
    return labelled(sorted(data.glob(f"{folder}/sequences/{number}/velodyne/*.bin")))


def grouped(classes, groups):
    """Each class index's group, or -1."""
    group_of = {name: index for index, group in enumerate(groups) for name in group.split()}
    return np.array([group_of.get(name, -1) for name in (*CLASSES.names, None)])[classes]


def mean_iou(scans, labels, groups=TEN):
    truth = CLASSES.to_classes(np.concatenate([raw for _, raw in scans]))
    known = truth != CLASSES.ignore_index
    pair = (grouped(each[known], groups) for each in (truth, np.concatenate(labels)))
    return 100 * jaccard_score(*pair, labels=range(len(groups)), average="macro")


def score(model, scans, groups=TEN):
    return mean_iou(scans, [model(points).labels for points, _ in scans], groups)


def beams_of(points):
    """KITTI's rows run beam by beam, each from straight ahead."""
    turn = np.arctan2(points[:, 1], points[:, 0])
    return np.cumsum(np.r_[0, (turn[:-1] < 0) & (turn[1:] >= 0) & (np.diff(turn) < 1.5)])


def with_fewer_beams(stride, model, data):
    kept = [(scan, beams_of(scan[0]) % stride == 0) for scan in sequence(data)]
    return score(model, [(points[rows], raw[rows]) for (points, raw), rows in kept])


def with_column(column, model, data):
    rng = np.random.default_rng(0)
    scans = [(np.c_[p[:, :3], column(p, raw, rng)].astype("f4"), raw) for p, raw in sequence(data)]
    return score(model, scans)


def on_another_sensor(prefix, model, data):
    return score(model, labelled(sorted(data.glob(f"other_sensors/{prefix}*.laz"))), FIVE)


def poses_of(data, number):
    rows = [Row(str(path)) for path in data.glob(f"drives/sequences/{number}/velodyne/*.bin")]
    return np.array([row.pose_matrix() for row in resolve(Source(Path(), rows), UNSTATED).rows])


def placed(points, pose):
    return np.c_[points[:, :3] @ pose[:3, :3].T + pose[:3, 3], points[:, 3]].astype("f4")


def merged_cloud(data):
    sweeps, poses = sequence(data, "drives"), poses_of(data, "08")
    poses = np.linalg.inv(poses[len(poses) // 2]) @ poses
    points = np.concatenate([placed(points, pose) for (points, _), pose in zip(sweeps, poses)])
    _, rows = np.unique(points[:, :3] // 0.1, axis=0, return_index=True)
    rows = rows[np.hypot(*points[rows, :2].T) < 45]
    raw = np.concatenate([raw for _, raw in sweeps])[rows]
    return points[rows], raw


def on_a_merged_cloud(model, data):
    return score(Segmenter(model.model, sensor="merged", precision="float32"), [merged_cloud(data)])


def ranges(points):
    return np.linalg.norm(points[:, :3], axis=1)


def shading(points):
    """The cosine between each ray and the surface that its neighbours span."""
    xyz = points[:, :3]
    near = xyz[KDTree(xyz).query(xyz, 12)[1]]
    near -= near.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(near.swapaxes(1, 2) @ near)[1][..., 0]
    return abs((normals * xyz).sum(axis=1)) / ranges(points)


def by_class(points, raw, rng):
    brightness = rng.uniform(0.05, 0.6, len(CLASSES) + 1)[CLASSES.to_classes(raw)]
    return (brightness + rng.normal(0, 0.05, len(raw))).clip(0)


COLUMNS = {
    "True intensities times 0.2": lambda p, *_: 0.2 * p[:, 3],
    "True intensities times 16383": lambda p, *_: 16383 * p[:, 3],
    "Their square root": lambda p, *_: np.sqrt(p[:, 3]),
    "A gain for each beam": lambda p, _, rng: p[:, 3] * rng.uniform(0.4, 1.6, 99)[beams_of(p)],
    "Shuffled": lambda p, _, rng: np.roll(p[:, 3], rng.integers(len(p) // 4, len(p) // 2)),
    "Inverted": lambda p, *_: (0.6 - p[:, 3]).clip(0),
    "Shaded by incidence": lambda p, *_: p[:, 3] * shading(p),
    "A brightness for each class": by_class,
}
ACCURACY = {
    "Sample split, mIoU-10": partial(with_fewer_beams, 1),
    "Every second beam": partial(with_fewer_beams, 2),
    "Every fourth beam": partial(with_fewer_beams, 4),
    "No intensity": partial(with_column, lambda p, *_: np.zeros(len(p))),
    "Ten merged sweeps": on_a_merged_cloud,
    "Pandar64, mIoU-5": partial(on_another_sensor, "pandar64"),
    "HDL-32E, mIoU-5": partial(on_another_sensor, "hdl32"),
}


@pytest.mark.parametrize("name", ["rpvnet-tiny", "distill-tiny", "lang3dseg-tiny"])
def test_the_bundled_models_accuracy(name, sample_data):
    table = {row: float(cells[name]) for row, cells in documented("starter.md", "Test").items()}
    measured = {row: measure(segmenter(name), sample_data) for row, measure in ACCURACY.items()}
    assert measured == pytest.approx(table, abs=1)


def test_a_tile_in_utm_on_a_slope_scores_as_at_the_origin(sample_data):
    points, raw = merged_cloud(sample_data)
    tile = points + np.array([456_789, 5_432_100, 120, 0]) + np.outer(points[:, 0], (0, 0, 0.03, 0))
    assert segmenter()(tile).sensor.merged and segmenter()(points).sensor.merged
    at_origin = score(segmenter(), [(points, raw)])
    assert score(segmenter(), [(tile, raw)]) == pytest.approx(at_origin, abs=2)


def test_no_fourth_column_costs_two_points_against_none(sample_data):
    table = documented("sensors.md", "Fourth column")
    measured = {row: with_column(each, segmenter(), sample_data) for row, each in COLUMNS.items()}
    assert measured == pytest.approx({k: float(v["mIoU-10"]) for k, v in table.items()}, abs=1)
    assert min(measured.values()) > ACCURACY["No intensity"](segmenter(), sample_data) - 2


def test_the_share_of_real_road_users_that_are_found(sample_data):
    groups, found = list(ROAD_USERS.values()), {name: [] for name in ROAD_USERS}
    for name, raw in np.load(sample_data / "objects/sydney/labels.npz").items():
        said = grouped(segmenter()(sample_data / f"objects/sydney/{name}.laz").labels, groups)
        ids, sizes = np.unique(raw, return_counts=True)
        for one, size, group in zip(ids, sizes, grouped(CLASSES.to_classes(ids), groups)):
            if size >= 20 and group >= 0:
                found[list(found)[group]].append(np.mean(said[raw == one] == group) > 0.5)
    table = documented("starter.md", "Road users")
    assert {k: int(v["Objects"]) for k, v in table.items()} == {k: len(v) for k, v in found.items()}
    measured = {name: 100 * np.mean(hits) for name, hits in found.items()}
    assert measured == pytest.approx({k: float(v["Found, %"]) for k, v in table.items()}, abs=1)


@pytest.mark.parametrize("number", ["08", "04"])
def test_the_figures_of_drives(number, sample_data, invoke, tmp_path):
    sweeps, stream = sequence(sample_data, "drives", number), segmenter().stream()
    folder = sample_data / "drives/sequences" / number / "velodyne"
    invoke("segment", folder, "--fuse", "--precision", "float32", "--out", tmp_path)
    ways = {
        "single sweeps": [segmenter()(points).labels for points, _ in sweeps],
        "stream": [
            stream(s[0], pose).labels for s, pose in zip(sweeps, poses_of(sample_data, number))
        ],
        "with --fuse": [
            CLASSES.to_classes(np.fromfile(p, "u4")) for p in sorted(tmp_path.glob("*.label"))
        ],
    }
    table, columns = (
        documented("drives.md", "Sequence and labels"),
        {"mIoU-10": TEN, "Car": ["car"], "Person": ["person"]},
    )
    rows = {name.replace("`", ""): cells for name, cells in table.items()}
    measured, expected = {}, {}
    for way, labels in ways.items():
        for column, groups in columns.items():
            measured[way, column] = mean_iou(sweeps, labels, groups)
            expected[way, column] = float(rows[f"{number}, {way}"][column])
    assert measured == pytest.approx(expected, abs=1)


def test_every_real_sweep_keeps_its_true_intensities(sample_data):
    folders = (
        "semantickitti",
        "drives",
        "starter",
        "objects",
        "other_sensors",
        "nuscenes",
        "rellis3d",
    )
    paths = [
        p for f in folders for p in (sample_data / f).rglob("*") if p.suffix in (".bin", ".laz")
    ]
    dropped = [path for path in paths if not segmenter().read(path)[1].sensor.intensity_scale]
    assert len(paths) > 400 and not dropped
