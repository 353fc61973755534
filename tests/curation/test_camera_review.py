"""Each camera in words, and the refusal of a pose that was given the wrong way round."""

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from rpvnet_plugin.curation.logs import LogOptions, unpack_log
from rpvnet_plugin.datasets import RigScans
from rpvnet_plugin.datasets.camera_review import Attitude, is_inverted, review_cameras
from rpvnet_plugin.datasets.simulator import Drive, write_log
from rpvnet_plugin.datasets.transforms import LoadImages
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.geometry.transform_tree import rigid

OPTICAL = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # a camera's axes, if it looks along x


def to_camera(yaw=0, down=0, roll=0, lidar=(0, 0, 0)):
    """The rotation from a LiDAR with this roll, pitch and yaw, to a camera with those."""
    camera = Rotation.from_euler("ZYX", [yaw, down, roll], degrees=True).as_matrix() @ OPTICAL
    return camera.T @ Rotation.from_euler("xyz", lidar, degrees=True).as_matrix()


def seems_inverted(turn):
    return is_inverted(Attitude.of(turn, np.eye(3)), Attitude.of(turn.T, np.eye(3)))


def test_true_poses_pass_and_their_inverses_do_not():
    rng = np.random.default_rng(0)
    for yaw, down, roll in rng.uniform([-180, -20, -5], [180, 40, 5], (500, 3)):
        assert not seems_inverted(to_camera(yaw, down, roll))
        if abs(yaw + 90) > 40:  # a camera that looks right is nearly its own inverse
            assert seems_inverted(to_camera(yaw, down, roll).T)
    for odd in (dict(roll=90), dict(roll=180), dict(yaw=90, roll=90), dict(yaw=-90, down=85)):
        assert not seems_inverted(to_camera(**odd))


def write_rig(folder, street, lidar=(0, 0, 0), **camera):
    for name in ("scans", "front"):
        (folder / name).mkdir(exist_ok=True)
    xyz = Rotation.from_euler("xyz", lidar, degrees=True).inv().apply(street[:, :3])
    np.c_[xyz, street[:, 3]].astype("f4").tofile(folder / "scans/0.bin")
    Image.new("RGB", (200, 100)).save(folder / "front/0.png")
    cameras = dict(front=dict(intrinsics=[100, 100, 99.5, 49.5], **camera))
    (folder / "calibration.yaml").write_text(yaml.safe_dump(dict(cameras=cameras)))
    return RigScans(folder, "semantickitti")


@pytest.mark.parametrize("lidar", [(0, 0, 0), (0, 20, 0), (180, 0, 0)])
def test_a_camera_is_described_against_the_ground(tmp_path, street, lidar):
    pose = dict(rotation=to_camera(45, 10, lidar=lidar).tolist(), translation=[0, 0, 0])
    [line] = review_cameras(write_rig(tmp_path, street, lidar, lidar_to_camera=pose))
    assert line in [  # the ground is estimated, to within a degree
        "Camera front: 200 x 100 pixels, pinhole lens without distortion, 90 deg wide; "
        f"it looks ahead and left (yaw 45 deg), {down} deg down, upright."
        for down in (9, 10, 11)
    ]


@pytest.mark.parametrize(("yaw", "roll"), [(0, 90), (90, 180)])
def test_an_inverted_pose_is_refused_unless_it_is_confirmed(tmp_path, street, yaw, roll):
    pose = dict(rotation=to_camera(yaw).tolist(), translation=[0, 0, 0])
    with pytest.raises(InputError, match=f"'front' seems inverted.*rolled by {roll}.*upright"):
        review_cameras(write_rig(tmp_path, street, camera_to_lidar=pose))
    [line] = review_cameras(write_rig(tmp_path, street, camera_to_lidar=pose, pose_confirmed=True))
    assert "looks right" in line and f"rolled by {roll} deg" in line


def test_a_logs_camera_is_confirmed_in_its_calibration_file(tmp_path):
    drive = Drive(sweeps=1, columns=200, image_size=(60, 34))
    log, topic = write_log(tmp_path / "log", drive.messages()), drive.cameras[0].topic
    pose = dict(rotation=to_camera().tolist(), translation=[0, 0, 0])

    def review(**fields):
        stated = dict(cameras={topic: dict(camera_to_lidar=pose, **fields)})
        (tmp_path / "stated.yaml").write_text(yaml.safe_dump(stated))
        unpack_log(log, tmp_path / "out", LogOptions(calibration=tmp_path / "stated.yaml"))
        return "\n".join(review_cameras(RigScans(tmp_path / "out/rig", "semantickitti")))

    with pytest.raises(InputError, match="seems inverted"):
        review()
    assert "fisheye lens" in review(pose_confirmed=True)


def test_a_camera_that_is_level_either_way_round_is_placed_in_words(tmp_path, street):
    turn = to_camera(-90)
    pose = rigid(turn, -turn @ [0, -1.0, -0.2]).tolist()
    _, doubt = review_cameras(write_rig(tmp_path, street, lidar_to_camera=pose))
    assert "level the other way round too" in doubt and "-1.0, -0.2] m from the LiDAR" in doubt
    assert "-1.0, -0.2]" not in review_cameras(write_rig(tmp_path, street, camera_to_lidar=pose))[1]
    confirmed = write_rig(tmp_path, street, lidar_to_camera=pose, pose_confirmed=True)
    assert len(review_cameras(confirmed)) == 1


def test_the_image_teacher_refuses_an_inverted_pose(tmp_path, street):
    pose = rigid(to_camera()).tolist()
    write_rig(tmp_path, street, camera_to_lidar=pose)
    with pytest.raises(InputError, match="'front' seems inverted"):
        RigScans(tmp_path, "semantickitti", pipeline=[LoadImages()])
    write_rig(tmp_path, street, lidar_to_camera=pose)
    assert len(RigScans(tmp_path, "semantickitti", pipeline=[LoadImages()])) == 1
