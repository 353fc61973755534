import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.io.bags import read_bag
from rpvnet_plugin.io.sources import name_inputs, read_inputs
from rpvnet_plugin.structures import Scan
from rpvnet_plugin.structures.scan import MAX_POINTS

PCD = """VERSION 0.7
FIELDS x y z intensity
SIZE 4 4 4 4
TYPE F F F F
COUNT 1 1 1 1
WIDTH {0}
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS {0}
DATA ascii
1 2 3 4
nan nan nan 0
"""
PLY = """ply
format ascii 1.0
comment café
element vertex {0}
property float x
property float y
property float z
property float intensity
end_header
1 2 3 4
nan nan nan 0
"""


def test_every_format_gives_the_rows_that_were_saved(every_format, street):
    scans = dict(read_inputs(name_inputs([every_format])))
    assert len(scans) == 14
    for name, scan in scans.items():
        scale = {"nuscenes.pcd": 255, "plain": 65535, "packed": 65535}.get(name, 1)
        np.testing.assert_allclose(scan.points / (1, 1, 1, scale), street, atol=2e-5, err_msg=name)


def test_a_lone_ros2_file_is_a_bag(every_format, street):
    for path in [*every_format.glob("*/*.mcap"), *every_format.glob("*/*.db3")]:
        [(name, scan)] = read_bag(path)
        assert name == "lidar/points/000000" and np.array_equal(scan.points, street)


def test_topics_are_kept_apart_chosen_and_confined(tmp_path, street, write_bag):
    path = tmp_path / "a.bag"
    write_bag(path, street[:9], topics=("/top", "/../../up"), repeats=2)
    names = sorted(name for name, _ in read_bag(path))
    assert names == ["__/__/up/000000", "__/__/up/000001", "top/000000", "top/000001"]
    assert len(list(read_bag(path, "top"))) == 2
    with pytest.raises(InputError, match="no PointCloud2 messages on /rear.*/top"):
        list(read_bag(path, "/rear"))


def test_every_truncated_file_is_refused_by_name(every_format, tmp_path):
    for path in every_format.rglob("*"):
        if path.is_file() and path.suffix != ".yaml":
            data = path.read_bytes()
            (tmp_path / path.name).write_bytes(data[: len(data) // 200 * 100 + 2])
    outcomes = list(read_inputs(name_inputs([tmp_path])))
    assert len(outcomes) == 14
    for name, error in outcomes:
        assert isinstance(error, InputError), name
        assert name in str(error) and "truncated" in str(error)


@pytest.mark.parametrize(("name", "row"), [("binary.PCD", 16), ("big.ply", 16), ("plain.las", 28)])
def test_a_cut_between_rows_is_noticed_where_a_header_counts(every_format, tmp_path, name, row):
    (tmp_path / name).write_bytes((every_format / name).read_bytes()[: -10 * row])
    with pytest.raises(InputError, match="truncated"):
        read_scan(tmp_path / name)


@given(st.sampled_from([3, 4, 5]), st.sampled_from([".bin", ".pcd.bin"]), st.integers(0, 99))
def test_a_bin_file_is_read_at_its_true_width(street, tmp_path_factory, width, suffix, seed):
    rng = np.random.default_rng(seed)
    rows = street[rng.permutation(len(street))[: 60 * rng.integers(10, 150)]]  # any width divides
    fifth = [np.zeros(len(rows)), rng.integers(32, size=len(rows)), rng.random(len(rows))][seed % 3]
    rows = np.c_[rows * (1, 1, 1, 255 if seed % 2 else 1), fifth].astype("f4")[:, :width]
    path = tmp_path_factory.getbasetemp() / f"width{suffix}"
    rows.tofile(path)
    assert np.array_equal(read_scan(path).points[:, : min(width, 4)], rows[:, :4])


def test_interleaved_beams_are_not_taken_for_eight_columns(street, tmp_path):
    by_height = street[np.argsort(street[:, 2])]
    rows = np.stack([by_height[:3000], by_height[-3000:]], axis=1).reshape(-1, 4)
    rows.tofile(tmp_path / "a.bin")
    assert np.array_equal(read_scan(tmp_path / "a.bin").points, rows)


@pytest.mark.parametrize("extra", [2, 3, 4])
def test_a_wider_bin_file_is_refused(street, tmp_path, extra):
    more = np.random.default_rng(0).integers(32, size=(8400, extra))
    np.c_[street[:8400], more].astype("f4").tofile(tmp_path / "a.bin")
    with pytest.raises(InputError, match=f"has {4 + extra} columns"):
        read_scan(tmp_path / "a.bin")


def test_other_bytes_named_bin_are_refused(street, tmp_path):
    text = "\n".join(" ".join(map(str, row)) for row in street[:999]).encode()[:9600]
    noise = np.random.default_rng(0).bytes(48000)
    for content in (street.astype("f8").tobytes(), text, noise, b""):
        (tmp_path / "a.bin").write_bytes(content)
        with pytest.raises(InputError, match="not float32|no point"):
            read_scan(tmp_path / "a.bin")


@pytest.mark.parametrize(("suffix", "text"), [(".pcd", PCD), (".ply", PLY)])
def test_text_clouds_as_editors_save_them(tmp_path, suffix, text):
    text = text.format(2)
    for variant in ("\ufeff" + text, text.replace("\n", "\r\n"), text.replace(" ", "\t") + "\n"):
        (tmp_path / f"a{suffix}").write_bytes(variant.encode())
        points = read_scan(tmp_path / f"a{suffix}").points
        np.testing.assert_array_equal(points, [[1, 2, 3, 4], [np.nan, np.nan, np.nan, 0]])


def test_too_many_points_are_refused_from_the_header(tmp_path):
    (tmp_path / "a.pcd").write_text(PCD.format(MAX_POINTS + 1))
    (tmp_path / "a.ply").write_bytes(PLY.format(MAX_POINTS + 1).encode())
    with (tmp_path / "a.bin").open("wb") as file:
        file.truncate(16 * (MAX_POINTS + 1))
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (MAX_POINTS + 1, 4))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="limit is 5,000,000"):
            read_scan(path)


