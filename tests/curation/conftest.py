import json
import shutil

import pytest
from typer.testing import CliRunner

from rpvnet_plugin.cli import app


@pytest.fixture(autouse=True)
def one_rank(monkeypatch):
    for name in ("RANK", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def curate():
    """Run the command, by default on the folder `root/masks`, and return its report."""

    def run(root, out, *options, masks=None):
        words = ["curate", root, "--out", out, "--masks", masks or root / "masks", *options]
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        report = out / "report.json"
        return json.loads(report.read_text()) if report.exists() else None

    return run


@pytest.fixture
def kitti(simulated_kitti, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(simulated_kitti, tmp_path / "kitti")
