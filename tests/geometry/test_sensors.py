from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.geometry.ground import fit_ground
from rpvnet_plugin.geometry.model_frame import to_model_frame
from rpvnet_plugin.geometry.sensor_estimate import estimate_sensor, is_same_sensor, levelled_sensor
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.structures import Scan, SensorProfile
from rpvnet_plugin.structures.sensor import rotation_matrix, stated_fields

OWN = SensorProfile.load("semantickitti")
NUSCENES = SensorProfile.load("nuscenes")
NO_RETURN = np.array([[np.nan] * 4, [np.inf, 0, 0, 1], [0, 0, 0, 9e4], [1e4, 0, 0, 9e4]] * 50, "f4")


def estimate(points, sensor=None):
    return estimate_sensor(Scan.from_array(points), stated_fields(sensor), OWN)


def mounted(points, roll, pitch, lift=0.0):
    turn = Rotation.from_euler("xyz", (roll, pitch, 0), degrees=True)
    return np.c_[turn.inv().apply(points[:, :3] - (0, 0, lift)), points[:, 3]].astype("f4")


@given(st.tuples(*[st.floats(-180, 180)] * 3))
def test_rotations_are_those_of_ros(angles):
    expected = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    np.testing.assert_allclose(rotation_matrix(angles), expected, atol=1e-12)


def test_the_ground_beats_a_larger_wall_in_any_row_order():
    rng = np.random.default_rng(0)
    ground = rng.uniform((-20, -20, -0.02), (20, 5, 0.02), (4000, 3))
    ground[:, 2] += 0.05 * ground[:, 0] - 2
    points = np.r_[ground, rng.uniform((-20, 5, -1), (20, 5.02, 9), (8000, 3))]
    plane = fit_ground(points, max_tilt=180)
    assert np.abs(plane.height(ground)).max() < 0.03 and plane.offset > 0
    again = fit_ground(rng.permutation(np.r_[points, NO_RETURN[:, :3]]), max_tilt=180)
    assert np.array_equal(again.normal, plane.normal) and again.offset == plane.offset
    assert fit_ground(points[4000:]) is None and fit_ground(points[:0]) is None


@given(st.integers(-40, 40), st.integers(10, 40), st.floats(-0.8, 1.5))
def test_a_tilted_mount_is_levelled(street, roll, pitch, lift):
    points = mounted(street, roll, pitch, lift)
    sensor = estimate(points).sensor
    assert sensor.height == pytest.approx(1.73 + lift, abs=0.15)
    level = to_model_frame(points, sensor, OWN)
    near = np.linalg.norm(street[:, :2], axis=1) < 8
    assert np.abs(level - street)[near].max() < 0.3


def test_an_upside_down_mount_and_a_vehicle_frame(street):
    flipped = estimate(mounted(street, 180, 0))
    assert abs(flipped.sensor.rotation[0]) >= 178 and "upside down" in flipped.notes[0]
    on_the_ground = estimate(street + (0, 0, 1.73, 0)).sensor
    assert abs(on_the_ground.height) < 0.15 and on_the_ground.rotation == (0, 0, 0)


def test_a_wall_is_not_taken_for_ground_that_is_out_of_sight():
    wall = np.random.default_rng(0).uniform((-20, 6, -1), (20, 6.02, 9), (8000, 3))
    found = estimate(wall)
    assert found.sensor.rotation == (0, 0, 0) and "too little ground" in found.notes[0]


@pytest.mark.parametrize("name", ["vlp-16", "hdl-32e", "pandar-64", "os1-128"])
def test_beams_and_field_are_measured(name):
    true = replace(SensorProfile.load(name), height=2.2)
    sensor = estimate(simulate_street(1, true, columns=400).points).sensor
    assert sensor.beams == true.beams and sensor.height == pytest.approx(2.2, abs=0.15)
    assert (sensor.fov_down, sensor.fov_up) == pytest.approx((true.fov_down, true.fov_up), abs=1.5)


def test_a_sloping_road_is_not_a_tilted_mount(street):
    # Scaling each range keeps the beams' angles, and turns the level road into a slope of 4 deg.
    slope = 1 / (1 + np.tan(np.radians(4)) * street[:, 0].clip(-15, 15) / 1.73 * 0.9 + 1e-9)
    points = np.c_[street[:, :3] * slope[:, None], street[:, 3]][np.abs(street[:, 0]) < 15]
    assert fit_ground(points[:, :3]).normal[2] < np.cos(np.radians(3))
    assert estimate(points).sensor == OWN


