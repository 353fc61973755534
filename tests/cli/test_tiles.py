"""Merged clouds and survey tiles, from their files to their labels and back."""

import re
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest

from rpvnet_plugin import Segmenter
from rpvnet_plugin.datasets.simulator import Drive
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.geometry.windows import Windows, fit_terrain
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.io.results.writers import WRITERS
from rpvnet_plugin.structures import Scan, SensorProfile, Taxonomy

CLASSES = Taxonomy.load("semantickitti")
OWN = SensorProfile.load("semantickitti")
UTM = np.array([456_789.0, 5_432_100.0, 120.0])
FOOT = 1200 / 3937


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def street():
    """A simulated drive's merged (N, 4) points at the origin, and their raw ids."""
    scans = [scan for _, scan in Drive(sweeps=10, columns=720).scans()]
    xyz = np.concatenate([s.points[:, :3] @ s.pose[:3, :3].T + s.pose[:3, 3] for s in scans])
    points = np.c_[xyz, np.concatenate([scan.points[:, 3] for scan in scans])]
    near = np.hypot(*(xyz - np.median(xyz, axis=0)).T[:2]) < 20
    return points[near].round(3), np.concatenate([scan.labels for scan in scans])[near] & 0xFFFF


@pytest.fixture(scope="module")
def model():
    return Segmenter(precision="float32")


@pytest.fixture(scope="module")
def expected(street, model):
    result = model(street[0] + (*UTM, 0))
    assert result.sensor.merged
    return result.labels


def save(name, points, crs="EPSG:25832", point_format=6, unit=1.0, origin=UTM, **fields):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.full(3, 0.0005), origin // 1000 * 1000
    header.add_crs(pyproj.CRS(crs))
    header.add_extra_dim(laspy.ExtraBytesParams("deviation", "u2", scales=[0.5], offsets=[3.0]))
    cloud, rows = laspy.LasData(header), np.arange(len(points))
    cloud.x, cloud.y, cloud.z = (points[:, :3] / unit + origin).T
    cloud.intensity = (points[:, 3] * 65535).round().astype("u2")
    cloud.gps_time, cloud.point_source_id, cloud.deviation = 3e8 + rows / 7, rows % 9, 3 + rows % 50
    for field, values in fields.items():
        cloud[field] = values
    Path(name).parent.mkdir(exist_ok=True)
    cloud.write(name)
    return cloud


@pytest.mark.parametrize("point_format", [3, 6])
def test_a_tile_keeps_its_crs_and_every_field(point_format, street, expected, rpvnet, monkeypatch):
    for module in ("structures.scan", "io.scans.las"):  # as if it were a huge one
        monkeypatch.setattr(f"rpvnet_plugin.{module}.CHUNK", 50_000 if point_format == 6 else 10**6)
    theirs = np.arange(len(expected)) % 7
    tile = save("tile.laz", street[0], point_format=point_format, classification=theirs)
    rpvnet("segment", "tile.laz", "--format", "laz,ply,pcd,png,label", "--out", "out")
    out = laspy.read("out/tile.laz")
    assert out.header.parse_crs().to_epsg() == 25832 and out.point_format.id == point_format
    assert np.array_equal(out.header.scales, tile.header.scales)
    for name in set(tile.point_format.dimension_names) - {"classification"}:
        assert np.array_equal(out[name], tile[name]), name
    assert np.array_equal(out["input_classification"], theirs)
    assert np.mean(out.label == CLASSES.to_raw(expected)) > 0.97
    codes = {40: 2, 48: 2, 72: 2, 50: 6, 70: 5, 10: 1}
    assert all(set(out.classification[out.label == raw]) == {codes[raw]} for raw in (40, 50, 10))
    for suffix in ("laz", "ply", "pcd"):
        back = read_scan(f"out/tile.{suffix}")
        assert np.array_equal(back.labels, np.fromfile("out/tile.label", "u4"))
        np.testing.assert_allclose(back.xyz, tile.xyz, rtol=0, atol=1e-3)
    rpvnet("segment", "out/tile.laz", "--format", "laz", "--out", "again")
    again = laspy.read("again/tile.laz")
    assert np.array_equal(again["input_label"], out.label)
    assert np.array_equal(again["input_classification"], theirs)


def test_order_slope_feet_and_rows_without_a_return_change_little(street, model, expected):
    points, order = street[0] + (*UTM, 0), np.random.default_rng(0).permutation(len(expected))
    empty = [[0, 0, 0, 0], [np.nan] * 4, [np.inf, 1, 1, 1]]
    labels = model(np.r_[points[order], empty]).labels
    assert labels[-3:].tolist() == [-1] * 3 and np.mean(labels[:-3] == expected[order]) > 0.99
    points[:, 2] += 0.08 * street[0][:, 0]
    kinds = np.where(CLASSES.table(CLASSES.ground)[:-1], -1, np.arange(len(CLASSES)))
    assert np.mean(kinds[model(points).labels] == kinds[expected]) > 0.95
    save("feet.laz", street[0], "EPSG:2263", unit=FOOT, origin=np.array([1e6, 2e5, 30]))
    assert np.mean(model("feet.laz").labels == expected) > 0.97


