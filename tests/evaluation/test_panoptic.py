import numpy as np
import pytest
import torch

from rpvnet_plugin.apis.training import RunOptions, evaluate
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.evaluation import PanopticQuality
from rpvnet_plugin.evaluation.panoptic import COUNTS, count_segments
from rpvnet_plugin.sources.options import DataOptions
from rpvnet_plugin.structures import Taxonomy

TAXONOMY = Taxonomy.load("semantickitti")
CAR, ROAD = 10, 40


def figures(true_ids, predicted_ids):
    """Of four clumps of 100 points, 10 m apart."""
    points = np.zeros((400, 4), "f4")
    points[:, 0] = np.repeat([10, 20, 30, 40], 100) + np.tile(np.linspace(0, 2, 100), 4)
    metric, raw = PanopticQuality(), np.repeat(true_ids, 100).astype("u4")
    metric.dataset_meta = dict(taxonomy=TAXONOMY.to_dict())
    sample = dict(
        raw_labels=raw,
        eval_ann_info=dict(pts_semantic_mask=TAXONOMY.to_classes(raw)),
        pred_pts_seg=dict(pts_semantic_mask=torch.tensor(TAXONOMY.to_classes(predicted_ids))),
    )
    metric.process(dict(inputs=dict(points=[torch.tensor(points)])), [sample])
    return metric.evaluate(1)


def test_a_worked_example():
    predicted = np.repeat([CAR, ROAD, CAR, CAR, ROAD], [80, 20, 100, 100, 100])
    found = figures([CAR | 1 << 16, 252 | 1 << 16, ROAD, ROAD], predicted)
    # Cars: matches of IoU 0.8 and 1, and a false one. The road's IoU of 100 / 220 is no match.
    assert found["PQ/car"] == found["PQ_things"] == pytest.approx(100 * 1.8 / 2.5)
    assert (found["PQ/road"], found["PQ"]) == pytest.approx((0, 36))
    with pytest.raises(InputError, match="no instance ids"):
        figures([CAR, CAR, ROAD, ROAD], predicted)


def test_a_test_run_reports_it_beside_the_iou(small_config, weights, simulated_kitti, tmp_path):
    options = RunOptions(DataOptions(simulated_kitti), tmp_path)
    found = evaluate(str(small_config), str(weights), options, instances=True)
    assert 0 < found["PQ"] < 100 and "PQ/car" in found and "mIoU" in found


@pytest.mark.parametrize(("classes", "misses"), [("semantickitti", 0), ("nuscenes", 1)])
def test_each_benchmark_has_its_least_size(classes, misses):
    taxonomy = Taxonomy.load(classes)
    car = taxonomy.names.index("car")
    true = taxonomy.to_raw(np.full(20, car)) | 1 << 16
    counts = count_segments(taxonomy.to_raw(np.full(20, car + 1)), true, taxonomy)
    assert counts[COUNTS.index("pan_fn"), car] == misses
