import json
import multiprocessing
import re
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.dataset import DefaultSampler, pseudo_collate
from mmengine.evaluator import Evaluator
from nuscenes import NuScenes
from nuscenes.eval.lidarseg.evaluate import LidarSegEval
from PIL import Image
from sklearn.metrics import jaccard_score

from rpvnet_plugin.datasets import NuScenesScans, SemanticKittiScans
from rpvnet_plugin.datasets.transforms import LoadScan, PackScan
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.evaluation import NuScenesSubmission, SemanticKittiSubmission, StreamingIoU
from rpvnet_plugin.structures import Taxonomy

LOAD = dict(pipeline=[LoadScan(), PackScan()], test_mode=True)


def evaluate(dataset, *metrics, indices=None):
    """Score the true labels with a third of them replaced at random."""
    evaluator = Evaluator(list(metrics))
    evaluator.dataset_meta = dataset.metainfo
    for index in range(len(dataset)) if indices is None else indices:
        batch = pseudo_collate([dataset[index]])
        sample = batch["data_samples"][0].to_dict()
        truth, rng = sample["eval_ann_info"]["pts_semantic_mask"], np.random.default_rng(index)
        wrong = (rng.random(len(truth)) < 0.3) | (truth == len(dataset.taxonomy))
        labels = np.where(wrong, rng.integers(2, 8, len(truth)), truth)
        sample["pred_pts_seg"] = dict(pts_semantic_mask=torch.from_numpy(labels))
        evaluator.process([sample], batch)
    return evaluator.evaluate(len(dataset))


@given(st.integers(0, 999), st.sampled_from(["zero", "skip"]))
def test_figures_equal_scikit_learns(seed, absent):
    rng = np.random.default_rng(seed)
    metric = StreamingIoU(absent, subsets={"pair": ["a", "c"]}, distances=[10])
    metric.dataset_meta = dict(classes=list("abcd"))
    truth, labels = rng.choice([0, 1, 2, 4], (2, 3, 60))  # no "d"; 4 is the ignore index
    points = torch.tensor(rng.normal(0, 7, (3, 60, 4)))
    for scan, true, predicted in zip(points, truth, torch.tensor(labels)):
        sample = dict(
            eval_ann_info=dict(pts_semantic_mask=true),
            pred_pts_seg=dict(pts_semantic_mask=predicted),
        )
        metric.process(dict(inputs=dict(points=[scan])), [sample])
    figures = metric.evaluate(3)

    def iou(where):
        scored = where & (truth < 4)
        return 100 * jaccard_score(truth[scored], labels[scored], labels=[0, 1, 2], average=None)

    classes, far = 4 if absent == "zero" else 3, points[..., :3].norm(dim=2).numpy() >= 10
    assert [figures[f"IoU/{name}"] for name in "abc"] == pytest.approx(iou(True))
    assert figures["mIoU"] == pytest.approx(iou(True).sum() / classes)
    assert figures["pair"] == pytest.approx(iou(True)[[0, 2]].mean())
    assert figures["mIoU/0-10m"] == pytest.approx(iou(~far).mean())
    assert figures["mIoU/10m+"] == pytest.approx(iou(far).mean())
    assert figures["accuracy"] == pytest.approx(100 * np.mean((truth == labels)[truth < 4]))


def scored(metric, truth, labels, classes="abcd"):
    metric.dataset_meta = dict(classes=list(classes))
    sample = dict(
        eval_ann_info=dict(pts_semantic_mask=np.array(truth)),
        pred_pts_seg=dict(pts_semantic_mask=torch.tensor(labels)),
    )
    metric.process(dict(inputs=dict(points=[torch.ones(len(truth), 4)])), [sample])
    return metric.evaluate(1)


@pytest.mark.parametrize(
    ("options", "silent", "stray"),
    [({}, 75, 75), (dict(absent="zero"), 37.5, 37.5), (dict(absent="skip_unpredicted"), 75, 50)],
)
def test_by_default_the_truth_alone_chooses_the_classes_of_a_mean(options, silent, stray):
    """One point of "b" gets no label from one model, and the absent "c" from another."""
    metric = StreamingIoU(**options)
    assert scored(metric, [0, 1, 1], [0, 1, -1])["mIoU"] == silent
    assert scored(metric, [0, 1, 1], [0, 1, 2])["mIoU"] == stray


