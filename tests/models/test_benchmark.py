import json
import sys
from itertools import product

import torch
from typer.testing import CliRunner

from rpvnet_plugin.apis import benchmark
from rpvnet_plugin.cli import app
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.models.layers import ConvLayer
from rpvnet_plugin.ops import SparseGrid


def test_multiply_adds_count_only_the_neighbours_that_exist():
    class Toy(torch.nn.Sequential):
        def forward(self, inputs):
            cells = inputs["points"][0]
            grid = SparseGrid.from_cells(cells[:, 0] * 0, cells)[0]
            return self[1](self[0](torch.ones(len(grid), 3), grid.neighbours()))

    cube = torch.tensor(list(product(range(2), repeat=3)))  # each of 8 cells touches all 8
    model = Toy(ConvLayer(3, 5, 27), ConvLayer(5, 7)).eval()
    assert benchmark.count_multiply_adds(model, cube) == 64 * 3 * 5 + 8 * 5 * 7


def test_bench_reports_inference_and_training(tmp_path, monkeypatch):
    points = simulate_street(columns=32).points
    points.tofile(tmp_path / "scan.bin")
    # In this process, and with one call in place of a second's worth.
    in_process = lambda job, scans, device: benchmark._measure(job, scans)  # noqa: E731
    monkeypatch.setattr(sys.modules["rpvnet_plugin.cli.bench"], "measure", in_process)
    monkeypatch.setattr(benchmark, "median_seconds", lambda work, device: (work[0](), 0.5)[1])
    monkeypatch.setattr(benchmark, "matrix_rate", lambda device, precision: 1e9)
    command = ["bench", str(tmp_path / "scan.bin"), "--model", "rpvnet-tiny", "--no-peer"]
    output = CliRunner().invoke(app, [*command, "--train", "--batch-size", "2", "--json"]).stdout
    inference, training = json.loads(output)["results"]
    assert (inference["task"], training["task"]) == ("inference", "training, batch 2")
    assert inference["points"] == len(points)
    assert abs(training["floor_seconds"] / inference["floor_seconds"] - 6) < 1e-9
    table = CliRunner().invoke(app, command).stdout
    assert "rpvnet-tiny" in table and " 500 " in table
