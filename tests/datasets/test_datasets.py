import gc
import shutil

import numpy as np
import pytest
from mmengine.dataset import RepeatDataset
from nuscenes import NuScenes
from nuscenes.eval.lidarseg.utils import LidarsegClassMapper

from rpvnet_plugin.datasets import NuScenesScans, SemanticKittiScans, class_weights
from rpvnet_plugin.datasets.transforms import InstanceCutMix, LoadScan, PackScan
from rpvnet_plugin.errors import InputError

LOAD = [LoadScan(), PackScan()]


@pytest.fixture
def kitti(simulated_kitti, tmp_path):
    return shutil.copytree(simulated_kitti, tmp_path / "dataset")


def classes_of(item):
    return item["data_samples"].gt_pts_seg.pts_semantic_mask.numpy()


def test_splits_are_read_from_the_disk_and_nothing_is_written_there(kitti):
    (kitti / "sequences/00/velodyne/._000000.bin").write_bytes(b"left by macOS")
    before = sorted(kitti.rglob("*"))
    sizes = {"train": 4, "val": 3, "trainval": 7, "test": 2, "all": 9, (8, "11"): 5}
    assert {split: len(SemanticKittiScans(kitti, split)) for split in sizes} == sizes
    quarter = SemanticKittiScans(kitti.parent, "trainval", every=4)
    names = [quarter.get_data_info(i)["name"] for i in range(len(quarter))]
    assert names == ["sequences/00/labels/000000", "sequences/08/labels/000000"]
    class_weights(SemanticKittiScans(kitti, pipeline=[LoadScan(), InstanceCutMix()]))
    assert sorted(kitti.rglob("*")) == before


def test_a_partial_download_uses_the_scans_that_have_labels(kitti):
    (kitti / "sequences/00/labels/000001.label").unlink()
    (kitti / "sequences/00/velodyne/000002.bin").unlink()
    (kitti / "sequences/00/calib.txt").unlink()
    dataset = SemanticKittiScans(kitti, pipeline=LOAD)
    assert [dataset[i]["data_samples"].name[-1] for i in range(len(dataset))] == ["0", "3"]
    assert len(SemanticKittiScans(kitti, pipeline=[LoadScan(labels=False)])) == 3


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("nowhere", {}, "nowhere is not a folder"),
        ("sequences", {}, "has no 'sequences' folder"),
        ("", dict(split="valid"), "unknown split 'valid'"),
        ("", dict(split=[3]), r"no velodyne/\*.bin .*sequences 03"),
        ("", dict(split="test"), "none of the 2 scans .* has labels"),
        ("", dict(label_root="curated"), "curated is not a folder"),
        ("", dict(every=0), "every=0"),
    ],
)
def test_what_cannot_be_read_is_named(simulated_kitti, folder, options, message):
    with pytest.raises(InputError, match=message):
        SemanticKittiScans(simulated_kitti / folder, pipeline=LOAD, **options)


def test_files_of_the_wrong_length_are_named_with_both_counts(kitti):
    labels = kitti / "sequences/00/labels/000000.label"
    count = labels.stat().st_size // 4
    labels.write_bytes(labels.read_bytes()[:-8])
    (kitti / "sequences/00/velodyne/000001.bin").write_bytes(bytes(30))
    dataset = SemanticKittiScans(kitti, pipeline=LOAD)
    with pytest.raises(
        InputError, match=f"000000.label holds {count - 2} labels .* {count} points"
    ):
        dataset[0]
    with pytest.raises(InputError, match="000001.bin has 30 bytes"):
        dataset[1]


def test_unknown_ids_are_ignored_and_only_training_drops_rows_with_no_return(kitti):
    points = np.float32([[5, 0, 0, 0]] * 5 + [[0, 0, 0, 1], [np.nan, 1, 1, 0], [1, np.inf, 1, 0]])
    points.tofile(kitti / "sequences/00/velodyne/000000.bin")
    raw = np.uint32([12, 260, 65535, 7 << 16 | 252, 60, 10, 10, 10])
    raw.tofile(kitti / "sequences/00/labels/000000.label")
    assert classes_of(SemanticKittiScans(kitti, pipeline=LOAD)[0]).tolist() == [19, 19, 19, 0, 8]
    assert len(classes_of(SemanticKittiScans(kitti, pipeline=LOAD, test_mode=True)[0])) == 8


