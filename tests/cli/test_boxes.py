"""`rpvnet segment --boxes`, on a street whose true objects give the boxes."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from rpvnet_plugin.datasets.simulator.scene import BOX, Scene
from rpvnet_plugin.datasets.simulator.sensors import scan_scene
from rpvnet_plugin.datasets.simulator.site import BUILDING, BUS, PERSON, ROAD, Site
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.boxes import read_boxes
from rpvnet_plugin.structures import SensorProfile, Taxonomy
from rpvnet_plugin.structures.class_names import find_class

HEIGHT = 1.73
# The centre, size and yaw of each object, its name in the box file, and its true id.
OBJECTS = [
    ((12, 4, 1.9 - HEIGHT), (10, 2.5, 3.0), 0.5, "Bus", BUS),
    ((6, -3, 1.2 - HEIGHT), (0.6, 0.5, 1.6), -2.0, "Pedestrian", PERSON),
]
PLAIN = "".join(" ".join(map(str, [*c, *s, yaw, name])) + "\n" for c, s, yaw, name, _ in OBJECTS)
OTHER_VEHICLE = 20


@pytest.fixture(scope="module")
def scan():
    site, pose = Site(np.random.default_rng(0)), np.eye(4)
    site.add(BOX, ROAD, (0, 0, -1), (200, 200, 1))
    site.add(BOX, BUILDING, (25, 0, 0), (1, 60, 9))
    for (x, y, z), size, yaw, _, label in OBJECTS:
        # Like a vehicle's body, each starts some way above its box's underside.
        site.at(x, y, z + HEIGHT - size[2] / 2, yaw).add(
            BOX, label, (0, 0, 0.3), np.subtract(size, (0, 0, 0.3))
        )
    pose[2, 3] = HEIGHT
    return scan_scene(Scene(site.shapes), pose, SensorProfile.load("semantickitti"), 360, site.rng)


@pytest.fixture
def segment(invoke, scan, tmp_path):
    """Label the scan with a box file of this text, and return the outcome and the raw labels."""
    for folder in ("velodyne", "label_2", "calib"):
        (tmp_path / folder).mkdir()
    scan.points.tofile(tmp_path / "velodyne/000007.bin")

    def run(text, *words):
        if text is not None:
            (tmp_path / "label_2/000007.txt").write_text(text)
            words += ("--boxes", tmp_path / "label_2")
        outcome = invoke("segment", tmp_path / "velodyne", "--out", tmp_path / "out", *words)
        labels = tmp_path / "out/000007.label"
        return outcome, np.fromfile(labels, "u4") if outcome.exit_code == 0 else None

    return run


def expected_labels(scan, model):
    return np.select([scan.labels == BUS, scan.labels == PERSON], [OTHER_VEHICLE, PERSON], model)


def test_boxes_decide_the_things_and_the_model_the_rest(segment, scan):
    expected = expected_labels(scan, segment(None)[1])
    assert np.array_equal(segment(PLAIN)[1], expected)
    assert np.array_equal(
        segment(PLAIN, "--min-confidence", 1)[1][scan.labels == PERSON],
        expected[scan.labels == PERSON],
    )


def test_kittis_boxes_are_moved_out_of_the_cameras_frame(segment, scan, tmp_path):
    rectify = Rotation.from_euler("y", 4, degrees=True).as_matrix()
    to_camera = np.array([[0, -1, 0, 0.1], [0, 0, -1, -0.2], [1, 0, 0, -0.3]])
    lines = ["DontCare -1 -1 -10 503.8 169.7 590.6 190.1 -1 -1 -1 -1000 -1000 -1000 -10"]
    for (x, y, z), (length, width, height), yaw, name, _ in OBJECTS:
        bottom = rectify @ to_camera @ (x, y, z - height / 2, 1)
        ahead = rectify @ to_camera @ (np.cos(yaw), np.sin(yaw), 0, 0)
        numbers = [0] * 7 + [height, width, length, *bottom, np.arctan2(-ahead[2], ahead[0])]
        lines.append(" ".join(map(str, [name, *numbers])))
    outcome, _ = segment("\n".join(lines))
    assert outcome.exit_code == 1 and "calib/000007.txt" in outcome.output
    matrices = dict(R0_rect=rectify, Tr_velo_to_cam=to_camera)
    calibration = [f"{name}: {' '.join(map(str, m.ravel()))}\n" for name, m in matrices.items()]
    (tmp_path / "calib/000007.txt").write_text("".join(calibration))
    assert np.array_equal(segment("\n".join(lines))[1], expected_labels(scan, segment(None)[1]))


def test_the_ground_inside_a_box_stays_ground(segment, scan):
    model = segment(None)[1]
    labels = segment(f"-8 0 {0.9 - HEIGHT} 4 4 2 0 car")[1]
    x, y = scan.points.T[:2]
    inside = (abs(x + 8) < 2) & (abs(y) < 2) & np.isin(model, [40, 44, 48, 49, 72])
    assert inside.sum() > 50 and np.array_equal(labels[inside], model[inside])


def test_each_box_is_an_object(segment, scan, tmp_path):
    labels = segment(PLAIN, "--instances")[1]
    assert [set(labels[scan.labels == true] >> 16) for true in (BUS, PERSON)] == [{1}, {2}]
    table = pd.read_csv(tmp_path / "out/000007.objects.csv")
    things = table[~table["class"].isin(["trunk", "pole", "traffic-sign"])]
    assert table["instance"].is_unique and set(labels >> 16) - {0} == set(things["instance"])
    assert list(table["class"][:2]) == ["other-vehicle", "person"]
    assert table.loc[0, ["centre_x", "length", "yaw"]].tolist() == [12, 10, 0.5]


def test_a_box_of_no_known_class_is_named_and_left_unlabelled(segment, scan):
    outcome, labels = segment(PLAIN.replace("Pedestrian", "Kangaroo"))
    assert "Kangaroo" in outcome.output and not labels[scan.labels == PERSON].any()


def test_boxes_that_fit_no_scan_are_refused_and_a_scan_without_any_is_named(
    segment, scan, tmp_path
):
    with pytest.raises(InputError, match="calib/000007.txt"):
        segment(None, "--boxes", tmp_path / "calib")
    scan.points.tofile(tmp_path / "velodyne/000008.bin")
    outcome, _ = segment(PLAIN)
    assert outcome.exit_code == 0 and "000008.bin: no file of boxes" in outcome.output


@pytest.mark.parametrize(
    "text",
    [
        "1 2 -1 4 2 1.5 0.5 traffic sign",
        "\ufeffx,y,z,length,width,height,yaw,class\r\n1,2,-1,4,2,1.5,0.5,traffic sign\r\n,,\r\n",
        "1 2 -1 4 2 1.5 0.5 traffic sign 0.93",
        '# mine\n\n1; 2; -1; 4; 2; 1.5; 5e-1; "traffic sign"  # bent\n',
        "1\t2\t-1\t4\t2\t1.5\t0.5\ttraffic sign\t\n",
    ],
)
def test_a_box_file_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "0.txt").write_text(text, "utf-8")
    (box,) = read_boxes(tmp_path / "0.txt", tmp_path / "none")
    assert [*box.centre, *box.size, box.yaw] == pytest.approx([1, 2, -1, 4, 2, 1.5, 0.5])
    assert box.name == "traffic sign"


@pytest.mark.parametrize(
    "line, cause",
    [
        ("1 2 -1 4 2 1.5 90 car", "radians"),
        ("1 2 -1 4 2 1.5 0.5", "no class name"),
        ("1 2 -1 4 2 1.5 0.5 0.9 car", "no class name"),
        ("car 1 2 -1 4 2 1.5 0.5", "not 7 numbers"),
        ("1 2 nan 4 2 1.5 0.5 car", "not 7 numbers"),
        ("1 2 -1 4 -2 1.5 0.5 car", "size"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "0.txt").write_text(f"{PLAIN}{line}")
    with pytest.raises(InputError, match=f"0.txt, line 3: .*{cause}"):
        read_boxes(tmp_path / "0.txt", tmp_path / "none")


@pytest.mark.parametrize(
    "name, semantickitti, nuscenes",
    [
        ("Van", "car", "car"),
        ("Cyclist", "bicyclist", "bicycle"),
        ("Person_sitting", "person", "pedestrian"),
        ("BOX_TRUCK", "truck", "truck"),
        ("vehicle.bus.rigid", "other-vehicle", "bus"),
        ("vehicle.construction", "other-vehicle", "construction_vehicle"),
        ("human.pedestrian.construction_worker", "person", "pedestrian"),
        ("movable_object.barrier", "fence", "barrier"),
        ("movable_object.trafficcone", None, "traffic_cone"),
    ],
)
def test_the_benchmarks_box_names_find_their_classes(name, semantickitti, nuscenes):
    for taxonomy, expected in (("semantickitti", semantickitti), ("nuscenes", nuscenes)):
        names = Taxonomy.load(taxonomy).names
        assert find_class(name, names) == (expected and names.index(expected))
