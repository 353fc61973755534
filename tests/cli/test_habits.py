"""What users of other tools expect of ours: quiet runs, TensorBoard, a version and progress."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rpvnet_plugin
from rpvnet_plugin.io import console

TENSORBOARD = "[{'type': 'LocalVisBackend'}, {'type': 'TensorboardVisBackend'}]"
RUN_ALL = """
import contextlib, json, sys, types
from rpvnet_plugin.cli import main
for words in json.loads(sys.argv[1]):
    sys.argv[1:] = words
    try:
        main()
    except SystemExit as ending:
        assert not ending.code, ending.code

from numba.np.ufunc import parallel  # as on a machine with an old TBB
parallel.CDLL = lambda name: types.SimpleNamespace(TBB_runtime_interface_version=lambda: 12050)
with contextlib.suppress(ImportError):
    parallel._check_tbb_version_compatible()
"""


def test_default_runs_print_no_librarys_warning(simulated_kitti, tmp_path):
    """Away from pytest's warning filters. They share a process, since imports take most time."""
    data = str(simulated_kitti)
    short = ("--cfg-options", "train_cfg.max_iters=2", "total_batch_size=4")  # it accumulates
    commands = [
        ("segment", f"{data}/sequences/08/velodyne/000000.bin", "--out", "out"),
        ("curate", data, "--masks", f"{data}/masks", "--out", "curated", "--every", "4"),
        ("train", "rpvnet-tiny.safetensors", "--data-root", data, "--work-dir", "run", *short),
        ("test", "run/iter_2.pth", "--data-root", data),
    ]
    root = str(Path(rpvnet_plugin.__file__).parents[1])
    done = subprocess.run(
        [sys.executable, "-c", RUN_ALL, json.dumps(commands)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": root, "PYTHONWARNINGS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "(test)" in done.stdout, done.stderr
    warned = re.findall(r".*(?:Warning|WARNING|deprecated).*", done.stdout + done.stderr)
    assert [line for line in warned if "inherits the licence" not in line] == []


@pytest.mark.parametrize("key", ["vis_backends", "visualizer.vis_backends"])
def test_tensorboard_gets_the_losses_and_the_scores(run, tmp_path, key):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run("train", tmp_path, options=[f"{key}={TENSORBOARD}"])
    [file] = tmp_path.glob("*/vis_data/events.out.tfevents.*")
    assert {"loss", "mIoU"} <= set(events.EventAccumulator(str(file)).Reload().Tags()["scalars"])


def test_the_version_and_the_choices_are_shown(rpvnet):
    assert rpvnet("--version") == f"rpvnet {rpvnet_plugin.__version__}\n"
    assert all(word in rpvnet("train", "--help") for word in ("vlp-16", "nuscenes", "slurm"))
    assert "bfloat16" in rpvnet("bench", "--help")


def test_redirected_progress_is_plain_lines_and_a_terminals_is_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(console, "PAUSE", -1)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert list(console.progress(iter("ab"), "Reading", total=2)) == ["a", "b"]
    assert capsys.readouterr() == ("", "Reading: 0 of 2\nReading: 1 of 2\n")

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for letter in console.progress(iter("ab"), "Reading"):
        print(letter)
    printed = capsys.readouterr()
    assert printed.out == "a\nb\n" and "━" in printed.err
