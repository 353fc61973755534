import numpy as np
import pytest

from rpvnet_plugin.datasets.simulator import Drive, write_log
from rpvnet_plugin.datasets.simulator import log as sim
from rpvnet_plugin.geometry.transform_tree import rigid
from rpvnet_plugin.io.ros.bags import open_bag
from rpvnet_plugin.io.ros.poses import recorded_poses
from rpvnet_plugin.io.ros.types import ODOMETRY, new_message
from rpvnet_plugin.structures import Scan
from rpvnet_plugin.structures.moment import point_delays

STAMPS = [sim.START + index * sim.PERIOD for index in range(5)]
POSES = np.array([Drive().vehicle(stamp) @ sim.LIDAR_MOUNT for stamp in STAMPS])


def odometry(stamp):
    stamped = sim.transform("odom", "base_link", stamp, Drive().vehicle(stamp))
    shift, still = stamped.transform.translation, new_message("geometry_msgs/msg/Vector3", 0, 0, 0)
    point = new_message("geometry_msgs/msg/Point", shift.x, shift.y, shift.z)
    pose = new_message("geometry_msgs/msg/Pose", point, stamped.transform.rotation)
    twist = new_message("geometry_msgs/msg/Twist", still, still)
    pose = new_message("geometry_msgs/msg/PoseWithCovariance", pose, np.zeros(36))
    twist = new_message("geometry_msgs/msg/TwistWithCovariance", twist, np.zeros(36))
    return new_message(ODOMETRY, stamped.header, "base_link", pose, twist)


@pytest.mark.parametrize("source", ["/tf", "/wheel/odom", None])
def test_a_bags_poses_come_from_its_odometrys_frame(tmp_path, source):
    mount = sim.transforms([sim.transform("base_link", "lidar", 0, sim.LIDAR_MOUNT)])
    messages = [sim.Recorded("/tf_static", 1, mount)]
    for index, stamp in enumerate(STAMPS if source else ()):
        jumping = sim.transform("map", "odom", stamp, rigid(np.eye(3), index**2))
        driving = sim.transform("odom", "base_link", stamp, Drive().vehicle(stamp))
        message = sim.transforms([jumping, driving]) if source == "/tf" else odometry(stamp)
        messages.append(sim.Recorded(source, stamp, message))
    with open_bag(write_log(tmp_path / "log", messages)) as bag:
        pose_at = recorded_poses(bag, "/points", "/lidar")
    assert (pose_at is None) == (source is None)
    if source:
        np.testing.assert_allclose(list(map(pose_at, STAMPS)), POSES, atol=1e-9)
        assert np.isnan(pose_at(STAMPS[0] - 1)).all()


@pytest.mark.parametrize(
    ("name", "stored", "start"),
    [
        ("t", lambda delays: (delays * 1e9).astype("u4"), 0),  # Ouster
        ("time", lambda delays: (delays - 0.1).astype("f4"), -0.1),  # Velodyne
        ("timestamp", lambda delays: 1.7e9 + delays, 0),  # Hesai
        ("timestamp", lambda delays: 1.7e18 + delays * 1e9, 0),  # Livox
    ],
)
def test_points_times_in_each_drivers_unit(name, stored, start):
    delays, xyz = np.linspace(0.001, 0.099, 50), dict.fromkeys("xyz", np.ones(50))
    found = point_delays(Scan.from_fields({**xyz, name: stored(delays)}, ""), 1.7e9)
    np.testing.assert_allclose(found, delays + start, atol=1e-5)
    assert point_delays(Scan.from_fields({**xyz, name: np.full(50, 7.0)}, ""), 7) is None
