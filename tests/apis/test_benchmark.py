import json
import sys
from itertools import product

import pytest
import torch
from typer.testing import CliRunner

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis import benchmark
from rpvnet_plugin.apis.spconv_peer import SpconvUNet
from rpvnet_plugin.cli import app
from rpvnet_plugin.cli.bench import bench as command
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.models import PointBatch
from rpvnet_plugin.models.backbones.minkunet import MinkowskiUNet
from rpvnet_plugin.models.layers import ConvLayer
from rpvnet_plugin.ops import SparseGrid


def test_multiply_adds_count_only_the_neighbours_that_exist():
    class Toy(torch.nn.Sequential):
        def forward(self, inputs):
            cells = inputs["points"][0]
            grid = SparseGrid.from_cells(cells[:, 0] * 0, cells)[0]
            return self[1](self[0](torch.ones(len(grid), 3), grid.neighbours()))

    cube = torch.tensor(list(product(range(2), repeat=3)))  # each of 8 cells touches all 8
    model = Toy(ConvLayer(3, 5, 27), torch.nn.Linear(5, 7)).eval()
    assert benchmark.count_multiply_adds(model, cube) == 64 * 3 * 5 + 8 * 5 * 7


@pytest.fixture
def bench(tmp_path, monkeypatch):
    points = simulate_street(columns=32).points
    points.tofile(tmp_path / "scan.bin")
    # In this process, and with one call in place of a second's worth.
    in_process = lambda job, scans, device: benchmark.measure_here(job, scans)  # noqa: E731
    monkeypatch.setattr(sys.modules["rpvnet_plugin.cli.bench"], "measure", in_process)
    monkeypatch.setattr(benchmark, "median_seconds", lambda work, device: (work[0](), 0.5)[1])
    monkeypatch.setattr(benchmark, "matrix_rate", lambda device, precision: 1e9)
    command = ["bench", str(tmp_path / "scan.bin"), "--model", "rpvnet-tiny"]
    return lambda *more: CliRunner().invoke(app, [*command, *more], catch_exceptions=False).stdout


def test_bench_reports_default_calls_and_training(bench, monkeypatch):
    estimates, estimate = [], Segmenter.estimate
    monkeypatch.setattr(
        Segmenter, "estimate", lambda *arguments: (estimates.append(1), estimate(*arguments))[1]
    )
    table = bench("--no-peer")
    assert "rpvnet-tiny" in table and " 500 " in table
    assert len(estimates) == 2  # to count the multiply-adds, and within the timed call
    output = bench("--no-peer", "--train", "--batch-size", "2", "--json")
    inference, training = json.loads(output)["results"]
    assert (inference["task"], training["task"]) == ("inference", "training, batch 2")
    assert inference["points"] == len(simulate_street(columns=32).points)
    assert abs(training["floor_seconds"] / inference["floor_seconds"] - 6) < 1e-9
    weights = Segmenter("rpvnet-tiny").model.parameters()
    assert inference["parameters"] == sum(weight.numel() for weight in weights)
    assert inference["multiply_adds"] == pytest.approx(1e9 * inference["floor_seconds"])
    assert f" {inference['parameters'] / 1e6:.2f} " in table and "GMAC" in table


def test_the_floor_is_that_of_each_layers_arithmetic(bench, monkeypatch):
    def floors(**rates):
        monkeypatch.setattr(benchmark, "matrix_rate", lambda device, precision: rates[precision])
        options = "--no-peer", "--device", "cpu", "--precision", "int8", "--train", "--json"
        rows = json.loads(bench(*options))["results"]
        assert [row["precision"] for row in rows] == ["int8", "float32"]
        return [row["floor_seconds"] for row in rows]

    first_layers, training = floors(int8=float("inf"), float32=1)
    points = len(simulate_street(columns=32).points)
    assert 3 * 32 * points < first_layers < training / 3 / 50  # they read three channels


def test_a_distilled_model_trains_its_student_and_a_bad_model_loses_no_figures(bench, capsys):
    pytest.importorskip("timm")
    output = bench("--model", "distill-tiny-image", "--no-peer", "--train", "--json")
    assert json.loads(output)["results"][-1]["task"] == "student's training, batch 1"
    with pytest.raises(InputError, match="no-such-model"):
        command(model=["no-such-model", "rpvnet-tiny"], peer=False, as_json=True)
    assert json.loads(capsys.readouterr().out)["results"][0]["model"] == "rpvnet-tiny"


def test_only_models_with_a_sparse_unet_have_a_peer(bench):
    pytest.importorskip("spconv")
    output = bench("--model", "lang3dseg-tiny", "--device", "cpu", "--json")
    rpvnet, lang3dseg = json.loads(output)["results"]
    assert (rpvnet["peer"]["backend"], rpvnet["peer"]["precision"]) == ("spconv", "float32")
    assert lang3dseg["peer"] is None


@torch.no_grad()
def test_the_peer_computes_the_same_network():
    pytest.importorskip("spconv")
    torch.manual_seed(0)
    unet = MinkowskiUNet(widths=(16, 16, 32, 32, 16), depths=(1, 2, 1, 1), voxel_size=0.5)
    scans = [torch.from_numpy(simulate_street(seed, columns=32).points) for seed in (0, 1)]
    batch = PointBatch.from_scans(scans, 1000)
    for _ in range(20):  # statistics that keep every layer's output in play
        unet(batch)
    peer = SpconvUNet(unet.eval(), 5, "spconv").eval()
    expected = peer.classifier(unet(batch).all_at_points()[-1])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on more, spconv's CPU build gets some rows wrong
    try:
        torch.testing.assert_close(peer(scans), expected, rtol=1e-3, atol=1e-3)
    finally:
        torch.set_num_threads(threads)


def test_a_checkpoint_is_timed_with_the_modules_that_it_needs(
    bench, weights, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "for_the_bench.py").touch()
    words = "--model", str(weights), "--import", str(tmp_path / "for_the_bench.py")
    timed = json.loads(bench(*words, "--no-peer", "--json"))["results"][-1]
    assert timed["parameters"] == sum(p.numel() for p in Segmenter(weights).model.parameters())
    assert sys.modules.pop("for_the_bench")
