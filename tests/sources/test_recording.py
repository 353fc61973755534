from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rpvnet_plugin.datasets.simulator import Drive
from rpvnet_plugin.datasets.simulator import log as sim
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.geometry.transform_tree import rigid
from rpvnet_plugin.sources.clock import sort_by_time
from rpvnet_plugin.sources.options import UNSTATED, StatedDrive
from rpvnet_plugin.sources.recording import resolve
from rpvnet_plugin.sources.table import Row, Source

STAMPS = [sim.START + index * sim.PERIOD for index in range(5)]
POSES = np.array([Drive().vehicle(stamp) @ sim.LIDAR_MOUNT for stamp in STAMPS])
EPOCH = 1_700_000_000 * 10**9


def resolve_moments(scans, stated=UNSTATED):
    """The scans' rows. Their files are missing, so no sweep contradicts the poses."""
    return resolve(Source(Path(), [Row(str(scan)) for scan in scans]), stated).rows


def poses_of(moments):
    return np.array([moment.pose_matrix() for moment in moments])


def tum(path, times, poses):
    turns = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    np.savetxt(path, np.c_[times, poses[:, :3, 3], turns], "%.9f", header="t x y z qx qy qz qw")
    return path


def test_kittis_camera_poses_become_the_lidars_and_go_by_frame_number(tmp_path):
    to_camera = rigid(sim.CAMERA_AXES, np.array([0, -0.08, -0.3]))
    cameras = to_camera @ POSES @ np.linalg.inv(to_camera)
    np.savetxt(tmp_path / "poses.txt", cameras[:, :3].reshape(-1, 12))
    np.savetxt(tmp_path / "times.txt", np.arange(5) * 0.104)
    (tmp_path / "calib.txt").write_text("Tr: " + " ".join(map(str, to_camera[:3].ravel())))
    scans = [tmp_path / f"velodyne/00000{index}.bin" for index in (1, 4)]
    moments = resolve_moments(scans)
    np.testing.assert_allclose(poses_of(moments), POSES[[1, 4]], atol=1e-9)
    assert [moment.time for moment in moments] == pytest.approx([0.104, 0.416])
    np.savetxt(own := tmp_path / "lidar.txt", POSES[:, :3].reshape(-1, 12))
    np.testing.assert_allclose(poses_of(resolve_moments(scans, StatedDrive(own))), POSES[[1, 4]])


