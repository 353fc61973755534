"""`segment --fuse --instances` and `map`, on a simulated drive as a folder and as a log."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import laspy
import numpy as np
import pandas as pd
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from PIL import Image
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore
from scipy.spatial import cKDTree

from rpvnet_plugin.datasets.simulator import Drive, write_log
from rpvnet_plugin.datasets.simulator import log as sim
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.io.poses import read_poses
from rpvnet_plugin.io.results.writers import write_objects
from rpvnet_plugin.io.ros.types import ros2_types
from rpvnet_plugin.io.scans.readers import is_scan_file
from rpvnet_plugin.structures import Taxonomy
from rpvnet_plugin.structures.found_object import FoundObject
from tests.fixtures.odometry import odometry

DRIVE = Drive(sweeps=3, columns=360, image_size=(32, 18), traffic=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return DRIVE.write_sequence(tmp_path_factory.mktemp("drive") / "scans")


@pytest.fixture(scope="module")
def messages():
    return list(DRIVE.messages())


def played(path):
    topics = {}
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        for _, channel, _, message in reader.iter_decoded_messages():
            topics.setdefault(channel.topic, []).append(message)
    return topics


def test_a_folder_and_its_log_get_the_same_objects_in_every_output(
    invoke, folder, messages, tmp_path
):
    words = ("--fuse", "--instances", "--out", tmp_path, "--format")
    assert invoke("segment", folder, *words, "label,npy,ply,pcd,laz,png").exit_code == 0
    raw = np.fromfile(tmp_path / "000002.label", "<u4")
    rows, classes = np.load(tmp_path / "000002.npy"), Taxonomy.load("semantickitti")
    is_fixed = classes.table(classes.fixed)[rows["label"]]  # to the benchmark, these are no objects
    assert rows["instance"][is_fixed].any()
    assert np.array_equal(rows["instance"] * ~is_fixed, raw >> 16)
    raw |= rows["instance"].astype("u4") << 16
    for suffix in ("ply", "pcd", "laz"):
        scan = read_scan(tmp_path / f"000002.{suffix}")
        assert np.array_equal(scan.labels | scan.column("instance").astype("u4") << 16, raw)
    assert laspy.read(tmp_path / "000002.laz").header.global_encoding.wkt
    table = pd.read_csv(tmp_path / "000002.objects.csv")
    assert {0, *table["instance"]} == set(raw >> 16) and table["velocity_x"].abs().max() > 5
    assert not is_scan_file(tmp_path / "000002.objects.csv")

    log = write_log(tmp_path / "in/log", messages)
    assert invoke("segment", log, *words, "label,mcap").exit_code == 0
    from_log = np.fromfile(tmp_path / "log/points/000002.label", "<u4")
    assert (from_log.astype("u2") == raw.astype("u2")).mean() > 0.999
    topics, table = (
        played(tmp_path / "log.mcap"),
        pd.read_csv(tmp_path / "log/points/000002.objects.csv"),
    )
    clear, *markers = topics["/points/objects"][2].markers
    boxes = [(m.id, m.pose.position.x, m.scale.x) for m in markers if m.ns == "boxes"]
    np.testing.assert_allclose(boxes, table[["instance", "centre_x", "length"]], atol=1e-3)
    assert clear.action == 3 and "instance" in [f.name for f in topics["/points"][2].fields]
    assert "/front/image_raw" not in topics


def test_the_log_keeps_odometry_images_and_all_mounts_despite_a_damaged_transform(
    invoke, weights, messages, tmp_path, monkeypatch
):
    late = sim.transforms([sim.transform("base_link", "imu", 0, np.eye(4))])
    more = [("/tf_static", late), ("/odom", odometry(sim.START)), ("/tf", damaged := replace(late))]
    types, encode = ros2_types(), ros2_types().serialize_cdr
    with monkeypatch.context() as patch:
        patch.setattr(
            types, "serialize_cdr", lambda m, k: encode(m, k)[: 20 if m is damaged else None]
        )
        log = write_log(tmp_path / "log", [*messages, *((t, 2 * sim.START, m) for t, m in more)])
    words = ("--fuse", "--images", "--format", "mcap", "--model", weights)
    done = invoke("segment", log, *words, "--out", tmp_path / "out")
    assert done.exit_code == 1 and "/tf, message" in done.output and "reset" not in done.output
    topics = played(tmp_path / "out/log.mcap")
    assert [len(each.transforms) for each in topics["/tf_static"]] == [3, 4]
    assert len(topics["/points"]) == len(topics["/front/camera_info"]) == 3
    assert topics["/odom"][0].pose.pose.position.x == -4
    image = next(each.message for each in messages if each.topic == "/front/image_raw")
    assert bytes(topics["/front/image_raw"][0].data) == image.data.tobytes()


def test_a_ros1_bags_camera_info_is_copied_as_ros2s(invoke, weights, messages, tmp_path):
    store = get_typestore(Stores.ROS1_NOETIC)
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        for topic in ("/front/camera_info", "/points"):
            message = next(each.message for each in messages if each.topic == topic)
            kind = message.__msgtype__
            data = ros2_types().cdr_to_ros1(ros2_types().serialize_cdr(message, kind), kind)
            writer.write(writer.add_connection(topic, kind, typestore=store), sim.START, data)
    words = ("--images", "--format", "mcap", "--model", weights, "--out", tmp_path / "out")
    assert invoke("segment", tmp_path / "old.bag", *words).exit_code == 0
    assert played(tmp_path / "out/old.mcap")["/front/camera_info"][0].k[0] > 0


def test_wrong_poses_are_said_and_a_refused_run_writes_nothing(invoke, weights, folder, tmp_path):
    np.savetxt(still := tmp_path / "still.txt", [np.eye(3, 4).ravel()] * 3)
    words = ("--poses", still, "--model", weights, "--out")
    other = shutil.copytree(folder, tmp_path / "other")
    for command, cause in (
        (("segment", folder, *words, tmp_path / "out"), "add --fuse"),
        (("segment", folder, other, "--fuse", *words, tmp_path / "out"), "only one drive's"),
        (("map", folder, *words, tmp_path / "out/map.laz"), "still.txt.*all the same"),
        (("map", folder, *words, tmp_path / "out/map.obj"), "cannot be a map"),
    ):
        with pytest.raises(InputError, match=cause):
            invoke(*command)
    done = invoke("segment", folder, "--fuse", *words, tmp_path / "out")
    assert done.exit_code == 1 and "all the same" in done.output
    assert not (tmp_path / "out").exists()


def test_ranks_take_whole_sequences(invoke, weights, folder, tmp_path, monkeypatch):
    for name in "ab":
        shutil.copytree(folder, tmp_path / "in" / name)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    invoke("segment", tmp_path / "in", "--fuse", "--model", weights, "--out", tmp_path / "out")
    assert [path.parent.name for path in tmp_path.glob("out/*/*.label")] == ["b"] * 3


def test_a_map_lies_in_the_poses_frame_and_replaces_only_itself(invoke, weights, folder, tmp_path):
    poses, utm = np.loadtxt(folder / "poses.txt").reshape(-1, 3, 4), (4.5e5, 5.4e6, 100)
    poses[..., 3] += utm
    np.savetxt(tmp_path / "utm.txt", poses.reshape(-1, 12))
    words = ("map", folder, "--poses", tmp_path / "utm.txt", "--model", weights, "--out")
    for _ in range(2):
        assert invoke(*words, tmp_path / "map.laz", "--crs", "EPSG:25832").exit_code == 0
    cloud = laspy.read(tmp_path / "map.laz")
    points = read_scan(folder / "000001.bin").points[:, :3] @ poses[1, :, :3].T + poses[1, :, 3]
    assert np.quantile(cKDTree(cloud.xyz).query(points)[0], 0.8) < 0.1
    assert 40 in cloud.label and Image.open(tmp_path / "map.png").format == "PNG"
    assert cloud.header.parse_crs().to_epsg() == 25832
    assert set(cloud.classification[cloud.label == 40]) == {2}
    assert Taxonomy.load(tmp_path / "map.classes.yaml") == Taxonomy.load("semantickitti")
    route = read_poses(tmp_path / "map.trajectory.txt").poses
    np.testing.assert_allclose(route[:, :3], poses, rtol=0, atol=1e-4)
    invoke(*words, tmp_path / "coarse.laz", "--voxel", "2")
    coarse = laspy.read(tmp_path / "coarse.laz").xyz - poses[0, :, 3]
    assert len(np.unique(coarse // 2, axis=0)) > 0.98 * len(coarse) > 100
    for crs, cause in {"EPSG:4326": "degree", "EPSG:2263": "foot", "mine": "such as"}.items():
        with pytest.raises(InputError, match=cause):
            invoke(*words, tmp_path / "b.laz", "--crs", crs)
    with pytest.raises(InputError, match="poses are local"):
        invoke("map", folder, "--model", weights, "--crs", "25832", "--out", tmp_path / "b.laz")
    (tmp_path / "mine.png").write_text("mine")
    for name, cause in (("mine.laz", "mine.png was not written by"), ("a.pcd", "use .laz")):
        with pytest.raises(InputError, match=cause):
            invoke(*words, tmp_path / name)
        assert not (tmp_path / name).exists()


def test_a_log_without_poses_is_mapped_in_its_first_sweeps_frame(
    invoke, weights, messages, tmp_path
):
    pytest.importorskip("kiss_icp")
    log = write_log(tmp_path / "log", (each for each in messages if each.topic == "/points"))
    assert invoke("map", log, "--model", weights, "--out", tmp_path / "map.ply").exit_code == 0
    first, _, last = (scan for _, scan in DRIVE.scans())
    move = np.linalg.inv(first.pose) @ last.pose
    tree = cKDTree(read_scan(tmp_path / "map.ply").points[:, :3])
    assert np.quantile(tree.query(last.points[:, :3] @ move[:3, :3].T + move[:3, 3])[0], 0.8) < 0.15


@pytest.mark.parametrize(("name", "cell"), [("parked car", "parked car"), ("=1+1", "'=1+1'")])
def test_a_class_name_stays_text_in_the_table_of_objects(name, cell, tmp_path):
    found = FoundObject(1, 0, name, 0.5, np.ones(7), np.zeros(3), np.eye(3))
    write_objects(SimpleNamespace(objects=[found]), tmp_path / "objects.csv")
    assert pd.read_csv(tmp_path / "objects.csv")["class"].tolist() == [cell]


def test_following_the_advice_on_wrong_poses_gives_the_right_map(invoke, weights, folder, tmp_path):
    def mapped(*words):
        invoke("map", folder, "--model", weights, "--out", tmp_path / "map.ply", *words)
        return read_scan(tmp_path / "map.ply").points[:, :3]

    right, poses = mapped(), np.loadtxt(folder / "poses.txt").reshape(-1, 3, 4)
    np.savetxt(imu := tmp_path / "imu.txt", (poses * (1, -1, -1, 1)).reshape(-1, 12))
    with pytest.raises(InputError, match="imu.txt.*ground is above.*--mount"):
        mapped("--poses", imu)
    stated = mapped("--poses", imu, "--mount", "0,0,0,180,0,0")
    assert np.quantile(cKDTree(right).query(stated)[0], 0.99) < 0.01
    with pytest.raises(InputError, match="--mount is '180'; give six"):
        mapped("--mount", "180")


def test_a_stated_rate_scales_the_speeds(invoke, folder, tmp_path):
    speeds = []
    for words in ((), ("--rate", 5)):
        invoke("segment", folder, "--fuse", "--instances", "--out", tmp_path, *words)
        speeds.append(pd.read_csv(tmp_path / "000001.objects.csv")["velocity_x"])
    assert (speeds[1] / speeds[0])[speeds[0].abs() > 2].median() == pytest.approx(0.5, abs=0.01)


def test_clouds_that_are_deskewed_already_can_be_left_alone(invoke, weights, folder, tmp_path):
    timed = shutil.copytree(folder, tmp_path / "timed", ignore=shutil.ignore_patterns("*.bin"))
    for path in folder.glob("*.bin"):
        points = read_scan(path).points
        rows = [*points.T, np.linspace(0, 0.1, len(points))]
        np.save(timed / path.stem, np.rec.fromarrays(rows, names="x,y,z,intensity,time"))
    maps = []
    for name, *words in (
        ("plain", folder),
        ("left", timed, "--no-deskew"),
        ("twice", timed, "--deskew"),
    ):
        invoke("map", *words, "--model", weights, "--out", tmp_path / f"{name}.ply")
        maps.append(read_scan(tmp_path / f"{name}.ply").points[:, :3])
    assert np.array_equal(maps[0], maps[1]) and not np.array_equal(maps[0], maps[2])


def test_a_map_in_its_drives_folder_has_a_licence_and_blocks_no_later_run(invoke, folder, tmp_path):
    drive = shutil.copytree(folder, tmp_path / "d", ignore=shutil.ignore_patterns("results.csv"))
    for _ in range(2):
        assert invoke("map", drive, "--out", drive / "map.laz").exit_code == 0
    assert set(pd.read_csv(drive / "results.csv")["licence"]) == {"CC-BY-NC-SA-4.0"}
    assert "Wrote 3 scans'" in invoke("segment", drive, "--fuse", "--out", tmp_path / "out").output


def test_a_rerun_keeps_the_ids_around_a_corrected_sweep_and_leaves_no_stale_objects(
    invoke, folder, tmp_path
):
    words = ("segment", folder, "--fuse", "--out", tmp_path)
    invoke(*words, "--instances")
    last = (tmp_path / "000002.label").read_bytes()
    (tmp_path / "000000.label").write_bytes(b"mine")
    assert invoke(*words, "--instances").exit_code == 1
    assert (tmp_path / "000002.label").read_bytes() == last
    invoke(*words)
    assert [path.name for path in tmp_path.glob("*.objects.csv")] == ["000000.objects.csv"]


def test_the_results_keep_each_sweeps_time_pose_and_confidence(invoke, folder, tmp_path):
    invoke("segment", folder, "--fuse", "--format", "npy", "--out", tmp_path)
    rows = pd.read_csv(tmp_path / "results.csv").dropna(subset="pose")
    poses = [cell.strip("[]").split() for cell in rows["pose"]]
    np.testing.assert_allclose(np.float64(poses), np.loadtxt(folder / "poses.txt"), atol=1e-9)
    assert rows["time"].tolist() == ["0.000000 s", "0.100000 s", "0.200000 s"]
    means = [np.load(tmp_path / name)["confidence"].mean() for name in rows["file"]]
    np.testing.assert_allclose(rows["confidence"], means, atol=1e-4)


def test_a_file_of_poses_beside_unrelated_scans_changes_no_label(
    invoke, weights, segmenter, street, tilted, tmp_path
):
    (tmp_path / "scans").mkdir()
    for name, points in enumerate((street, street, tilted * np.float32([1, 1, 1, 255]))):
        points.tofile(tmp_path / f"scans/{name}.bin")
    np.savetxt(tmp_path / "poses.txt", [np.eye(3, 4).ravel()] * 3)
    invoke("segment", tmp_path / "scans", "--model", weights, "--out", tmp_path / "out")
    expected = segmenter(tmp_path / "scans/2.bin").raw_ids
    assert np.array_equal(np.fromfile(tmp_path / "out/2.label", "u4"), expected)


@pytest.mark.parametrize("kind", ["folder", "bag", "estimate"])
def test_a_drives_index_gives_its_map_and_can_be_corrected(
    rpvnet, weights, folder, messages, tmp_path, kind
):
    def mapped(drive, *words):
        (tmp_path / "map.ply").unlink(missing_ok=True)
        (tmp_path / "map.png").unlink(missing_ok=True)
        rpvnet("map", drive, "--model", weights, "--out", tmp_path / "map.ply", *words)
        return read_scan(tmp_path / "map.ply").points[:, :3]

    words = ("--poses", "estimate") if kind == "estimate" else ()
    if words:
        pytest.importorskip("kiss_icp")
    drive = write_log(tmp_path / "log", messages) if kind == "bag" else folder
    advice = rpvnet("index", drive, "--out", tmp_path / "index", *words).splitlines()[-1].split()
    assert "Wrote 3 scans'" in rpvnet(*advice[1:-1], tmp_path / "out", "--model", weights)
    direct, indexed = mapped(drive, *words), mapped(tmp_path / "index")
    assert np.quantile(cKDTree(direct).query(indexed)[0], 0.9) < 0.05

    table = pd.read_csv(tmp_path / "index/dataset.csv")
    table.assign(pose=table["pose"][::-1].to_numpy()).to_csv(tmp_path / "index/dataset.csv")
    with pytest.raises(InputError, match="do not fit"):
        mapped(tmp_path / "index")


def test_a_folders_drive_becomes_a_log_with_its_times_and_poses(rpvnet, folder, tmp_path):
    rpvnet("segment", folder, "--format", "label,mcap", "--rate", "5", "--out", tmp_path)
    topics = played(tmp_path / "scans.mcap")
    assert [cloud.header.stamp.nanosec for cloud in topics["/points"]] == [0, 2e8, 4e8]
    cloud, (link,) = topics["/points"][-1], topics["/tf"][-1].transforms
    offset = next(field.offset for field in cloud.fields if field.name == "label")
    labels = np.ndarray(cloud.width, "<u2", bytes(cloud.data), offset, cloud.point_step)
    assert np.array_equal(labels, np.fromfile(tmp_path / "000002.label", "<u4"))
    place, pose = link.transform.translation, np.loadtxt(folder / "poses.txt")[-1]
    assert [place.x, place.y, place.z] == pytest.approx(pose[3::4])
    assert link.child_frame_id == cloud.header.frame_id
