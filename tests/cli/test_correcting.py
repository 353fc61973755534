"""The loop of docs/correcting.md, and what counts as a correction."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial import KDTree

from rpvnet_plugin.datasets.simulator import Drive
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.sources.table import Source
from tests.fixtures.folders import save
from tests.fixtures.pages import blocks
from tests.fixtures.recipes import QUICK, STEPS, trained_on

DRIVE = Drive(sweeps=6, columns=120, image_size=(32, 18))
SCANS = [scan for _, scan in DRIVE.scans()]
PARKING = 44


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DRIVE.write_sequence(Path("drive"))


def resave(name, labels=None):
    """As an editor would: in other types, and in another order."""
    cloud = read_scan(path := Path(f"guessed/{name}.ply"))
    order = np.random.default_rng(0).permutation(len(cloud))
    save(path, (cloud.labels if labels is None else labels)[order], cloud.points[order])


def correct(name):
    """Give the true labels, but call the road a car park, as no model would."""
    truth = SCANS[int(name)].labels & 0xFFFF
    resave(name, np.where(truth == 40, PARKING, truth))


def train(rpvnet, *words):
    return rpvnet("train", "rpvnet-tiny_finetune", *words, "--cfg-options", *QUICK)


def last_scores(printed):
    """The table's mIoU, before and after."""
    table = printed.partition("Before and after fine-tuning")[2]
    return [*map(float, re.search(r"^mIoU +(\S+) +(\S+)$", table, re.MULTILINE).groups())]


def test_the_pages_loop(rpvnet):
    pytest.importorskip("rerun", reason="needs the `view` extra")
    text = "".join(blocks("docs/correcting.md", "sh")).replace("iter_1000", f"iter_{STEPS}")
    segment, view, train_, again, compare, map_ = (shlex.split(s)[1:] for s in text.splitlines())

    named = re.search("worth correcting.*: (.*)", rpvnet(*segment))[1].split(", ")
    table = pd.read_csv("guessed/results.csv")
    confidence = table[table["file"].str.endswith(".ply")].sort_values("file")["confidence"]
    assert [*map(int, named)] == [*(confidence.to_numpy().reshape(2, 3).argmin(axis=1) + (0, 3))]
    rpvnet(*view, "--out", "first.rrd")

    for name in named:
        correct(name)
    resave(next(name for name in ("000000", "000001") if name not in named))
    printed = rpvnet(*train_, "--cfg-options", *QUICK)
    (labels,) = trained_on("run")
    assert PARKING in labels and len(Source.read(Path("run/dataset.yaml")).split("val")) == 1
    tested = rpvnet("test", f"run/iter_{STEPS}.pth", "--cfg-options", *QUICK)
    before, after = last_scores(printed)
    assert before != after == float(re.search(r"^mIoU +(\S+)", tested, re.MULTILINE)[1])
    assert len(Image.open("run/curves.png").getcolors(1 << 24)) > 20

    rpvnet(*again)
    rpvnet(*compare, "--out", "second.rrd")
    assert Path("second.rrd").stat().st_size > Path("first.rrd").stat().st_size > 0

    rpvnet(*map_)
    merged, scan = read_scan("map.laz"), SCANS[int(named[0])]
    road = scan.points[scan.labels == 40, :3] @ scan.pose[:3, :3].T + scan.pose[:3, 3]
    assert np.mean(merged.labels[KDTree(merged.points[:, :3]).query(road)[1]] == PARKING) > 0.95


def test_validation_is_on_corrections_and_not_on_files_that_were_only_saved(rpvnet):
    rpvnet("segment", "drive", "--format", "ply", "--out", "guessed")
    correct("000000")
    correct("000002")
    resave("000005")
    train(rpvnet, "--data-root", "drive", "--labels", "guessed", "--work-dir", "run")
    rows = Source.read(Path("run/dataset.yaml")).rows
    assert [row.scan for row in rows if row.labelled_by != "model"] == ["000000.bin", "000002.bin"]
    assert [row.split for row in rows] == ["train", "train", "val", "train", "train", "train"]


def test_a_run_keeps_the_labels_that_it_was_validated_on(rpvnet):
    rpvnet("segment", "drive", "--model", "distill-tiny", "--out", "guessed")
    printed = train(rpvnet, "--data-root", "drive", "--labels", "guessed", "--work-dir", "run")
    rpvnet("segment", "drive", "--model", f"run/iter_{STEPS}.pth", "--out", "guessed")
    tested = rpvnet("test", f"run/iter_{STEPS}.pth", "--cfg-options", *QUICK)
    assert (
        float(re.search(r"^mIoU +(\S+)", tested, re.MULTILINE)[1]) == last_scores(printed)[1] < 90
    )


def test_a_reordered_cloud_serves_as_the_truth(rpvnet):
    rpvnet("segment", "drive/000000.bin", "--format", "label,ply", "--out", "guessed")
    resave("000000")
    Path("truth").mkdir()
    shutil.move("guessed/000000.ply", "truth")
    assert re.search(r"^mIoU +100.0$", rpvnet("score", "truth", "guessed"), re.MULTILINE)


@pytest.mark.parametrize("boxes", [False, True])
def test_the_advice_for_scans_without_labels_leads_to_training(rpvnet, boxes):
    Path("drive/poses.txt").unlink()  # a drive is indexed without labels too
    if boxes:
        Path("drive/label_2").mkdir()
        for number in range(len(SCANS)):
            Path(f"drive/label_2/{number:06d}.txt").write_text("8 0 -1 4 2 2 0 Truck\n")
    with pytest.raises(InputError) as refusal:
        rpvnet("index", "drive", "--classes", "semantickitti", "--out", "index")
    advice = str(refusal.value)
    assert "`rpvnet segment`, and then its --out as --labels" in advice
    assert ("as --boxes" in advice) == boxes
    rpvnet("segment", "drive", *["--boxes", "drive/label_2"] * boxes, "--out", "guessed")
    rpvnet("index", "drive", "--labels", "guessed", "--out", "index")
    assert all(row.labels for row in Source.read(Path("index/dataset.yaml")).rows)
