"""One object's box along a drive."""

import itertools

import numpy as np
import pytest

from rpvnet_plugin.drives.clusters import Clusters, footprints_of
from rpvnet_plugin.drives.point_map import PointMap
from rpvnet_plugin.drives.tracks import LAST_ID, Tracker
from rpvnet_plugin.geometry.sweep import Sweep
from rpvnet_plugin.structures import Taxonomy
from tests.fixtures.drives import fuse

TAXONOMY = Taxonomy.load("semantickitti")
CAR = TAXONOMY.names.index("car")


def ids_of(tracker, time, *places):
    boxes = np.array([(x, 5, 0, 4, 2, 1.5, 0) for x in places], float).reshape(-1, 7)
    cars = Clusters(np.zeros(0, int), np.full(len(boxes), CAR), boxes, np.ones(len(boxes)))
    tracks = tracker.update(cars, np.eye(4), time)
    return tracker.ids[tracks].tolist()


@pytest.mark.parametrize("rate", [2, 10, 20, 50])
@pytest.mark.parametrize("unseen, is_kept", [(0.5, True), (0.58, True), (1.0, False)])
def test_an_id_outlasts_the_same_time_unseen_at_any_rate(rate, unseen, is_kept):
    tracker = Tracker(footprints_of(TAXONOMY), 0, itertools.count(1))
    first = ids_of(tracker, 0, 10)
    for time in np.arange(1 / rate, unseen - 1e-6, 1 / rate):
        ids_of(tracker, time)
    assert (ids_of(tracker, unseen, 10) == first) == is_kept


def test_an_id_is_not_written_for_a_second_object_while_the_first_is_alive():
    tracker = Tracker(footprints_of(TAXONOMY), 0, itertools.chain([1], itertools.count(LAST_ID)))
    ids_of(tracker, 0, 10)
    ids = ids_of(tracker, 0.1, 10, 40, 70, 100)
    assert ids[0] == 1 and len({each % LAST_ID for each in ids}) == 4


@pytest.mark.parametrize(
    "travel, is_kept",
    [
        (lambda time: 0.6 * (3 < time < 4), True),  # a slip of the poses
        (lambda time: 10 * max(time - 6, 0), False),  # it waits at a light, and drives off
        (lambda time: 0.65 * time, False),
    ],
)
def test_a_car_that_is_watched_for_long_stays_in_the_map_unless_it_goes_somewhere(travel, is_kept):
    car = np.random.default_rng(0).uniform((8, 4, -1.5, 0), (12, 5.8, -0.2, 1), (600, 4))
    world, times = PointMap(TAXONOMY), np.arange(80) / 10
    clouds = [(car + (travel(time), 0, 0, 0)).astype("f4") for time in times]
    sweeps = [Sweep(points, np.eye(4), -1.73, np.eye(4), t) for points, t in zip(clouds, times)]
    for sweep in fuse(sweeps, itertools.repeat(np.full(len(car), CAR))):
        world.add(sweep)
    assert any(len(points) for points, *_ in world.tiles()) == is_kept


def test_other_names_of_a_kind_get_its_footprint():
    theirs = ["Human", "bike", "construction-cone", "moving_pedestrian"]
    ours = ["person", "bicycle", "traffic-cone", "person-sitting"]
    sizes = [footprints_of(Taxonomy.load(names)) for names in (theirs, ours)]
    assert np.array_equal(*sizes) and (sizes[0][:-1, 0] > 0).all() and sizes[0].max() <= 2.5
