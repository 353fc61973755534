import numpy as np
import pytest
import torch
from mmdet3d.structures import Det3DDataSample, PointData

from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.models import PointBatch
from rpvnet_plugin.models.backbones.range_branch import range_position
from rpvnet_plugin.ops import use_backend
from rpvnet_plugin.ops.sizes import fixed_sizes
from rpvnet_plugin.structures import SensorProfile, Taxonomy
from tests.fixtures.rpvnet import build


def street(seed):
    scan = simulate_street(seed, columns=64)
    return torch.tensor(scan.points), torch.tensor(
        Taxonomy.load("semantickitti").to_classes(scan.labels)
    )


def loss(model, *scans):
    samples = [
        Det3DDataSample(gt_pts_seg=PointData(pts_semantic_mask=labels)) for _, labels in scans
    ]
    return sum(model({"points": [points for points, _ in scans]}, samples, "loss").values())


def calibrated(**options):
    """With the statistics of a real batch, so that every layer affects the logits."""
    model = build(**options)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1.0
    loss(model, street(0))
    return model.eval().requires_grad_(False)


def test_parameter_counts_are_the_papers():
    model = build(small=False)
    parts = model, model.backbone["voxel"], model.backbone["range"]
    counts = [sum(p.numel() for p in part.parameters()) / 1e6 for part in parts]
    assert [float(f"{count:.3g}") for count in counts] == [24.8, 22.1, 2.62]


@pytest.mark.parametrize("options", [{}, {"sensor": "nuscenes", "backbone.range.size": (64, 64)}])
@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_logits_are_the_same_alone_in_a_batch_shuffled_and_among_bad_rows(backend, options):
    model, (scan, _), (mate, _) = calibrated(backend=backend, **options), street(1), street(2)
    alone, order = model({"points": [scan]}), torch.randperm(len(scan))
    bad = torch.tensor([[0, 0, 0, 1], [np.nan, 1, 1, 1], [1, np.inf, 1, 1], [1e4, 0, 0, 1]])
    assert alone.std(0).min() > 0.01
    torch.testing.assert_close(
        model({"points": [mate, scan]})[len(mate) :], alone, rtol=1e-5, atol=1e-4
    )
    torch.testing.assert_close(model({"points": [scan[order]]}), alone[order], rtol=1e-5, atol=1e-3)
    torch.testing.assert_close(
        model({"points": [torch.cat([bad, scan])]})[4:], alone, rtol=1e-5, atol=1e-4
    )


def test_backends_agree_on_the_logits_and_on_each_tensors_gradient():
    results = []
    for backend in ("torch", "numba"):
        model = build(backend=backend)
        loss(model, street(0), street(1)).backward()
        results.append({name: p.grad for name, p in model.named_parameters()})
        with torch.no_grad():
            results[-1]["logits"] = model.eval()({"points": [street(2)[0]]})
    expected, actual = results
    errors = {name: (actual[name] - t).norm() / t.norm() for name, t in expected.items()}
    assert {name: error for name, error in errors.items() if not error < 0.01} == {}


def test_padding_to_fixed_sizes_changes_no_logit():
    model, (scan, _) = calibrated(), street(1)
    padded = PointBatch.from_scans([torch.cat([scan, torch.zeros(99, 4)])], 120)
    with use_backend("torch"):
        with fixed_sizes(None) as log:
            expected = model({"points": [scan]})
        with fixed_sizes([int(size) + 50 for size in log.needed]):
            torch.testing.assert_close(model.logits(padded)[:-99], expected, rtol=0, atol=1e-4)


VARIANTS = [
    {},
    {"neck.type": "AdditiveFusion"},
    {"neck.type": "ConcatFusion"},
    {"backbone.range": None},
    {"backbone.voxel": None, "backbone.point": None},
    {"backbone.range": None, "backbone.point": None, "backbone.voxel.interpolate": False},
]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_loss_falls_and_every_parameter_gets_a_gradient(options):
    model, scan, history = build(**options), street(0), []
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(6):
        optimizer.zero_grad()
        history.append(loss(model, scan))
        history[-1].backward()
        optimizer.step()
    assert history[-1] < 0.9 * history[0]
    assert [name for name, p in model.named_parameters() if not p.grad.abs().sum() > 0] == []


DEGENERATE = {
    "empty": (torch.zeros(0, 4), torch.zeros(0)),
    "no returns": (torch.zeros(5, 4), torch.zeros(5)),
    "one point": (torch.ones(1, 4), torch.zeros(1)),
    "one voxel": (1.01 + torch.arange(12.0).view(3, 4) / 1000, torch.zeros(3)),
    "all ignored": (torch.arange(400.0).view(100, 4) / 10, torch.full((100,), 19)),
}


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("case", DEGENERATE)
def test_a_degenerate_batch_gives_a_finite_step(case, backend):
    losses = [dict(type="PointCrossEntropy"), dict(type="PointLovasz")]
    model = build(backend=backend, **{"decode_head.losses": losses})
    value = loss(model, DEGENERATE[case])
    value.backward()
    assert all(
        t.isfinite().all() for t in (value, *model.buffers(), *(p.grad for p in model.parameters()))
    )
    with torch.no_grad():
        (sample,) = model.eval()({"points": [DEGENERATE[case][0]]}, None, "predict")
    assert len(sample.pred_pts_seg.pts_semantic_mask) == len(DEGENERATE[case][0])


def test_training_keeps_whole_voxels_up_to_the_cap_in_each_scan():
    voxel = build(**{"backbone.voxel.max_voxels": 500, "backbone.voxel.voxel_size": 0.3}).backbone[
        "voxel"
    ]
    batch = PointBatch.from_scans([street(0)[0], street(1)[0][:100], street(2)[0]], 120)
    cell, rows = batch.voxelize(0.3)[1].cell, voxel.training_rows(batch)
    counts = [len(cell[rows][batch.scan[rows] == i].unique()) for i in range(3)]
    assert counts == [500, len(cell[batch.scan == 1].unique()), 500]
    assert torch.isin(cell, cell[rows]).sum() == len(rows)


def test_the_panorama_starts_behind_and_turns_clockwise():
    sensor = SensorProfile("test", 64, 10.0, -30.0)
    xyz = torch.tensor([[5.0, 0, 0], [0, 5, -5 * np.tan(np.radians(10))], [0, -5, 50]])
    expected = torch.tensor([[16.0, 1024], [32, 512], [0, 1536]])
    torch.testing.assert_close(range_position(xyz, sensor, (64, 2048)), expected)


def test_cells_too_small_for_the_range_are_refused():
    with pytest.raises(InputError, match="larger cells"):
        build(**{"backbone.voxel.voxel_size": 0.001})
