from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.geometry.model_frame import to_model_frame
from rpvnet_plugin.geometry.sensor_estimate import estimate_sensor
from rpvnet_plugin.structures import Scan, SensorProfile

OWN = SensorProfile.load("semantickitti")
SCAN = simulate_street(3, columns=768)
X, Y, Z, TRUE = SCAN.points.T
RANGE = np.linalg.norm(SCAN.points[:, :3], axis=1)
RANDOM = np.random.default_rng(0).random(len(TRUE))


def seen(intensity, own=OWN, **stated):
    """The intensities that reach the model, and the estimate."""
    points = np.c_[X, Y, Z, intensity].astype("f4")
    estimate = estimate_sensor(Scan.from_array(points), stated, own)
    return to_model_frame(points, estimate.sensor, own)[:, 3], estimate


@pytest.mark.parametrize("scale", [1, 255, 65535])
def test_a_usual_scale_is_undone_exactly(scale):
    values, estimate = seen(TRUE * scale)
    assert np.array_equal(values, TRUE) and estimate.notes == ()


@given(st.floats(-4, 7))
def test_true_intensities_on_any_scale_keep_about_their_brightness(exponent):
    values, estimate = seen(TRUE * 10**exponent)
    assert 0.4 < values.mean() / TRUE.mean() < 1.6 and estimate.notes == ()


def test_the_scale_does_not_jump_as_a_scene_brightens():
    peaks = np.geomspace(10, 80, 28)  # 8% apart
    unit = TRUE / np.quantile(TRUE, 0.99)
    scales = [seen(unit * peak)[1].sensor.intensity_scale for peak in peaks]
    assert np.abs(np.diff(np.log(scales))).max() < 0.2 and scales[-1] == 255


def test_a_few_reflectors_do_not_darken_the_rest():
    bright = RANDOM < 0.02
    assert np.array_equal(seen(np.where(bright, 2e4, TRUE))[0], np.where(bright, 1, TRUE))


MISLEADING = {
    "CARLA's fade": (np.exp(-0.004 * RANGE), "hardly vary"),
    "a stronger fade": (np.exp(-0.08 * RANGE), "distance"),
    "photon counts": (TRUE * 2e5 / RANGE**2, "distance"),
    "saturated nearby": (np.where(RANGE < 9, 255, 255 * TRUE), "saturated"),
    "time": (np.arctan2(Y, X) % (2 * np.pi) / 63, "azimuth"),
    "time since 1970": (1.7e9 + 200 * RANDOM, "hardly vary"),
    "ring": (SCAN.beams, "follow"),
    "noise": (RANDOM, "noise"),
    "decibels": (10 * np.log10(TRUE + 0.01), "negative"),
}


@pytest.mark.parametrize("name", MISLEADING)
def test_what_is_no_reflectance_is_ignored_unless_its_scale_is_stated(name):
    channel, cause = MISLEADING[name]
    values, estimate = seen(channel)
    assert not values.any() and cause in estimate.notes[0]
    full = float(np.abs(channel).max())
    forced, _ = seen(channel, intensity_scale=full)
    np.testing.assert_allclose(forced, (channel / full).clip(0), atol=1e-4)


@pytest.mark.parametrize("value", [0, 255, np.nan])
def test_a_constant_is_no_intensity(value):
    values, estimate = seen(np.full(len(TRUE), value))
    assert not values.any() and "no intensity" in estimate.notes[0]


def test_weights_of_format_1_keep_the_rule_that_they_were_trained_under():
    header = {key: value for key, value in OWN.to_dict().items() if key != "min_peak_intensity"}
    assert SensorProfile.load(header).min_peak_intensity == OWN.min_peak_intensity
    users = SensorProfile.load({**header, "name": "estimated"})
    assert users == replace(OWN, name="estimated")
    assert seen(TRUE * 60, users)[1].sensor.intensity_scale == 255
    assert np.quantile(seen(TRUE * 0.01, users)[0], 0.99) == pytest.approx(1 / 1.5, abs=0.05)


def test_a_handful_of_points_keeps_its_intensities():
    points = np.float32([[5, 0, -1.7, 0.9], [9, 1, -1.7, 0.9], [4, 3, 0, 0.2]])
    sensor = estimate_sensor(Scan.from_array(points), {}, OWN).sensor
    assert np.array_equal(to_model_frame(points, sensor, OWN), points)
