"""The commands of the README, the first guides and the project pages, run from their own words.

The data is simulated, and a full-size network is narrowed and trains for one step.
"""

import runpy
import shlex
import shutil
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest

from rpvnet_plugin import Segmenter
from rpvnet_plugin.checkpoints.catalog import shipped_configs
from rpvnet_plugin.datasets.simulator import (
    Drive,
    simulate_street,
    write_log,
    write_nuscenes,
    write_semantickitti,
)
from rpvnet_plugin.runtime import load_config
from tests.fixtures.benchmarks import write_rellis3d
from tests.fixtures.configs import reduced
from tests.fixtures.pages import ROOT, blocks
from tests.fixtures.scans import save_pcd

QUICK = [
    "total_batch_size=None",
    "train_dataloader.batch_size=1",
    "train_dataloader.persistent_workers=False",
    *(f"{split}_dataloader.num_workers=0" for split in ("train", "val", "test")),
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with every input that the pages name."""
    root, street = tmp_path_factory.mktemp("inputs"), simulate_street(columns=48)
    street.points.tofile(root / "scan.bin")
    save_pcd(root / "scan.pcd", street.points, "binary")
    tile, ground = laspy.create(point_format=6), np.random.default_rng(0).random((4000, 3))
    tile.header.offsets = (456_000, 5_432_000, 0)
    tile.x, tile.y, tile.z = (ground * (8, 8, 0.05) + (456_789, 5_432_100, 120)).T
    tile.write(root / "tile.laz")
    for folder in ("logs", "my_data"):
        (root / folder).mkdir()
        for name in "ab":
            street.points.tofile(root / folder / f"{name}.bin")
    for name in "ab":
        np.uint32(np.where(street.points[:, 2] < -1.4, 3, 4)).tofile(root / f"my_data/{name}.label")
    (root / "classes.yaml").write_text("grass: 3\ntree: 4\n")
    write_log(root / "drive", Drive(sweeps=2, columns=180, image_size=(32, 18)).messages())
    small = dict(columns=16, image_size=(64, 32))
    write_semantickitti(root / "data/semantickitti", {0: 1, 8: 1}, **small)
    write_nuscenes(root / "data/nuscenes", streets=2, **small)
    return root


@pytest.fixture(autouse=True)
def among_inputs(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))


def lines(page, program):
    """The arguments of each of the page's calls of `program`."""
    text = "".join(blocks(page, "(?:ba)?sh")).replace("\\\n", " ")
    found = [shlex.split(line, comments=True) for line in text.splitlines()]
    calls = [words[1:] for words in found if words[:1] == [program]]
    assert calls
    return calls


def shorten(rpvnet, words):
    """Run `train` or `test`. The one checkpoint gets the name that the full run's last has."""
    name = words[1]
    cfg, options = load_config(name), list(QUICK)
    if name in shipped_configs() and not cfg.get("load_from"):
        narrow = reduced(name, None, Path("data").resolve()).model
        for member, full in zip(narrow.get("members", ()), cfg.model.get("members", ())):
            member.init_cfg = full.init_cfg
        options.append(f"model={narrow.to_dict()!r}")
    unit = "epoch" if "max_epochs" in cfg.train_cfg else "iter"
    options.append(f"train_cfg.max_{unit}s=1")
    printed = rpvnet(*words, "--cfg-options", *options)
    if words[0] == "train":
        folder = words[words.index("--work-dir") + 1] if "--work-dir" in words else cfg.work_dir
        last = f"{unit}_{cfg.train_cfg[f'max_{unit}s']}.pth"
        Path(folder, f"{unit}_1.pth").rename(Path(folder, last))
    return printed


@pytest.fixture
def follow(rpvnet):
    """Run a page's commands in order, and return what each printed."""

    def run(words):
        if words[0] == "curate":  # the simulator's exact masks stand in for a downloaded model's
            words += ["--masks", f"{words[1]}/masks"]
        if words[0] == "view":  # which would serve until it is interrupted
            words += ["--out", "view.rrd"]
        return shorten(rpvnet, words) if words[0] in ("train", "test") else rpvnet(*words)

    def follow(page, swaps=()):
        swaps = dict(swaps)
        return [run([swaps.get(word, word) for word in words]) for words in lines(page, "rpvnet")]

    return follow


def raw_ids(path):
    return np.fromfile(path, "<u4")


def test_the_readme(follow):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("rerun")
    follow("README.md")
    assert len(laspy.read("map.laz")) > 1000 and Path("model.onnx").is_file()
    for code in blocks("README.md", "python"):
        exec(code, {})


def test_the_starter_page(follow):
    follow("docs/starter.md")
    assert np.array_equal(raw_ids("out/scan.label"), Segmenter("rpvnet-tiny")("scan.bin").raw_ids)


def test_the_segment_page(follow, rpvnet, monkeypatch):
    page, names = "docs/segment.md", {}
    Path("training/velodyne").mkdir(parents=True)
    Path("training/label_2").mkdir()
    shutil.copy("scan.bin", "training/velodyne/boxed.bin")
    Path("training/label_2/boxed.txt").write_text("0 0 0 200 200 200 0 Truck")
    follow(page)
    assert np.mean(raw_ids("out/boxed.label") == 18) > 0.99
    assert Path("log/drive.mcap").is_file() and Path("out/a.png").is_file()
    assert (raw_ids("out/drive/points/000001.label") >> 16).any()
    exec(blocks(page, "python")[0], names)
    assert np.array_equal(raw_ids("out/scan.label"), names["result"].raw_ids)

    ((_, ranks, _, _, *words),) = lines(page, "torchrun")  # its processes, one after another
    monkeypatch.setenv("WORLD_SIZE", ranks)
    for rank in range(int(ranks)):
        monkeypatch.setenv("RANK", str(rank))
        rpvnet(*words)
    for name in ("a.label", "b.label"):
        assert np.array_equal(raw_ids(f"labels/{name}"), raw_ids(f"out/{name}"))


def test_the_drives_page(rpvnet):
    drive = Drive(sweeps=2, columns=180, image_size=(32, 18), traffic=True)
    write_log("drive.bag", drive.messages(masks=Path("masks")))
    drive.write_sequence(Path("sequences/04"))
    segment, map_, curate, index, map_of_index = lines("docs/drives.md", "rpvnet")
    for words in (segment, index, map_of_index):
        rpvnet(*words)
    Path("map.laz").unlink()
    Path("map.png").unlink()
    rpvnet(*map_)
    assert "that were carried" in rpvnet(*curate, "--masks", "masks")
    assert any(Path("out").glob("drive*.mcap")) and len(laspy.read("map.laz")) > 1000


def test_the_benchmarks_page(follow):
    write_rellis3d(Path("data/Rellis-3D"))
    kitti, rellis = follow("docs/datasets.md")
    assert "mIoU: " in kitti and "CC-BY-NC-SA-3.0" in rellis


def test_the_rpvnet_page(follow):
    assert "mIoU: " in follow("projects/RPVNet/README.md")[-1]


def test_the_distillation_page(follow):
    follow("projects/Distill3D/README.md")
    trained = Segmenter("work_dirs/distill_semantickitti/epoch_36.pth")
    assert np.array_equal(raw_ids("out/scan.label"), trained("scan.bin").raw_ids)


def test_the_lang3dseg_page(follow, published, text_models, monkeypatch, capsys):  # noqa: F811
    page = "projects/Lang3DSeg/README.md"
    swaps = {  # for what needs a download
        "google/siglip-base-patch16-224": text_models["siglip"][0],
        "lang3dseg-tiny": str(published),
    }
    printed = follow(page, swaps)
    assert "mIoU: " in printed[2] and "1 automobile, 2 street" in printed[-1]

    ((script, *words),) = lines(page, "python")
    monkeypatch.setattr(sys, "argv", [script, *(swaps.get(word, word) for word in words)])
    with pytest.raises(SystemExit, match="^0$"):
        runpy.run_path(str(ROOT / script), run_name="__main__")
    assert "mIoU-10" in capsys.readouterr().out
