"""A simulated drive. Its true labels stand in for a model's, with each test's own mistakes."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from rpvnet_plugin.datasets.simulator import Drive
from rpvnet_plugin.datasets.simulator.log import LIDAR_MOUNT
from rpvnet_plugin.drives import trajectory
from rpvnet_plugin.drives.fusion import LabelFusion
from rpvnet_plugin.drives.point_map import PointMap
from rpvnet_plugin.drives.trajectory import Trajectory
from rpvnet_plugin.geometry.moves import about_z, moved
from rpvnet_plugin.geometry.sweep import Sweep
from rpvnet_plugin.geometry.transform_tree import UNKNOWN_POSE, rigid
from rpvnet_plugin.structures import Taxonomy
from tests.fixtures.drives import fuse

TAXONOMY = Taxonomy.load("semantickitti")
CAR, PERSON, BUSH = map(TAXONOMY.names.index, ("car", "person", "vegetation"))
TO_LEVEL = rigid(LIDAR_MOUNT[:3, :3])


@pytest.fixture(scope="module")
def scans():
    return [scan for _, scan in Drive(sweeps=8, columns=720, traffic=True).scans()]


def truth(scan):
    return TAXONOMY.to_classes(scan.labels)


def in_world(scan):
    return moved(scan.points, scan.pose[:3, :3], scan.pose[:3, 3])[:, :3]


def speeds_of(scan):
    """Of each point, by the scene's own account."""
    by_label = dict(zip(scan.scene.label.tolist(), scan.scene.speeds))
    return np.array([by_label[label] for label in scan.labels.tolist()])


def level(points, pose, time=None, delays=None):
    return Sweep(moved(points, TO_LEVEL[:3, :3]), TO_LEVEL, -1.8, pose, time, delays)


def placed(scans):
    return [level(scan.points, scan.pose) for scan in scans]


@pytest.fixture(scope="module")
def exact(scans):
    return fuse(placed(scans), map(truth, scans), ahead=3)


def test_one_sweeps_mistake_is_outvoted_by_earlier_sweeps_or_by_later_ones(scans):
    building, fence = map(TAXONOMY.names.index, ("building", "fence"))
    for wrong, ahead, is_mended in ((5, 0, True), (0, 0, False), (0, 5, True)):
        labels = list(map(truth, scans))
        walls = (labels[wrong] == building) & (np.hypot(*scans[wrong].points.T[:2]) < 20)
        labels[wrong][walls] = fence
        mended = fuse(placed(scans), labels, ahead)[wrong].labels[walls] == building
        assert mended.mean() > 0.7 if is_mended else not mended.any()


def test_traffic_keeps_its_labels_its_ids_and_gets_its_velocity(scans, exact):
    ids, checked = {}, set()
    for index, (scan, fused) in enumerate(zip(scans, exact)):
        speeds, cars = speeds_of(scan), truth(scan) == CAR
        assert (fused.labels == truth(scan))[speeds != 0].mean() > 0.95 and not fused.break_cause
        for label in np.unique(scan.labels[cars]):
            rows = scan.labels == label
            if rows.sum() < 100:
                continue
            member = np.bincount(fused.clusters.members[rows] + 1).argmax() - 1
            assert ids.setdefault(label, fused.ids[member]) == fused.ids[member]
            if index > 3 and (scans[0].labels == label).sum() > 50:
                velocity = fused.to_world[:3, :3] @ fused.velocities[member]
                np.testing.assert_allclose(velocity, [speeds[rows][0], 0, 0], atol=1.5)
                checked.add(speeds[rows][0])
    assert len(set(ids.values())) == len(ids) and {0, 10} <= checked
    assert np.isnan(exact[0].velocities[exact[0].clusters.labels == CAR]).all()


@pytest.mark.parametrize("speed", [0, 1.4])
def test_a_track_keeps_a_person_whom_some_sweeps_recognise(scans, speed):
    body = np.random.default_rng(0).uniform((-0.2, -0.2, 0.3), (0.2, 0.2, 1.8), (80, 3))
    sweeps, labels = [], []
    for index, scan in enumerate(scans):
        there = body + (3, 1.6 + 0.1 * speed * index, 0)
        seen = (there - scan.pose[:3, 3]) @ scan.pose[:3, :3]
        points = np.r_[np.c_[seen, np.zeros(80)], scan.points].astype("f4")
        sweeps.append(level(points, scan.pose))
        labels.append(np.r_[[PERSON if index in (1, 3, 5) else BUSH] * 80, truth(scan)])
    shares = [(fused.labels[:80] == PERSON).mean() for fused in fuse(sweeps, labels, ahead=7)]
    assert min(shares) > 0.9


def test_the_map_has_the_parked_cars_and_not_the_traffic(scans, exact):
    world = PointMap(TAXONOMY)
    for fused in exact:
        world.add(fused)
    points, mapped, _ = map(np.concatenate, zip(*world.tiles()))
    distance, nearest = cKDTree(points[:, :3] + world.poses[0][:3, 3]).query(in_world(scans[4]))
    kept, moves, labels = distance < 0.15, speeds_of(scans[4]) != 0, truth(scans[4])
    assert kept[moves].mean() < 0.15 and kept[~moves & (labels == CAR)].mean() > 0.95
    assert (mapped[nearest] == labels)[~moves].mean() > 0.9
    world.add(exact[4])
    assert sum(len(tile[0]) for tile in world.tiles()) <= len(points) * 1.001


