"""What commit 7bc178e stored from simulated scans. stored/format_3/write.py made it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from rpvnet_plugin import Segmenter
from rpvnet_plugin.sources.table import Source

STORED = Path(__file__).parents[1] / "stored"
SMALL = STORED / "format_1/small.py"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "format_3", tmp_path / "copy"))


def test_its_weights_give_their_labels_and_are_tested_on_what_they_held_out(rpvnet):
    result = Segmenter("epoch_1.safetensors", precision="float32")("scans/day2/1.bin")
    assert np.array_equal(result.raw_ids, np.load("answer.npy"))
    printed = rpvnet("test", "epoch_1.safetensors", "--data-root", "scans", "--labels", "guessed")
    assert f"in {Path('scans/day1').resolve()}" in printed and "another" not in printed


def test_its_run_resumes_on_its_index(rpvnet):
    before = Source.read("index/dataset.yaml")
    longer = ("--cfg-options", "train_cfg.max_epochs=2")
    printed = rpvnet("train", SMALL, "--work-dir", "run", "--resume", *longer)
    assert "resumed epoch: 1" in printed and "another" not in printed
    shutil.rmtree("run/validation")  # the run's copy of the labels that it validates on
    assert Source.read("run/dataset.yaml") == before


def test_its_hidden_record_moves_into_the_table_and_still_protects_a_correction(rpvnet, invoke):
    corrected = Path("guessed/day2/0.label").read_bytes()
    assert "was edited since" in invoke("segment", "scans", "--out", "guessed").output
    Path("guessed/.rpvnet-outputs").unlink()
    rpvnet("index", "scans", "--labels", "guessed", "--out", "index")
    by = [row.labelled_by for row in Source.read("index/dataset.yaml").split("all")]
    assert by == ["model", "model, corrected", "model"]
    assert Path("guessed/day2/0.label").read_bytes() == corrected
