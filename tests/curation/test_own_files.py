"""Users' own rigs, as folders with a calibration file."""

import json

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from rpvnet_plugin.datasets import RigScans
from rpvnet_plugin.datasets.folder import FolderScans
from rpvnet_plugin.datasets.simulator import log, simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.calibration.rig_file import read_rig
from rpvnet_plugin.structures import Camera, Taxonomy

POSE = [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]
FRONT = dict(intrinsics=[150, 150, 160, 80], lidar_to_camera=POSE)
LENS = [-0.25, 0.08, 0.004, -0.002, 0.0]


def write_rig(root, **cameras):
    (root / "calibration.yaml").write_text(yaml.safe_dump({"cameras": cameras}))
    return root / "calibration.yaml"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(intrinsics=[150, 160, 80]), "fx, fy, cx, cy"),
        (dict(intrinsics=[[150, 0, 0], [0, 150, 0], [160, 80, 1]]), "last row"),
        (dict(distortion=[0.1]), "k1, k2"),
        (dict(camera_to_lidar=POSE), "give either"),
        (dict(lidar_to_camera=np.diag([1, 1, -1, 1]).tolist()), "no rotation"),
        (dict(lidar_to_camera=[*POSE[:2], [1, 0, 0, 270]]), "give metres"),
        (dict(lidar_to_camera=dict(rotation=[1, 0, 0, 0], translation=[0, 0, 0])), "x, y, z, w"),
        (dict(distortion_model="fov"), "'fov' is not supported; use plumb_bob"),
        (dict(distortion_model="equidistant", distortion=LENS[:2]), "k1, k2, k3, k4"),
        (dict(camera_info="front.yaml"), "only one of intrinsics and camera_info"),
        (dict(rectified=True), "rectified has no effect with intrinsics"),
    ],
)
def test_a_faulty_calibration_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=f"cameras: front: .*{message}"):
        read_rig(write_rig(tmp_path, front={**FRONT, **change}))


@pytest.fixture
def rig(tmp_path):
    """One frame through a barrel lens, bent by OpenCV."""
    root, scan = tmp_path / "rig", simulate_street(1, columns=400)
    wide = np.array([[150.0, 0, 300], [0, 150, 150], [0, 0, 1]])
    mask = scan.photograph(Camera(wide, np.array(POSE, float), (600, 300)))[1].astype(np.uint16)
    pixels = np.mgrid[:320, :160].T.reshape(-1, 1, 2).astype(np.float32)
    matrix = np.array([[150.0, 0, 160], [0, 150, 80], [0, 0, 1]])
    straight = cv2.undistortPoints(pixels, matrix, np.array(LENS), P=wide).reshape(160, 320, 2)
    mask = cv2.remap(mask, straight, None, cv2.INTER_NEAREST)
    for folder in ("scans", "labels", "front", "masks/front"):
        (root / folder).mkdir(parents=True)
    np.save(root / "scans/1.5.npy", scan.points)
    scan.labels.tofile(root / "labels/1.5.label")
    Image.new("RGB", (320, 160)).save(root / "front/1.5.JPG", "JPEG")
    Image.fromarray(mask).save(root / "masks/front/1.5.png")
    write_rig(root, front={**FRONT, "distortion": LENS})
    return root


def test_a_rig_is_curated_through_its_lens(rig, tmp_path, curate):
    bent = curate(rig, tmp_path / "out")["precision"]
    info = FolderScans(rig, "semantickitti", "all", label_root=tmp_path / "out").scan_info(0)
    assert info["pts_semantic_mask_path"] == str(tmp_path / "out/scans/1.5.label")
    write_rig(rig, front=FRONT)
    assert bent > 93 and curate(rig, tmp_path / "out")["precision"] < bent - 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(size=[640, 320]), "is 320 x 160 pixels"),
        (dict(intrinsics=[300, 300, 320, 160]), "principal point"),
        (dict(images="left"), "has no images"),
        (dict(lidar_to_camera=np.eye(4).tolist()), "no camera sees"),
    ],
)
def test_a_calibration_that_does_not_fit_the_files_is_refused(rig, curate, change, message):
    write_rig(rig, front={**FRONT, **change})
    with pytest.raises(InputError, match=message):
        curate(rig, rig.with_name("out"))


