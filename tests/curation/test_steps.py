"""Each rule of curation, on ray-cast scenes whose 2D masks are exact."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpvnet_plugin.curation import (
    CompleteLabels,
    FrameState,
    Masks,
    PaintByPriority,
    Photo,
    Pipeline,
    ProjectMasks,
    VoteLabels,
)
from rpvnet_plugin.curation.labelling import first_run
from rpvnet_plugin.datasets.simulator import SimulatedScan
from rpvnet_plugin.datasets.simulator import site as o
from rpvnet_plugin.datasets.simulator.layouts import CAMERA_AXES, pinhole
from rpvnet_plugin.datasets.simulator.scene import BOX, CYLINDER, Scene
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.geometry.ground import Plane
from rpvnet_plugin.geometry.moves import about_z
from rpvnet_plugin.geometry.relief import local_heights
from rpvnet_plugin.structures import Camera, Vocabulary

WORDS = Vocabulary.load("semantickitti")
CLASS = {name: index for index, name in enumerate(WORDS.taxonomy.names)}
NONE, SIZE = len(CLASS), (320, 160)


def camera(position=(0, 0, 0), yaw=0.0):
    pose = np.eye(4)
    pose[:3, :3] = CAMERA_AXES @ about_z(-yaw)
    pose[:3, 3] = -pose[:3, :3] @ position
    return Camera(pinhole(SIZE, 0.6), pose, SIZE)


def scan(*shapes):
    """Shapes (kind, raw id, base, size) on a road, seen from 1.7 m up."""
    site = o.Site(np.random.default_rng(0))
    for shape in [(BOX, o.ROAD, (0, 0, -1), (200, 200, 1)), *shapes]:
        site.add(*shape)
    scene, pose = Scene(site.shapes), np.eye(4)
    pose[2, 3] = 1.7
    up, around = np.radians(np.mgrid[-24:6:0.5, -180:180:0.6]).reshape(2, -1)
    rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], 1)
    distance, shape = scene.cast(pose[:3, 3], rays, 60)
    hit = shape >= 0
    points = np.c_[rays[hit] * distance[hit, None], np.zeros(hit.sum())].astype(np.float32)
    return SimulatedScan(points, scene.label[shape[hit]], None, scene, pose)


def masks_of(regions, classes, scores=None):
    bits, scores = np.packbits(regions, axis=-1), scores or [1] * len(classes)
    return Masks.of_classes(bits, SIZE[0], np.array(classes), np.array(scores), NONE)


def sweep_of(scan, view=None, points=None, rename=None):
    view, points = view or camera(), scan.points if points is None else points
    pixels = WORDS.taxonomy.to_classes(scan.photograph(view)[1])
    classes = [index for index in np.unique(pixels) if index != NONE]
    masks = masks_of([pixels == c for c in classes], [(rename or {}).get(c, c) for c in classes])
    return FrameState(points, WORDS, [Photo.of(points, "front", "", view)], [masks])


def labels(config, *args, **kwargs):
    return Pipeline.load(config)(sweep_of(*args, **kwargs)).labels


CAR = (BOX, o.CAR, (8, 0, 0.2), (4, 1.8, 1.3))
WALL = (BOX, o.BUILDING, (18, 0, 0), (1, 30, 6))


@pytest.mark.parametrize("config", ["lang3dseg", "sam2-siglip"])
def test_a_wall_behind_a_car_is_not_car(config):
    street, low_camera = scan(CAR, WALL), camera((0.5, 0.3, -0.6))
    wall, car = street.labels == o.BUILDING, street.labels == o.CAR
    assert (labels("lang3dseg_no-depth-gap", street, low_camera)[wall] == CLASS["car"]).sum() > 50
    curated = labels(config, street, low_camera)
    assert not (curated[wall] == CLASS["car"]).any()
    assert (curated[car] == CLASS["car"]).mean() > 0.9


def test_under_the_exact_rule_the_road_can_bridge_the_gap_to_the_wall():
    street, low_camera = scan(CAR, WALL), camera((0.5, 0.3, -0.6))
    curated = labels("lang3dseg_exact-gap", street, low_camera)
    assert (curated[street.labels == o.BUILDING] == CLASS["car"]).any()


def test_a_bus_stays_whole():
    street = scan((BOX, o.BUS, (13, 4, 0.3), (12, 2.5, 2.8)))
    bus = street.labels == o.BUS
    assert np.ptp(street.points[bus, 0]) > 11
    assert (labels("lang3dseg", street)[bus] == CLASS["other-vehicle"]).mean() > 0.98


def test_a_stray_point_in_front_erases_a_car_only_under_the_exact_rule():
    street = scan(CAR)
    points = np.vstack([street.points, np.float32([2, 0, -0.3, 0])])
    car = np.append(street.labels == o.CAR, False)
    curated = labels("lang3dseg", street, points=points)
    assert (curated[car] == CLASS["car"]).mean() > 0.9 and curated[-1] == NONE
    assert (labels("lang3dseg_exact-gap", street, points=points)[car] != CLASS["car"]).all()


def test_a_trunk_stays_vegetation_while_grass_becomes_terrain():
    lawn = (BOX, o.VEGETATION, (14, 0, 0), (18, 8, 0.08))
    street = scan(lawn, (CYLINDER, o.TRUNK, (8, 0, 0), (0.5, 0.5, 4)))
    rename = {CLASS["trunk"]: CLASS["vegetation"]}
    trunk, (x, y, z, _) = street.labels == o.TRUNK, street.points.T
    grass = (street.labels == o.VEGETATION) & (np.hypot(x - 8, y) > 1.5) & (np.abs(y) < 0.6 * x)
    assert (z[trunk] < 0.35 - 1.7).any() and (x[grass] > 15).any()
    before = labels("lang3dseg_no-ground", street, rename=rename)
    after = labels("lang3dseg", street, rename=rename)
    assert (before[grass] == CLASS["vegetation"]).mean() > 0.95
    assert (after[grass] == CLASS["terrain"]).mean() > 0.9
    assert (after[trunk] == CLASS["vegetation"]).all()


@pytest.mark.parametrize("config", ["lang3dseg", "sam2-siglip"])
def test_points_behind_the_camera_and_rows_with_no_return_get_nothing(config):
    street, behind_the_lidar = scan(CAR, WALL), camera((-1, 0, 0.1))
    blanks = np.float32([[0, 0, 0, 0], [np.nan, 0, 0, 0], [np.inf, 1, 0, 0], [-1e30, 0, 0, 0]])
    points = np.vstack([blanks, street.points])
    curated = labels(config, street, behind_the_lidar, points)
    assert (curated[:4] == NONE).all() and (curated[points[:, 0] < -1] == NONE).all()
    np.testing.assert_array_equal(curated[4:], labels(config, street, behind_the_lidar))


@pytest.mark.parametrize("config", ["lang3dseg", "sam2-siglip"])
def test_row_order_does_not_matter(config):
    street = scan(CAR, WALL, (BOX, o.VEGETATION, (9, 5, 0), (8, 4, 0.3)))
    order = np.random.default_rng(0).permutation(len(street.points))
    shuffled = labels(config, street, points=street.points[order])
    np.testing.assert_array_equal(shuffled, labels(config, street)[order])


@pytest.mark.parametrize("config", ["lang3dseg", "sam2-siglip"])
@pytest.mark.parametrize("count", [0, 1])
def test_an_image_with_no_mask_and_a_sweep_with_no_ground(config, count):
    points = np.float32([[5, 0, 0, 0], [5, 1, 0, 0]])
    masks = masks_of(np.ones((1, *SIZE[::-1]), bool), [CLASS["vegetation"]])
    masks = Masks(masks.bits[:count], masks.width, masks.scores[:count])
    sweep = FrameState(points, WORDS, [Photo.of(points, "", "", camera())], [masks])
    expected = CLASS["vegetation"] if count else NONE
    assert Pipeline.load(config)(sweep).labels.tolist() == [expected] * 2


@given(st.integers(0, 999))
def test_painting_points_equals_painting_the_image_and_then_projecting(seed):
    rng = np.random.default_rng(seed)
    regions = np.kron(rng.random((6, 8, 16)) < 0.4, np.ones((20, 20), bool))
    classes, scores = rng.choice([0, 1, 2, 8, 18], 6).tolist(), rng.random(6).tolist()
    picture = np.full(SIZE[::-1], NONE)
    for i in sorted(range(6), key=lambda i: (WORDS.concepts[classes[i]].priority, scores[i])):
        picture[regions[i]] = classes[i]
    points = rng.uniform((6, -4, -2, 0), (9, 4, 2, 1), (200, 4))
    photo = Photo.of(points, "", "", camera())
    sweep = FrameState(points, WORDS, [photo], [masks_of(regions, classes, scores)])
    for step in (ProjectMasks(), PaintByPriority(), VoteLabels()):
        step(sweep)
    u, v = camera().project(points[:, :3])[0].round().astype(int).T
    np.testing.assert_array_equal(sweep.labels, picture[v, u])


@given(st.lists(st.integers(0, 60), max_size=30))
def test_the_exact_rule_keeps_points_up_to_the_first_gap(depths):
    depths, kept = sorted(depths), []
    for depth in depths:
        if kept and depth - kept[-1] > 2.5:
            break
        kept.append(depth)
    assert depths[first_run(np.array(depths), 2.5, 0)] == kept


def test_of_two_cameras_the_one_that_faces_a_point_wins_unless_they_must_agree():
    points = np.array([[*(about_z(angle) @ (9, 0, 0)), 0] for angle in (0.2, 0.4, -0.5)])
    photos = [Photo.of(points, "", "", camera(yaw=yaw)) for yaw in (0, 0.6)]
    masks = [masks_of(np.ones((1, *SIZE[::-1]), bool), [label]) for label in (3, 4)]
    for agree, expected in ((False, [3, 4, 3]), (True, [NONE, NONE, 3])):
        steps = ["ProjectMasks", dict(type="VoteLabels", cameras_must_agree=agree)]
        assert Pipeline(steps)(FrameState(points, WORDS, photos, masks)).labels.tolist() == expected


def test_a_point_is_filled_only_where_its_neighbours_agree():
    around = np.array([[0, y, z, 0] for y in (-0.1, 0.1) for z in (-0.1, 0.1)] + [[0, 0, 0, 0]])
    points = np.vstack([around + (x, 0, 0, 0) for x in (5, 8, 11)])
    sweep = FrameState(points, WORDS, [Photo.of(points, "", "", camera())], [])
    sweep.labels[:] = [1, 1, 1, 1, NONE, 1, 1, 2, 2, NONE, 1, NONE, NONE, NONE, NONE]
    CompleteLabels()(sweep)
    assert sweep.labels[4::5].tolist() == [1, NONE, NONE]


@pytest.mark.parametrize(("crown", "fitted"), [(0, True), (0.15, True), (0.25, False)])
def test_shapes_settle_what_the_image_model_is_unsure_of(crown, fitted):
    kerb = (BOX, o.SIDEWALK, (15, 4, 0), (30, 2, 0.13))
    street = scan(kerb, (CYLINDER, o.POLE, (8, -2, 0), (0.2, 0.2, 4)), WALL)
    sweep = sweep_of(street)
    sweep.points[:, 2] += crown * np.cos(sweep.points[:, 1] / 4)  # a road that is no plane
    if not fitted:  # from a crown of 0.2 m, the best plane may lie along one flank of the road
        sweep.ground = Plane(np.array([0, 0, 1.0]), 1.7 - 0.75 * crown)
    scores = sweep.masks[0].scores
    for wrong, right in (("road", "sidewalk"), ("pole", "building")):
        scores[scores[:, CLASS[right]] == 1, CLASS[wrong]] = 2
    curated, truth = (
        Pipeline.load("sam2-siglip")(sweep).labels,
        WORDS.taxonomy.to_classes(street.labels),
    )
    for name in ("road", "sidewalk", "pole", "building"):
        assert (curated[sweep.in_view & (truth == CLASS[name])] == CLASS[name]).mean() > 0.85


def test_local_heights_follow_a_slope_and_pass_over_a_mirrored_return():
    xy = np.mgrid[-20:20:0.2, -5:5:0.2].reshape(2, -1).T
    elevation = 0.03 * xy[:, 0]
    elevation[[5000, 6000]] += (-4, 1.5)
    heights = local_heights(xy, elevation)
    assert heights[6000] == pytest.approx(1.5, abs=0.03)
    assert np.abs(np.delete(heights, [5000, 6000])).max() < 0.03


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["VoteLabels", "ProjectMasks"], "must be ProjectMasks"),
        (["ProjectMasks", "RefineGround"], "must be ProjectMasks"),
        (["ProjectMasks", "LoadPointsFromFile"], "no curation step"),
        ([dict(type="CutAtDepthGap", gap=1)], "unknown field 'gap'; use max_gap"),
        ([dict(type="CutAtDepthGap", max_gap="2,5")], "like 2.5"),
        ([dict(type="CutAtDepthGap", max_gap=-1)], "like 2.5"),
    ],
)
def test_a_faulty_pipeline_is_refused(steps, message):
    with pytest.raises(InputError, match=message):
        Pipeline(steps)
