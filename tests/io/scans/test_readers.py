import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from scipy.spatial.transform import Rotation

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.io.inputs import describe_skipped, name_inputs
from rpvnet_plugin.io.ros.bags import is_bag, open_bag
from rpvnet_plugin.structures import Scan
from rpvnet_plugin.structures.scan import MAX_MERGED_POINTS, MAX_POINTS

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


def read_whole(path):
    """The scan of a file, or of a bag that holds one."""
    if not is_bag(path):
        return read_scan(path)
    with open_bag(path) as bag:
        [message] = bag.messages(bag.cloud_topics())
        return message.scan()


def test_every_format_gives_the_rows_that_were_saved(every_format, street):
    scans = {name: read_whole(path) for name, path in name_inputs([every_format]).items()}
    assert len(scans) == 19
    for name, scan in scans.items():
        scale = {"nuscenes.pcd": 255, "plain": 65535, "packed": 65535}.get(name, 1)
        np.testing.assert_allclose(scan.points / (1, 1, 1, scale), street, atol=2e-5, err_msg=name)


def test_every_truncated_file_is_refused_by_name(every_format, tmp_path):
    for path in every_format.rglob("*"):
        if path.is_file() and path.suffix != ".yaml":
            data = path.read_bytes()
            end = len(data) // 200 * 100 + 2
            if path.suffix in (".csv", ".txt", ".xyz"):  # only a line that lacks values shows a cut
                end = data.index(b"\n", end) + 3
            (tmp_path / path.name).write_bytes(data[:end])
    assert len(named := name_inputs([tmp_path])) == 19
    for path in named.values():
        with pytest.raises(InputError, match=f"{path.name}.*truncated"):
            read_whole(path)


def test_too_many_points_are_refused_from_the_header(tmp_path):
    (tmp_path / "a.pcd").write_text(PCD.format(MAX_MERGED_POINTS + 1))
    (tmp_path / "a.ply").write_bytes(PLY.format(MAX_MERGED_POINTS + 1).encode())
    with (tmp_path / "a.bin").open("wb") as file:
        file.truncate(16 * (MAX_POINTS + 1))
    np.savez_compressed(tmp_path / "a.npz", **dict.fromkeys("xyz", np.zeros(MAX_POINTS + 1, "u1")))
    (tmp_path / "a.xyz").write_bytes(b"1 2 3\n" * (MAX_POINTS + 100))
    for path in tmp_path.iterdir():
        limit = "250,000,000" if path.suffix in (".pcd", ".ply") else "5,000,000"
        with pytest.raises(InputError, match=f"limit is {limit}"):
            read_scan(path)
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (MAX_MERGED_POINTS + 1, 4))
    with pytest.raises(InputError, match="limit is 512 MB"):
        read_scan(tmp_path / "a.npy")


def test_a_pickle_in_an_npy_file_is_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="Python objects"):
        read_scan(tmp_path / "a.npy")
    np.savez(tmp_path / "a.npz", points=np.array([{}, {}]))
    with pytest.raises(InputError, match="Object arrays"):
        read_scan(tmp_path / "a.npz")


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


def test_range_images_give_their_pixels_row_by_row(street):
    rows = street[:4096]
    image = rows.reshape(16, 256, 4)
    distance = np.linalg.norm(image[..., :3], axis=2, keepdims=True)
    range_first = np.concatenate([distance, image], axis=2)
    range_fourth = np.concatenate([image[..., :3], distance, image[..., 3:]], axis=2)
    channels_first = np.moveaxis(range_first, 2, 0)
    planes = dict(zip(("X", "Y", "Z", "signal"), np.moveaxis(image, 2, 0)))
    for array in (image, range_first, range_fourth, channels_first, planes, rows[None]):
        assert np.array_equal(Scan.from_array(array).points, rows)
    assert "range, x, y, z" in Scan.from_array(range_first).notes[0]
    with pytest.raises(InputError, match="one scan"):  # a batch
        Scan.from_array(rows.reshape(2, 2048, 4))


