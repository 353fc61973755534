"""The benchmarks that the index reads, from small folders in their official layouts."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.results.output_folder import OutputFolder
from rpvnet_plugin.io.results.record import Origin
from rpvnet_plugin.sources.indexer import DataOptions, Indexer
from rpvnet_plugin.sources.label_folder import LabelFolder
from rpvnet_plugin.sources.table import Source
from rpvnet_plugin.structures import Taxonomy
from tests.fixtures.benchmarks import (
    BENCHMARKS,
    STREET,
    write_goose,
    write_semanticposs,
)
from tests.fixtures.folders import CLASSES, POINTS, TRUE, labelled, put, save

KITTI = "CC-BY-NC-SA-4.0"


SMALL = """
_base_ = ["rpvnet_plugin::{}/{}.py"]
point = dict(type="PointBranch", widths=(8, 8, 8, 8))
backbone, neck = dict(_delete_=True, point=point), dict(type="GatedFusion")
model = dict(type="RPVNet", backend="torch", backbone=backbone, neck=neck)
total_batch_size, amp = None, False
train_cfg = dict(max_epochs=1)
train_dataloader = val_dataloader = test_dataloader = dict(num_workers=0, persistent_workers=False)
test_evaluator = dict(picture=False)
"""


@pytest.mark.parametrize("config", BENCHMARKS)
def test_a_benchmark_trains_and_tests_on_its_official_split(config, rpvnet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, (write, licence) = config.split("_")[1], BENCHMARKS[config]
    splits, present = write(Path("data", name))  # where the config looks
    put(Path("small.py"), SMALL.format("minkunet" if name == "waymo" else "rpvnet", config))
    trained = rpvnet("train", "small.py", "--work-dir", "run")
    index = Source.read("run/dataset.yaml")
    assert [row.split for row in index.split("all")] == splits
    assert index.licence == licence and index.sensor["rotation"] == (0, 0, 0)
    assert "lacks the official" not in trained
    assert not any("label files" in row.note for row in index.rows)

    shutil.copy("run/epoch_1.pth", "alone.pth")  # without the run's index
    tested = rpvnet("test", "small.py", "alone.pth", "--work-dir", "test")
    assert f"Testing on 1 scan, {Path(index.split('val')[0].scan).name} (" in tested
    assert str(Path(index.split("val")[0].scan).parent) in tested
    figures = json.loads(next(Path("test").glob("*/*.json")).read_text())
    iou = [figures[f"IoU/{each}"] for each in index.taxonomy.names]
    assert figures["mIoU"] == pytest.approx(np.mean(iou))  # an absent class counts as 0

    (row,) = index.split("val")
    Path("perfect").mkdir()
    shutil.copy(index.root / row.labels, "perfect")
    table = rpvnet("score", index.root, "perfect", "--classes", name)
    cells = dict(line.split() for line in table.split("\n\n")[1].splitlines())
    assert {each for each in index.taxonomy.names if cells[each] == "100.0"} == set(present)
    assert cells["mIoU"] == f"{200 / len(index.taxonomy):.1f}"


def test_a_benchmark_keeps_its_rule_of_scoring_under_other_weights(rpvnet, tmp_path):
    write_semanticposs(data := tmp_path / "data")
    given = "--data-root", data, "--classes", "semanticposs", "--work-dir", tmp_path / "run"
    short = "--cfg-options", "train_cfg.max_iters=1", "train_dataloader.num_workers=0"
    rpvnet("train", "rpvnet-tiny.safetensors", *given, *short)
    assert "the truth lacks counts as 0" in next(tmp_path.glob("run/*/*.log")).read_text()


def test_a_benchmark_without_its_validation_split_says_so(rpvnet, tmp_path, capfd):
    write_semanticposs(tmp_path / "data")
    shutil.rmtree(tmp_path / "data/dataset/sequences/02")
    printed = rpvnet("index", tmp_path / "data", "--classes", "semanticposs", "--out", tmp_path)
    assert "lacks the official validation split" in printed + capfd.readouterr().out


def test_gooses_challenge_labels_do_not_pass_for_its_raw_ids(rpvnet, tmp_path):
    write_goose(root := tmp_path / "data")
    (truth,) = root.glob("*val/labels/**/*.label")
    indices = np.arange(len(STREET), dtype=np.uint32) % 8
    put(tmp_path / "run" / truth.name, indices)
    with pytest.raises(InputError, match="run go up to only 7, so they are class indices"):
        rpvnet("score", root, tmp_path / "run", "--classes", "goose")
    for path in root.rglob("*.label"):
        put(path, indices)
    with pytest.raises(InputError, match="class indices.*--classes their own file"):
        Indexer(root, DataOptions(classes="goose")).run()
    own = {name: raw for raw, name in enumerate(Taxonomy.load("goose").names)}
    assert licence_of(root, own) == "CC-BY-SA-4.0"


def test_a_real_rellis_frame_has_the_benchmarks_ids_and_sensor(sample_data, tmp_path):
    from rpvnet_plugin.datasets import FolderScans
    from rpvnet_plugin.geometry.sensor_estimate import estimate_sensor

    for suffix, folder in ("bin", "kitti_bin"), ("label", "semantickitti_label_id"):
        (place := tmp_path / f"00000/os1_cloud_node_{folder}").mkdir(parents=True)
        shutil.copy(sample_data / f"rellis3d/000104.{suffix}", place)
    scans = FolderScans(tmp_path, "rellis3d")
    info = scans.scan_info(0)
    assert not estimate_sensor(scans.read_scan(info), scans.index.sensor, scans.sensor).notes
    points = scans.read_points(info)
    classes = scans.taxonomy.to_classes(scans.read_labels(info, len(points)))
    concrete = points[classes == scans.taxonomy.names.index("concrete")]
    assert np.median(concrete[:, 2]) == pytest.approx(-scans.sensor.height, abs=0.1)
    assert 0.5 < np.nanmax(points[:, 3]) < 1


def licence_of(root, classes, **options):
    return Indexer(root, DataOptions(classes=classes, **options)).run().licence


def results(out, scan, licence, labels=TRUE, classes=CLASSES, command="segment"):
    folder = OutputFolder(out, command)
    folder.licence = licence
    with folder.writing(f"{scan.stem}.label", Origin.of(scan, POINTS), classes) as partial:
        labels.tofile(partial)
    folder.write_classes(classes)
    return out


def test_the_licences_of_models_follow_their_labels_through_edits(tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    for name, licence in enumerate([KITTI, "MIT", None]):
        results(out, save(data / f"{name}.bin"), licence)
    save(out / "0.label", np.roll(TRUE, 1))
    assert LabelFolder(out, [], CLASSES).licence == f"{KITTI} AND MIT"
    assert licence_of(data, CLASSES, labels=out) == f"{KITTI} AND MIT"
    shutil.move(out, data / "labels")  # where only the edited file is a label
    assert licence_of(data, CLASSES) == KITTI


def test_a_benchmarks_licence_goes_with_its_data(simulated_kitti, tmp_path):
    kitti = Taxonomy.load("semantickitti")
    merged = dict(car=[10], rest=[raw for raw in kitti.known_ids if raw != 10])
    assert licence_of(simulated_kitti, merged) == KITTI  # by its layout and ids
    road = np.full(60, 40, np.uint32)
    scan = save(save(tmp_path / "flat/0.label", road).with_suffix(".bin"))
    assert licence_of(scan.parent, "semantickitti") == KITTI  # by its classes

    curated = results(tmp_path / "curated", scan, None, road, kitti, "curate")
    assert licence_of(scan.parent, None, labels=curated) is None
    save(tmp_path / "own/sequences/00/velodyne/0.bin")
    save(tmp_path / "own/sequences/00/labels/0.label", TRUE)
    assert licence_of(tmp_path / "own", CLASSES) is None


@pytest.mark.parametrize(
    ("line", "licence"),
    [("licence: MIT", "MIT"), ("License: null", None), ("licence: none", None), ("", KITTI)],
)
def test_the_indexs_licence_is_the_users_to_correct(line, licence, rpvnet, tmp_path):
    save(labelled(tmp_path / "data", 0) / "0.label", np.full(60, 40, np.uint32))
    printed = rpvnet("index", tmp_path / "data", "--out", tmp_path)
    assert f"{KITTI} (not for commercial use)" in printed
    path = tmp_path / "dataset.yaml"
    (written,) = (each for each in path.read_text().splitlines() if each.startswith("licence"))
    path.write_text(path.read_text().replace(written, line))
    assert Source.read(path).licence == licence


def test_one_benchmarks_labels_are_not_taken_for_anothers(tmp_path):
    out = results(tmp_path, tmp_path / "0.bin", None, classes=Taxonomy.load("nuscenes"))
    with pytest.raises(InputError, match="mean other things"):
        LabelFolder(out, [], Taxonomy.load("goose"))  # both call 16 vegetation
