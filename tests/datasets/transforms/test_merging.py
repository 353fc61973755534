import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from rpvnet_plugin.datasets import SemanticKittiScans
from rpvnet_plugin.datasets import transforms as t
from rpvnet_plugin.datasets.simulator.scene import BOX, Scene
from rpvnet_plugin.datasets.simulator.sensors import scan_scene
from rpvnet_plugin.datasets.simulator.site import BUILDING, ROAD, Site
from rpvnet_plugin.datasets.transforms.casting import KINDS
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.geometry.moves import about_z
from rpvnet_plugin.geometry.transform_tree import rigid
from rpvnet_plugin.structures import SensorProfile, Taxonomy

CLASS = {name: index for index, name in enumerate(Taxonomy.load("semantickitti").names)}
SEEDS = st.integers(0, 2**31)
HEIGHT, WALL = 1.73, 12
PLACES = [(0, 0), (2, 0.4), (4, 0.9), (-70, 0)]  # x and yaw


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """A road before a wall. Sequence 00 has poses, and 01 has none."""
    site, root = Site(np.random.default_rng(0)), tmp_path_factory.mktemp("drive")
    site.add(BOX, ROAD, (0, 0, -1), (400, 400, 1))
    site.add(BOX, BUILDING, (WALL + 0.5, 0, 0), (1, 60, 9))
    scene, sensor = Scene(site.shapes), SensorProfile.load("semantickitti")
    poses = np.array([rigid(about_z(yaw), np.array([x, 0, HEIGHT])) for x, yaw in PLACES])
    for sequence in ("00", "01"):
        folder = root / "sequences" / sequence
        (folder / "velodyne").mkdir(parents=True)
        (folder / "labels").mkdir()
        for frame, pose in enumerate(poses):
            scan = scan_scene(scene, pose, sensor, 240, site.rng)
            scan.points.tofile(folder / f"velodyne/{frame:06d}.bin")
            scan.labels.tofile(folder / f"labels/{frame:06d}.label")
    np.savetxt(root / "sequences/00/poses.txt", poses[:, :3].reshape(-1, 12))
    return root


def load(root, *steps, seed=0, index=0, **options):
    np.random.seed(seed)
    item = SemanticKittiScans(root, pipeline=[t.LoadScan(), *steps, t.PackScan()], **options)[index]
    return item["inputs"]["points"].numpy(), item[
        "data_samples"
    ].gt_pts_seg.pts_semantic_mask.numpy()


def assert_on_road_and_wall(points, labels, tolerance):
    assert abs(points[labels == CLASS["road"], 2] + HEIGHT).max() < tolerance
    assert abs(points[labels == CLASS["building"], 0] - WALL).max() < tolerance


def test_near_sweeps_are_merged_onto_the_same_surfaces(drive):
    points, labels = load(drive, t.MergeSweeps())
    assert len(points) == sum(len(load(drive, index=index)[0]) for index in range(3))
    assert_on_road_and_wall(points, labels, 0.07)


def test_only_sweeps_with_poses_and_of_the_same_data_set_are_merged(drive):
    assert len(load(drive, t.MergeSweeps(), index=4)[0]) == len(load(drive, index=4)[0])
    expected = len(load(drive)[0]) + len(load(drive, index=2)[0])
    assert len(load(drive, t.MergeSweeps(), every=2)[0]) == expected
    assert len(load(drive, t.MergeSweeps(seconds=0.05))[0]) == len(load(drive)[0])


def test_merged_sweeps_see_cast_objects_at_one_place(drive):
    cast = t.CastObjects(dict.fromkeys(KINDS, 0) | dict(car=8), prob=1)
    alone, merged = (
        points[labels == CLASS["car"], :3]
        for points, labels in (load(drive, cast), load(drive, cast, t.MergeSweeps()))
    )
    assert len(merged) > 2 * len(alone) > 100
    assert np.median(KDTree(alone).query(merged[len(alone) :])[0]) < 0.4


def test_filling_closes_the_gaps_between_rings_and_adds_nothing_in_the_air(drive):
    (before, _), (after, labels) = load(drive), load(drive, t.FillBetweenBeams())
    behind = np.linspace([-5, 0, -HEIGHT], [-16, 0, -HEIGHT], 200)
    gaps = [KDTree(points[:, :3]).query(behind)[0].mean() for points in (before, after)]
    assert gaps[1] < 0.65 * gaps[0]
    assert_on_road_and_wall(after, labels, 0.16)


@given(seed=SEEDS, size=st.floats(0.1, 1))
def test_thinning_keeps_a_point_of_every_voxel_and_no_more(drive, seed, size):
    before, truth = load(drive)
    after, labels = load(drive, t.RandomThinning((size, size)), seed=seed)
    gaps, rows = KDTree(before).query(after)
    assert not gaps.any() and np.array_equal(labels, truth[rows])
    assert KDTree(after[:, :3]).query(before[:, :3], p=np.inf)[0].max() < size
    assert len(after) == pytest.approx(len(np.unique(before[:, :3] // size, axis=0)), rel=0.25)


def test_a_large_cloud_is_cut_to_a_tile(drive):
    whole, _ = load(drive, t.RandomThinning())
    tile, _ = load(drive, t.RandomThinning(max_points=500))
    assert (
        len(tile) == 500
        and np.ptp(tile[:, :2], axis=0).prod() < np.ptp(whole[:, :2], axis=0).prod() / 4
    )


@given(seed=SEEDS)
def test_a_rosette_keeps_a_narrow_field(drive, seed):
    points, _ = load(drive, t.MergeSweeps(), t.RandomRosette(field=(70, 70)), seed=seed)
    around = np.angle(points[:, 0] + 1j * points[:, 1])
    spread = np.degrees(np.ptp(np.angle(np.exp(1j * (around - around[0])))))
    assert len(points) > 50 and 40 < spread < 71


@given(seed=SEEDS)
def test_a_pavement_rises_along_the_rays_on_one_side_of_the_vehicle(drive, seed):
    before, truth = load(drive)
    after, labels = load(drive, t.RandomPavement(kerb=(0.1, 0.1), prob=1), seed=seed)
    paved = labels != truth
    assert np.array_equal(after[~paved], before[~paved])
    assert set(truth[paved]) == {CLASS["road"]}
    assert set(labels[paved]) <= {CLASS["sidewalk"], CLASS["terrain"]}
    assert 0.095 < np.median(after[paved, 2] - before[paved, 2]) < 0.15
    assert abs(np.cross(after[:, :3], before[:, :3])).max() < 0.01
    near = after[paved & (np.hypot(*after.T[:2]) < 6), 1]
    assert (near > 0).all() or (near < 0).all()


def test_a_pavement_needs_its_classes(drive):
    with pytest.raises(InputError, match="needs.*sidewalk"):
        load(drive, t.RandomPavement(), taxonomy=dict(classes=dict(road=[40], wall=[50])))


@given(seed=SEEDS)
def test_a_misleading_intensity_stays_in_range_and_moves_no_point(drive, seed):
    before, _ = load(drive)
    after, _ = load(drive, t.MisleadingIntensity(prob=1), seed=seed)
    assert np.array_equal(after[:, :3], before[:, :3])
    assert 0 <= after[:, 3].min() <= after[:, 3].max() <= 1
    assert np.mean(after[:, 3] != before[:, 3]) > 0.9
