"""What every network must do, for Lang3DSeg's transformer and for Cylinder3D."""

import numpy as np
import pytest
import torch
from mmdet3d.registry import MODELS
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope

from rpvnet_plugin.models import PointBatch
from rpvnet_plugin.models.backbones import CylinderEncoder
from rpvnet_plugin.models.layers import DynamicGridPool
from rpvnet_plugin.models.layers.pooling import Level
from rpvnet_plugin.ops import Serialization, SparseGrid, use_backend
from rpvnet_plugin.ops.backends.plain import Backend
from rpvnet_plugin.ops.curves import CURVES
from rpvnet_plugin.ops.sizes import fixed_sizes
from rpvnet_plugin.runtime import load_config
from tests.fixtures.networks import (
    NETWORKS,
    NoWaiting,
    build,
    calibrated,
    check_learning,
    convolve_densely,
    loss,
    street,
)

each_network = pytest.mark.parametrize("network", NETWORKS)


@pytest.mark.parametrize(("name", "millions"), [("lang3dseg", 46), ("cylinder3d", 56)])
def test_parameter_counts_are_the_reference_networks(name, millions):
    config = load_config(f"{name}_semantickitti")
    with torch.device("meta"):
        model = MODELS.build(config.model)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6) == millions


@each_network
def test_logits_are_the_same_again_in_a_batch_shuffled_and_among_bad_rows(network):
    model, scan, mate = calibrated(build(network)), street(1)[0], street(2)[0]
    alone, order = model({"points": [scan]}), torch.randperm(len(scan))
    bad = torch.tensor([[0, 0, 0, 1], [np.nan, 1, 1, 1], [1e4, 0, 0, 1]])
    assert alone.std(0).min() > 0.01 and torch.equal(model({"points": [scan]}), alone)
    batch = model({"points": [mate, bad, mate[:5], torch.cat([bad, scan])]})
    torch.testing.assert_close(batch[-len(scan) :], alone, rtol=0, atol=1e-4)
    torch.testing.assert_close(model({"points": [scan[order]]}), alone[order], rtol=0, atol=1e-3)


@each_network
def test_padding_to_fixed_sizes_changes_no_logit_and_waits_for_nothing(network, monkeypatch):
    model, scan = calibrated(build(network)), street(1)[0]
    padded = PointBatch.from_scans([torch.cat([scan, torch.zeros(99, 4)])], 120)
    on_kernels = model({"points": [scan]})
    monkeypatch.setattr(Backend, "convolve", convolve_densely)
    with use_backend("torch"):
        with fixed_sizes(None) as log:
            expected = model({"points": [scan]})
        torch.testing.assert_close(on_kernels, expected, rtol=0, atol=1e-3)
        sizes = [int(size) for size in log.needed]
        with fixed_sizes([size and size + 50 for size in sizes]), NoWaiting():
            logits = model.logits(padded)
        torch.testing.assert_close(logits[:-99], expected, rtol=0, atol=1e-4)
        with fixed_sizes([size // 2 for size in sizes]):
            assert model.logits(padded).shape == logits.shape  # too small, yet within bounds


@each_network
def test_loss_falls_in_mixed_precision_and_every_parameter_gets_a_gradient(network):
    check_learning(build(network), mixed_precision=True)


@each_network
def test_degenerate_batches_give_finite_steps(network):
    model = build(network)
    for points, labels in [
        (torch.zeros(0, 4), torch.zeros(0)),
        (torch.ones(1, 4), torch.zeros(1)),
        (torch.arange(400.0).view(100, 4) / 10, torch.full((100,), 19)),
    ]:
        model.train().zero_grad()
        value = loss(model, points, labels)
        value.backward()
        gradients = [p.grad for p in model.parameters()]
        assert all(t.isfinite().all() for t in (value, *model.buffers(), *gradients))
        with torch.no_grad():
            assert model.eval()({"points": [points]}).shape == (len(points), 19)


def test_recomputing_blocks_changes_no_gradient():
    gradients = []
    for recompute in (False, True):
        model = build("transformer", **{"backbone.recompute": recompute, "backend": "torch"})
        loss(model, *street(0)).backward()
        gradients.append([p.grad for p in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_the_transformers_blocks_learn_at_a_tenth_of_the_rate():
    model, config = build("transformer"), load_config("lang3dseg_semantickitti")
    with DefaultScope.overwrite_default_scope("mmdet3d"):
        groups = build_optim_wrapper(model, config.optim_wrapper).optimizer.param_groups
    rates = {p: group["lr"] for group in groups for p in group["params"]}
    blocks = set(model.backbone.blocks.parameters())
    assert rates == {p: 0.002 * (0.1 if p in blocks else 1) for p in model.parameters()}


def test_cylinder_cells_are_radius_azimuth_and_height():
    points = torch.tensor([[10.01, 0.01, 0.01, 0], [-0.01, -30.01, -3.9, 0], [-90, 0.1, 9, 0]])
    grid, index, _ = CylinderEncoder().partition(PointBatch.from_scans([points], 120))
    cells = grid.coordinates()[1][index.cell]
    assert cells.tolist() == [[96, 180, 21], [288, 89, 0], [479, 359, 31]]


def level_of(*scans):
    scan = torch.cat([torch.full((len(cells),), i) for i, cells in enumerate(scans)])
    grid, _ = SparseGrid.from_cells(scan, torch.cat(scans))
    order = Serialization.along(tuple(CURVES), grid.keys, len(scans), 16)
    return Level(grid, grid.neighbours(), order)


def plane(step, x):
    return torch.cartesian_prod(
        torch.arange(x, x + 48, step), torch.arange(0, 48, step), torch.tensor([0])
    )


def test_dynamic_cells_are_smaller_where_dense_whatever_the_batch_mates():
    scan, pool = torch.cat([plane(1, 0), plane(3, 64)]), DynamicGridPool(16, 16)
    level = level_of(scan)
    coarser, parents = pool.partition(level)
    cells, corners = level.grid.coordinates()[1], 2 * coarser.grid.coordinates()[1][parents.cell]
    side = torch.where(cells[:, :1] < 64, 2, 4)
    assert torch.equal(corners, cells // side * side)
    assert sorted(parents.groups[1].tolist()) == list(range(len(scan)))
    assert parents.groups[0].diff().min() >= 1 and parents.groups[0][-1] == len(scan)
    for mate in (plane(1, 64), plane(5, 0)):
        among = pool.partition(level_of(mate, scan))[1].cell[len(mate) :]
        assert torch.equal(among - among.min(), parents.cell)

    table = coarser.neighbours.table.long()
    offset, row = (table >= 0).nonzero().T
    assert torch.equal(table[26 - offset, table[offset, row]], row)
    assert (table >= 0).sum(0)[coarser.neighbours.large].max() == 9


def test_dynamic_pooling_weighs_each_cell_by_a_softmax():
    level, pool = level_of(torch.cat([plane(1, 0), plane(3, 64)])), DynamicGridPool(16, 16)
    parents, x = pool.partition(level)[1], 30 * torch.randn(len(level.grid), 16)
    groups = [x[parents.cell == i] for i in range(parents.num_cells)]
    expected = [(rows @ pool.score.weight[0]).softmax(0).T @ rows for rows in groups]
    torch.testing.assert_close(pool.reduce(x, parents), torch.cat(expected), rtol=0, atol=1e-3)
