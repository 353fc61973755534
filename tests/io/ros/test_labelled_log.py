"""The product encodes messages with rosbags, so these use the MCAP project's own ROS 2 library."""

import array
import errno
import json
import re
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from mcap_ros2.writer import Writer
from rosbags import rosbag1
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.segment import segment
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.ros.labelled_log import LabelledLog
from rpvnet_plugin.io.ros.stamps import write_stamps
from rpvnet_plugin.structures import Taxonomy

CLOUD, TF = "sensor_msgs/msg/PointCloud2", "tf2_msgs/msg/TFMessage"
START, PERIOD, DELAY = 1_700_000_000_123_456_789, 100_000_000, 7_000_000  # nanoseconds
# As a driver pads them, with a `label` of its own.
POINT = np.dtype(
    dict(
        names=["x", "y", "z", "intensity", "ring", "t", "label"],
        formats=["f4", "f4", "f4", "f4", "u2", "f8", "u1"],
        offsets=[0, 4, 8, 16, 20, 24, 32],
        itemsize=48,
    )
)
KINDS = {2: "u1", 4: "u2", 6: "u4", 7: "f4", 8: "f8"}


@pytest.fixture
def run(invoke, weights, tmp_path):
    return lambda *words: invoke("segment", *words, "--model", weights, "--out", tmp_path / "out")


