import re
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.structures import Scan, SensorProfile
from rpvnet_plugin.structures.sensor import stated_fields


def layouts(points):
    """What people save after x, y and z, and whether it starts with the intensity."""
    rng, count = np.random.default_rng(0), len(points)
    intensity, ring, zero = points[:, 3], np.arange(count) % 32, np.zeros(count)
    time, elongation = np.linspace(0, 0.1, count), rng.uniform(0, 0.3, count)
    colour = (rng.uniform(50, 200, (count, 1)) + rng.normal(0, 10, (count, 3))).round()
    normal = rng.normal(size=(count, 3))
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    return {
        "bare": ([], False),
        "kitti": ([intensity], True),
        "nuscenes": ([intensity, ring], True),
        "unfilled fifth": ([intensity, zero], True),
        "waymo": ([intensity, elongation, zero - 1], True),
        "ring and time": ([intensity, ring, time], True),
        "colour": ([colour], False),
        "colour in 0 to 1": ([colour / 255], False),
        "normal": ([normal], False),
        "seven": ([intensity, colour], True),
        "eight": ([intensity, ring, time, elongation, zero], True),
        "padded eight": ([intensity, zero, zero, zero, zero], True),
        "nine": ([colour, normal], False),
    }


def views(street):
    near = street[(np.abs(street[:, :3]) < 12).all(axis=1)]
    return {
        "around": street,
        "ahead": street[street[:, 0] > np.abs(street[:, 1])],
        "from a corner": near - np.float32([*near[:, :3].min(axis=0), 0]),
    }


