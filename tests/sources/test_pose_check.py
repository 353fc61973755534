"""Drives as people record them. Each is placed rightly, or refused with its cause."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pypcd4 import PointCloud
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from rpvnet_plugin.apis.mapping import make_map
from rpvnet_plugin.datasets.simulator import Drive, write_log
from rpvnet_plugin.datasets.simulator import log as sim
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.sources.options import UNSTATED, StatedDrive
from rpvnet_plugin.sources.recording import resolve
from rpvnet_plugin.sources.table import Row, Source

DRIVE = Drive(sweeps=6, columns=240)
STAMPS, SCANS = zip(*DRIVE.scans())
POSES = np.array([scan.pose for scan in SCANS])


def pose(shift=(0, 0, 0), degrees=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, True).as_matrix(), shift
    return matrix


def placed(points, matrix):
    return np.c_[points[:, :3] @ matrix[:3, :3].T + matrix[:3, 3], points[:, 3:]].astype("f4")


WORLD = np.concatenate([placed(scan.points, scan.pose) for scan in SCANS])


def share_in_map(segmenter, drive, out, stated=UNSTATED, frame=np.eye(4), reach=0.15):  # noqa: B008
    """The share of the true points, off the ground, that have one of the map's within `reach`."""
    assert make_map(segmenter, drive, out / "map.ply", stated).errors == []
    truth = placed(WORLD[WORLD[:, 2] > 0.5][::5], frame)[:, :3]
    return np.mean(cKDTree(read_scan(out / "map.ply").points[:, :3]).query(truth)[0] < reach)


def save_sweep(path, index, has_times, is_skewed):
    """A skewed sweep is as the sensor sees it that drives on during its 0.1 s."""
    points = SCANS[index].points
    delays = (0.5 - np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi)) / 10
    if is_skewed:
        velocity = np.array([sim.SPEED, 0, 0]) @ sim.LIDAR_MOUNT[:3, :3]
        points = points - np.c_[np.outer(delays, velocity), 0 * delays]
    columns = dict(
        zip(("x", "y", "z", "intensity"), points.T), **dict(t=delays) if has_times else {}
    )
    np.save(path, np.rec.fromarrays(list(columns.values()), names=list(columns)))


def seven(poses):
    return np.c_[poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat()]


NAMES = [
    lambda n: f"{n:06d}",
    lambda n: f"scan.{n + 7}",
    lambda n: f"lidar_{STAMPS[n] // 1000}",
    lambda n: f"{3484_000000 + n * 100000}",
    lambda n: f"2024031514301{2 + n // 10}{n % 10}00",
]
CLOCKS = [np.arange(6.0), np.divide(STAMPS, 1e9), np.divide(STAMPS, 1e6), np.arange(6) / 10]
LAYOUTS = {  # the header, and the columns
    "kitti": lambda times, poses: ("", poses[:, :3].reshape(-1, 12)),
    "tum": lambda times, poses: ("", np.c_[times, seven(poses)]),
    "named": lambda times, poses: (
        "x y z qw qx qy qz t",
        np.c_[seven(poses)[:, [0, 1, 2, 6, 3, 4, 5]], times],
    ),
    "w first": lambda times, poses: ("", np.c_[times, seven(poses)[:, [0, 1, 2, 6, 3, 4, 5]]]),
}
MOUNTS = [
    (0, 0, 0, 0, 0, 0),
    (1.7, 0, 1.8, 0, 0, 180),
    (-0.8, 0.3, -0.8, 180, 0, 0),
    (0, 0, 0, 0, 6, 0),
]