@pytest.fixture(scope="module")
def sweeps(street):
    """Three different sweeps, each with a row that has no return."""
    parts = [street[index::3][: len(street) // 6 * 2].copy() for index in range(3)]
    for part in parts:
        part[5, :3] = np.nan
    return parts


def header(time, frame):
    return dict(stamp=dict(sec=time // 10**9, nanosec=time % 10**9), frame_id=frame)


def cloud(points, time=START, order="<"):
    rows = np.zeros(len(points), POINT.newbyteorder(order))
    rows["x"], rows["y"], rows["z"], rows["intensity"] = points.T
    rows["ring"], rows["t"], rows["label"] = np.arange(len(rows)), np.arange(len(rows)) / 7, 9
    codes = {np.dtype(kind): code for code, kind in KINDS.items()}
    fields = [
        dict(name=name, offset=offset, datatype=codes[kind], count=1)
        for name, (kind, offset) in POINT.fields.items()
    ]
    return dict(
        header=header(time, "lidar"),
        height=2,
        width=len(rows) // 2,
        fields=fields,
        is_bigendian=order == ">",
        point_step=48,
        row_step=24 * len(rows),
        data=rows.tobytes(),
        is_dense=False,
    )


def transforms(time, parent, child, x):
    pose = dict(translation=dict(x=x, y=0.0, z=0.0), rotation=dict(x=0.0, y=0.0, z=0.0, w=1.0))
    return dict(
        transforms=[dict(header=header(time, parent), child_frame_id=child, transform=pose)]
    )


def record(path, sweeps, **options):
    store = get_typestore(Stores.ROS2_HUMBLE)
    with Writer(str(path), **options) as writer:
        kinds = {
            kind: writer.register_msgdef(kind, store.generate_msgdef(kind, ros_version=2)[0])
            for kind in (CLOUD, TF)
        }
        writer.write_message("/tf_static", kinds[TF], transforms(0, "base", "lidar", 0.5), START)
        for index, points in enumerate(sweeps):
            time = START + index * PERIOD
            writer.write_message("/top", kinds[CLOUD], cloud(points, time), time + DELAY)
            moved = transforms(time, "odom", "base", float(index))
            writer.write_message("/tf", kinds[TF], moved, time + 2 * DELAY)
    return path


def played(path):
    """Each topic's (log time, message) pairs, and each topic's channel."""
    topics, channels = {}, {}
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        assert reader.get_header().profile == "ros2"
        for _, channel, raw, message in reader.iter_decoded_messages():
            topics.setdefault(channel.topic, []).append((raw.log_time, message))
            channels[channel.topic] = channel
    return topics, channels


def rows_of(message):
    assert not message.is_bigendian and message.row_step == message.width * message.point_step
    layout = dict(
        names=[field.name for field in message.fields],
        formats=[KINDS[field.datatype] for field in message.fields],
        offsets=[field.offset for field in message.fields],
        itemsize=message.point_step,
    )
    rows = np.frombuffer(bytes(message.data), np.dtype(layout))
    assert len(rows) == message.height * message.width
    return rows


def check_cloud(message, points, result):
    rows, source = rows_of(message), np.frombuffer(cloud(points)["data"], POINT)
    assert message.height == 2 and message.header.frame_id == "lidar"
    for name in POINT.names:
        np.testing.assert_array_equal(rows[name.replace("label", "input_label")], source[name])
    assert np.array_equal(rows["label"], result.raw_ids) and len(set(rows["label"])) > 2
    assert np.array_equal(rows["confidence"], result.confidence)
    red, green, blue = result.taxonomy.colors[result.labels[9]]
    assert rows["rgb"][9].tobytes() == bytes([blue, green, red, 0]) and rows["label"][5] == 0


def test_the_log_has_each_clouds_stamp_fields_and_labels(run, segmenter, sweeps, tmp_path):
    bag, out = record(tmp_path / "drive.mcap", sweeps), tmp_path / "out"
    assert run(bag, "--format", "mcap,label").exit_code == 0
    topics, channels = played(out / "drive.mcap")
    stamps = pd.read_csv(out / "drive/top/stamps.csv", dtype={"name": str})
    assert len(topics["/top"]) == len(stamps) == 3
    for index, ((log_time, message), points) in enumerate(zip(topics["/top"], sweeps)):
        time, stamp = START + index * PERIOD, message.header.stamp
        assert (stamp.sec * 10**9 + stamp.nanosec, log_time) == (time, time + DELAY)
        assert stamps.loc[index].tolist() == [f"00000{index}", time, time + DELAY, "lidar"]
        check_cloud(message, points, segmenter(points))
        raw = np.fromfile(out / f"drive/top/00000{index}.label", "<u4")
        assert np.array_equal(raw, rows_of(message)["label"])

    moves = [(time, each.transforms[0].transform.translation.x) for time, each in topics["/tf"]]
    assert moves == [(START + index * PERIOD + 2 * DELAY, index) for index in range(3)]
    assert topics["/tf_static"][0][1].transforms[0].child_frame_id == "lidar"
    ((_, classes),) = topics["/rpvnet/classes"]
    assert Taxonomy.load(json.loads(classes.data)) == segmenter.taxonomy
    for topic in ("/tf_static", "/rpvnet/classes"):
        (offered,) = yaml.safe_load(channels[topic].metadata["offered_qos_profiles"])
        assert offered["durability"] == 1  # transient local
    with AnyReader([out / "drive.mcap"]) as reader:
        assert reader.message_count == len(list(reader.messages())) == 8
        (offered,) = reader.topics["/tf_static"].connections[0].ext.offered_qos_profiles
        assert offered.durability.name == "TRANSIENT_LOCAL"

    before = (out / "drive.mcap").read_bytes()
    (tmp_path / "day2").mkdir()
    done = run(record(tmp_path / "day2/drive.mcap", sweeps[1:]), "--format", "mcap")
    assert "came from" in done.output and (out / "drive.mcap").read_bytes() == before
    assert run(bag.rename(tmp_path / "day2/drive.mcap"), "--format", "mcap,label").exit_code == 0


def test_a_ros1_bag_of_livox_messages_becomes_ros2(run, segmenter, sweeps, tmp_path):
    store, kind, old_tf = (
        get_typestore(Stores.ROS1_NOETIC),
        "livox/msg/CustomMsg",
        "tf/msg/tfMessage",
    )
    point = "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\n"
    point += "uint8 reflectivity\nuint8 tag\nuint8 line"
    store.register(get_types_from_msg(point, "livox/msg/CustomPoint"))
    store.register(get_types_from_msg("Header header\nuint64 timebase\nCustomPoint[] points", kind))
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", old_tf))
    new = {name.rpartition("/")[2]: made for name, made in store.types.items()}
    points = np.c_[sweeps[0][:, :3], (sweeps[0][:, 3] * 255).round()]
    rows = [new["CustomPoint"](n, *p[:3], int(p[3]), 0, 0) for n, p in enumerate(points.tolist())]
    head = new["Header"](41, store.types["builtin_interfaces/msg/Time"](5, 6), "/livox")
    pose = new["Transform"](new["Vector3"](1.0, 2.0, 3.0), new["Quaternion"](0.0, 0.0, 0.0, 1.0))
    messages = {
        "/tf": new["tfMessage"]([new["TransformStamped"](head, "/imu", pose)]),
        "livox/lidar": new["CustomMsg"](head, 0, rows),
    }
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        for topic, message in messages.items():
            link = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(link, START, store.serialize_ros1(message, message.__msgtype__))
    assert run(tmp_path / "old.bag", "--format", "mcap").exit_code == 0
    topics, _ = played(tmp_path / "out/old.mcap")
    message, (moved,) = topics["/livox/lidar"][0][1], topics["/tf"][0][1].transforms
    assert (message.header.stamp.sec, message.header.frame_id) == (5, "livox")
    assert (moved.child_frame_id, moved.transform.translation.z) == ("imu", 3)
    assert np.array_equal(rows_of(message)["offset_time"], np.arange(len(points)))
    assert np.array_equal(rows_of(message)["label"], segmenter(points).raw_ids)


def test_a_bad_sweep_is_left_out_but_a_bag_that_breaks_off_gives_no_log(run, sweeps, tmp_path):
    in_mm = sweeps[1] * np.float32(1000)
    done = run(record(tmp_path / "a.mcap", [sweeps[0], in_mm, sweeps[2]]), "--format", "mcap")
    assert done.exit_code == 1 and "message 1" in done.output
    times = [time for time, _ in played(tmp_path / "out/a.mcap")[0]["/top"]]
    assert times == [START + DELAY, START + 2 * PERIOD + DELAY]
    assert "no log is written" in run(record(tmp_path / "b.mcap", [in_mm]), "--format=mcap").output

    content = bytearray(record(tmp_path / "c.mcap", sweeps, chunk_size=1).read_bytes())
    content[len(content) * 4 // 5] ^= 0xFF  # in the last sweep
    (tmp_path / "c.mcap").write_bytes(content)
    done = run(tmp_path / "c.mcap", "--format", "mcap")
    assert done.exit_code == 1 and "Wrote" not in done.output
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"results.csv", "a.mcap", "classes.yaml"}
    assert run(tmp_path / "c.mcap").exit_code == 1
    names = {path.name for path in (tmp_path / "out/c/top").iterdir()}
    assert names == {"000000.label", "000001.label", "stamps.csv"}


@pytest.mark.parametrize(
    "failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")]
)
def test_an_interrupted_log_leaves_nothing(run, sweeps, tmp_path, monkeypatch, failure):
    def add_cloud(log, messages, real=LabelledLog.add_cloud):
        real(log, messages)
        raise failure

    monkeypatch.setattr(LabelledLog, "add_cloud", add_cloud)
    bag = record(tmp_path / "drive.mcap", sweeps)
    if isinstance(failure, OSError):
        with pytest.raises(InputError, match="out/drive.mcap: cannot be written: No space"):
            run(bag, "--format", "mcap")
    else:
        assert run(bag, "--format", "mcap").exit_code != 0
    assert not list(tmp_path.glob("out/*"))


def test_a_frame_stays_text_in_a_spreadsheet(tmp_path):
    frames = {"/os_1/lidar": "/os_1/lidar", "": "", "=1+1": "'=1+1'", "a\r@b": r"'a\r@b'"}
    write_stamps(tmp_path / "stamps.csv", [("0", 1, 2, frame) for frame in frames])
    table = pd.read_csv(tmp_path / "stamps.csv", keep_default_na=False)
    assert table["frame"].tolist() == list(frames.values())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("formats", ["label", "mcap", "label,mcap"])
@pytest.mark.parametrize("place", ["drive.mcap", "copy/drive.mcap"])
def test_a_trimmed_copy_does_not_replace_the_whole_bags_results(
    run, sweeps, tmp_path, formats, place
):
    (tmp_path / "copy").mkdir()
    run(record(tmp_path / "drive.mcap", sweeps), "--format", formats)
    before = contents(tmp_path / "out")
    done = run(record(tmp_path / place, sweeps[:1]), "--format", formats)
    assert done.exit_code == 1 and "at least 3 sweeps, and this one has 1" in done.output
    assert contents(tmp_path / "out") == before


def test_topics_that_differ_by_a_slash_do_not_share_results(run, street, write_bag, tmp_path):
    write_bag(bag := tmp_path / "drive.bag", street, topics=["/points", "points"])
    assert "give each its own --topic and --out" in run(bag).output
    assert not (tmp_path / "out").exists()
    assert run(bag, "--topic", "points").exit_code == 0
    before = contents(tmp_path / "out")
    assert "came from the topic points" in run(bag, "--topic", "/points").output
    assert contents(tmp_path / "out") == before


def test_a_lone_scan_makes_a_log_and_a_missing_bag_none(run, street, tmp_path):
    street.tofile(tmp_path / "0.bin")
    assert run(tmp_path / "0.bin", "--format", "mcap").exit_code == 0
    assert len(list(tmp_path.glob("out/*.mcap"))) == 1
    assert "no such file" in run(tmp_path / "absent.bag", "--format", "mcap").output


def test_ranks_take_whole_logs(run, sweeps, tmp_path, monkeypatch):
    bags = [record(tmp_path / f"{name}.mcap", sweeps[:2]) for name in "ab"]
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    run(*bags, "--format", "mcap")
    (log,) = (tmp_path / "out").glob("*.mcap")
    assert log.name == "b.mcap" and len(played(log)[0]["/top"]) == 2


def test_the_log_streams(segmenter, sweeps, tmp_path, monkeypatch):
    labels, confidence = segmenter.predictor(sweeps[0])
    used = []

    def predict(points):
        used.append(tracemalloc.get_traced_memory()[0])
        return labels.copy(), confidence.copy()

    monkeypatch.setattr(segmenter, "predictor", predict)
    bag = record(tmp_path / "drive.mcap", sweeps[:1] * 72, chunk_size=1)
    tracemalloc.start()
    segment(segmenter, [bag], tmp_path / "out", ["mcap"])
    tracemalloc.stop()
    written_between = (tmp_path / "out/drive.mcap").stat().st_size / 2
    assert len(used) == 72 and min(used[48:60]) - min(used[12:24]) < written_between / 4


class Strict:
    """Like ROS's generated classes, it takes only its own fields, by keyword."""

    def __init__(self, **values):
        assert values.keys() == set(self.__slots__)
        for name, value in values.items():
            assert type(value).__module__ != "numpy", f"rclpy refuses numpy's types: {name}"
            setattr(self, name, value)


class PointField(Strict):
    __slots__ = ("name", "offset", "datatype", "count")


class PointCloud2(Strict):
    __slots__ = (
        *("header", "height", "width", "fields", "is_bigendian"),
        *("point_step", "row_step", "data", "is_dense"),
    )


def message_of(points, cloud_type, field_type, data_type, order="<"):
    values = cloud(points, order=order)
    values["header"] = SimpleNamespace(frame_id="lidar", stamp=SimpleNamespace(sec=5, nanosec=0))
    values["fields"] = [field_type(**field) for field in values["fields"]]
    return cloud_type(**{**values, "data": data_type(values["data"])})


def test_a_message_comes_back_in_its_own_classes(segmenter, sweeps):
    points, types = sweeps[0], get_typestore(Stores.ROS2_HUMBLE).types
    rosbags = types[CLOUD], types["sensor_msgs/msg/PointField"], lambda b: np.frombuffer(b, "u1")
    for classes, order in ((rosbags, ">"), ((PointCloud2, PointField, bytes), "<")):
        given = message_of(points, *classes, order)
        back = segmenter(given).to_message()
        assert (type(back), type(back.data)) == (type(given), type(given.data))
        assert back.header is given.header and len(given.fields) == 7
        check_cloud(back, points, segmenter(points))
    names = [field.name for field in segmenter(back).to_message().fields]
    assert len(set(names)) == len(names) == 13
    with pytest.raises(InputError, match="is no PointCloud2"):
        segmenter(points).to_message()


def test_the_node_in_the_docs_runs_against_stand_ins(sweeps, monkeypatch):
    pytest.importorskip("kiss_icp")
    page = (Path(__file__).parents[3] / "docs/segment.md").read_text()
    (code,) = re.findall(r"```python\n(import rclpy.*?)```", page, re.DOTALL)
    published, errors, callbacks = [], [], []
    node = SimpleNamespace(
        create_publisher=lambda kind, topic, qos: SimpleNamespace(publish=published.append),
        create_subscription=lambda kind, topic, callback, qos: callbacks.append(callback),
        get_logger=lambda: SimpleNamespace(error=errors.append),
    )

    def spin(node):
        for points in (sweeps[0] * np.float32(1000), sweeps[0]):
            callbacks[0](message_of(points, PointCloud2, PointField, lambda b: array.array("B", b)))

    modules = {
        "rclpy": dict(init=lambda: None, create_node=lambda name: node, spin=spin),
        "rclpy.qos": dict(QoSProfile=dict, ReliabilityPolicy=SimpleNamespace(BEST_EFFORT=2)),
        "sensor_msgs.msg": dict(PointCloud2=PointCloud2),
    }
    for name, content in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**content))
    exec(code, {})
    (error,), (message,) = errors, published
    assert "millimetres" in error and message.data.typecode == "B"
    check_cloud(message, sweeps[0], Segmenter("rpvnet-tiny").stream()(sweeps[0]))