def test_tum_poses_are_interpolated_at_stamps_or_else_taken_in_turn(tmp_path):
    path = tum(tmp_path / "tum.txt", np.array(STAMPS) / 1e9, POSES)
    stamps = [STAMPS[0], STAMPS[1] + 50 * sim.MS, STAMPS[4] + sim.PERIOD]
    first, between, beyond = poses_of(
        resolve_moments([tmp_path / f"{s}.pcd" for s in stamps], StatedDrive(path))
    )
    np.testing.assert_allclose(first, POSES[0], atol=1e-4)
    np.testing.assert_allclose(between[:3, 3], POSES[1:3, :3, 3].mean(axis=0), atol=1e-4)
    assert np.isnan(beyond).all()
    scans = sort_by_time([tmp_path / f"scan{index}.pcd" for index in (10, 8, 12, 9, 11)])
    assert scans[1].stem == "scan9"
    np.testing.assert_allclose(
        poses_of(resolve_moments(scans, StatedDrive(path))), POSES, atol=1e-6
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0 0 0 0 1 0 0 0 0 1 0", "has 1 lines, and the drive 2 sweeps"),
        ("2 0 0 0 0 1 0 0 0 0 1 0", "pose 1 holds no rotation"),
        ("0 0 0 0 0 0 0 0", "pose 1 holds no rotation"),
        ("0 0 0 nan 0 0 0 1", "pose 1 holds no rotation"),
        ("", "no line of numbers"),
        ("x y z", "no line of numbers"),
        ("1 2 3", "has 3 columns.*--pose-columns"),
        ("#timestamp,p_x,p_y,p_z,q_w,q_x,q_y,q_z\n0,0,0,0,1,0,0,0", "--pose-columns"),
        ("0 0 0 0 0 0 0 1\n1 0 0 0 0", "line 2 has 5 columns"),
        ("0 0 0 0 0 0 0 1\n1 900 0 0 0 0 0 1", "numbers.*over 150 m/s.*--rate"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "poses.txt").write_text(text)
    with pytest.raises(InputError, match=f"poses.txt.*{cause}"):
        resolve_moments([tmp_path / "0.bin", tmp_path / "1.bin"])


def date(nanoseconds, pattern):
    return (
        datetime(2024, 3, 15, 14, 29, 58) + timedelta(microseconds=nanoseconds // 1000)
    ).strftime(pattern)


# From nanoseconds since the sensor's start, and the frame's number.
STAMPED_NAMES = [
    lambda ns, _: f"{EPOCH + ns}",
    lambda ns, _: f"{(EPOCH + ns) / 1e9:.6f}",
    lambda ns, _: f"n015-2018-07-24-11-22-45+0800__LIDAR_TOP__{(EPOCH + ns) // 1000}.pcd",
    lambda ns, _: f"cloud_{(EPOCH + ns) // 10**9}_{ns % 10**9:09d}",
    lambda ns, _: f"{ns // 10**9}.{ns % 10**9}",
    lambda ns, _: f"{round(ns / 1e9, 3)}",
    lambda ns, _: f"{ns // 1000}",
    lambda ns, frame: f"{(EPOCH + ns) // 10**6}_{frame}",
    lambda ns, frame: f"{frame:04d}_{(EPOCH + ns) // 1000}",
    lambda ns, _: date(ns, "%Y%m%d%H%M%S%f")[:-3],
    lambda ns, _: date(ns, "os1_%Y-%m-%d_%H-%M-%S.%f"),
]


@settings(max_examples=200)
@given(
    name=st.sampled_from(STAMPED_NAMES),
    start=st.integers(2 * 10**9, 5000 * 10**9),
    step=st.sampled_from([0.05, 0.104, 0.5]),
    count=st.integers(5, 40),
    seed=st.integers(0, 99),
)
def test_stamps_in_names_give_the_order_and_the_times(
    tmp_path_factory, name, start, step, count, seed
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "nowhere/lidar"
    times = np.cumsum(rng.normal(step, 0.001, count))
    scans = [folder / f"{name(start + round(t * 1e9), n)}.bin" for n, t in enumerate(times)]
    assert sort_by_time(list(rng.permutation(scans))) == scans
    found = [moment.time for moment in resolve_moments(scans)]
    np.testing.assert_allclose(np.diff(found), np.diff(times), atol=0.002)


@pytest.mark.parametrize(
    "name", ["{:06d}", "scan.{}", "os1_64_frame{}", "{}_lidar2", "20240315_{}"]
)
def test_frame_numbers_give_the_order_and_ten_hertz_or_the_stated_rate(tmp_path, name):
    scans = [tmp_path / f"{name.format(frame)}.bin" for frame in (8, 9, 10, 12, 100)]
    assert sort_by_time(scans[::-1]) == scans
    for stated, period in ((StatedDrive(), 0.1), (StatedDrive(rate=20), 0.05)):
        times = [moment.time for moment in resolve_moments(scans, stated)]
        assert np.diff(times) == pytest.approx(np.array([1, 1, 2, 88]) * period)


ROTATIONS = Rotation.from_matrix(POSES[:, :3, :3])
SECONDS, XYZ, XYZW = np.array(STAMPS) / 1e9, POSES[:, :3, 3], ROTATIONS.as_quat()
TWELVE = POSES[:, :3].reshape(-1, 12)
# The header, the columns, and what the user states of those.
LAYOUTS = {
    "frame numbers for times": ("", [range(5), XYZ, XYZW], None),
    "w first": ("#time,x,y,z,qw,qx,qy,qz", [SECONDS, XYZ, np.roll(XYZW, 1, 1)], None),
    "remarks": (
        "# columns: t x y z qw qx qy qz\ns,m,m,m",
        [SECONDS, XYZ, np.roll(XYZW, 1, 1)],
        None,
    ),
    "text column": ("x,y,z,qx,qy,qz,qw,fix", [XYZ, XYZW, ["good"] * 5], None),
    "stated": ("a,b,c,d,e,f,g,h", [XYZ, np.roll(XYZW, 1, 1), SECONDS], "x,y,z,qw,qx,qy,qz"),
    "stamp and matrix": ("", [STAMPS, TWELVE], None),
    "name and matrix": ("", [[f"2021-10-{n}.pcd" for n in range(5)], TWELVE], None),
    "skipped": ("", [range(5), range(5), POSES.reshape(-1, 16)], "_,_,matrix"),
    "split stamps": (
        "#sec,nsec,x,y,z,qx,qy,qz,qw",
        [[divmod(s, 10**9) for s in STAMPS], XYZ, XYZW],
        None,
    ),
    "radians": (
        "T [s],X (m),Y,Z,speed,Roll,Pitch,Yaw",
        [SECONDS, XYZ, range(5), ROTATIONS.as_euler("xyz")],
        None,
    ),
    "degrees": ("", [ROTATIONS.as_euler("xyz", degrees=True), XYZ], "roll,pitch,yaw,x,y,z"),
    "rostopic": (
        ",".join(
            [
                "%time",
                *(f"pose.position.{a}" for a in "xyz"),
                *(f"pose.orientation.{a}" for a in "xyzw"),
            ]
        ),
        [STAMPS, XYZ, XYZW],
        None,
    ),
}


@pytest.mark.parametrize("names", [STAMPS, range(5), range(1, 6)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_poses_and_times(tmp_path, layout, names):
    header, columns, stated = LAYOUTS[layout]
    rows = ([str(v) for cell in row for v in np.ravel(cell).tolist()] for row in zip(*columns))
    (tmp_path / "poses.txt").write_text("\n".join([header, *map(",".join, rows)]))
    scans = [tmp_path / f"{name}.bin" for name in names]
    moments = resolve_moments(scans, StatedDrive(columns=stated and stated.split(",")))
    np.testing.assert_allclose(poses_of(moments), POSES, atol=1e-4)
    assert np.diff([moment.time for moment in moments]) == pytest.approx([0.1] * 4, abs=1e-5)


def test_a_sweep_whose_pose_is_missing_or_not_finite_has_none(tmp_path):
    scans, kept = [tmp_path / f"{frame}.bin" for frame in range(5)], [0, 1, 3, 4]
    np.savetxt(tmp_path / "some.txt", np.c_[kept, TWELVE[kept]])
    np.save(tmp_path / "all.npy", POSES * np.array([1, 1, np.nan, 1, 1])[:, None, None])
    for name in ("some.txt", "all.npy"):
        poses = poses_of(resolve_moments(scans, StatedDrive(tmp_path / name)))
        assert np.isnan(poses[2]).all() and np.allclose(poses[kept], POSES[kept])


def test_some_sweeps_of_a_folder_that_counts_from_one_take_their_own_lines(tmp_path):
    scans = [tmp_path / f"{frame}.bin" for frame in range(1, 6)]
    for scan in scans:
        scan.touch()
    np.savetxt(tmp_path / "poses.txt", TWELVE)
    np.testing.assert_allclose(poses_of(resolve_moments(scans[:3])), POSES[:3])


def test_a_stated_mount_turns_the_vehicles_poses_into_the_lidars(tmp_path):
    mount = rigid(
        Rotation.from_euler("xyz", (180, 4, 90), degrees=True).as_matrix(), np.array([1, 0, 2])
    )
    np.savetxt(tmp_path / "poses.txt", (POSES @ np.linalg.inv(mount)).reshape(-1, 16))
    scans = [tmp_path / f"{frame}.bin" for frame in range(5)]
    moments = resolve_moments(scans, StatedDrive(mount=(1, 0, 2, 180, 4, 90)))
    np.testing.assert_allclose(poses_of(moments), POSES, atol=1e-9)
    assert resolve_moments(scans, StatedDrive(estimate=True))[0].pose is None


@pytest.mark.parametrize("unit", [1, 1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("start", [0, 3484, 1.7e9])
def test_a_file_of_times_may_count_in_any_unit(tmp_path, unit, start):
    np.savetxt(tmp_path / "times.txt", ((start + 0.05 * np.arange(5)) / unit).round(3), "%.3f")
    moments = resolve_moments([tmp_path / f"{frame}.bin" for frame in range(5)])
    assert [each.time - start for each in moments] == pytest.approx(0.05 * np.arange(5), abs=1e-5)


@pytest.mark.parametrize("is_cameras", [False, True])
def test_a_standing_vehicles_poses_are_a_cameras_only_if_its_heading_shows_it(tmp_path, is_cameras):
    to_camera = rigid(sim.CAMERA_AXES, np.array([0, -0.08, -0.3]))
    pose = rigid(Rotation.from_euler("z", 70, degrees=True).as_matrix(), np.array([50, 20, 0]))
    written = to_camera @ pose @ np.linalg.inv(to_camera) if is_cameras else pose
    np.savetxt(tmp_path / "poses.txt", [written[:3].ravel()] * 3)
    (tmp_path / "calib.txt").write_text("Tr: " + " ".join(map(str, to_camera[:3].ravel())))
    found = poses_of(resolve_moments([tmp_path / f"{frame}.bin" for frame in range(3)]))
    np.testing.assert_allclose(found, [pose] * 3, atol=1e-9)
