import numpy as np
import pytest
from mmdet3d.registry import DATASETS
from torch.nn.utils import parameters_to_vector

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.datasets import FolderScans
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.runtime.config import load_config
from rpvnet_plugin.runtime.own_data import with_own_data

RELLIS = "void: 0\ngrass: 3\ntree: 4\nperson: 17\nfence: 18\nbush: 19\nconcrete: 23\n"
RELLIS += "puddle: 31\nmud: 33\n"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def pairs(root, split="all"):
    scans = FolderScans(root, ["road"], split)
    infos = map(scans.scan_info, range(len(scans)))
    found = [(info["lidar_path"], info.get("pts_semantic_mask_path")) for info in infos]
    return {a[len(str(root)) + 1 :]: b and b[len(str(root)) + 1 :] for a, b in found}


def own_folder(root, street, first_id=1):
    """Ground and the rest, from a sensor in millimetres."""
    for name in ("0", "1"):
        np.save(touch(root, f"scans/{name}.npy") / f"scans/{name}.npy", street * (1e3, 1e3, 1e3, 9))
        labels = (street[:, 2] > -1.4) + first_id
        np.save(touch(root, f"labels/{name}.npy") / f"labels/{name}.npy", labels)
    return root


def test_labels_are_found_in_the_usual_layouts(tmp_path):
    expected = {
        "a/0.pcd": "a/0.label",
        "b/velodyne/0.bin": "b/labels/0.label",
        "c/velodyne/0.bin": None,
        "d/0.ply": "d/labels/0.npy",
        "e/cloud/0.bin": "e/cloud_label_id/0.label",
        "scans/f/0.npy": "labels/f/0.npy",
    }
    assert pairs(touch(tmp_path, *expected, *filter(None, expected.values()))) == expected
    with pytest.raises(InputError, match="could label"):
        pairs(touch(tmp_path, "b/other/0.bin"))


def test_validation_is_a_val_folder_or_the_last_tenth(tmp_path):
    touch(tmp_path, *(f"{n:02}.{suffix}" for n in range(20) for suffix in ("bin", "label")))
    assert list(pairs(tmp_path, "val")) == ["18.bin", "19.bin"]
    assert len(pairs(tmp_path, "train")) == 18
    touch(tmp_path, "Val/0.bin", "Val/0.label", "test/0.bin", "test/0.label")
    assert list(pairs(tmp_path, "val")) == ["Val/0.bin"] and len(pairs(tmp_path, "train")) == 20


def test_labels_and_classes_that_disagree_are_refused(tmp_path, street):
    cfg = load_config("rpvnet_semantickitti", own_folder(tmp_path, street, first_id=0))
    with pytest.raises(InputError, match="use 0 and never 2"):
        with_own_data(cfg, ["ground", "rest"], {"unit": "mm"})
    scans = FolderScans(tmp_path, {"ground": 0, "rest": 2}, sensor={"unit": "mm"})
    with pytest.raises(InputError, match=r"0.npy has ids .* lack: \[1\]"):
        scans.read_labels(scans.scan_info(0), len(street))
    with pytest.raises(InputError, match="needs 5 whole numbers"):
        scans.read_labels(scans.scan_info(0), 5)


def test_a_recipe_that_pastes_benchmark_objects_runs_on_own_classes(tmp_path, street):
    cfg = load_config("rpvnet_semantickitti", own_folder(tmp_path, street))
    mixing = [dict(type=name) for name in ("InstanceCutMix", "SwapSector", "SwapBeams")]
    cfg.train_dataloader.dataset.pipeline = [dict(type="LoadScan"), *mixing, dict(type="PackScan")]
    settings = with_own_data(cfg, ["ground", "rest"], {"unit": "mm"}).train_dataloader.dataset
    sample = DATASETS.build(dict(settings, _scope_="mmdet3d"))[0]
    heights = sample["inputs"]["points"][:, 2]
    labels = sample["data_samples"].gt_pts_seg.pts_semantic_mask
    assert heights[labels == 0].max() < -1.39 and heights[labels == 1].min() > -1.41


def test_fine_tuning_replaces_the_head_and_keeps_the_rest(
    rpvnet, small_config, weights, tmp_path, street
):
    (classes := tmp_path / "classes.txt").write_text("ground\nrest\n")
    (sensor := tmp_path / "sensor.yaml").write_text("unit: mm")
    root, run, maps = own_folder(tmp_path / "data", street), tmp_path / "run", tmp_path / "maps"
    data = ("--data-root", root, "--classes", classes, "--sensor", sensor, "--work-dir", run)
    rpvnet(
        "train",
        small_config,
        *data,
        "--cfg-options",
        f"load_from={weights}",
        "optim_wrapper.optimizer.lr=1e-4",
    )
    start, tuned = load_model(weights), load_model(run / "epoch_1.pth")
    assert tuned.taxonomy.names == ("ground", "rest")
    assert tuned.decode_head.class_weights.std() > 0
    before, after = (parameters_to_vector(model.backbone.parameters()) for model in (start, tuned))
    assert 0 < (before - after).abs().max() < 1e-3
    rpvnet("test", small_config, run / "epoch_1.pth", "--error-maps", maps, *data)
    assert (maps / "scans/1.png").is_file()


def test_fine_tuning_on_a_real_off_road_frame(rpvnet, small_config, weights, sample_data, tmp_path):
    (classes := tmp_path / "rellis.yaml").write_text(RELLIS)
    root, run = sample_data / "rellis3d", tmp_path / "run"
    data = ("--data-root", root, "--classes", classes, "--work-dir", run)
    options = ("train_cfg.max_epochs=12", "train_cfg.val_interval=12", f"load_from={weights}")
    rpvnet("train", small_config, *data, "--cfg-options", *options)
    result = Segmenter(run / "epoch_12.pth")(root / "000104.bin")
    truth = np.fromfile(root / "000104.label", "u4")
    assert np.count_nonzero(result.labels < 0) == 53364 and result.sensor.fov_up > 10
    commonest = np.bincount(truth[truth > 0]).max()
    assert np.count_nonzero((result.raw_ids == truth) & (truth > 0)) > 1.2 * commonest
