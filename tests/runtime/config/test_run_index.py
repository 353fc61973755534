"""A run keeps its data: when it is resumed, when it is tested, and when the folder changes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from rpvnet_plugin.checkpoints.checkpoint import Checkpoint
from rpvnet_plugin.datasets import SemanticKittiScans
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.sources import indexer
from rpvnet_plugin.sources.table import Source
from tests.fixtures.own_data import guess, own_folder, scans_of

SMALL = Path(__file__).parents[2] / "stored/format_1/small.py"


@pytest.fixture
def command(rpvnet, street, tmp_path, monkeypatch):
    """Runs on `data`, whose four scans have two classes."""
    monkeypatch.chdir(tmp_path)
    own_folder(Path("data"), street[::16], names="0123", scale=1)
    Path("classes.yaml").write_text("ground: 1\nrest: 2")

    def run(name, *words, epochs=1, options=()):
        options = (f"train_cfg.max_epochs={epochs}", *options)
        return rpvnet(name, SMALL, *words, "--cfg-options", *options)

    return run


FIRST = ("--data-root", "data", "--classes", "classes.yaml", "--work-dir", "run")


def test_more_scans_change_neither_a_resumed_run_nor_its_test(command, rpvnet, street, monkeypatch):
    command("train", *FIRST)
    own_folder(Path("data"), street[::16], names=["00", "01", "9"], scale=1)
    rpvnet("publish", "run/epoch_1.pth", "mine.safetensors")
    assert "1 scan, 3.npy" in command("test", "mine.safetensors", "--data-root", "data")
    monkeypatch.setattr(indexer.Indexer, "run", None)
    assert "Training on 3 scans" in command("train", *FIRST, "--resume", epochs=2)
    assert "1 scan, 3.npy" in command("test", "run/epoch_2.pth", "--data-root", "data")
    Path("data").rename("moved")
    shutil.move("run", "deeper/run")
    moved = ("--data-root", "moved", "--work-dir", "deeper/run", "--resume")
    assert "Training on 3 scans" in command("train", *moved, epochs=3)
    assert Source.read("deeper/run/dataset.yaml").root == Path("moved").resolve()


def test_a_run_takes_a_copy_of_the_index_that_it_is_given(command, rpvnet):
    printed = rpvnet("index", "data", "--classes", "classes.yaml", "--out", "index")
    table = Path("index/dataset.csv")
    table.write_text(table.read_text().replace("0.npy,train", "0.npy,val"))
    data = (*printed.split()[-2:], "--work-dir", "run")
    assert "Validating on 2 scans, 0.npy to 3.npy" in command("train", *data)
    table.write_text(table.read_text().replace(",val", ",train"))
    assert "Validating on 2 scans" in command("train", *data, "--resume", epochs=2)
    assert "Not validating" in command("train", *data[:-1], "other")
    assert "Testing on 2 scans" in command("test", "run/epoch_2.pth", "--work-dir", "run")


def test_testing_another_folder_leaves_the_runs_index_alone(command, street):
    command("train", *FIRST)
    before = Path("run/dataset.csv").read_bytes()
    own_folder(Path("other"), street[::16], names=["val/7"], scale=1)
    other = ("--data-root", "other", "--work-dir", "run")
    assert "1 scan, 7.npy" in command("test", "run/epoch_1.pth", *other)
    with pytest.raises(InputError, match="holds an earlier run"):
        command("train", *FIRST[2:], "--data-root", ".")
    assert Path("run/dataset.csv").read_bytes() == before


def test_a_users_own_index_or_config_in_the_work_folder_stays(command):
    Path("run").mkdir()
    Path("run/small.py").write_text("mine")
    Path("run/dataset.csv").write_text("mine")
    with pytest.raises(InputError, match="dataset.yaml or its table was written or edited by hand"):
        command("train", *FIRST)
    Path("run/dataset.csv").unlink()
    command("train", *FIRST)
    assert Path("run/small.py").read_text() == "mine"


def test_a_resumed_run_keeps_a_lone_sensor_and_takes_a_new_rate(command, kitti):
    Path("sensor.yaml").write_text("height: 2.5")
    data = ("--data-root", kitti, "--work-dir", "run")
    command("train", *data, "--sensor", "sensor.yaml")
    rate = ["optim_wrapper.optimizer.lr=1e-5"]
    assert "and not with its own" in command("train", *data, "--resume", epochs=2, options=rate)
    resumed = Checkpoint.read(Path("run/epoch_2.pth"))
    assert resumed.header.model["scan_sensor"]["height"] == 2.5
    assert resumed.training["optimizer"]["param_groups"][0]["lr"] <= 1e-5


def test_a_resumed_run_on_a_benchmark_keeps_its_labels(command, kitti):
    guess(Path("guessed"), scans_of(SemanticKittiScans(kitti)), "semantickitti", 40)
    data = ("--data-root", kitti, "--work-dir", "run")
    command("train", *data, "--labels", "guessed")
    assert "labels in" in command("train", *data, "--resume", epochs=2)
    assert str(Path("guessed").resolve()) in Path("run/small.py").read_text()


def test_an_index_works_in_a_config_under_wrappers_and_beside_other_metrics(command, rpvnet):
    rpvnet("index", "data", "--classes", "classes.yaml", "--out", "index")
    Path("mine.py").write_text(f"""