def test_any_drive_is_mapped_rightly_or_refused_and_sound_ones_are_mapped(
    segmenter, tmp_path_factory
):
    outcomes = {True: [], False: []}

    @settings(max_examples=30)
    @example(
        name=NAMES[0],
        clock=CLOCKS[1],
        layout="tum",
        mount=MOUNTS[0],
        is_stated=False,
        skew=(True, False),
    )
    @given(
        name=st.sampled_from(NAMES),
        clock=st.sampled_from(CLOCKS),
        layout=st.sampled_from(list(LAYOUTS)),
        mount=st.sampled_from(MOUNTS),
        is_stated=st.booleans(),
        skew=st.sampled_from([(False, False), (True, False), (True, True)]),
    )
    def check(name, clock, layout, mount, is_stated, skew):
        (folder := tmp_path_factory.mktemp("drive") / "scans").mkdir()
        for index in range(len(SCANS)):
            save_sweep(folder / f"{name(index)}.npy", index, *skew)
        header, rows = LAYOUTS[layout](clock, POSES @ np.linalg.inv(pose(mount[:3], mount[3:])))
        np.savetxt(folder / "poses.txt", rows, "%.9f", header=header)
        columns = "time,x,y,z,qw,qx,qy,qz".split(",") if layout == "w first" else None  # noqa: SIM905
        stated = (
            StatedDrive(columns=columns, mount=mount, deskew=skew[1]) if is_stated else UNSTATED
        )
        is_sound = is_stated or not (any(mount) or columns)
        try:
            share = share_in_map(segmenter, folder, folder.parent, stated, reach=0.25)
        except InputError as error:
            assert "poses.txt" in str(error) and "--mount" in str(error)
            outcomes[is_sound].append(False)
        else:
            assert share > 0.8
            outcomes[is_sound].append(True)

    check()
    assert len(outcomes[True]) > 9 and all(outcomes[True]) and len(outcomes[False]) > 4


def clouds(frame="lidar", stamps=STAMPS, change=lambda scan: scan.points):
    messages = (sim.point_cloud(change(scan), frame, stamp) for scan, stamp in zip(SCANS, stamps))
    return [sim.Recorded("/points", time, each) for time, each in zip(STAMPS, messages)]


def links(parent, child, poses):
    if np.ndim(poses) == 2:
        return [
            sim.Recorded("/tf_static", 1, sim.transforms([sim.transform(parent, child, 1, poses)]))
        ]
    stamped = (sim.transform(parent, child, *pair) for pair in zip(STAMPS, poses))
    return [sim.Recorded("/tf", time, sim.transforms([s])) for time, s in zip(STAMPS, stamped)]


