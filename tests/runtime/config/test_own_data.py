"""`--classes`, `--sensor` and `--labels`: what they make of a config."""

import shutil

import numpy as np
import pytest
from mmdet3d.registry import DATASETS
from torch.nn.utils import parameters_to_vector

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.datasets import NuScenesScans, SemanticKittiScans
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.runtime.config.loading import load_config
from rpvnet_plugin.structures import Taxonomy
from tests.fixtures.own_data import guess, own_folder, scans_of
from tests.fixtures.scans import with_own_data

RELLIS = "void: 0\ngrass: 3\ntree: 4\nperson: 17\nfence: 18\nbush: 19\nconcrete: 23\n"
RELLIS += "puddle: 31\nmud: 33\n"


def build(loader):
    return DATASETS.build(dict(loader.dataset, _scope_="mmdet3d"))


def first_labels(loader):
    scans = build(loader)
    return scans.read_labels(info := scans.scan_info(0), len(scans.read_points(info)))


def test_labels_that_count_from_zero_never_shift_the_names(tmp_path, street):
    root, classes = own_folder(tmp_path / "data", street, ids=(0, 1)), tmp_path / "classes.txt"
    np.save(root / "labels/1.npy", np.full(len(street), 255))

    def ground_is(text):
        classes.write_text(text)
        cfg = with_own_data(load_config("rpvnet-tiny", root), classes, {"unit": "mm"})
        taxonomy = build(cfg.train_dataloader).taxonomy
        lowest = first_labels(cfg.train_dataloader)[[street[:, 2].argmin()]]
        return [*taxonomy.names, None][taxonomy.to_classes(lowest)[0]]

    with pytest.raises(InputError, match=r"`ignore: \[255\]`"):
        ground_is("ground\nrest\n")
    for text in ("ground\nrest\nignore: [255]", "classes: [ground, rest]\nignore: [255]"):
        with pytest.raises(InputError, match=r"use 0 and never 2.*`ground: 0`.*`ignore: \[0\]`"):
            ground_is(text)
    with pytest.raises(InputError, match="use 0 and never 2"):
        ground_is("ground\nvoid\nignore: [255]")
    assert ground_is("ground: 0\nrest: 1\nignore: [255]") == "ground"
    assert ground_is("ground\nrest\nignore: [0, 255]") is None


def test_the_splits_what_is_left_out_and_the_classes_are_printed(tmp_path, street, capsys):
    root = own_folder(tmp_path, street, names=("9", "10", "eval/0", "testing/0"))
    np.save(root / "scans/11.npy", street)
    with_own_data(load_config("lang3dseg-tiny", root), ["ground", "rest"], {"unit": "mm"})
    printed = capsys.readouterr().out.replace(f"{root}/", "")
    assert "Training on 2 scans, 9.npy to 10.npy (2 in scans)\n" in printed
    assert "Validating on 1 scan, 0.npy (1 in scans/eval)\n" in printed
    assert "test scans: 1 file, such as scans/testing/0.npy" in printed
    assert "without labels: 1 file, such as scans/11.npy" in printed
    assert f"ground (id 1) {np.mean(street[:, 2] <= -1.4):.1%}, rest (id 2)" in printed


def test_a_class_file_in_the_benchmarks_layout_also_gives_the_splits(tmp_path, street):
    names = [f"sequences/{sequence}/0" for sequence in ("00", "03", "05", "08")]
    root, classes = own_folder(tmp_path / "data", street, names=names), tmp_path / "poss.yaml"
    classes.write_text("labels: {1: ground, 2: rest}\nsplit: {train: [0, 8], valid: [3], test: }")
    cfg = with_own_data(load_config("rpvnet-tiny", root), classes, {"unit": "mm"})
    for loader, expected in ((cfg.train_dataloader, ["00", "08"]), (cfg.val_dataloader, ["03"])):
        assert [info["name"][-4:-2] for info in build(loader).data_list] == expected


@pytest.mark.parametrize("flags", [False, True])
def test_a_recipe_pastes_what_the_class_file_marks(tmp_path, street, flags):
    cfg = load_config("rpvnet_semantickitti", own_folder(tmp_path, street))
    mixing = [dict(type="InstanceCutMix"), dict(type="SwapSector", classes=["car"], swap=0)]
    cfg.train_dataloader.dataset.pipeline = [dict(type="LoadScan"), *mixing, dict(type="PackScan")]
    classes = {"ground": {"ground": flags}, "rest": {"thing": flags}}
    sample = build(with_own_data(cfg, classes, {"unit": "mm"}).train_dataloader)[0]
    truth, heights = sample["data_samples"].gt_pts_seg, sample["inputs"]["points"][:, 2]
    assert set(truth.pts_semantic_mask[truth.pasted].tolist()) == ({1} if flags else set())
    labels = truth.pts_semantic_mask[~truth.pasted]
    heights = heights[~truth.pasted]
    assert heights[labels == 0].max() < -1.39 and heights[labels == 1].min() > -1.41


