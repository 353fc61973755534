"""PCD, PLY and LAS, as other tools write them."""

import laspy
import numpy as np
import pytest
from pypcd4 import Encoding, PointCloud
from scipy.spatial.transform import Rotation

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan


def read_pcd(folder, count, body, **changes):
    header = dict(VERSION="0.7", FIELDS="x y z intensity", SIZE="4 4 4 4", TYPE="F F F F")
    header |= dict(COUNT="1 1 1 1", WIDTH=count, HEIGHT=1, VIEWPOINT="0 0 0 1 0 0 0", POINTS=count)
    header |= dict(DATA="binary") | changes
    lines = [f"{key} {value}\n" for key, value in header.items() if value is not None]
    (folder / "a.pcd").write_bytes("".join(lines).encode() + body)
    return read_scan(folder / "a.pcd")


def as_text(rows):
    return "\n".join(" ".join(map(repr, row)) for row in rows.tolist()).encode()


def test_pcd_padding_is_dropped_even_with_a_count_of_zero(street, tmp_path):
    layout = [("xyz", "f4", 3), ("a", "u1", 4), ("i", "f4"), ("label", "u2"), ("b", "u1", 10)]
    rows = np.zeros(len(street), layout)
    rows["xyz"], rows["i"], rows["label"] = street[:, :3], street[:, 3], np.arange(len(rows)) % 300
    fields = dict(FIELDS="x y z _ intensity _ label _", SIZE="4 4 4 1 4 1 2 1")
    fields |= dict(TYPE="F F F U F U U U", COUNT="1 1 1 4 1 0 1 10")
    scan = read_pcd(tmp_path, len(rows), rows.tobytes(), **fields)
    assert scan.fields == ("x", "y", "z", "intensity", "label")
    assert np.array_equal(scan.points, street) and np.array_equal(scan.labels, rows["label"])


@pytest.mark.parametrize(
    "changes",
    [dict(VERSION=".5", VIEWPOINT=None), dict(COUNT=None), dict(POINTS=None, WIDTH=5, HEIGHT=2)],
)
def test_pcd_lines_that_pcl_does_without(street, tmp_path, changes):
    for body, data in ((as_text(street[:10]), "ascii"), (street[:10].tobytes(), "binary")):
        scan = read_pcd(tmp_path, 10, body, DATA=data, **changes)
        assert np.array_equal(scan.points, street[:10])


def test_pcd_bodies_that_look_like_a_header_or_hold_doubles(street, tmp_path):
    for start in (b"DATA", b"\n#\r\n"):
        body = start + street.tobytes()[4:]
        assert read_pcd(tmp_path, len(street), body).points.tobytes() == body
    scan = read_pcd(tmp_path, len(street), street.astype("f8").tobytes(), SIZE="8 8 8 8")
    assert np.array_equal(scan.points, street) and scan.columns["x"].dtype == "f8"
    assert len(read_pcd(tmp_path, 0, b"")) == 0


def test_a_pcd_header_that_contradicts_itself_is_refused(street, tmp_path):
    with pytest.raises(InputError, match="4 FIELDS and 3 entries in SIZE"):
        read_pcd(tmp_path, len(street), street.tobytes(), SIZE="4 4 4")


@pytest.mark.parametrize("position", [(9, -4, 0.5), (512_000, 4_100_000, 80)])
def test_viewpoint_is_applied_only_to_points_in_the_maps_frame(street, tmp_path, position):
    turn = Rotation.from_euler("zy", (70, 5), degrees=True)
    viewpoint = " ".join(map(str, [*position, *np.roll(turn.as_quat(), 1)]))
    local = street.astype("f8")
    world = np.c_[turn.apply(local[:, :3]) + position, local[:, 3]]
    local[0] = world[0] = 0  # no return, in either frame
    for rows, note in ((world, "are moved"), (local, "is not applied")):
        scan = read_pcd(tmp_path, len(rows), rows.tobytes(), SIZE="8 8 8 8", VIEWPOINT=viewpoint)
        np.testing.assert_allclose(scan.points, local, atol=1e-4)
        np.testing.assert_allclose(scan.columns["y"], local[:, 1], atol=1e-4)
        assert note in scan.notes[0]