def test_a_data_frame_is_read_by_its_names(street):
    frame = pd.DataFrame(street, columns=["x", "y", "z", "i"]).assign(d=7, name="top")
    scan = Scan.from_array(frame[["name", "d", "z", "i", "y", "x"]])
    assert np.array_equal(scan.points, street) and (scan.columns["d"] == 7).all()
    assert np.array_equal(Scan.from_array(pd.DataFrame(street)).points, street)
    with pytest.raises(InputError, match="needs fields x, y and z, and has east, y, z"):
        Scan.from_array(frame.rename(columns={"x": "east"}))


def test_an_archive_of_separate_arrays(street, tmp_path):
    path, label = tmp_path / "a.npz", np.arange(len(street)) % 5
    for arrays in (
        dict(zip(("x", "y", "z", "intensity"), street.T)),
        dict(xyz=street[:, :3], remission=street[:, 3:], pose=np.eye(4)),
        dict(points=np.c_[street[:, :3], label], intensity=street[:, 3]),
    ):
        np.savez(path, label=label, **arrays)
        scan = read_scan(path)
        assert np.array_equal(scan.points, street) and np.array_equal(scan.labels, label)
    np.savez(path, front=street, rear=street)
    with pytest.raises(
        InputError, match="holds front, rear; save the cloud under the name `points`"
    ):
        read_scan(path)


def test_the_calibrated_intensity_is_preferred_unless_it_is_unfilled(street):
    xyz, true = dict(zip("xyz", street.T)), street[:, 3]
    photons, zeros = true * 2e5 / np.square(street[:, :3]).sum(axis=1), np.zeros(len(street))
    for fields in (
        dict(intensity=photons, reflectivity=true),
        dict(intensity=zeros, reflectivity=true),
        dict(intensity=true, reflectivity=zeros),
        dict(intensity=zeros * np.nan, signal=true),
    ):
        assert np.array_equal(Scan.from_fields(xyz | fields, "a").points, street)


def test_labels_are_whole_numbers_on_which_the_fields_agree():
    def labels(**fields):
        return Scan.from_fields(dict.fromkeys("xyz", [1, 2, 3]) | fields, "a.ply").labels

    assert labels() is None and labels(classification=[0, 0, 0]) is None
    assert labels(label=[0, 0, 0]).tolist() == [0, 0, 0]
    assert labels(scalar_Label=np.float32([10, 259, 0])).tolist() == [10, 259, 0]
    assert labels(label=[10, 259, 40], classification=[10, 0, 40]).tolist() == [10, 259, 40]
    with pytest.raises(InputError, match="'label' and 'scalar_label' disagree on 1 points"):
        labels(label=[1, 2, 3], scalar_label=[1, 2, 4])
    assert labels(label=[1, np.nan, 3]).astype(np.uint16).tolist() == [1, 65535, 3]
    for wrong in (0.5, np.inf, 2**25):
        with pytest.raises(InputError, match="a.ply: field 'label' holds .* at point 1"):
            labels(label=np.float32([1, wrong, 3]))


