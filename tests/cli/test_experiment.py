"""A paper's course, run from the words of docs/experiment.md, with one step of training."""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mmdet3d.registry import MODELS
from PIL import Image

from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.datasets.simulator import simulate_street
from tests.fixtures.pages import ROOT, blocks

pytest.importorskip("mim")
SHORT = ("--cfg-options", "train_cfg.max_iters=1", "train_dataloader.num_workers=0")


@pytest.fixture(autouse=True)
def forget_the_module(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # which --import adds to
    yield
    sys.modules.pop("refined_rpvnet", None)
    MODELS.module_dict.pop("RefinedRPVNet", None)


def write_data():
    for seed, split in enumerate(["train", "train", "val"]):
        street = simulate_street(seed, columns=60)
        fields = dict(zip(("x", "y", "z", "intensity"), street.points.T), ring=street.beams)
        (folder := Path("my_data", split)).mkdir(parents=True, exist_ok=True)
        np.savez(folder / f"{seed}.npz", **fields)
        np.uint32(np.where(street.points[:, 2] < -1.4, 3, 4)).tofile(folder / f"{seed}.label")
    Path("classes.yaml").write_text("grass: 3\ntree: 4\n")


def test_a_changed_model_is_fine_tuned_through_mim_and_compared(rpvnet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    write_data()
    for code in (*blocks("docs/training.md", "python"), *blocks("docs/experiment.md", "python")):
        if name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
    mim, baseline, *others = map(shlex.split, blocks("docs/experiment.md", "bash")[0].splitlines())

    done = subprocess.run([sys.executable, "-m", *mim, *SHORT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Widened" in done.stdout and "Starting fresh: refine.*" in done.stdout
    rpvnet(*baseline[1:], *SHORT)
    for words in others:
        rpvnet(*words[1:])

    assert load_model("ours/iter_1.pth").columns == ("ring/64",)
    table = {
        row["IoU"]: row for row in csv.DictReader(Path("paper/scores.csv").read_text().splitlines())
    }
    for run in ("Ours", "Baseline"):  # each scores as the run's own validation did
        [log] = Path(run.lower()).glob("*/vis_data/scalars.json")
        validated = json.loads(log.read_text().splitlines()[-1])["mIoU"]
        assert float(table["mIoU"][run]) == pytest.approx(validated, abs=1)
    assert len(Image.open("paper/comparison.png").getcolors(1 << 24)) > 100
