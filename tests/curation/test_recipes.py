"""The recipes of docs/curation.md and docs/robot-log.md, run from those pages' own words."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from rpvnet_plugin.datasets.simulator import Drive, write_log
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.io.results.record import Record
from rpvnet_plugin.models.text import Anchors
from rpvnet_plugin.runtime.config.loading import load_config
from rpvnet_plugin.sources.table import Source
from rpvnet_plugin.structures import Vocabulary
from tests.fixtures.recipes import QUICK, STEPS, trained_on

DOCS = Path(__file__).parents[2] / "docs"
CURATION, LOG = ((DOCS / name).read_text("utf-8") for name in ("curation.md", "robot-log.md"))
WORDS = re.search("printf '(.*)'", LOG)[1].replace(r"\n", "\n")
DRIVE = Drive(sweeps=2, columns=96, image_size=(120, 68))


@pytest.fixture
def recipe(run, tmp_path, monkeypatch):
    """Yields the output of each command under a heading. Exact masks stand in for the models."""
    monkeypatch.chdir(tmp_path)
    write_log("drive", DRIVE.messages(Path("masks")))

    def commands(heading, *options):
        section = CURATION.split(f"## {heading}\n")[1].split("\n##")[0]
        for line in re.findall("^rpvnet (.*)", section, re.MULTILINE):
            line = re.sub(r"iter_\d+", f"iter_{STEPS}", line).replace("sam2-siglip", "masks")
            more = ["--cfg-options", *QUICK, *options] if line.startswith("train") else []
            yield run(*shlex.split(line), *more)

    return commands


@pytest.fixture
def my_rig(recipe, run):
    run("curate", "drive", "--masks", "masks", "--out", "unpacked", "--overlays", 0)
    shutil.copytree("unpacked/rig", "my_rig")


def correct(path):
    """Call a cloud's high points vegetation, and save it shuffled, as an editor may."""
    cloud = read_scan(path)
    labels = np.where(cloud.points[:, 2] > 0, 70, cloud.labels)
    header = ["ply", "format ascii 1.0", f"element vertex {len(cloud)}"]
    header += [f"property float {name}" for name in ("x", "y", "z", "scalar_label")]
    rows = np.random.default_rng(0).permutation(np.c_[cloud.points[:, :3], labels])
    np.savetxt(path, rows, "%f", header="\n".join([*header, "end_header"]), comments="")
    assert (labels != cloud.labels).any()
    return labels


def test_the_pages_words_are_class_files():
    assert all(Vocabulary.load(WORDS.split()).inherits.values()) and "person" in WORDS
    example = Vocabulary.load(yaml.safe_load(re.search("```yaml\n(.*?)```", CURATION, re.S)[1]))
    assert example.inherits == dict(road="road", person="person", pallet=None)


def test_clouds_hold_the_labels_and_follow_them_unless_corrected(my_rig, run):
    words = ("curate", "my_rig", "--masks", "masks", "--out", "curated", "--overlays", 0)
    run(*words)
    run(*words, "--format", "ply,pcd,laz")
    correct("curated/scans/000000.ply")
    before = {path: path.read_bytes() for path in Path("curated/scans").iterdir()}
    assert "Kept 1 corrected" in run(*words, "--config", "lang3dseg_projection-only")
    changed = {path.name for path in before if path.read_bytes() != before[path]}
    assert changed == {f"000001.{suffix}" for suffix in ("label", "ply", "pcd", "laz")}
    labels, scan = np.fromfile("curated/scans/000001.label", "<u4"), list(DRIVE.scans())[1][1]
    for suffix in ("ply", "pcd", "laz"):
        cloud = read_scan(f"curated/scans/000001.{suffix}")
        np.testing.assert_allclose(cloud.points[:, :3], scan.points[:, :3], atol=1e-3)
        stored = cloud.labels
        np.testing.assert_array_equal(stored, labels)
    with pytest.raises(InputError, match="give any of label,ply,pcd,laz"):
        run(*words, "--format", "mcap")


def test_a_corrected_cloud_is_what_is_indexed_and_trained_on(recipe, my_rig, run):
    commands = recipe("Correct the labels")
    next(commands)
    corrected = correct("curated/scans/000000.ply")
    run("index", "my_rig", "--labels", "curated", "--out", "index")
    first, second = Source.read("index/dataset.yaml").split("all")
    assert (Path(first.labels).suffix, Path(second.labels).suffix) == (".ply", ".label")
    assert (first.labelled_by, second.labelled_by) == ("model, corrected", "model")
    next(commands)
    np.testing.assert_array_equal(trained_on("run")[0], corrected)

    run("index", "curated", "--classes", "curated/classes.yaml", "--out", "alone")
    (alone,) = Source.read("alone/dataset.yaml").split("train")
    assert alone.scan == "scans/000000.ply"


def test_the_commercial_recipe_gives_weights_that_nothing_binds(recipe):
    config = load_config("lang3dseg-tiny")
    assert "siglip" in config.model.decode_head.text_anchors and not config.get("load_from")
    Path("words.txt").write_text(f"{WORDS}pallet\n")
    for path in Path("masks").rglob("*.png"):
        ids = np.asarray(Image.open(path))
        Image.fromarray(np.select([ids == 40, ids == 50], [1, 5]).astype(np.uint8)).save(path)
    names = (*WORDS.split(), "pallet")
    Anchors("none", names, torch.eye(len(names))).save(Path("anchors.safetensors"))
    options = ("model.decode_head.text_anchors=anchors.safetensors", "amp=False")
    printed = "\n".join(recipe("Licences", *options))
    assert re.search(r"Known words.*: road, sidewalk, grass \(like terrain\).*person\.", printed)
    assert re.search(r"New words.*: pallet\.", printed)
    assert Record(Path("curated")).find("scans/000000.label").licence is None
    assert Path("mine.safetensors").is_file() and "commercial use" not in printed