REAR, BASE = pose((-1.5, 0, 0), (0, 0, 180)), links("base_link", "lidar", np.eye(4))
BAGS = {
    "two parents": lambda: [
        *clouds(), *BASE, *links("odom", "lidar", POSES), *links("odom", "base_link", POSES)
    ],
    "inverted odometry": lambda: [
        *clouds(), *BASE, *links("base_link", "odom_lidar", np.linalg.inv(POSES))
    ],
    "the sensor's clock": lambda: [
        *clouds(stamps=[s - sim.START + 10**12 for s in STAMPS]), *links("odom", "lidar", POSES)
    ],
    "no stamps": lambda: [*clouds(stamps=[0] * 6), *links("odom", "lidar", POSES)],
    "registered clouds": lambda: [
        *clouds("camera_init", change=lambda scan: placed(scan.points, scan.pose)),
        *links("camera_init", "body", POSES),
    ],
    "two lidars on one topic": lambda: [
        *clouds(change=lambda scan: scan.points[::2]),
        *clouds("rear", change=lambda scan: placed(scan.points[1::2], np.linalg.inv(REAR))),
        *BASE, *links("base_link", "rear", REAR), *links("odom", "base_link", POSES),
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", BAGS)
def test_a_bag_is_mapped_in_its_own_world(segmenter, tmp_path, name):
    log = write_log(tmp_path / "log", sorted(BAGS[name](), key=lambda message: message[1]))
    assert share_in_map(segmenter, log, tmp_path) > 0.9


def test_a_folders_poses_may_be_its_clouds_viewpoints(segmenter, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    frame = pose((120, -40, 3), (0, 0, 70))
    for index, (scan, view) in enumerate(zip(SCANS, seven(frame @ POSES))):
        cloud = PointCloud.from_xyzi_points(placed(scan.points, frame @ scan.pose))
        cloud.metadata.viewpoint = tuple(view[[0, 1, 2, 6, 3, 4, 5]].tolist())
        cloud.save(folder / f"{index}.pcd")
    assert share_in_map(segmenter, folder, tmp_path, frame=frame) > 0.9


def test_key_frames_are_all_placed_and_every_break_is_counted(segmenter, tmp_path, capsys):
    folder = DRIVE.write_sequence(tmp_path / "scans")
    np.savetxt(folder / "times.txt", np.cumsum([0, 6, 1.2, 1.2, 0.8, 0.2]))
    assert share_in_map(segmenter, folder, tmp_path) > 0.9
    assert "2 more scan(s): the sweeps' times jump" in capsys.readouterr().err


@pytest.fixture(params=["04", "08"])
def real(request, sample_data, tmp_path):
    """Resolves a real drive with changed poses, or with changed points that have times."""
    folder = sample_data / "drives/sequences" / request.param / "velodyne"
    source = Source(folder, [Row(path.name) for path in sorted(folder.glob("*.bin"))])
    poses = np.array([row.pose_matrix() for row in resolve(source, UNSTATED).rows])

    def run(spoil=lambda poses: poses, speed=None):
        np.save(tmp_path / "poses.npy", spoil(poses.copy()))
        for row in () if speed is None else source.rows:
            points = read_scan(folder / row.scan).points
            delays = (0.5 - np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi)) / 10
            points[:, 0] -= delays * speed * np.linalg.norm(poses[9, :3, 3]) / 0.93
            fields = np.rec.fromarrays([*points.T, delays], names="x,y,z,intensity,t")
            np.save(tmp_path / row.scan, fields)
        timed = Source(tmp_path, [Row(f"{row.scan}.npy") for row in source.rows])
        found = resolve(source if speed is None else timed, StatedDrive(tmp_path / "poses.npy"))
        return found.recordings[""]

    run.name = request.param
    return run


def shifted(by, start=5):
    return lambda poses: np.r_[poses[:start], pose(by) @ poses[start:]]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda poses: poses @ pose((-0.8, 0.3, -0.8), (180, 0, 0)), "ground is above"),
        (lambda poses: poses @ pose((1.2, 0, 1.7), (0, -4, 0)), "--mount"),
        (lambda poses: [pose((0, 0, 0.05 * n)) @ p for n, p in enumerate(poses)], "sweeps show"),
        (shifted((0, 3, 0)), "jump between"),
        (shifted((4.5e5, 5.4e6, 100), start=7), "jump between"),
    ],
    ids=["an IMU's", "a tilted base's", "drifting upwards", "jumping", "a late fix"],
)
def test_wrong_poses_of_a_real_drive_are_refused(real, spoil, cause):
    with pytest.raises(InputError, match=cause):
        real(spoil)


def test_poses_that_are_a_line_late_are_refused_unless_the_speed_is_steady(real):
    def late(poses):
        return np.r_[poses[1:], [poses[9] @ np.linalg.inv(poses[8]) @ poses[9]]]

    if real.name == "04":
        pytest.skip("at a steady speed, late poses give the same map, only shifted")
    with pytest.raises(InputError, match="that of the next sweep"):
        real(late)


def test_rough_poses_of_a_real_drive_are_accepted(real):
    noise = np.random.default_rng(0).normal(0, (0.03, 0.03, 0.01, 0.1, 0.1, 0.2), (10, 6))
    assert real(lambda poses: poses @ [pose(n[:3], n[3:]) for n in noise]).poses.endswith(".npy")


@pytest.mark.parametrize("is_skewed", [False, True])
def test_a_real_drive_is_deskewed_only_if_it_is_skewed(real, is_skewed):
    assert real(speed=int(is_skewed)).deskew == is_skewed