def test_curated_labels_cannot_land_where_they_would_pass_for_true_ones(rig, curate):
    with pytest.raises(InputError, match="outside"):
        curate(rig, rig / "new_labels")


def test_a_tilted_rig_in_millimetres_is_levelled_and_its_cameras_follow(rig, tmp_path, curate):
    level = curate(rig, tmp_path / "level")
    points = np.load(rig / "scans/1.5.npy")
    turn = cv2.Rodrigues(np.radians([40.0, 0, 0]))[0]
    np.save(rig / "scans/1.5.npy", np.c_[1000 * points[:, :3] @ turn.T, points[:, 3]])
    pose = np.array(POSE, float)
    pose[:3, :3] = pose[:3, :3] @ turn.T
    write_rig(rig, front={**FRONT, "distortion": LENS, "lidar_to_camera": pose.tolist()})
    with pytest.raises(InputError, match="`unit: mm`"):
        curate(rig, tmp_path / "tilted")
    (tmp_path / "sensor.yaml").write_text("unit: mm\nrotation: [-40, 0, 0]\nheight: 2.23")
    tilted = curate(rig, tmp_path / "tilted", "--sensor", tmp_path / "sensor.yaml")
    assert tilted["counts"] == pytest.approx(level["counts"], abs=1)

    dataset = RigScans(rig, "semantickitti", sensor=tmp_path / "sensor.yaml")
    info = dataset.get_data_info(0)
    xyz = dataset.read_points(info)[:, :3]
    np.testing.assert_allclose(xyz, points[:, :3] + (0, 0, 0.5), atol=1e-3)
    uv, _, seen = info["cameras"]["front"][1].project(xyz)
    matrix = np.array([[150.0, 0, 160], [0, 150, 80], [0, 0, 1]])
    local = points[seen, :3] @ np.array(POSE, float)[:3, :3].T
    expected = cv2.projectPoints(local, np.zeros(3), np.zeros(3), matrix, np.array(LENS))[0][:, 0]
    assert seen.sum() > 2000
    np.testing.assert_allclose(uv[seen], expected, atol=0.01)


def test_an_unlabelled_rig_becomes_a_model(rig, tmp_path, run, follow_advice):
    truth = (rig / "labels/1.5.label").rename(tmp_path / "truth")
    ids = dict(road=40, car=10, building=50, vegetation=70)
    others = sorted(set(Taxonomy.load("semantickitti").known_ids) - {0, *ids.values()})
    (tmp_path / "words.yaml").write_text(yaml.safe_dump(dict(classes=ids, ignore=others)))
    options = ("--masks", rig / "masks", "--classes", tmp_path / "words.yaml")
    printed = run("curate", rig, "--out", tmp_path / "my labels", *options)
    follow_advice(printed, tmp_path / "run", steps=6)
    run("publish", tmp_path / "run/iter_6.pth", tmp_path / "rig.safetensors")
    run(
        "segment", rig / "scans", "--model", tmp_path / "rig.safetensors", "--out", tmp_path / "out"
    )
    found = np.fromfile(tmp_path / "out/1.5.label", "<u4")
    truth = np.fromfile(truth, "<u4") & 0xFFFF
    assert set(found) <= set(ids.values())
    assert (found == truth)[np.isin(truth, [*ids.values()])].mean() > 0.8


@pytest.mark.parametrize("kept", [10, 700])
def test_a_cut_image_is_named(rig, curate, kept):
    image = rig / "front/1.5.JPG"
    image.write_bytes(image.read_bytes()[:kept])
    with pytest.raises(InputError, match="front/1.5.JPG: not a readable image.*copy it again"):
        curate(rig, rig.with_name("out"))


