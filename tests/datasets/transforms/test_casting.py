import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from rpvnet_plugin.datasets import NuScenesScans, SemanticKittiScans
from rpvnet_plugin.datasets import transforms as t
from rpvnet_plugin.datasets.simulator import write_semantickitti
from rpvnet_plugin.datasets.simulator.scene import BOX, Scene
from rpvnet_plugin.datasets.simulator.sensors import scan_scene
from rpvnet_plugin.datasets.simulator.site import BUILDING, ROAD, Site
from rpvnet_plugin.datasets.transforms.casting import KINDS
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.structures import SensorProfile, Taxonomy

CLASSES = Taxonomy.load("semantickitti").names
HEIGHT = 1.73
BEAMS = np.arange(-15, 16, 2)


def only(**counts):
    return t.CastObjects(dict.fromkeys(KINDS, 0) | counts, prob=1)


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    """Level ground with a tall wall at x = 20, seen by 16 beams of which half point at the sky."""
    site, pose = Site(np.random.default_rng(0)), np.eye(4)
    site.add(BOX, ROAD, (0, 0, -1), (200, 200, 1))
    site.add(BOX, BUILDING, (20.5, 0, 0), (1, 200, 30))
    pose[2, 3] = HEIGHT
    sensor = SensorProfile.load("semantickitti")
    scan = scan_scene(Scene(site.shapes), pose, sensor, 720, site.rng, BEAMS)
    root = tmp_path_factory.mktemp("yard")
    for folder, values in (("velodyne/0.bin", scan.points), ("labels/0.label", scan.labels)):
        (root / "sequences/00" / folder).parent.mkdir(parents=True)
        values.tofile(root / "sequences/00" / folder)
    return root


def load(root, *steps, seed=0, kind=SemanticKittiScans, **options):
    """The points, their class names, and which were added."""
    np.random.seed(seed)
    dataset = kind(root, pipeline=[t.LoadScan(), *steps, t.PackScan()], **options)
    item = dataset[0]
    labels = item["data_samples"].gt_pts_seg
    names = np.array([*dataset.taxonomy.names, ""])[labels.pts_semantic_mask]
    return item["inputs"]["points"].numpy(), names, labels.pasted.numpy()


def directions(points):
    return points[:, :3] / np.linalg.norm(points[:, :3], axis=1, keepdims=True)


@given(seed=st.integers(0, 2**31))
def test_objects_lie_on_the_sensors_own_beams_and_hide_what_is_behind_them(yard, seed):
    before, truth, _ = load(yard)
    after, names, added = load(yard, only(person=6, truck=2, bicycle=3), seed=seed)
    gaps, rows = KDTree(before).query(after[~added])
    assert not gaps.any() and np.array_equal(names[~added], truth[rows])
    elevations = np.degrees(np.arcsin(directions(after[added])[:, 2]))
    assert abs(elevations[:, None] - BEAMS).min(axis=1).max(initial=0) < 0.01
    # No ray has two returns, and a ray that had one now ends sooner.
    assert (
        KDTree(directions(after[~added])).query(directions(after[added]))[0].min(initial=1) > 1e-5
    )
    gaps, rows = KDTree(directions(before)).query(directions(after[added]))
    ranges = [np.linalg.norm(p[gaps < 1e-5, :3], axis=1) for p in (after[added], before[rows])]
    assert (ranges[0] < ranges[1] + 0.2).all()


@pytest.mark.parametrize(
    "kind, name, top",
    [
        ("person", "person", 2.3),
        ("bicycle", "bicycle", 1.4),
        ("bicyclist", "bicyclist", 2.2),
        ("motorcycle", "motorcycle", 1.7),
        ("motorcyclist", "motorcyclist", 2.2),
        ("car", "car", 2.3),
        ("truck", "truck", 4.3),
        ("bus", "other-vehicle", 4.9),
    ],
)
def test_each_kind_stands_on_free_ground_at_its_own_size(yard, kind, name, top):
    points, names, _ = load(yard, only(**{kind: 40}))
    x, y, z = points[names == name, :3].T
    assert len(z) > 100 and x.max() < 20.1 and np.hypot(x, y).min() > 1
    assert z.min() + HEIGHT > -0.1 and 0.6 * top < z.max() + HEIGHT < top


def test_a_tall_object_shows_against_the_sky(yard):
    points, names, _ = load(yard, only(bus=30))
    away_from_the_wall = (names == "other-vehicle") & (points[:, 0] < -3)
    assert not (load(yard)[0][:, 2] > 0)[load(yard)[0][:, 0] < -3].any()
    assert (points[away_from_the_wall, 2] > 0.3).sum() > 50


def test_a_scan_without_intensity_gets_objects_without_it(yard):
    points, _, added = load(yard, t.RandomIntensity(missing=1), only(person=20))
    assert added.any() and not points[:, 3].any()


def test_a_users_own_classes_are_matched_by_name(yard, simulated_nuscenes):
    classes = {"Asphalt": dict(ids=[40], ground=True), "Pedestrian": [1], "Bike": [2], "wall": [50]}
    step = t.CastObjects(dict(person=20, bicycle=20), prob=1)
    _, names, added = load(yard, step, taxonomy=dict(classes=classes))
    assert set(names[added]) - {""} == {"Pedestrian", "Bike"}
    _, names, added = load(simulated_nuscenes, only(bicyclist=30, bus=10), kind=NuScenesScans)
    assert set(names[added]) == {"bicycle", "bus"}


def test_what_cannot_be_cast_is_refused(yard):
    with pytest.raises(InputError, match="cannot cast.*tram.*person"):
        t.CastObjects(dict(tram=1))
    with pytest.raises(InputError, match="no shape for any class.*person"):
        load(yard, t.CastObjects(), taxonomy=dict(classes={"floor": dict(ids=[40], ground=True)}))
    with pytest.raises(InputError, match="ground: true"):
        load(yard, t.CastObjects(), taxonomy=dict(classes={"floor": [40], "person": [1]}))


def test_among_several_sweeps_only_the_newest_sees_the_objects(tmp_path):
    root = write_semantickitti(tmp_path, {0: 3}, columns=60, drives=True)

    def ages(*steps):
        np.random.seed(0)
        item = SemanticKittiScans(root, pipeline=[t.LoadScan(sweeps=3), *steps, t.PackScan()])[2]
        return item["inputs"]["points"].numpy()[:, -1]

    before, after = ages(), ages(only(bus=20))
    assert len(after) != len(before) and np.array_equal(after[after > 0], before[before > 0])