_base_ = [{str(SMALL)!r}]
scans = dict(type="FolderScans", ann_file="index/dataset.yaml", pipeline=_base_.test_pipeline)
train_dataloader = dict(dataset=dict(_delete_=True, type="RepeatDataset", times=2, dataset=scans))
val_dataloader = test_dataloader = dict(dataset=dict(scans, split="val"))
val_evaluator = [dict(type="StreamingIoU"), dict(type="StreamingIoU", prefix="second")]
train_cfg = dict(max_epochs=1, val_interval=1)
""")
    for words in (("--work-dir", "a"), (*FIRST[:-1], "b")):
        printed = rpvnet("train", "mine.py", *words)
        assert "[1][6/6]" in printed and "second/mIoU" in printed


@pytest.mark.parametrize(
    ("ids", "cause"), [([1, 2, 3, 4], r"lack: \[2, 3, 4\]"), ([0, 1], "no point of the labels")]
)
def test_other_labels_in_a_benchmarks_layout_are_refused(command, kitti, ids, cause):
    for path in shutil.copytree(kitti, Path("kitti")).rglob("*.label"):
        np.resize(np.uint32(ids), path.stat().st_size // 4).tofile(path)
    with pytest.raises(InputError, match=cause):
        command("train", "--data-root", "kitti", "--work-dir", "run")
    assert not Path("run").exists()


def test_a_models_results_are_no_truth_in_a_benchmarks_layout(command, rpvnet, kitti):
    shutil.copytree(kitti / "sequences/08/velodyne", "kitti/sequences/08/velodyne")
    weights = SMALL.with_name("epoch_2.safetensors")
    out = ("--out", "kitti/sequences/08/labels", "--model", weights)
    rpvnet("segment", "kitti/sequences/08/velodyne", *out)
    with pytest.raises(InputError, match="a model's unedited result"):
        command("test", weights, "--data-root", "kitti")


@pytest.mark.parametrize("last", [1, 2], ids=["classes alone", "and mmdet3d's ignore"])
@pytest.mark.parametrize("apart", [False, True])
def test_bare_names_over_labels_that_use_0_are_refused(command, street, last, apart):
    for number in range(4):
        np.save(f"data/labels/{number}.npy", np.arange(len(street[::16])) % (last + 1))
    Path("classes.yaml").write_text("[ground, rest]")
    labels = ("--labels", shutil.move("data/labels", "mine")) if apart else ()
    with pytest.raises(InputError, match="count from 1, but the labels .* use 0"):
        command("train", *FIRST, *labels)


def test_a_benchmark_run_does_not_resume_on_a_folder_that_was_tested_beside_it(command, kitti):
    data = ("--data-root", kitti, "--work-dir", "run")
    command("train", *data)
    command("test", "run/epoch_1.pth", *data, "--classes", "semantickitti")
    assert Path("run/dataset.yaml").is_file()
    command("train", *data, "--resume", epochs=2)
    assert "SemanticKittiScans" in Path("run/small.py").read_text()


def test_a_run_on_a_models_labels_is_tested_on_true_ones_once_its_held_out_scan_has_them(command):
    scans = [(path, np.load(path)) for path in sorted(Path("data/scans").iterdir())]
    guess(Path("guessed"), scans, "classes.yaml", 1)
    Path("data/labels/3.npy").rename("later.npy")
    command("train", *FIRST, "--labels", "guessed")
    assert (
        "3.npy (1 in" in (printed := command("test", "run/epoch_1.pth")) and "agreement" in printed
    )
    Path("later.npy").rename("data/labels/3.npy")
    assert (
        "3.npy (1 in" in (printed := command("test", "run/epoch_1.pth")) and "agree" not in printed
    )


def test_published_weights_find_their_held_out_scans_from_a_folder_above(command, rpvnet):
    rpvnet("index", "data", "--classes", "classes.yaml", "--val", "1.npy", "--out", "index")
    command("train", "--data-root", "index", "--work-dir", "run")
    rpvnet("publish", "run/epoch_1.pth", "mine.safetensors")
    shutil.move("data", "above/data")
    assert "1 scan, 1.npy" in command("test", "mine.safetensors", "--data-root", "above")


def test_an_index_in_its_datas_folder_is_refused_once_it_is_stale(command, rpvnet, street):
    indexing = ("index", "data", "--classes", "classes.yaml", "--out", "data")
    rpvnet(*indexing)
    own_folder(Path("data"), street[::16], names=["4"], scale=1)
    with pytest.raises(InputError, match="does not list .*4.npy; run `rpvnet index` again"):
        command("train", *FIRST)
    rpvnet(*indexing)
    assert "Training on 4 scans" in command("train", *FIRST)


def test_one_labelled_scan_does_not_validate_on_itself(command):
    for name in "123":
        Path(f"data/labels/{name}.npy").unlink()
    assert "Not validating" in command("train", *FIRST)
    assert "is a training scan" in command("test", "run/epoch_1.pth")


def test_a_second_data_root_is_refused(command):
    with pytest.raises(InputError, match="--data-root is given 2 times"):
        command("train", *FIRST, "--data-root", "more")