@given(st.integers(0, 999))
def test_row_order_and_rows_without_return_change_no_estimate(street, seed):
    points = mounted(street, 12, -7) * (1, 1, 1, 0.01)
    mixed = np.random.default_rng(seed).permutation(np.r_[points, NO_RETURN])
    assert estimate(mixed) == estimate(points)


@pytest.mark.parametrize(
    ("scale", "shift", "cause"),
    [
        (1000, 0, "millimetres.*unit: mm"),
        (100, 0, "centimetres"),
        (0.001, 0, "in metres"),
        (1, (4e5, 5e6, 90), "map coordinates"),
        (1, (40, -25, 0), "map coordinates"),
    ],
)
def test_what_is_no_sweep_in_metres_is_refused(street, scale, shift, cause):
    with pytest.raises(InputError, match=cause):
        estimate(street[:, :3] * scale + shift)


def test_millimetres_are_read_when_the_sensor_says_so(street):
    points = (street * (1000, 1000, 1000, 1)).astype("f4")
    level = to_model_frame(points, estimate(points, {"unit": "mm"}).sensor, OWN)
    np.testing.assert_allclose(level, street, atol=1e-4)


def test_what_is_stated_wins_and_the_rest_is_estimated(street):
    points = mounted(street, 0, 20, lift=1.0)
    sensor = estimate(points, {"preset": "VLP16", "rotation": [0, 20, 90]}).sensor
    assert (sensor.beams, sensor.rotation) == (16, (0, 20, 90))
    assert sensor.height == pytest.approx(2.73, abs=0.15)
    assert "check intensity_scale" in estimate(street, {"intensity_scale": 255}).notes[0]


def test_one_sensors_estimates_are_told_from_anothers():
    tall = replace(SensorProfile.load("hdl-32e"), height=2.4)
    scans = [mounted(simulate_street(seed, tall, 256).points, 0, 14 + seed) for seed in range(3)]
    alone = [estimate(points).sensor for points in scans]
    other = estimate(simulate_street(0, "vlp-16", 256).points).sensor
    assert len(set(alone)) > 1
    assert [is_same_sensor(alone[0], each) for each in (*alone, other)] == [True] * 3 + [False]


def cast(walls, elevations, azimuths, height, roll=0, pitch=0, reach=100):
    """(N, 3) returns from inside a box: x_min, x_max, y_min, y_max and its top, over a floor."""
    up, around = np.radians(np.broadcast_arrays(elevations, azimuths)).reshape(2, -1)
    rays = np.c_[np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)]
    world = Rotation.from_euler("xyz", (roll, pitch, 0), degrees=True).apply(rays) + 1e-9
    faces = np.reshape([*walls[:4], -height, walls[4] - height], (3, 2)).T
    distance = (faces[:, None] / world).max(axis=0).min(axis=1)
    distance += np.random.default_rng(0).normal(0, 0.01, len(rays))
    return (rays * distance[:, None])[distance < reach]


def spun(*elevations):
    return np.concatenate(elevations)[:, None], np.arange(0, 360, 0.8)


def scattered(down, up, span=360):
    return np.random.default_rng(0).uniform((down, -span / 2), (up, span / 2), (8000, 2)).T


OPEN = 1e4
OFFICE, HALL = (-3, 4, -2.5, 3, 2.7), (-12, 15, -4, 6, 4.5)
ALLEY, STREET = (-OPEN, OPEN, -1.2, 1.4, OPEN), (-OPEN, OPEN, -9, 11, OPEN)
FIELD = (-OPEN, OPEN, -OPEN, OPEN, OPEN)
SIXTEEN, DOME = spun(np.linspace(-15, 15, 16)), scattered(-7, 52)
CROWDED = spun([-25, -19], np.arange(-14, -6), np.linspace(-6, 2, 40), [5, 8, 11, 15])


@pytest.mark.parametrize(
    ("walls", "angles", "height", "pose"),
    [
        (HALL, CROWDED, 2.1, {}),
        (ALLEY, SIXTEEN, 1.4, {}),
        ((-OPEN, OPEN, -OPEN, 2, OPEN), DOME, 1.2, {}),  # a facade has far more points
        (STREET, DOME, 0.5, dict(pitch=25, reach=30)),
        (STREET, SIXTEEN, 1.5, dict(pitch=8)),
        (STREET, spun(np.linspace(-22, 22, 32)), 1.5, dict(roll=90, reach=20)),
        (FIELD, scattered(-8, 8, 15), 2.0, dict(reach=300)),  # narrow and far-sighted
    ],
)
def test_the_ground_is_found_among_larger_walls(walls, angles, height, pose):
    sensor = estimate(cast(walls, *angles, height, **pose)).sensor
    assert sensor.height == pytest.approx(height, abs=0.06)
    assert sensor.rotation == (pose.get("roll", 0), pose.get("pitch", 0), 0)