@pytest.mark.parametrize(
    ("kind", "data", "raw_id", "name"),
    [
        (SemanticKittiScans, "simulated_kitti", 80, "pole"),
        (NuScenesScans, "simulated_nuscenes", 3, "bus"),
    ],
)
def test_a_label_root_replaces_the_true_labels(kind, data, raw_id, name, request, tmp_path):
    root = request.getfixturevalue(data)
    info = kind(root).get_data_info(1)
    path = tmp_path / f"{info['name']}.label"
    path.parent.mkdir(parents=True)
    np.full(len(kind(root).read_points(info)), raw_id, np.uint32).tofile(path)
    dataset = kind(root, pipeline=LOAD, label_root=tmp_path)
    assert len(dataset) == 1
    assert set(classes_of(dataset[0])) == {dataset.taxonomy.names.index(name)}


def test_class_weights_are_inverse_square_roots_and_follow_edits(kitti):
    def weights(raw, **options):
        np.ones((len(raw), 4), np.float32).tofile(kitti / "sequences/00/velodyne/000000.bin")
        np.uint32(raw).tofile(kitti / "sequences/00/labels/000000.label")
        dataset = RepeatDataset(SemanticKittiScans(kitti, indices=1), 2)
        return class_weights(dataset, **options)[:3]

    np.testing.assert_allclose(weights([10] * 9 + [11, 0, 0]), [0.5, 1.5, 1])
    np.testing.assert_allclose(weights([10] + [11] * 400, limits=(0.2, 1.6)), [1.6, 0.2, 1])


def test_nuscenes_points_labels_and_pixels_equal_the_devkits(simulated_nuscenes):
    dataset = NuScenesScans(simulated_nuscenes, "mini_val", pipeline=LOAD, test_mode=True)
    tables = NuScenes("v1.0-mini", str(simulated_nuscenes), verbose=False)
    item, info = dataset[1], dataset.get_data_info(1)
    token = info["name"].removeprefix("lidarseg/")
    sample = tables.get("sample", tables.get("sample_data", token)["sample_token"])
    assert tables.get("scene", sample["scene_token"])["name"] == "scene-0916"

    fine = np.fromfile(simulated_nuscenes / tables.get("lidarseg", token)["filename"], np.uint8)
    assert np.array_equal(classes_of(item) + 1, LidarsegClassMapper(tables).convert_label(fine))
    points = item["inputs"]["points"].numpy()
    assert points.shape[1] == 4 and 0.3 < points[:, 3].max() <= 1
    for name, (_, camera) in info["cameras"].items():
        expected, _, _ = tables.explorer.map_pointcloud_to_image(token, sample["data"][name])
        uv, depth, _ = camera.project(points[:, :3])
        inside = (depth > 1) & (uv > 1).all(axis=1) & (uv < np.array(camera.size) - 1).all(axis=1)
        np.testing.assert_allclose(uv[inside], expected[:2].T, atol=0.01)


def test_nuscenes_keeps_no_devkit_tables_and_reads_them_once(
    simulated_nuscenes, tmp_path, monkeypatch
):
    root = shutil.copytree(simulated_nuscenes, tmp_path / "nuscenes")
    dataset = NuScenesScans(root)
    assert (dataset.split, len(dataset)) == ("mini_train", 8)
    assert not [x for x in gc.get_objects() if type(x) is NuScenes and x.dataroot == str(root)]
    monkeypatch.delattr("nuscenes.NuScenes")
    shutil.rmtree(root / "samples/CAM_BACK")
    assert len(NuScenesScans(root, "trainval").get_data_info(9)["cameras"]) == 5
    with pytest.raises(InputError, match="needs .*v1.0-test, but the folder has v1.0-mini"):
        NuScenesScans(root, "test")
    monkeypatch.undo()
    (root / "v1.0-mini/scene.json").unlink()
    with pytest.raises(InputError, match="devkit cannot load .*scene.json"):
        NuScenesScans(root)


def test_real_scans_load_and_their_camera_sees_the_road_ahead(sample_data):
    dataset = SemanticKittiScans(sample_data / "semantickitti", pipeline=LOAD)
    item, (_, camera) = dataset[0], dataset.get_data_info(0)["cameras"]["image_2"]
    uv, _, seen = camera.project(item["inputs"]["points"][:, :3].numpy())
    road = seen & (classes_of(item) == dataset.taxonomy.names.index("road"))
    assert 0.12 < seen.mean() < 0.2
    assert road.sum() > 1000 and uv[road, 1].min() > 0.45 * camera.size[1]
