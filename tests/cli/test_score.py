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

from rpvnet_plugin.apis.scoring import score
from rpvnet_plugin.datasets import NuScenesScans
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.evaluation import tables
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
    return score(Path(truth), {"run": Path(run)}, classes, split)["run"]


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


def write_pair(truth, predicted, run="run"):
    """One scan of sequence 08, and a run's prediction for it."""
    points = np.random.default_rng(0).uniform(1, 20, (len(truth), 4)).astype("f4")
    save(Path("data/sequences/08/velodyne/000000.bin"), points=points)
    save(Path("data/sequences/08/labels/000000.label"), np.uint32(truth))
    save(Path(run, "sequences/08/predictions/000000.label"), np.uint32(predicted))


def test_runs_of_one_name_are_pooled(rpvnet):
    truth = np.repeat([10, 40], 30)
    for run, hits in (("a", 30), ("b", 15), ("c", 24)):
        write_pair(truth, np.repeat([10, 40], [hits, 60 - hits]), run)
    printed = rpvnet("score", "data", "Ours=a", "Ours=b", "Ours=c", "Other=b", "--out", "paper")
    assert re.search(r"^car +76.7 ± 25.2 +50.0$", printed, re.MULTILINE)
    assert "car,76.667,25.166,50.000" in Path("paper/scores.csv").read_text()
    assert r"\textbf{76.7 $\pm$ 25.2}" in Path("paper/scores.tex").read_text()


def test_panoptic_quality_follows_the_benchmarks_rules():
    # Two cars, of which one is found at IoU 0.8; a road; and a false person of under 50 points.
    truth = np.repeat([10 | 1 << 16, 10 | 2 << 16, 40], 100)
    write_pair(truth, np.repeat([10 | 7 << 16, 30 | 1 << 16, 40], [80, 40, 180]))
    found = score(Path("data"), {"run": Path("run")}, instances=True)["run"].overall
    car, road = 0.8 / 1.5, 100 / 180
    assert found["PQ"] == pytest.approx(100 * (car + road) / 19)
    assert found["PQ_things"] == pytest.approx(100 * car / 8)


def test_the_multi_scan_task_counts_absent_classes_as_zero():
    write_pair(*[np.repeat([10, 252, 40], 20)] * 2)
    found = scores("data", "run", "semantickitti-multiscan")
    assert found.overall["mIoU"] == pytest.approx(100 * 3 / 25)


@pytest.mark.parametrize(
    ("predicted", "cause"), [([0] * 12, "no class at all"), (range(12), "class indices")]
)
def test_predictions_that_are_no_raw_ids_are_refused_by_their_cause(predicted, cause):
    write_pair(np.repeat([10, 40, 70], 20), np.repeat(predicted, 5))
    with pytest.raises(InputError, match=cause):
        scores("data", "run", None)


def test_pointcepts_predictions_are_found():
    write_pair(truth := np.repeat([10, 40], 30), truth)
    save(Path("pointcept/08_000000_pred.npy"), np.repeat([10, 40], [15, 45]))
    assert scores("data", "pointcept", None).iou["car"] == 50


def test_a_class_files_split_may_name_absent_sequences(rpvnet):
    write_pair(np.repeat([10, 252], 30), np.repeat([9, 251], 30))
    Path("mos.yaml").write_text(
        "labels: {0: unlabeled, 9: static, 10: car, 251: moving, 252: moving-car}\n"
        "learning_map: {0: 0, 9: 1, 10: 1, 251: 2, 252: 2}\n"
        "learning_map_inv: {0: 0, 1: 9, 2: 251}\n"
        "learning_ignore: {0: true, 1: false, 2: false}\n"
        "split: {train: [0, 1], valid: [8], test: [11]}\n"
    )
    assert scores("data", "run", "mos.yaml").iou == dict(static=100, moving=100)
    for name in "ab":
        save(Path(f"own/{name}.bin"))
        save(Path(f"own/{name}.label"), np.full(len(POINTS), 9, "u4"))
    assert "names none of" in rpvnet("index", "own", "--classes", "mos.yaml", "--out", "index")
    assert re.findall("train|val", Path("index/dataset.csv").read_text()) == ["train", "val"]


def test_a_work_folder_is_scored_on_scans_that_it_did_not_learn(rpvnet, weights, simulated_kitti):
    rpvnet("segment", simulated_kitti / "sequences/08/velodyne", "--model", weights, "--out", "run")
    found = score(simulated_kitti, {"folder": weights.parent, "files": Path("run")})
    assert found["folder"] == found["files"] and found["files"].overall["mIoU"] > 0
    with pytest.raises(InputError, match="was trained on"):
        scores(weights.parent.parent, weights.parent, "semantickitti")


@pytest.mark.parametrize("tool", ["supervisely", "segments"])
def test_labels_may_be_an_annotation_tools_json(tool):
    if tool == "supervisely":
        scan, file = "data/pointcloud/0.pcd", Path("data/ann/0.pcd.json")
        shapes = [dict(indices=np.flatnonzero(raw == TRUE).tolist()) for raw in (1, 2, 3)]
        content = dict(
            objects=[dict(key=name, classTitle=name.upper()) for name in "abc"],
            figures=[
                dict(objectKey=name, geometryType="point_cloud", geometry=shape)
                for name, shape in zip("abc", shapes)
            ],
        )
    else:
        scan, file = "data/0.pcd", Path("data/0.json")
        objects = [dict(id=10 + raw, category_id=raw) for raw in (1, 2, 3)]
        content = dict(annotations=objects, point_annotations=(10 + TRUE).tolist())
    save(Path(scan))
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content))
    save(Path("run/0.label"), TRUE)
    assert scores("data", "run").iou == dict(a=100, b=100, c=100)