@pytest.mark.parametrize(
    ("walls", "angles", "height", "pose"),
    [
        (OFFICE, SIXTEEN, 1.4, {}),
        (OFFICE, DOME, 0.9, {}),  # the ceiling is no floor under an inverted sensor
        (OFFICE, DOME, 1.4, dict(roll=180)),
        (ALLEY, scattered(0, 50), 1.0, {}),
        (STREET, spun(np.linspace(0.2, 3, 8)), 1.7, {}),
    ],
)
def test_without_ground_a_scan_stays_as_it_is_until_its_mount_is_given(walls, angles, height, pose):
    xyz = cast(walls, *angles, height, **pose).astype("f4")
    points = Scan.from_array(xyz).points
    found = estimate(xyz)
    assert np.array_equal(to_model_frame(points, found.sensor, OWN), points)
    assert "too little ground" in found.notes[0]

    told = estimate(xyz, dict(height=height, rotation=[pose.get("roll", 0), 0, 0]))
    assert not any("ground" in note for note in told.notes)
    assert to_model_frame(points, told.sensor, OWN)[:, 2].min() > -OWN.height - 0.05


@pytest.mark.parametrize(
    ("stated", "remedy"),
    [
        (dict(height=-2.2), "write `height: 2.2`"),
        (dict(height=1.73), "ground lies 2.2 m below"),
        (dict(rotation=[0, 0.26, 0]), "degrees, not radians"),
        (dict(rotation=[0, -15, 0], height=2.2), "roll 0 and pitch 15"),
        ("semantickitti", "roll 0 and pitch 15"),
    ],
)
def test_a_stated_mount_is_compared_with_the_scan(stated, remedy):
    points = cast(STREET, *SIXTEEN, 2.2, pitch=15)
    assert remedy in estimate(points, stated).notes[0]
    right = estimate(points, dict(height=2.2, rotation=[0, 15, 90]))
    assert not any("stated" in note for note in right.notes)


@pytest.mark.parametrize("start", [-100, -20, 0])
def test_a_sparse_local_map_is_named_and_loses_no_rows_once_described(street, start):
    stops = np.arange(start, start + 201, 10)
    points = np.concatenate([street[::8] + (x, 0, 0, 0) for x in stops]).astype("f4")
    points = points[np.abs(points[:, 0] - start - 100) < 100]
    try:
        said = estimate(points).notes[0]
    except InputError as error:
        said = str(error)
    assert "map" in said and "--sensor merged" in said
    found = estimate(points, dict(height=1.73))
    assert "map" in found.notes[0]
    assert np.isfinite(to_model_frame(points, found.sensor, OWN)).all()


def test_a_guessed_range_cuts_off_only_outliers(street):
    far = np.c_[
        street[::20, :2] * 150 / np.hypot(*street[::20, :2].T)[:, None], 0 * street[::20, 2:]
    ]
    assert estimate(np.r_[street, far[:1]]).sensor.max_range == OWN.max_range
    assert estimate(np.r_[street, far]).sensor.max_range > 150


def test_near_returns_are_dropped_only_when_the_sensor_says_so(street):
    roof = np.random.default_rng(0).uniform((-1, -0.7, -0.4, 0), (1, 0.7, -0.3, 0.5), (900, 4))
    person = [[0.2, 1.1, -0.3, 0.3]]
    points = np.r_[roof, person, street].astype("f4")

    def dropped(sensor, scale=1):
        scan = (points * (scale, scale, scale, 1)).astype("f4")
        found = estimate(scan, sensor)
        rows = np.flatnonzero(np.isnan(to_model_frame(scan, found.sensor, OWN)[:, 0]))
        return rows.tolist(), any("`body`" in note for note in found.notes)

    body = [-1.1, -0.8, -1, 1.1, 0.8, 0]
    assert dropped(None) == ([], True)
    assert dropped(dict(body=body)) == (list(range(900)), False)
    assert dropped(dict(body=body, unit="mm"), 1000) == (list(range(900)), False)
    assert dropped(dict(min_range=1.4)) == (list(range(901)), False)
    assert estimate(street).notes == ()


