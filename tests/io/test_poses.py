import numpy as np
import pytest

from rpvnet_plugin.datasets.simulator import Drive, write_log
from rpvnet_plugin.datasets.simulator import log as sim
from rpvnet_plugin.geometry.sweep import find_delays
from rpvnet_plugin.geometry.transform_tree import rigid
from rpvnet_plugin.io.ros.bags import open_bag
from rpvnet_plugin.io.ros.poses import find_chain, read_links
from rpvnet_plugin.structures import Scan
from tests.fixtures.odometry import odometry

STAMPS = [sim.START + index * sim.PERIOD for index in range(5)]
POSES = np.array([Drive().vehicle(stamp) @ sim.LIDAR_MOUNT for stamp in STAMPS])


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
        chain = find_chain(read_links(bag, "/points"), "lidar")
    assert (chain is None) == (source is None)
    if source:
        np.testing.assert_allclose(list(map(chain.locate, STAMPS)), POSES, atol=1e-9)
        assert np.isnan(chain.locate(STAMPS[0] - 10 * sim.MS)).all()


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
    found = find_delays(Scan.from_fields({**xyz, name: stored(delays)}, ""), 1.7e9)
    np.testing.assert_allclose(found, delays + start, atol=1e-5)
    assert find_delays(Scan.from_fields({**xyz, name: np.full(50, 7.0)}, ""), 7) is None


@pytest.mark.parametrize("stamp", [0, 0.1, 0.2])
def test_times_from_the_stamp_in_a_drives_first_sweeps(stamp):
    delays, xyz = np.linspace(0.002, 0.1, 5000), dict.fromkeys("xyz", np.ones(5000))
    found = find_delays(Scan.from_fields({**xyz, "t": delays}, ""), stamp)
    np.testing.assert_allclose(found, delays, atol=1e-5)


def test_times_from_a_clock_that_has_just_started_and_stray_ones():
    delays, xyz = np.linspace(0.001, 0.099, 5000), dict.fromkeys("xyz", np.ones(5000))
    times = np.r_[[3.6] * 5, 0.4 + delays[5:]]
    found = find_delays(Scan.from_fields({**xyz, "t": times}, ""), 0.4)
    np.testing.assert_allclose(found[5:], delays[5:], atol=1e-5)
    assert abs(found).max() < 0.11
