"""What commit 8bc1c07 stored from simulated scans. stored/format_2/write.py made it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from rpvnet_plugin import Segmenter
from rpvnet_plugin.sources.table import Source

STORED = Path(__file__).parents[1] / "stored"
SMALL = STORED / "format_1/small.py"
LONGER = ("--cfg-options", "train_cfg.max_epochs=2")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "format_2", tmp_path / "copy"))


def test_its_weights_give_their_labels_and_are_tested_on_what_they_held_out(rpvnet):
    result = Segmenter("epoch_1.safetensors", precision="float32")("scans/day2/1.bin")
    assert np.array_equal(result.raw_ids, np.load("answer.npy"))
    data = ("--data-root", "scans", "--labels", "guessed")
    assert "Testing on 1 scan, 1.bin" in rpvnet("test", SMALL, "epoch_1.safetensors", *data)


@pytest.mark.parametrize(
    "words",
    [
        (SMALL, "--data-root", "scans", "--labels", "guessed", "--work-dir", "run"),
        (SMALL, "--data-root", "scans", "--work-dir", "run"),
        ("run/small.py",),
    ],
    ids=["the same command", "without its labels", "the saved config"],
)
def test_its_run_resumes_with_the_split_that_it_had(rpvnet, words):
    assert "resumed epoch: 1" in rpvnet("train", *words, "--resume", *LONGER)
    rows = [(row.labels, row.split) for row in Source.read("run/dataset.yaml").rows]
    kept = Path("run/validation/day2/1.label").absolute()
    assert kept.read_bytes() == Path("guessed/day2/1.label").read_bytes()
    names = ["../guessed/day1/0.label", "../guessed/day2/0.label", kept.as_posix()]
    assert rows == list(zip(names, ["train", "train", "val"]))


def test_its_results_and_curated_folder_are_trained_on_and_made_again(rpvnet):
    assert "Wrote 3 scans' labels" in rpvnet("segment", "scans", "--out", "guessed")
    printed = rpvnet("index", "curated/rig", "--labels", "curated", "--out", "index")
    assert "Training on 1 scan, 000000.npy" in printed
    printed = rpvnet("curate", "drive", "--masks", "masks", "--overlays", 0, "--out", "curated")
    assert "2 frames are model-labelled" in printed
