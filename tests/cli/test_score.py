"""`rpvnet score`, against other scorers, and as docs/scoring.md gives it."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from nuscenes import NuScenes
from nuscenes.eval.lidarseg.evaluate import LidarSegEval
from PIL import Image
from sklearn.metrics import jaccard_score

from rpvnet_plugin.datasets import NuScenesScans
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.evaluation import tables
from rpvnet_plugin.evaluation.comparison import Comparison
from rpvnet_plugin.evaluation.scores import Scores
from tests.fixtures.folders import (
    CLASSES,
    GUESSED,
    POINTS,
    TRUE,
    labelled,
    save,
    segmented,
)

PAGE = (Path(__file__).parents[2] / "docs/scoring.md").read_text()


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores(truth, run, classes=CLASSES, split=None):
    return Comparison(Path(truth), {"run": Path(run)}, classes, split).score()["run"]


def test_the_pages_comparison_gives_what_test_does(rpvnet, kitti):
    shutil.copytree(kitti, "data/semantickitti")
    for name, text in re.findall(r"\n# (\w+\.yaml)\n(.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(text)
    # As `test` has it: nothing is estimated, and no points are taken for the vehicle's own.
    Path("known.yaml").write_text("{preset: semantickitti, intensity_scale: 1, name: known}")
    *_, compared, merged = (
        rpvnet(*shlex.split(line.replace("--model", "--sensor known.yaml --model")))
        for line in re.findall("^rpvnet (s.*)", PAGE, re.MULTILINE)
    )
    assert "split 'val'" in compared and "Scans: 3" in compared
    assert re.search(r"^vehicle +\d", merged, re.MULTILINE)
    assert Image.open("paper/comparison.png").size == (2400, 1720)
    assert Path("paper/scores.tex").read_text().count(r" \\") == 3

    quick = ("test_dataloader.num_workers=0", "test_evaluator.picture=False")
    rpvnet("test", "rpvnet-tiny", "--work-dir", "test", "--cfg-options", *quick)
    figures = json.loads(next(Path("test").glob("*/*.json")).read_text())
    with Path("paper/scores.csv").open() as file:
        for row in csv.DictReader(file):
            expected = figures.get(row["IoU"], figures.get(f"IoU/{row['IoU']}"))
            assert float(row["RPVNet"]) == pytest.approx(expected, abs=0.001)


def test_a_nuscenes_submission_scores_as_in_the_devkit(simulated_nuscenes):
    scans, rng = NuScenesScans(simulated_nuscenes, "mini_val"), np.random.default_rng(0)
    Path("run/lidarseg/mini_val").mkdir(parents=True)
    for info in map(scans.scan_info, range(len(scans))):
        true = scans.read_labels(info, len(scans.read_points(info)))
        wrong = (rng.random(len(true)) < 0.3) | (true == 0)
        path = f"run/lidarseg/mini_val/{Path(info['name']).name}_lidarseg.bin"
        np.where(wrong, rng.integers(3, 9, len(true)), true).astype(np.uint8).tofile(path)
    ours = scores(simulated_nuscenes, "run", None)
    devkit = NuScenes("v1.0-mini", str(simulated_nuscenes), verbose=False)
    theirs = LidarSegEval(devkit, "run", "mini_val").evaluate()
    assert ours.overall["mIoU"] == pytest.approx(100 * theirs["miou"])
    assert ours.overall["fwIoU"] == pytest.approx(100 * theirs["freq_weighted_iou"])
    expected = {name: 100 * theirs["iou_per_class"][name] for name in ours.iou}
    assert ours.iou == pytest.approx(expected, nan_ok=True)
    assert 0 in expected.values()  # a class that is only predicted counts here
    with pytest.raises(InputError, match="in the classes 'nuscenes', whose ids mean other things"):
        scores(simulated_nuscenes, "run", "semantickitti")


@pytest.mark.parametrize(
    "name",
    ["sequences/08/predictions/0.label", "08/velodyne/0.npy", "labels/0.label", "0.ply"],
)
@pytest.mark.parametrize("truth", ["", "sequences/08", "sequences/08/labels", "index"])
def test_other_tools_files_are_found_for_every_kind_of_truth(rpvnet, truth, name):
    for sequence in ("00", "08"):
        save(Path(f"data/sequences/{sequence}/velodyne/0.bin"))
        save(Path(f"data/sequences/{sequence}/labels/0.label"), TRUE)
    if truth == "index":
        Path("classes.yaml").write_text(CLASSES.to_yaml())
        rpvnet("index", "data", "--classes", "classes.yaml", "--out", "data/index")
    labels = np.random.default_rng(0).permutation(TRUE)
    save(Path("run", name), labels)
    if "velodyne" in name and "labels" in truth:  # without scans, that name is unknown
        with pytest.raises(InputError, match="no prediction for 1 of the 1 scans"):
            scores(f"data/{truth}", "run")
        return
    expected = 100 * jaccard_score(TRUE, labels, average=None)
    assert list(scores(f"data/{truth}", "run").iou.values()) == pytest.approx(expected)


@pytest.mark.parametrize("suffix", [".label", ".npy", ".ply"])
def test_one_file_is_scored_against_another(suffix):
    unsure = np.where(TRUE == 1, 0, TRUE).astype(np.uint32)
    found = scores(save(Path(f"truth{suffix}"), TRUE), save(Path("run.label"), unsure))
    assert found.iou == dict(a=0, b=100, c=100)


def test_a_folder_without_a_stated_split_is_scored_whole_and_classes_merge(rpvnet):
    labelled(Path("data"), "a/0", "b/0")
    save(Path("data/b/1.bin"))
    for name in ("a/0", "b/0"):
        segmented(Path("run"), Path(f"data/{name}.bin"), f"{name}.label")
    printed = rpvnet("score", "data", "run")
    assert "Scans: 2." in printed and "no true labels: 1." in printed
    assert "classes that the truth holds" in printed
    assert scores("data", "run", dict(x=[1, 2], y=3)).iou == pytest.approx(dict(x=100 / 3, y=0))
    assert "model-labelled" in rpvnet("score", "run", shutil.copytree("run", "again"))


FAULTS = {
    "no prediction for 1 of the 2 scans, such as run/b/0.label": lambda path: path.unlink(),
    "holds 59 labels but its scan has 60": lambda path: save(path, TRUE[:59]),
    "holds no labels": lambda path: save(path, TRUE[:0]),
    r"lack: \[9\]": lambda path: save(path, np.full(60, 9, np.uint32)),
    "made from another scan": lambda _: save(Path("data/b/0.bin"), points=POINTS[::-1].copy()),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_no_prediction_is_passed_over(cause):
    labelled(Path("data"), "a/0", "b/0")
    for name in ("a/0", "b/0"):
        segmented(Path("run"), Path(f"data/{name}.bin"), f"{name}.label")
    FAULTS[cause](Path("run/b/0.label"))
    with pytest.raises(InputError, match=cause):
        scores("data", "run")


def test_a_name_that_two_scans_share_is_neithers_and_the_truth_is_no_prediction():
    labelled(Path("data"), "a/0", "b/0")
    with pytest.raises(InputError, match="no prediction for 2 of the 2"):
        scores("data", save(Path("run/0.label"), GUESSED).parent)
    with pytest.raises(InputError, match="is one file, and the truth has 2 scans"):
        scores("data", "run/0.label")
    with pytest.raises(InputError, match="is the truth itself"):
        scores("data", "data")


def test_the_figures_scan_can_be_chosen_and_an_edited_table_is_kept(rpvnet):
    labelled(Path("data"), "a/0", "b/0")
    for name in ("a/0", "b/0"):
        save(Path(f"run/{name}.label"), GUESSED)
    Path("classes.yaml").write_text("_a: 1\n$b_{: 2\nc$: 3\n")
    words = ("score", "data", r"$\x$=run", "--classes", "classes.yaml", "--out", "out", "--scan")
    with pytest.raises(InputError, match="names 2 of the scored scans") as refusal:
        rpvnet(*words, "0")
    assert "a/0.bin in out/comparison.png" in rpvnet(*words, str(refusal.value).split()[-1])
    Path("out/scores.tex").write_text("mine")
    with pytest.raises(InputError, match="scores.tex was edited"):
        rpvnet(*words, "b/0")


@given(st.text(r"a1 =+-@,\"'|\*_`[]()<>&#%$~^{}!:", min_size=1).filter(str.strip))
def test_names_stay_text_in_every_table(name):
    columns, name = {name: Scores({name: 50.0}, {"mIoU": 50.0})}, " ".join(name.split())
    (_, run), (title, _), _ = csv.reader(tables.as_csv(columns).splitlines())
    assert run == title and run in (name, repr(name)) and run[0] not in "=+-@"

    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(tables.as_markdown(columns))
    cells = [[(c.type, c.content) for c in t.children] for t in tokens if t.type == "inline"]
    assert len(cells) == 6 and cells[1] == cells[2] == [("text", name)]

    row = tables.as_latex(columns).splitlines()[5].removesuffix(r" & 50.0 & 50.0 \\")
    assert not set(re.sub(r"\\text\w+\{\}|\\[&%$#_{}]|\{[\[*]\}", "", row)) & set(
        r"\&%$#_{}~^<>|[*"
    )
