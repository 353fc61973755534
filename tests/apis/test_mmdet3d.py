"""mmdet3d's own calls on our configs and weights, with no data set on the disk."""

import json
from pathlib import Path

import numpy as np
import pytest
from mmdet3d.apis import LidarSeg3DInferencer, inference_segmentor, init_model
from mmdet3d.registry import RUNNERS
from PIL import Image

from rpvnet_plugin import Segmenter
from rpvnet_plugin.checkpoints.catalog import find_config, find_weights
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.results.pictures import draw_scan
from rpvnet_plugin.runtime import load_config

pytestmark = pytest.mark.filterwarnings("ignore:Don't suggest using CPU", "ignore:Failed to add")

OLD = Path(__file__).parents[1] / "stored/format_1"
TINY = str(find_config("rpvnet-tiny"))


@pytest.fixture
def scans(simulated_kitti, tmp_path, monkeypatch):
    """A benchmark's scan, and one from a lower sensor with 8-bit intensities and a dead row."""
    monkeypatch.chdir(tmp_path)
    kitti = simulated_kitti / "sequences/08/velodyne/000000.bin"
    points = np.fromfile(kitti, np.float32).reshape(-1, 4) * (1, 1, 1, 255) + (0, 0, 0.8, 0)
    points[3] = 0
    np.save("low.npy", points)
    return [str(kitti), "low.npy"]


def segmenters_labels(weights, scan):
    """With mmdet3d's index for no label."""
    labels = Segmenter(weights, device="cpu", precision="float32")(scan).labels
    return np.where(labels < 0, 19, labels)


@pytest.mark.parametrize(
    ("config", "weights"),
    [
        (TINY, "rpvnet-tiny"),
        (TINY, str(find_weights("rpvnet-tiny"))),
        (OLD / "small.py", str(OLD / "epoch_1.pth")),
    ],
    ids=["zoo name", "published file", "checkpoint"],
)
def test_inference_segmentor_gives_segmenters_labels(scans, config, weights):
    model = init_model(config, weights, device="cpu")
    assert model.dataset_meta["classes"][0] == "car"
    results = inference_segmentor(model, scans)[0]
    for result, scan in zip(results, scans, strict=True):
        labels = result.pred_pts_seg.pts_semantic_mask
        np.testing.assert_array_equal(labels, segmenters_labels(weights, scan))
    assert labels[3] == 19 and len(labels.unique()) > 2


def test_weights_of_another_model_are_refused_and_not_skipped(scans):
    with pytest.raises(InputError, match="epoch_1.pth does not fit"):
        init_model(TINY, str(OLD / "epoch_1.pth"), device="cpu")


def test_a_config_that_fits_the_tensors_but_reads_scans_otherwise_is_refused(scans):
    config = load_config(TINY)
    trained = config.model.backbone.voxel.voxel_size
    del config.model.backbone.voxel.voxel_size  # the default is another
    model = init_model(config, "rpvnet-tiny", device="cpu")
    with pytest.raises(InputError, match=f"model.backbone.voxel.voxel_size={trained},"):
        inference_segmentor(model, scans[0])


def test_the_inferencer_labels_each_file_and_array_once(scans):
    inputs = [*scans, np.load("low.npy")]
    inferencer = LidarSeg3DInferencer(TINY, "rpvnet-tiny", device="cpu")
    results = inferencer([dict(points=points) for points in inputs], out_dir="out")
    for result, points in zip(results["predictions"], inputs, strict=True):
        expected = segmenters_labels("rpvnet-tiny", points)
        np.testing.assert_array_equal(result["pts_semantic_mask"], expected)
    assert json.loads(Path("out/preds/low.json").read_text()) == results["predictions"][1]


def test_the_visualisation_hook_draws_segmenters_labels(simulated_kitti, tmp_path):
    options = {
        "work_dir": str(tmp_path),
        "load_from": "rpvnet-tiny",
        "device": "cpu",
        "test_dataloader.num_workers": 0,
        "test_dataloader.dataset.indices": 1,
        "default_hooks.visualization": dict(draw=True, test_out_dir="pictures"),
    }
    RUNNERS.build(load_config("rpvnet-tiny", simulated_kitti, options)).test()

    points = np.fromfile(simulated_kitti / "sequences/08/velodyne/000000.bin", "f4").reshape(-1, 4)
    segmenter = Segmenter(device="cpu")
    draw_scan(tmp_path / "ours.png", points, segmenter.predictor(points)[0], segmenter.taxonomy)
    [drawn] = tmp_path.glob("*/pictures/000000.png")
    np.testing.assert_array_equal(Image.open(drawn), Image.open(tmp_path / "ours.png"))