PCL_PLY = """ply
format {} 1.0
comment one element of points, one of nothing, and the camera
element vertex {}
property float X
property float Y
property float Z
property list uint uchar _
property float intensity
property uchar _
property float scalar_label
property uchar _
element face 0
property list uchar int vertex_indices
element camera 1
property float view_px
property int viewportx
end_header
"""


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize("count", [0, 1, 50])
def test_a_ply_with_padding_and_a_camera(street, tmp_path, encoding, count):
    points, ids = street[:count], np.arange(count) * 6
    values = [(*p[:3], 2, 0, 0, p[3], 0, n, 0) for p, n in zip(points.tolist(), ids.tolist())]
    rows = np.array(values, "f4, f4, f4, u4, u1, u1, f4, u1, f4, u1")
    body = as_text(rows) + b"\n0 0\n" if encoding == "ascii" else rows.tobytes() + bytes(8)
    (tmp_path / "a.ply").write_bytes(PCL_PLY.format(encoding, count).encode() + body)
    scan = read_scan(tmp_path / "a.ply")
    assert scan.fields == ("X", "Y", "Z", "intensity", "scalar_label")
    assert np.array_equal(scan.points, points) and np.array_equal(scan.labels, ids)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 2 3\n", "declares 2 points and the file holds 1"),
        ("1 2 3\n4 5\n", "from 3 to 2 at row 2"),
        ("1 2 3\n4 5 x\n", ""),
    ],
)
def test_a_text_ply_that_lacks_values_is_refused(tmp_path, body, cause):
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    header = f"ply\nformat ascii 1.0\nelement vertex 2\n{properties}end_header\n"
    (tmp_path / "a.ply").write_text(header + body)
    with pytest.raises(InputError, match=f"a.ply: .*{cause}"):
        read_scan(tmp_path / "a.ply")


def test_what_follows_a_binary_plys_vertices_does_not_matter(tmp_path):
    xyz = np.arange(12.0).reshape(4, 3)
    vertices = "element vertex 4\nproperty double x\nproperty double y\nproperty float64 z\n"
    faces = "element face 2\nproperty list uchar uchar vertex_indices\n"
    for more, tail in (("", b"\n"), (faces, bytes([3, 0, 1, 2, 4, 0, 1, 2, 3]))):
        header = f"ply\nformat binary_little_endian 1.0\n{vertices}{more}end_header\n"
        (tmp_path / "a.ply").write_bytes(header.encode() + xyz.tobytes() + tail)
        assert np.array_equal(read_scan(tmp_path / "a.ply").points[:, :3], xyz)


@pytest.mark.parametrize("point_format", [1, 6])
def test_las_classes_and_extra_fields(tmp_path, point_format):
    cloud = laspy.create(point_format=point_format)
    cloud.add_extra_dim(laspy.ExtraBytesParams("confidence", "f4"))
    cloud.x = cloud.y = cloud.z = np.arange(3.0)
    cloud.write(tmp_path / "a.laz")
    assert read_scan(tmp_path / "a.laz").labels is None
    cloud.classification, cloud.confidence = [2, 0, 31], [0.5, 0.25, 1]
    cloud.write(tmp_path / "a.laz")
    scan = read_scan(tmp_path / "a.laz")
    assert scan.labels.tolist() == [2, 0, 31]
    assert scan.columns["confidence"].tolist() == [0.5, 0.25, 1]


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_a_pcd_with_more_points_than_it_declares_is_refused(street, tmp_path, encoding):
    path = tmp_path / "a.pcd"
    PointCloud.from_xyzi_points(street[:2000].round()).save(path, Encoding(encoding))
    whole = path.read_bytes()
    path.write_bytes(whole if encoding == "ascii" else whole + bytes(4096))  # PCL's padding
    assert np.array_equal(read_scan(path).points, street[:2000].round())
    path.write_bytes(whole.replace(b" 2000\n", b" 1000\n"))
    with pytest.raises(InputError, match="declares 1,000 points and the file holds 2,000"):
        read_scan(path)