def test_a_model_for_a_tilted_sensor_gets_the_field_of_its_levelled_scans():
    points = cast(HALL, *SIXTEEN, 1.2, pitch=20) * 100
    sensor = levelled_sensor(Scan.from_array(points), stated_fields(dict(unit="cm", min_range=1)))
    assert (sensor.fov_down, sensor.fov_up) == pytest.approx((-35, 35), abs=1)
    assert (sensor.height, sensor.rotation, sensor.unit) == (1.2, (0, 0, 0), "m")
    assert sensor.min_range is None and sensor.min_peak_intensity == OWN.min_peak_intensity


@given(st.integers(0, 300), st.sampled_from([0, 1e-30, 0.5, 5, 50, 1e30]), st.booleans())
def test_any_cloud_gets_a_profile_or_a_refusal(count, size, flat):
    points = np.random.default_rng(count).normal(0, 1, (count, 4)) * (size, size, size * flat, size)
    for cloud in (points, points[:1].repeat(count, axis=0)):
        try:
            sensor = estimate(cloud).sensor
        except InputError as error:
            assert "the array" in str(error)
        else:
            assert sensor.is_whole


def test_real_semantickitti_scans_pass_unchanged_even_with_half_their_beams(sample_data):
    for path in sorted(sample_data.glob("semantickitti/sequences/*/velodyne/*.bin")):
        points = read_scan(path).points
        # Rows run beam by beam, each once around from straight ahead.
        beam = np.cumsum(
            np.r_[0, (points[:-1, 1] < 0) & (points[1:, 1] >= 0) & (points[1:, 0] > 0)]
        )
        for kept in (points, points[beam % 2 == 0]):
            assert np.array_equal(to_model_frame(kept, estimate(kept).sensor, OWN), kept), path


def test_real_sensors(sample_data):
    def of(pattern):
        return estimate(read_scan(next(sample_data.glob(pattern))).points).sensor

    sweep, rellis = of("nuscenes/samples/LIDAR_TOP/*"), of("rellis3d/*.bin")
    assert (sweep.beams, sweep.intensity_scale, sweep.rotation) == (32, 255, (0, 0, 0))
    assert (sweep.fov_down, sweep.height) == pytest.approx((-30.67, 1.84), abs=0.2)
    assert rellis.beams == 64 and 0 < rellis.intensity_scale < 0.02
    assert rotation_matrix(of("formats/hesai*").rotation)[2, 2] < np.cos(np.radians(30))
    with pytest.raises(InputError, match="map coordinates"):
        of("formats/survey.las")


def test_real_sensors_with_little_ground(sample_data):
    def of(name):
        return estimate(read_scan(sample_data / "field" / name).points)

    for office in map(of, ("hesai_qt128.pcd", "vlp16.pcd")):
        assert office.sensor.rotation == (0, 0, 0) and "too little ground" in office.notes[0]
    hall, pitched = of("opencalib_factory.pcd").sensor, of("opencalib_left.pcd")
    assert hall.rotation == (0, 0, 0) and hall.height == pytest.approx(2, abs=0.15)
    assert pitched.sensor.rotation[1] == 44 and "saturated" in pitched.notes[0]


def test_a_real_nuscenes_sweep_keeps_its_car_unless_its_preset_is_named(sample_data):
    scan, own = read_scan(next(sample_data.glob("nuscenes/samples/LIDAR_TOP/*"))), NUSCENES
    found = estimate_sensor(scan, {}, own)
    expected = scan.points / np.float32([1, 1, 1, 255])
    assert np.array_equal(to_model_frame(scan.points, found.sensor, own), expected)
    assert "`body`" in found.notes[0]

    named = estimate_sensor(scan, stated_fields("nuscenes"), own)
    dropped = np.isnan(to_model_frame(scan.points, named.sensor, own)[:, 0])
    assert np.array_equal(dropped, np.linalg.norm(scan.points[:, :3], axis=1) < 2.5)
    assert named.notes == ()


def test_no_draw_of_the_sample_finds_a_false_ground_in_a_real_office(sample_data):
    points = read_scan(sample_data / "field/vlp16.pcd").points
    for stretch in np.linspace(0.99, 1.01, 40, dtype="f4"):
        assert "too little ground" in estimate(points * stretch).notes[0]


@pytest.mark.parametrize(("pitch", "levelled"), [(3.25, 0), (4, 4)])
def test_a_slope_that_real_roads_show_is_not_taken_for_the_mount(pitch, levelled):
    points = cast(STREET, *SIXTEEN, 1.2, pitch=pitch)
    assert estimate(points).sensor.rotation == (0, levelled, 0)