def test_a_pickle_in_an_npy_file_is_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="Python objects"):
        read_scan(tmp_path / "a.npy")


def test_arrays_of_any_usual_kind(street):
    tensor = torch.tensor(street, requires_grad=True)
    for array in (street.astype(float), tensor, np.c_[street, street[:, 0]], street.tolist()):
        assert np.array_equal(Scan.from_array(array).points, street)
    bare = Scan.from_array(street[:, :3])
    assert bare.intensity_field is None and not bare.points[:, 3].any()
    assert Scan.from_array([]).points.shape == (0, 4)
    for wrong in (street.T, street.ravel(), street[:, :2], [["a", "b", "c"]]):
        with pytest.raises(InputError):
            Scan.from_array(wrong)


def test_names_mirror_folders_and_never_collide(tmp_path):
    for name in (
        "a/0.bin",
        "a/deep/0.bin",
        "a/1.pcd",
        "a/1.ply",
        "a/._0.bin",
        "b/0.bin",
        "b/x.txt",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path / "a")
    a, b = tmp_path / "a", tmp_path / "b"
    assert list(name_inputs([a])) == ["0", "1.pcd", "1.ply", "deep/0"]
    assert list(name_inputs([a / "0.bin", a / "0.bin", a / "1.pcd"])) == ["0", "1"]
    assert list(name_inputs([a / "0.bin", b / "0.bin"])) == ["a/0", "b/0"]
    assert list(name_inputs([a, b])) == ["a/0", "a/1.pcd", "a/1.ply", "a/deep/0", "b/0"]


def test_real_files(sample_data, tmp_path):
    counts = {"ascii.pcd": 78238, "cloudcompare.ply": 69792, "hesai_qt_binary.pcd": 12414}
    for name, count in counts.items():
        scan = read_scan(sample_data / "formats" / name)
        assert len(scan) == count and scan.points[:, 3].max() > 100
    sweep = shutil.copy(next(sample_data.glob("nuscenes/samples/LIDAR_TOP/*")), tmp_path / "a.bin")
    assert np.array_equal(read_scan(sweep).points, np.fromfile(sweep, "f4").reshape(-1, 5)[:, :4])