@pytest.mark.parametrize("view", ["around", "ahead", "from a corner"])
def test_each_layout_is_read_at_its_width(street, tmp_path, view):
    points = views(street)[view]
    points = points[: len(points) // 120 * 120]  # the size does not give the width away
    for name, (extra, _) in layouts(points).items():
        rows = np.column_stack([points[:, :3], *extra]).astype("f4")
        rows.tofile(tmp_path / "a.bin")
        scan = read_scan(tmp_path / "a.bin")
        assert np.array_equal(scan.points[:, : 3 + bool(extra)], rows[:, :4]), name
        assert bool(scan.notes) == (rows.shape[1] > 5), name


@given(st.integers(3, 8), st.sampled_from([".bin", ".pcd.bin"]), st.integers(0, 99))
def test_row_order_count_and_name_do_not_matter(street, tmp_path_factory, width, suffix, seed):
    rng = np.random.default_rng(seed)
    rows = street[rng.permutation(len(street))[: 60 * rng.integers(10, 150)]]
    size = (len(rows), 4)
    more = [np.zeros(size), rng.integers(32, size=size), rng.random(size)][seed % 3]
    rows = np.c_[rows * (1, 1, 1, 255 if seed % 2 else 1), more].astype("f4")[:, :width]
    path = tmp_path_factory.getbasetemp() / f"width{suffix}"
    rows.tofile(path)
    assert np.array_equal(read_scan(path).points[:, : min(width, 4)], rows[:, :4])


def test_alternating_rows_are_not_taken_for_eight_columns(street, tmp_path):
    by_height = street[np.argsort(street[:, 2])]
    second_returns = street * 1.2 * (np.arange(len(street)) % 21 == 0)[:, None]
    for pair in ([by_height[:3000], by_height[-3000:]], [street, second_returns]):
        rows = np.stack(pair, axis=1).reshape(-1, 4).astype("f4")
        rows.tofile(tmp_path / "a.bin")
        assert np.array_equal(read_scan(tmp_path / "a.bin").points, rows)


def test_five_rows_of_five(street, tmp_path):
    np.c_[street[100:105], np.zeros(5, "f4")].tofile(tmp_path / "a.bin")
    assert np.array_equal(read_scan(tmp_path / "a.bin").points, street[100:105])


def test_stated_columns_are_used_and_checked(street, tmp_path):
    ring = np.arange(len(street), dtype="f4") % 32
    np.c_[ring, street[:, :3], ring, street[:, 3]].tofile(tmp_path / "a.bin")
    scan = read_scan(tmp_path / "a.bin", ("_", "x", "y", "z", "ring", "intensity"))
    assert np.array_equal(scan.points, street) and np.array_equal(scan.columns["ring"], ring)
    assert not scan.notes
    with pytest.raises(
        InputError, match="repeat every 6 columns, and the sensor's `columns` names 4"
    ):
        read_scan(tmp_path / "a.bin", ("x", "y", "z", "intensity"))
    assert not Scan.from_array(street, columns=("x", "y", "z", "time")).points[:, 3].any()
    with pytest.raises(InputError, match="has 4 columns, and the sensor's `columns` names 3"):
        Scan.from_array(street, columns=("x", "y", "z"))


def test_other_bytes_named_bin_are_refused(street, tmp_path):
    text = "\n".join(" ".join(map(str, row)) for row in street[:999]).encode()[:9600]
    noise = np.random.default_rng(0).bytes(48000)
    for content in (street.astype("f8").tobytes(), text, noise, b""):
        (tmp_path / "a.bin").write_bytes(content)
        with pytest.raises(InputError, match="not float32|no point"):
            read_scan(tmp_path / "a.bin")


def test_real_sweeps_in_each_layout(sample_data, tmp_path):
    for name in ("rellis3d/000104.bin", "field/vlp16.pcd", "field/opencalib_left.pcd"):
        points = read_scan(sample_data / name).points
        for layout, (extra, _) in layouts(points).items():
            np.column_stack([points[:, :3], *extra]).astype("f4").tofile(tmp_path / "a.bin")
            assert len(read_scan(tmp_path / "a.bin")) == len(points), (name, layout)


@pytest.mark.parametrize("seed", range(40))
def test_packed_records_are_read_as_stated_and_never_misread(street, tmp_path, seed):
    rng, points = np.random.default_rng(seed), street[: len(street) // 240 * 240]
    kinds = rng.choice(["uint8", "uint16", "int32", "float32", "float64"], rng.integers(1, 5))
    axis = "float64" if seed % 8 == 0 else "float32"
    fields = dict(x=axis, y=axis, z=axis, intensity="float32" if seed % 3 else "uint8")
    fields.update({f"extra{n}": str(kind) for n, kind in enumerate(kinds)})
    rows = np.zeros(len(points), list(fields.items()))
    extras = rng.uniform(0, 64, (len(kinds), len(points)))
    for name, column in zip(fields, [*(points * (1, 1, 1, 255)).T, *extras]):
        rows[name] = column
    rows.tofile(tmp_path / "a.bin")
    listed = ", ".join(n if kind == "float32" else f"{n}: {kind}" for n, kind in fields.items())
    (tmp_path / "s.yaml").write_text(f"preset: semantickitti\ncolumns: [{listed}]")
    stored = SensorProfile.load(tmp_path / "s.yaml").to_dict()  # as a weights file holds it
    scan = read_scan(tmp_path / "a.bin", stated_fields(stored)["columns"])
    assert np.array_equal(scan.points, np.c_[points[:, :3], rows["intensity"]])
    assert all(np.array_equal(scan.columns[name], rows[name]) for name in fields)
    try:
        unstated = read_scan(tmp_path / "a.bin").points[:, :3]
    except InputError as error:
        unstated = "ring: uint16" in str(error)
    assert unstated is True or np.array_equal(unstated, points[:, :3])


def test_the_documented_record_of_nclt_is_scaled_and_shifted(street, tmp_path):
    points = np.r_[street[(np.abs(street) < 99).all(axis=1)], np.zeros((1, 4))]
    steps = np.round(np.c_[(points[:, :3] + 100) * 200, points[:, 3] * 255]).astype(int)
    (tmp_path / "a.bin").write_bytes(b"".join(struct.pack("<3H2B", *row, 7) for row in steps))
    page = (Path(__file__).parents[3] / "docs/formats.md").read_text()
    (tmp_path / "s.yaml").write_text(re.search(r"# NCLT.*?(?=```)", page, re.DOTALL)[0])
    stored = {**stated_fields("hdl-32e"), **stated_fields(tmp_path / "s.yaml")}
    stored = SensorProfile.load(stored).to_dict()  # as a weights file holds it
    scan = read_scan(tmp_path / "a.bin", stated_fields(stored)["columns"])
    np.testing.assert_allclose(scan.points / (1, 1, 1, 255), points, atol=0.00251)
    assert not scan.points[-1].any() and (scan.columns["ring"] == 7).all()
    columns = ["x: UINT16*-5e-3+100", "y: uint16 - 1", "z: uint16 * .5", "i: uint8", "_: uint8"]
    expected = steps * (-0.005, 1, 0.5, 1) + (100, -1, 0, 0)
    np.testing.assert_allclose(read_scan(tmp_path / "a.bin", columns).points, expected, atol=1e-5)


def test_a_wrong_record_is_refused_and_an_array_takes_only_the_names(street, tmp_path):
    street[:7000].tofile(tmp_path / "a.bin")
    with pytest.raises(InputError, match="22-byte records"):
        read_scan(tmp_path / "a.bin", ["x", "y", "z", "i", "ring: uint16", "t"])
    with pytest.raises(InputError, match="are no coordinates"):
        read_scan(tmp_path / "a.bin", ["x", "y", "z", "i: uint16"])
    for entry in ({"i": "float"}, "i:u8", {"i": None}, "i: uint8 / 2", "i: uint8 + 1 * 2"):
        with pytest.raises(InputError, match="one of uint8, uint16"):
            stated_fields({"columns": ["x", "y", "z", entry]})
    scan = Scan.from_array(street[:, ::-1], columns=["i: uint8", "z", "y", "x: float64"])
    assert np.array_equal(scan.points, street)


@pytest.mark.parametrize("width", [3, 4, 5])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_file_of_whole_columns_is_refused(street, tmp_path, width, is_shuffled):
    rows = np.c_[street, np.arange(len(street)) % 32].astype("f4")[: len(street) // 60 * 60, :width]
    rows = np.random.default_rng(0).permutation(rows) if is_shuffled else rows
    rows.T.copy().tofile(tmp_path / "a.bin")
    with pytest.raises(InputError, match="all x, then all y"):
        read_scan(tmp_path / "a.bin")