def test_a_folder_run_takes_only_the_scans_and_counts_the_rest(street, tmp_path):
    rng, time = np.random.default_rng(0), np.linspace(0, 60, 600)
    route = np.c_[40 * np.sin(time / 10), 30 * np.cos(time / 7), rng.normal(0, 0.02, 600)]
    others = {
        "poses.txt": np.dstack([Rotation.random(600, 0).as_matrix(), route]).reshape(600, 12),
        "tum.txt": np.c_[time, route, rng.normal(size=(600, 4))],
        "imu.txt": np.c_[time, rng.normal(size=(600, 6))],
        "positions.txt": route,
        "times.txt": time,
        "boxes.txt": np.c_[street[:120], rng.random((120, 3))],
        "extrinsic.txt": np.eye(4),
    }
    for name, rows in others.items():
        np.savetxt(tmp_path / name, rows)
    np.savetxt(tmp_path / "colours.txt", rng.integers(256, size=(600, 3)), "%d")
    np.savetxt(tmp_path / "gps.csv", np.c_[time, route], delimiter=",", header="t,x,y,z")
    np.savetxt(tmp_path / "boxes.csv", street[:600], delimiter=",", header="x,y,z,yaw")
    (tmp_path / "README.txt").write_text("Each line of a scan is\nx y z intensity\nin metres.\n")
    (tmp_path / "calib.txt").write_text("P0: 1 0 0 0 0 1 0 0 0 0 1 0\n")
    (tmp_path / "classes.txt").write_text("car\nroad\n")
    (tmp_path / "empty.csv").touch()
    (tmp_path / "drive.bag.active").touch()
    np.savez(tmp_path / "masks.npz", masks=np.zeros((9, 20, 20), bool), scores=np.ones(9))
    np.savez(tmp_path / "photo.npz", rng.integers(256, size=(20, 20, 3), dtype="u1"))
    np.save(tmp_path / "labels.npy", np.zeros(len(street), int))
    np.save(tmp_path / "label_image.npy", np.zeros((16, 256), int))
    np.save(tmp_path / "poses.npy", np.tile(np.eye(4), (600, 1, 1)))
    pd.DataFrame(route, columns=["tx_m", "ty_m", "tz_m"]).to_feather(tmp_path / "poses.feather")
    no_scans = set(tmp_path.iterdir())
    np.savetxt(tmp_path / "0.txt", np.c_[street, street], "%.3f")
    np.savez(tmp_path / "1.npz", street)
    np.savetxt(tmp_path / "2.csv", street[:5], delimiter=",", header="x,y,z,intensity")
    np.savetxt(tmp_path / "3.txt", street[:600], footer="1.5 oops", comments="")
    np.savetxt(tmp_path / "result.csv", street)

    skipped = []
    named = name_inputs([tmp_path], lambda path: path.stem == "result", skipped.append)
    assert list(named) == ["0", "1", "2", "3"] and set(skipped) == no_scans
    line = describe_skipped(skipped)
    assert line.startswith("Skipped 21 files") and "README.txt and 10 more .txt" in line
    assert "drive.bag.active" in line and "rosbag reindex" in line
    assert len(read_scan(tmp_path / "positions.txt")) == 600  # named by itself, it is read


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
    counts = {"hesai_qt128.pcd": 73560, "vlp16.pcd": 14831, "pcl_bunny.pcd": 397}
    counts |= {"opencalib_factory.pcd": 113255, "opencalib_left.pcd": 8572}
    for name, count in (counts | {"ouster_os1_128.ply": 155000}).items():
        assert len(read_scan(sample_data / "field" / name)) == count
    sweep = shutil.copy(next(sample_data.glob("nuscenes/samples/LIDAR_TOP/*")), tmp_path / "a.bin")
    assert np.array_equal(read_scan(sweep).points, np.fromfile(sweep, "f4").reshape(-1, 5)[:, :4])


def test_a_scan_owns_its_points(every_format, street, tmp_path):
    for source in every_format.glob("*.*"):
        if source.suffix != ".bag":
            scan = read_scan(path := Path(shutil.copy(source, tmp_path)))
            arrays = [scan.points, *scan.columns.values()]
            before = [array.copy() for array in arrays]
            with path.open("r+b") as file:
                file.write(bytes(path.stat().st_size))
            assert all(map(np.array_equal, arrays, before)), source.name
    assert str(tmp_path) not in str(psutil.Process().open_files())
    for buffer in (
        street.copy(),
        np.c_[street, street],
        np.rec.fromarrays(street.T, names="x,y,z,i"),
    ):
        scan = Scan.from_array(buffer)
        buffer.fill(0)
        assert np.array_equal(scan.points, street) and np.array_equal(
            scan.column("x"), street[:, 0]
        )


def test_a_pointcept_folder_is_one_scan_with_its_intensities(tmp_path):
    points = np.random.default_rng(0).random((600, 4), np.float32)
    arrays = dict(coord=points[:, :3], strength=points[:, 3:], normal=points[:, 1:])
    for name, array in dict(arrays, mask=np.array([[True], None], object)).items():
        np.save(tmp_path / f"{name}.npy", array)
    (path,) = name_inputs([tmp_path]).values()
    assert np.array_equal(read_scan(path).points, points)
    np.save(tmp_path / "strength.npy", points[1:, 3])
    with pytest.raises(InputError, match="strength.npy has 599 values for 600 points"):
        read_scan(path)