def test_a_benchmarks_rule_holds_for_its_own_classes_alone():
    metric = StreamingIoU(benchmark="goose")
    assert scored(metric, [0], [0], Taxonomy.load("goose").names)["mIoU"] == 100 / 8
    assert scored(metric, [0], [0])["mIoU"] == 100


def test_the_table_has_the_mean_and_the_log_line_is_short(run, trained, tmp_path):
    printed = run("test", tmp_path, trained / "epoch_2.pth", options=["test_evaluator.picture=0"])
    figures = json.loads(next(tmp_path.glob("*/*.json")).read_text())
    (line,) = (line for line in printed.splitlines() if "mIoU: " in line)
    titles = ["mIoU", "mIoU-10", "accuracy", "fwIoU", "data_time", "time"]
    assert re.findall(r"(\S+): [\dn]", line) == titles
    for row, key in ("mIoU", "mIoU"), ("road", "IoU/road"):
        assert re.search(rf"^{row} +{figures[key]:.1f} ", printed, re.MULTILINE)


def test_the_nuscenes_scorer_gives_our_figures(simulated_nuscenes, tmp_path):
    dataset = NuScenesScans(simulated_nuscenes, "mini_val", **LOAD)
    metric = StreamingIoU("skip_unpredicted", picture=str(tmp_path / "confusion.png"))
    ours = evaluate(dataset, metric, NuScenesSubmission(tmp_path / "a.zip", "mini_val"))
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path)
    tables = NuScenes("v1.0-mini", str(simulated_nuscenes), verbose=False)
    theirs = LidarSegEval(tables, str(tmp_path), "mini_val").evaluate()
    assert ours["mIoU"] == pytest.approx(100 * theirs["miou"])
    assert ours["fwIoU"] == pytest.approx(100 * theirs["freq_weighted_iou"])
    assert np.isnan(ours["IoU/barrier"])
    for name in dataset.taxonomy.names:
        assert ours[f"IoU/{name}"] == pytest.approx(
            100 * theirs["iou_per_class"][name], nan_ok=True
        )
    assert Image.open(tmp_path / "confusion.png").format == "PNG"


def one_rank(rank, dataset, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    metrics = StreamingIoU("zero"), SemanticKittiSubmission(folder / "two.zip")
    figures = evaluate(dataset, *metrics, indices=DefaultSampler(dataset, shuffle=False, seed=0))
    (folder / f"{rank}.json").write_text(json.dumps(figures))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("scans", [1, 3])
def test_two_ranks_count_a_padded_scan_once(simulated_kitti, tmp_path, scans):
    dataset = SemanticKittiScans(simulated_kitti, "val", indices=scans, **LOAD)
    alone = evaluate(dataset, StreamingIoU("zero"), SemanticKittiSubmission(tmp_path / "one.zip"))
    fork = multiprocessing.get_context("fork").Process
    ranks = [fork(target=one_rank, args=(rank, dataset, tmp_path), daemon=True) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
    assert [process.exitcode for process in ranks] == [0, 0]
    assert json.loads((tmp_path / "0.json").read_text()) == alone
    one, two = (zipfile.ZipFile(tmp_path / name).infolist() for name in ("one.zip", "two.zip"))
    assert [(f.filename, f.CRC) for f in one] == [(f.filename, f.CRC) for f in two]


def test_no_zip_is_written_when_scans_went_unlabelled(simulated_kitti, tmp_path):
    dataset = SemanticKittiScans(simulated_kitti, "val", **LOAD)
    with pytest.raises(InputError, match="only 2 of 3 scans"):
        evaluate(dataset, SemanticKittiSubmission(tmp_path / "a.zip"), indices=[0, 1, 1])
    assert not list(tmp_path.iterdir())


def test_a_thousand_classes_are_scored_and_drawn_in_little_memory(tmp_path):
    metric = StreamingIoU(picture=str(tmp_path / "confusion.png"))
    metric.dataset_meta = dict(classes=[f"class {index}" for index in range(1000)])
    truth = np.arange(4000) % 1000
    predicted = np.where(np.arange(4000) < 3000, truth, (truth + 1) % 1000)
    sample = dict(
        eval_ann_info=dict(pts_semantic_mask=truth),
        pred_pts_seg=dict(pts_semantic_mask=torch.from_numpy(predicted)),
    )
    metric.process(dict(inputs=dict(points=[torch.ones(4000, 4)] * 2)), [sample] * 2)
    assert metric.evaluate(2)["mIoU"] == pytest.approx(60)  # three hits, one miss, one false alarm
    assert max(Image.open(tmp_path / "confusion.png").size) < 2000