def test_coordinates_that_are_no_metres_are_refused_by_name(street, model):
    points = street[0]
    for crs, cause in {"4326": "degree", "3857": "Pseudo-Mercator", "26918+6360": "foot"}.items():
        save("tile.laz", points[:500], f"EPSG:{crs}")
        with pytest.raises(InputError, match=cause):
            model("tile.laz")
    with pytest.raises(InputError, match="degrees"):
        model(points * (1e-5, 1e-5, 1, 1) + (8.4, 49.0, 120, 0))
    with pytest.raises(InputError, match="unit: mm"):
        Segmenter(model.model, sensor="merged")(1000 * points)
    with pytest.raises(InputError, match="32-bit"):
        Segmenter(model.model, sensor="merged")((points + (*UTM, 0)).astype("f4"))


def test_a_model_of_sweeps_refuses_unless_the_user_insists(street, model):
    points = street[0] + (*UTM, 0)
    with pytest.raises(InputError, match="learnt only single sweeps.*--sensor merged"):
        Segmenter("distill-tiny")(points)
    assert Segmenter("distill-tiny", sensor="merged")(points).labels.min() >= 0
    with pytest.raises(InputError, match="needs single sweeps"):
        Segmenter(model.model, sensor="merged").stream(fuse=False)(points)


def test_a_roadside_sweep_is_a_sweep(model, sample_data):
    sweep = read_scan(sample_data / "drives/sequences/08/velodyne/000000.bin")
    points = sweep.points - np.float32([0, 0, 4.8, 0])
    points = points[(np.hypot(*points.T[:2]) > 52) | (np.arange(len(points)) % 100 == 0)]
    assert np.median(np.hypot(*points.T[:2])) > 45 and not model(points).sensor.merged


@pytest.mark.parametrize("seed", range(4))
def test_each_point_is_well_inside_a_window_and_owned_by_one(seed):
    rng = np.random.default_rng(seed)
    points = (rng.random((20_000, 4)) * (*rng.uniform(5, 300, 2), 1, 1)).astype("f4")
    points[0, :2] = 50_000  # a stray one
    owners, best = np.zeros((2, len(points)))
    for window in Windows(Scan.from_array(points), OWN, OWN):
        assert abs(points[window.kept[window.voxels]] - points[window.rows])[:, :3].max() < 0.121
        owners[window.rows] += window.is_own[window.voxels]
        best[window.rows] = np.maximum(best[window.rows], window.weights[window.voxels])
    margin = np.minimum(points[1:, :2], points[1:, :2].max(axis=0) - points[1:, :2]).min(axis=1)
    assert (owners == 1).all() and best.min() > 0 and (best[1:][margin > 12] > 0.24).all()


def test_the_terrain_follows_a_hill_under_roofs_and_reflections():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-36, 36, (2, 40_000))
    hill = 0.1 * x - 0.001 * y * y
    z = hill + 8 * (y > 15) - 5 * (rng.random(len(x)) < 0.002)
    assert abs(fit_terrain(np.c_[x, y, z].astype("f4")) - hill)[y < 15].max() < 0.2


def test_a_class_file_states_asprs_codes(street, model):
    spec = dict(taxonomy="semantickitti", classes=dict(road=dict(asprs=11), car=dict(asprs=64)))
    taxonomy = Taxonomy.load(Taxonomy.load(spec).to_dict())
    result = model(street[0][::20].astype("f4"))
    object.__setattr__(result, "taxonomy", taxonomy)
    WRITERS["laz"](result, Path("out.laz"))
    cloud = laspy.read("out.laz")
    assert [{*cloud.classification[cloud.label == raw]} for raw in (40, 10)] == [{11}, {64}]


def test_labelled_tiles_are_indexed_trained_on_and_labelled(street, rpvnet):
    points, raw = street
    codes = np.array([*CLASSES.asprs_codes(), 0], "u1")[CLASSES.to_classes(raw)]
    for name in ("a", "b"):
        save(f"tiles/{name}.laz", points, classification=codes)
    classes = "ignore: [0]\nclasses: {other: 1, ground: 2, vegetation: 5, building: 6}"
    Path("classes.yaml").write_text(classes)
    rpvnet("index", "tiles", "--classes", "classes.yaml", "--out", "index")
    assert pd.read_csv("index/dataset.csv")["cloud"].tolist() == ["merged"] * 2
    options = "--cfg-options", "train_cfg.max_iters=20", "train_dataloader.batch_size=1"
    rpvnet("train", "rpvnet-tiny_finetune", "--data-root", "index", "--work-dir", "run", *options)
    rpvnet(
        "segment", "tiles/b.laz", "--model", "run/iter_20.pth", "--format", "laz", "--out", "out"
    )
    is_right = laspy.read("out/b.laz").classification == codes
    assert is_right.mean() > 0.8
    (accuracy,) = re.findall(r"^accuracy +([\d.]+)", rpvnet("score", "index", "out"), re.MULTILINE)
    assert float(accuracy) == pytest.approx(100 * is_right[codes > 0].mean(), abs=0.1)