def test_a_map_that_is_set_aside_after_each_sweep_is_the_same(exact, monkeypatch):
    def build():
        world = PointMap(TAXONOMY)
        for fused in exact:
            world.add(fused)
        return [*map(np.concatenate, zip(*world.tiles()))]

    points, labels, _ = build()
    monkeypatch.setattr("rpvnet_plugin.drives.point_map.MOST_HELD", 0)
    others, other_labels, _ = build()
    distance, nearest = cKDTree(points[:, :3]).query(others[:, :3])
    assert len(others) == pytest.approx(len(points), rel=0.002)
    assert np.mean((distance < 0.18) & (labels[nearest] == other_labels)) > 0.995


def restarts(scans, spoil):
    """As in fusion, the traffic is left out of the check."""
    path, sweeps = Trajectory(), [level(s.points, spoil(s.pose)) for s in scans]
    for sweep, scan in zip(sweeps, scans):
        path.place(sweep, speeds_of(scan) == 0)
    return [sweep.break_cause for sweep in sweeps]


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda pose, time: (pose, time + 5), trajectory.GAP),
        (lambda pose, time: (pose, time - 5), trajectory.GAP),
        (lambda pose, time: (rigid(np.eye(3), np.array([0, 1.0, 0])) @ pose, time), "do not fit"),
        (lambda pose, time: (rigid(np.eye(3), np.array([900, 0, 0])) @ pose, time), "do not fit"),
        (lambda pose, time: (pose @ rigid(about_z(0.2)), time), "do not fit"),
    ],
)
def test_a_gap_or_a_jump_starts_afresh_there_and_only_there(scans, change, note):
    pairs = [(scan.pose, index / 10) for index, scan in enumerate(scans)]
    pairs[4:] = [change(*pair) for pair in pairs[4:]]
    sweeps = [level(scan.points, *pair) for scan, pair in zip(scans, pairs)][:5]
    labels = [np.full(len(sweep.points), BUSH) for sweep in sweeps[:4]] + [truth(scans[4])]
    *before, after = fuse(sweeps, labels, ahead=2)
    assert not any(fused.break_cause for fused in before) and note in after.break_cause
    assert np.array_equal(after.labels, truth(scans[4])) and (before[-1].labels == BUSH).all()


def test_poses_that_stand_still_are_inverted_or_are_missing_do_not_fit(scans):
    for spoil in (lambda pose: scans[0].pose, np.linalg.inv, lambda pose: UNKNOWN_POSE):
        notes = restarts(scans, spoil)
        assert all(notes[1:4]) and sum(map(bool, notes)) >= 6  # a wall fits itself when shifted


def skewed(scan):
    """The sweep as if it took 0.1 s to turn, while the sensor drove on; and its points' delays."""
    delays = ((np.arctan2(*scan.points.T[1::-1]) + np.pi) / (20 * np.pi)).astype("f4")
    points = scan.points.copy()
    points[:, :3] -= delays[:, None] * (np.array([10, 0, 0]) @ scan.pose[:3, :3])
    return points, delays


@pytest.mark.parametrize("is_given", [True, False])
def test_a_skewed_drive_is_laid_over_itself(scans, is_given):
    if not is_given:
        pytest.importorskip("kiss_icp")
    path, offsets = Trajectory(), []
    for scan in scans:
        straight = rigid(LIDAR_MOUNT[:3, :3], scan.pose[:3, 3] * (1, 0, 1))  # no weaving
        points = np.c_[(in_world(scan) - straight[:3, 3]) @ straight[:3, :3], scan.points[:, 3]]
        still = type(scan)(points.astype("f4"), scan.labels, scan.beams, scan.scene, straight)
        points, delays = skewed(still)
        sweep = level(points, straight if is_given else None, None, delays)
        path.place(sweep, speeds_of(scan) == 0)
        assert not sweep.break_cause
        start = np.eye(4) if is_given else rigid(LIDAR_MOUNT[:3, :3])
        pose = start @ sweep.to_world
        offsets.append(moved(sweep.deskewed, pose[:3, :3], pose[:3, 3])[:, :3] - in_world(scan))
    assert np.ptp(offsets[0][:, 0]) > 0.9  # the first cannot be de-skewed
    later = np.concatenate(offsets[3:])
    assert abs(later - (0 if is_given else later.mean(axis=0))).mean() < 0.03


def test_voxels_that_are_left_behind_are_forgotten(scans):
    fusion, path, counts = LabelFusion(TAXONOMY), Trajectory(), []
    ground = scans[0].points[truth(scans[0]) == TAXONOMY.names.index("road")][::20]
    for index in range(100):
        pose = rigid(np.eye(3), np.array([3.3 * index, 0, 0]))
        path.place(sweep := level(ground, pose))
        sweep.labels, sweep.confidence = np.full(len(ground), 8), np.ones(len(ground), "f4")
        fusion.add(sweep, np.full((len(ground), 19), 1 / 19, "f4"))
        fusion.fuse(sweep)
        assert not sweep.break_cause
        counts.append(fusion._newest.votes._table.count)
    assert max(counts[60:]) < 1.1 * max(counts[20:60])
