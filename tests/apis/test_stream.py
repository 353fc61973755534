import shutil

import numpy as np
import pytest

from rpvnet_plugin import Segmenter
from rpvnet_plugin.checkpoints.catalog import find_weights
from rpvnet_plugin.datasets.simulator import Drive
from rpvnet_plugin.drives import odometry
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.structures.sensor import rotation_matrix


@pytest.fixture(scope="module")
def starter():
    return Segmenter("rpvnet-tiny", instances=True)


@pytest.fixture(scope="module")
def scans():
    return [scan for _, scan in Drive(sweeps=5, columns=360).scans()]


def turned(points, pitch):
    return np.c_[points[:, :3] @ rotation_matrix((0, pitch, 0)), points[:, 3]].astype("f4")


def test_a_sensor_pitched_by_8_degrees_is_never_taken_as_level(segmenter):
    for _, scan in Drive(sweeps=10, columns=360).scans():
        assert segmenter.read(scan.points)[1].sensor.rotation[1] == pytest.approx(8, abs=1)


def test_the_mount_is_held_through_noise_and_a_blind_sweep_but_follows_a_swing(segmenter, street):
    stream, tilted = segmenter.stream(fuse=False), turned(street, 10)
    first = stream(tilted).sensor
    assert first.rotation[1] == pytest.approx(10, abs=1)
    blind = turned(street[street[:, 2] > -1], 10)
    for points in (turned(street, 11), blind, turned(street, 12.5), tilted * (1, 1, 1, 255)):
        assert stream(points).sensor == first
    for pitch in (22, 0, 10):
        assert stream(turned(street, pitch)).sensor.rotation[1] == pytest.approx(pitch, abs=1)


def test_the_first_sweep_that_shows_the_sensor_settles_it(segmenter, street):
    stream = segmenter.stream(fuse=False)
    assert "too few returns" in stream(street[:5]).notes[0]
    assert stream(street * (1, 1, 1, 255)).sensor.intensity_scale == 255


def test_a_stream_starts_with_a_lone_scans_labels_and_then_steadies_them(segmenter, scans):
    stream = segmenter.stream()
    first, *_, last = (stream(scan.points, scan.pose) for scan in scans)
    assert (first.labels == segmenter(scans[0].points).labels).mean() > 0.999
    assert 0.5 < (last.labels == segmenter(scans[-1].points).labels).mean() < 0.99
    assert not last.notes and last.instances is None and last.confidence.max() <= 1
    assert (
        "times jump"
        in (
            stream(scans[0].points, time=1, pose=scans[0].pose),
            stream(scans[1].points, scans[1].pose, 9),
        )[1].notes[0]
    )
    assert stream(np.zeros((0, 4)), scans[1].pose[:3], 9.1).labels.shape == (0,)


def test_objects_lie_around_their_points_in_the_scans_own_frame(starter, scans):
    stream = starter.stream()
    for result in (starter(scans[0].points), *(stream(s.points, s.pose) for s in scans[:2])):
        assert "car" in {each.name for each in result.objects}
        assert set(result.instances.tolist()) == {0, *(each.id for each in result.objects)}
        for each in result.objects:
            rows = result.instances == each.id
            inside = (result.scan.points[rows, :3] - each.box[:3]) @ each.axes
            assert (abs(inside) < each.box[3:6] / 2 + 1e-3).all()
            assert (result.labels[rows] == each.label).all()
            assert each.score == pytest.approx(result.confidence[rows].mean(), abs=1e-4)


def test_a_bad_pose_or_none_without_kiss_icp_is_refused(segmenter, street, monkeypatch):
    stream = segmenter.stream()
    for pose in (np.eye(3), 2 * np.eye(4), np.full((4, 4), np.nan), np.diag([1, 1, -1, 1])):
        with pytest.raises(InputError, match="no rotation with a translation"):
            stream(street, pose)
    monkeypatch.setattr(odometry, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"rpvnet_plugin\[drives\]"):
        stream(street)
    assert len(stream(street[::2], np.eye(4)).labels) == len(street[::2])


def test_labels_depend_on_neither_the_weights_name_nor_how_the_scan_is_given(street, tmp_path):
    inverted = np.c_[street[:, :3], (0.6 - street[:, 3]).clip(0)].astype("f4")
    inverted.tofile(tmp_path / "0.bin")
    copy = Segmenter(shutil.copy(find_weights("rpvnet-tiny"), tmp_path / "mine.safetensors"))
    expected = Segmenter()(tmp_path / "0.bin").labels
    for result in (copy(tmp_path / "0.bin"), copy(inverted), copy.stream(fuse=False)(inverted)):
        assert np.array_equal(result.labels, expected)


def test_someone_just_ahead_of_a_sensor_like_kittis_keeps_their_labels(segmenter, street):
    person = np.random.default_rng(0).uniform((2.1, -0.2, -1, 0), (2.5, 0.2, 0, 0.5), (200, 4))
    result = segmenter(np.r_[person, street].astype("f4"))
    assert result.sensor.name == "semantickitti" and (result.labels >= 0).all()


def test_a_burst_of_arrival_times_gives_the_speeds_of_a_steady_clock(starter):
    scans, speeds = [scan for _, scan in Drive(4, 360, traffic=True).scans()], []
    for times in ([0, 0.1, 0.2, 0.3], [0, 0.1, 0.10001, 0.10002]):
        stream = starter.stream()
        *_, last = [stream(scan.points, scan.pose, time) for scan, time in zip(scans, times)]
        speeds.append([each.velocity for each in last.objects])
    np.testing.assert_allclose(*speeds, atol=1e-6)
    assert np.nanmax(np.abs(speeds[0])) > 5
