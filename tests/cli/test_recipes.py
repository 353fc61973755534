"""The recipes of docs/own-data.md, run from that page's own words with a few steps of training."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from mmdet3d.registry import DATASETS
from PIL import Image

from rpvnet_plugin import Segmenter
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.models.text import Anchors
from rpvnet_plugin.runtime.config.loading import load_config
from rpvnet_plugin.sources.table import Source
from rpvnet_plugin.structures import Camera, Taxonomy
from tests.fixtures.recipes import QUICK, STEPS, trained_on
from tests.fixtures.scans import with_own_data

PAGE = (Path(__file__).parents[2] / "docs/own-data.md").read_text()


@pytest.fixture
def recipe(invoke, tmp_path, monkeypatch):
    """Yields each command's output under a heading, so that a test can act between them."""
    monkeypatch.chdir(tmp_path)

    def run(heading, swaps=None, options=()):
        section = PAGE.split(f"### {heading}\n")[1].split("\n##")[0]
        for line in re.findall("^rpvnet (.*)", section, re.MULTILINE):
            words = shlex.split(re.sub(r"iter_\d+", f"iter_{STEPS}", line))
            words = [(swaps or {}).get(word, word) for word in words]
            if words[0] in ("train", "test"):
                words += ["--cfg-options", *QUICK, *options]
            result = invoke(*words)
            assert result.exit_code == 0, result.output
            yield result.output

    return run


@pytest.fixture(scope="module")
def streets():
    return [simulate_street(seed, columns=96) for seed in range(3)]


def save_scans(folder, streets):
    Path(folder).mkdir(parents=True)
    for index, street in enumerate(streets):
        street.points.tofile(f"{folder}/{index}.bin")


def test_the_pages_example_of_an_index_is_one(tmp_path):
    for name, text in re.findall(r"\n# (index/\S+)\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    index = Source.read(tmp_path / "index/dataset.yaml")
    assert index.root == tmp_path / "my_data" and index.taxonomy.raw_ids == ((3,), (4,))
    assert [row.split for row in index.rows] == ["train", "unused", "val"]


def test_labelled_scans_to_a_published_model(recipe, streets):
    save_scans("my_data", streets)
    save_scans("new_scans", streets[:1])
    for index, street in enumerate(streets):
        np.uint32(np.where(street.points[:, 2] < -1.4, 3, 4)).tofile(f"my_data/{index}.label")
    Path("classes.yaml").write_text("grass: 3\ntree: 4\n")
    _, tested, *_ = recipe("Fine-tune")
    assert "Testing on 1 scan, 2.bin" in tested
    expected = Segmenter(f"run/iter_{STEPS}.pth")(streets[0].points).raw_ids
    assert np.array_equal(np.fromfile("out/0.label", "u4"), expected) and set(expected) <= {3, 4}


def test_an_unlabelled_rig_to_a_published_model(recipe, invoke, streets):
    save_scans("my_rig/scans", streets)
    save_scans("new_scans", streets[:1])
    pose = [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]
    front = dict(intrinsics=[80, 80, 80, 40], lidar_to_camera=pose)
    Path("my_rig/calibration.yaml").write_text(yaml.safe_dump({"cameras": {"front": front}}))
    camera = Camera(
        np.array([[80.0, 0, 80], [0, 80, 40], [0, 0, 1]]), np.array(pose, float), (160, 80)
    )
    Path("classes.yaml").write_text("road: [road, asphalt]\nbuilding:\n")

    def own_ids(raw):
        return np.select([raw & 0xFFFF == 40, raw & 0xFFFF == 50], [1, 2]).astype(np.uint16)

    for folder in ("my_rig/front", "masks/front"):
        Path(folder).mkdir(parents=True)
    for index, street in enumerate(streets):
        Image.new("RGB", camera.size).save(f"my_rig/front/{index}.png")
        mask = own_ids(street.photograph(camera)[1].astype(np.uint32))
        Image.fromarray(mask).save(f"masks/front/{index}.png")
    # Exact masks and stored anchors stand in for the models, which would have to be downloaded.
    Anchors("none", ("road", "building"), torch.eye(2, 8)).save(Path("anchors.safetensors"))
    options = ["model.decode_head.text_anchors=anchors.safetensors", "amp=False"]
    curated, *_ = recipe("Label from images and words", {"sam2-siglip": "masks"}, options)

    advice = shlex.split(curated.splitlines()[-1])
    invoke(*advice[1:], "--work-dir", "advised", "--cfg-options", *QUICK)
    taught = trained_on("run")
    assert len(taught) == 2 and all(map(np.array_equal, taught, trained_on("advised")))
    for labels, street in zip(taught, streets):
        given = labels > 0
        assert given.sum() > 200 and np.mean(labels[given] == own_ids(street.labels)[given]) > 0.9
    distilling = with_own_data(load_config("distill-tiny", "my_rig"), None, labels="curated")
    rig = DATASETS.build({**distilling.train_dataloader.dataset, "pipeline": []})
    assert list(rig.get_data_info(0)["cameras"]) == ["front"]
    assert Taxonomy.load("out/classes.yaml").names == ("road", "building")
    expected = Segmenter(f"run/iter_{STEPS}.pth")(streets[0].points).raw_ids
    assert np.array_equal(np.fromfile("out/0.label", "u4"), expected)


def test_unlabelled_scans_learn_from_a_models_confident_labels(recipe, streets):
    save_scans("my_scans", streets)
    _, trained = recipe("Learn from a model's labels")
    assert "the score is agreement" in trained and Path(f"run/iter_{STEPS}.pth").is_file()
    teacher, taught = Segmenter("rpvnet-tiny"), trained_on("run")
    assert len(taught) == 2
    for labels, path in zip(taught, sorted(Path("my_scans").iterdir())):
        result = teacher(path)
        assert np.array_equal(labels, np.where(result.confidence >= 0.8, result.raw_ids, 0))
        assert 0 < np.count_nonzero(labels) < len(labels)


def test_an_edited_and_reordered_ply_is_what_is_trained_on(recipe, streets):
    save_scans("my_scans", streets)
    commands = recipe("Correct a model's labels")
    next(commands)
    cloud, truth = read_scan("guessed/0.ply"), streets[0].labels & 0xFFFF
    assert not np.array_equal(cloud.labels, truth)
    order = np.random.default_rng(0).permutation(len(cloud))
    header = ["ply", "format ascii 1.0", f"element vertex {len(cloud)}"]
    header += [f"property float {n}" for n in ("x", "y", "z", "scalar_intensity", "scalar_label")]
    rows = np.c_[cloud.points, truth][order]
    np.savetxt("guessed/0.ply", rows, "%f", header="\n".join([*header, "end_header"]), comments="")

    next(commands)
    corrected, guessed, _ = trained_on("run")  # none is held out, to be scored by agreement
    assert np.array_equal(corrected, truth)
    assert np.array_equal(guessed, np.fromfile("guessed/1.label", "u4"))

    shutil.rmtree("my_scans")
    assert "unedited results" in next(commands)
    (alone,) = trained_on("corrected")
    assert np.array_equal(alone, truth[order])