@pytest.fixture
def rellis(sample_data, tmp_path):
    """The sample frame as a rig folder, with a class file beside that."""
    data, root = sample_data / "rellis3d", tmp_path / "rellis"
    link(root / "scans/0.bin", data / "000104.bin")
    link(root / "labels/0.label", data / "000104.label")
    link(root / "pylon/0.jpg", next(data.glob("*.jpg")))
    link(root / "masks/pylon/0.png", next(data.glob("*.png")))
    (pose,) = yaml.safe_load((data / "transforms.yaml").read_text()).values()
    pose = dict(rotation=pose["q"], translation=pose["t"])
    intrinsics = (data / "camera_info.txt").read_text()
    write_rig(root, pylon=dict(intrinsics=intrinsics, camera_to_lidar=pose))
    ids = dict(terrain=3, tree=4, pole=5, sky=7, vehicle=8, object=9, asphalt=10, person=17)
    ids.update(fence=18, vegetation=19, concrete=23, barrier=27, puddle=31, mud=33, rubble=34)
    things = ("pole", "vehicle", "object", "person", "barrier")
    classes = {name: dict(id=raw, thing=name in things) for name, raw in ids.items()}
    (tmp_path / "rellis.yaml").write_text(yaml.safe_dump(classes))
    return root


def test_the_rellis_mask_agrees_with_its_point_labels(rellis, tmp_path, curate):
    options = ("--classes", tmp_path / "rellis.yaml", "--overlays", 0, "--config")
    plain = curate(rellis, tmp_path / "out", *options, "lang3dseg_projection-only")
    assert round(plain["precision"]) == 77
    assert curate(rellis, tmp_path / "out", *options, "lang3dseg")["precision"] > 75


def test_the_rellis_frame_gets_the_same_labels_from_a_log(rellis, tmp_path, curate):
    entry = yaml.safe_load((rellis / "calibration.yaml").read_text())["cameras"]["pylon"]
    fx, fy, cx, cy = map(float, entry["intrinsics"].split())
    lens = Camera(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), np.eye(4), (1920, 1200))
    mount = log.transform("os1", "pylon", 0, np.eye(4))
    vars(mount.transform.rotation).update(entry["camera_to_lidar"]["rotation"])
    vars(mount.transform.translation).update(entry["camera_to_lidar"]["translation"])
    image = log.compressed_image(np.zeros((1, 1, 3), np.uint8), "pylon", log.START + 20 * log.MS)
    image.data = np.fromfile(rellis / "pylon/0.jpg", np.uint8)
    points = np.fromfile(rellis / "scans/0.bin", "<f4").reshape(-1, 4)
    messages = {
        "/tf_static": log.transforms([mount]),
        "/os1/points": log.point_cloud(points, "os1", log.START),
        "/pylon/camera_info": log.camera_info(lens, "pylon", log.START),
        "/pylon/image_raw/compressed": image,
    }
    log.write_log(tmp_path / "log", [(topic, log.START, m) for topic, m in messages.items()])
    link(tmp_path / "masks/pylon/image_raw/compressed/000000.png", rellis / "masks/pylon/0.png")

    options = ("--classes", tmp_path / "rellis.yaml", "--overlays", 0)
    curate(rellis, tmp_path / "from_rig", *options)
    curate(tmp_path / "log", tmp_path / "from_log", *options, masks=tmp_path / "masks")
    labels = np.fromfile(tmp_path / "from_log/scans/000000.label", "<u4")
    assert np.count_nonzero(labels) > 7000
    np.testing.assert_array_equal(labels, np.fromfile(tmp_path / "from_rig/scans/0.label", "<u4"))


def test_the_six_nuscenes_cameras_face_their_own_ways(sample_data, tmp_path):
    data = sample_data / "nuscenes"
    frame = json.loads((data / "calibration.json").read_text())
    link(tmp_path / "scans/0.pcd.bin", data / frame["points"])
    cameras = {}
    for name, entry in frame["cameras"].items():
        link(tmp_path / name / "0.jpg", data / entry["image"])
        cameras[name] = dict(intrinsics=entry["cam2img"], lidar_to_camera=entry["lidar2cam"])
    write_rig(tmp_path, **cameras)
    dataset = RigScans(tmp_path, "nuscenes")
    xyz = dataset.read_points(info := dataset.get_data_info(0))[:, :3]
    headings = dict(
        FRONT=90, FRONT_RIGHT=35, BACK_RIGHT=-20, BACK=-90, BACK_LEFT=-160, FRONT_LEFT=145
    )
    for name, heading in headings.items():
        x, y, _ = xyz[info["cameras"][f"CAM_{name}"][1].project(xyz)[2]].T
        mean = np.angle(np.exp(1j * np.arctan2(y, x)).mean(), deg=True)
        assert len(x) > 2000 and mean == pytest.approx(heading, abs=6)
