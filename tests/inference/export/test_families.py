"""Each family of networks, narrowed, on ONNX Runtime against `Segmenter`."""

import numpy as np
import pytest
import torch

from rpvnet_plugin import Segmenter
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.models import PointBatch
from rpvnet_plugin.structures import SensorProfile
from tests.fixtures.baselines import build as baselines_build
from tests.fixtures.networks import build as networks_build
from tests.fixtures.networks import calibrated as networks_calibrated
from tests.fixtures.rpvnet import build as rpvnet_build

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))

from rpvnet_plugin.inference.export import to_onnx  # noqa: E402

SENSOR = SensorProfile("tilted", 64, 3, -25, height=1.6, rotation=(1, -2, 30), min_range=3)
SHALLOW = dict(widths=(16,) * 5, depths=(1,) * 4)
FAMILIES = {
    "rpvnet": lambda: rpvnet_build(**{"backbone.voxel.depth": 1}),
    "range-point": lambda: rpvnet_build(
        **{"backbone.voxel": None, "neck.type": "ConcatFusion", "sensor": "vlp-16"},
        **{"backbone.range.size": (32, 64)},
    ),
    "spconv": lambda: baselines_build("spconv", **SHALLOW),
    "v2": lambda: baselines_build("v2", **SHALLOW),
    "spvcnn": lambda: baselines_build("spvcnn", **SHALLOW),
    "ptv3": lambda: baselines_build("ptv3", widths=(16,) * 3, depths=(4, 1, 1)),
    "d-gridpool": lambda: networks_build("d-gridpool"),
    "cylinder": lambda: networks_build("cylinder", **{"backbone.widths": (16,) * 2}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_labels_and_confidence_are_the_segmenters_on_any_scan(family):
    model = networks_calibrated(FAMILIES[family]())
    street = simulate_street(1, columns=100).points
    logits = model.logits(PointBatch.from_scans([torch.tensor(street)], 120))
    model.decode_head.classifier.bias -= logits.mean(0)  # so that no class takes all
    segmenter = Segmenter(model, sensor=SENSOR, device="cpu", precision="float32")
    graph = to_onnx(model, SENSOR, segmenter.predictor.max_range)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    session = onnxruntime.InferenceSession(graph.SerializeToString())

    street[::9], street[1::90, 1], street[2::90, 2], street[3::90, 3] = 0, np.nan, np.inf, np.nan
    assert len(set(segmenter(street).labels)) > 8
    for points in (street, street[::200], street[4:5], street[:1], street[:0]):
        labels, confidence = session.run(None, {"points": points})
        expected = segmenter(points)
        assert labels.shape == expected.labels.shape and labels.dtype == expected.labels.dtype
        assert np.count_nonzero(labels != expected.labels) <= 0.001 * len(points)
        np.testing.assert_allclose(confidence, expected.confidence, rtol=0, atol=1e-3)
