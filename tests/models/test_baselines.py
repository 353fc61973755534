"""MinkUNet, SPVCNN and PTv3 under upstream's conventions: batches, padding and training."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.models import PointBatch
from rpvnet_plugin.models.batch import XYZI
from rpvnet_plugin.models.voxelizer import Voxelizer
from rpvnet_plugin.ops import use_backend
from rpvnet_plugin.ops.backends.plain import Backend
from rpvnet_plugin.ops.keys import MAX_CELL
from rpvnet_plugin.ops.sizes import fixed_sizes
from tests.fixtures.baselines import NETWORKS, build
from tests.fixtures.networks import (
    NoWaiting,
    calibrated,
    check_learning,
    convolve_densely,
    loss,
    street,
)

each_network = pytest.mark.parametrize("network", NETWORKS)


@each_network
def test_logits_depend_on_neither_batch_mates_nor_bad_rows(network):
    model, scan = calibrated(build(network)), street(1)[0]
    alone = model({"points": [scan]})
    bad = torch.tensor([[0, 0, 0, 1], [np.nan, 1, 1, 1], [-1e4, 0, 0, 1]])
    batch = model({"points": [street(2)[0] / 3, bad, scan[:5], torch.cat([bad, scan])]})
    assert alone.std(0).min() > 0.01
    torch.testing.assert_close(batch[-len(scan) :], alone, rtol=0, atol=1e-4)


@each_network
def test_padding_to_fixed_sizes_changes_no_logit_and_waits_for_nothing(network, monkeypatch):
    model, scan = calibrated(build(network)), street(1)[0]
    scan[:, 0] = scan[:, 0].abs() + 3  # so that a padding row would be the minimum
    scan = scan[scan[:, :3].norm(dim=1) < 100]
    padded = PointBatch.from_scans([torch.cat([scan, torch.zeros(99, 4)])], 120)
    expected = model({"points": [scan]})
    assert model.recordable
    torch.testing.assert_close(model.logits(padded)[:-99], expected, rtol=0, atol=1e-4)
    monkeypatch.setattr(Backend, "convolve", convolve_densely)
    with use_backend("torch"):
        with fixed_sizes(None) as log:
            model({"points": [scan]})
        capacities = [int(size) and int(size) + 50 for size in log.needed]
        with fixed_sizes(capacities), NoWaiting():
            logits = model.logits(padded)
        torch.testing.assert_close(logits[:-99], expected, rtol=0, atol=1e-3)
        with fixed_sizes(capacities):  # the rehearsal before a recording has padding alone
            model.logits(PointBatch.from_scans([torch.zeros(256, 4)], 120))
        with fixed_sizes([size // 2 for size in capacities]):
            assert model.logits(padded).shape == logits.shape  # too small, yet within bounds


@each_network
def test_loss_falls_and_every_parameter_gets_a_gradient(network):
    check_learning(build(network), mixed_precision=False)


@each_network
def test_no_points_or_one_give_finite_steps(network):
    model = build(network)
    for points in (torch.zeros(0, 4), torch.ones(1, 4)):
        value = loss(model.train(), points, torch.zeros(len(points)))
        value.backward()
        assert all(tensor.isfinite().all() for tensor in (value, *model.buffers()))
        with torch.no_grad():
            assert model.eval()({"points": [points]}).shape == (len(points), 19)


def test_v2s_logits_from_cells_are_those_of_its_head_on_the_points():
    model, batch = calibrated(build("v2")), PointBatch.from_scans([street(1)[0]], 120)
    model.decode_head.classifier.bias.normal_()
    batch = batch.select(batch.real.nonzero()[:, 0])
    features = model.extract_feat(batch)
    assert features.shape[1] == 48
    torch.testing.assert_close(model.logits(batch), model.decode_head(features), rtol=0, atol=1e-4)


millimetres = st.one_of(st.integers(-60, 60).map(lambda n: 25 * n), st.integers(-900_000, 900_000))


@given(
    st.lists(st.lists(st.tuples(millimetres, millimetres), max_size=12), min_size=1, max_size=3),
    st.sampled_from([("down", np.floor), ("nearest", np.rint)]),
)
def test_cells_count_from_each_scans_minimum_and_take_their_first_point(scans, rounding):
    scans = [
        np.array([(x / 1000, y / 1000, 1, i) for i, (x, y) in enumerate(scan * 2)], np.float32)
        for scan in scans
    ]
    batch = PointBatch.from_scans([torch.tensor(scan).view(-1, 4) for scan in scans], 2000)
    voxels = Voxelizer(0.05, XYZI, "minimum", rounding[0], "first")(batch)
    for index, scan in enumerate(scans):
        if len(scan):
            cells = rounding[1](scan[:, :3] / np.float32(0.05))
            cells -= cells.min(0)
            own = voxels.points.cell[batch.scan == index].long()
            assert (voxels.grid.coordinates()[1][own] + MAX_CELL).tolist() == cells.tolist()
            assert voxels.extent[index].tolist() == cells.max(0).tolist()
            first = [cells.tolist().index(cell) for cell in cells.tolist()]
            assert voxels.features[own, 3].tolist() == first


@pytest.mark.parametrize(
    ("network", "changes", "remedy"),
    [
        ("v2", dict(origin="min"), "fixed or minimum, not 'min'"),
        ("v2", dict(depths=(2, 2, 2, 2)), "widths .* one more"),
        ("spconv", dict(origin="fixed"), 'needs origin="minimum"'),
        ("ptv3", dict(cpe_input="1.5.1"), "one of block, pointcept-1.5.1"),
    ],
)
def test_a_wrong_setting_names_the_right_ones(network, changes, remedy):
    with pytest.raises(InputError, match=remedy):
        build(network, **changes)