@pytest.mark.parametrize(
    ("config", "kind", "data", "raw_id"),
    [
        ("lang3dseg_semantickitti", SemanticKittiScans, "simulated_kitti", 80),
        ("lang3dseg_nuscenes", NuScenesScans, "simulated_nuscenes", 3),
        ("lang3dseg-tiny", NuScenesScans, "simulated_nuscenes", 3),
    ],
)
def test_a_benchmark_trains_on_the_labels_given_and_validates_on_its_own(
    config, kind, data, raw_id, request, tmp_path
):
    root = request.getfixturevalue(data)
    scans = kind(root)
    out = guess(tmp_path / "out", scans_of(scans), scans.taxonomy, raw_id)
    cfg = with_own_data(load_config(config, root), None, labels=out)
    assert type(build(cfg.train_dataloader)) is kind
    assert set(first_labels(cfg.train_dataloader)) == {raw_id}
    assert len(set(first_labels(cfg.val_dataloader))) > 3
    assert Taxonomy.load(cfg.model.taxonomy) == scans.taxonomy
    with pytest.raises(InputError, match="none of the . scans .* give --labels"):
        with_own_data(load_config(config, root), None, labels=out, testing=True)

    # The true labels cannot score other classes.
    words = guess(tmp_path / "words", scans_of(scans), ["puddle"], 1)
    cfg = with_own_data(load_config(config, root), None, labels=words)
    assert Taxonomy.load(cfg.model.taxonomy).names == ("puddle",) and cfg.val_cfg is None
    words = guess(tmp_path / "all", scans_of(kind(root, "trainval")), ["puddle"], 1)
    cfg = with_own_data(load_config(config, root), None, labels=words)
    assert set(first_labels(cfg.val_dataloader)) == {1}


def test_a_validation_folder_keeps_its_own_labels_if_they_fit(tmp_path, street, capsys):
    root = own_folder(tmp_path / "data", street, names=("0", "val/0"), scale=1)
    scans = [(root / f"scans/{name}.npy", street) for name in ("0", "val/0")]
    for classes, ids, said in ((["a", "b"], {1, 2}, "own labels"), (["a"], {1}, "agreement")):
        out = guess(tmp_path / said, scans, classes, 1)
        cfg = with_own_data(load_config("rpvnet-tiny", root), None, labels=out)
        assert set(first_labels(cfg.train_dataloader)) == {1}
        assert set(first_labels(cfg.val_dataloader)) == ids and said in capsys.readouterr().out


def test_a_label_folder_of_ones_own_mirrors_the_scans(tmp_path, street):
    root = own_folder(tmp_path / "data", street, scale=1)
    mine = shutil.move(root / "labels", tmp_path / "mine")
    with pytest.raises(InputError, match="nowhere is not a folder"):
        with_own_data(load_config("rpvnet-tiny", root), ["a", "b"], labels=tmp_path / "nowhere")
    cfg = with_own_data(load_config("rpvnet-tiny", root), ["a", "b"], labels=mine)
    assert np.array_equal(first_labels(cfg.train_dataloader), np.load(mine / "0.npy"))


def test_fine_tuning_replaces_the_head_and_the_weights_remember_the_sensor(
    invoke, small_config, weights, tmp_path, street
):
    (classes := tmp_path / "classes.txt").write_text("ground\nrest\n")
    (sensor := tmp_path / "sensor.yaml").write_text("unit: mm")
    root = own_folder(tmp_path / "data", street, scale=(1e3, 1e3, 1e3, 0))
    run, maps = tmp_path / "run", tmp_path / "maps"
    data = ("--data-root", root, "--work-dir", run)
    options = ("--cfg-options", f"load_from={weights}", "optim_wrapper.optimizer.lr=1e-4")
    invoke("train", small_config, *data, "--classes", classes, "--sensor", sensor, *options)
    assert "0.npy: no intensity" in next(run.rglob("*.log")).read_text()
    start, tuned = load_model(weights), load_model(run / "epoch_1.pth")
    assert tuned.taxonomy.names == ("ground", "rest")
    assert tuned.decode_head.class_weights.std() > 0
    before, after = (parameters_to_vector(model.backbone.parameters()) for model in (start, tuned))
    assert 0 < (before - after).abs().max() < 1e-3

    invoke("test", small_config, run / "epoch_1.pth", "--error-maps", maps, *data)
    assert (maps / "scans/1.png").is_file()
    cfg = load_config(small_config, root)
    tested = build(with_own_data(cfg, None, None, run / "epoch_1.pth", None, True).test_dataloader)
    seen = Segmenter(run / "epoch_1.pth")(root / "scans/1.npy").points
    np.testing.assert_array_equal(tested.read_points(tested.scan_info(0)), seen)
    np.testing.assert_allclose(seen[:, :2], street[:, :2], atol=1e-4)


def test_fine_tuning_on_a_real_off_road_frame(invoke, small_config, weights, sample_data, tmp_path):
    (classes := tmp_path / "rellis.yaml").write_text(RELLIS)
    root, run = sample_data / "rellis3d", tmp_path / "run"
    data = ("--data-root", root, "--classes", classes, "--work-dir", run)
    options = ("train_cfg.max_epochs=12", "train_cfg.val_interval=12", f"load_from={weights}")
    invoke("train", small_config, *data, "--cfg-options", *options)
    result = Segmenter(run / "epoch_12.pth")(root / "000104.bin")
    truth = np.fromfile(root / "000104.label", "u4")
    assert np.count_nonzero(result.labels < 0) == 53364 and result.sensor.fov_up > 10
    commonest = np.bincount(truth[truth > 0]).max()
    assert np.count_nonzero((result.raw_ids == truth) & (truth > 0)) > 1.2 * commonest
