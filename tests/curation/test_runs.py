"""`rpvnet curate` on folders of masks: its output, resuming, sharding, and what it refuses."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rpvnet_plugin.curation import FolderMasks, Photo, Sam2SiglipMasks, Sam3Masks
from rpvnet_plugin.curation.cache import MaskCache
from rpvnet_plugin.curation.pipeline import SHIPPED
from rpvnet_plugin.datasets import NuScenesScans, SemanticKittiScans
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.results.record import Record
from rpvnet_plugin.structures import Camera, Taxonomy, Vocabulary

FRAME = "sequences/00/labels/000001.label"
MASK = "masks/sequences/00/image_2/000001.png"
TAXONOMY = Taxonomy.load("semantickitti")


def label_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.label")}


@pytest.fixture
def asked(monkeypatch):
    """The stems of the images whose masks are read."""
    stems, read = [], FolderMasks.__call__

    def spy(self, photo, *args):
        stems.append(photo.path.stem)
        return read(self, photo, *args)

    monkeypatch.setattr(FolderMasks, "__call__", spy)
    return stems


def test_the_report_matches_the_files_and_a_data_set_reads_them(kitti, tmp_path, curate):
    out = tmp_path / "out"
    (kitti / "sequences/00/image_2/000002.png").unlink()
    report = curate(kitti, out, "--instances", kitti / "instances")
    names = sorted(label_files(out))
    curated, truth = (
        TAXONOMY.to_classes(np.concatenate([np.fromfile(root / name, "<u4") for name in names]))
        for root in (out, kitti)
    )
    scored = (curated < 19) & (truth < 19)
    assert report["frames"] == len(names) == len(list(out.rglob("*.jpg"))) == 3
    assert report["precision"] == round(100 * (curated == truth)[scored].mean(), 1) > 85
    assert report["coverage"] == round(100 * (curated < 19).mean(), 1)
    assert list(report["counts"].values()) == np.bincount(curated)[:19].tolist()
    road = [(side[scored] == 8) for side in (curated, truth)]
    iou = (road[0] & road[1]).sum() / (road[0] | road[1]).sum()
    assert report["iou_labelled"]["road"] == round(100 * iou, 1)
    assert Taxonomy.load(out / "classes.yaml") == TAXONOMY
    info = SemanticKittiScans(kitti, label_root=out).get_data_info(1)
    assert info["pts_semantic_mask_path"] == str(out / FRAME)


def test_nuscenes_is_labelled_all_round(simulated_nuscenes, tmp_path, curate):
    report = curate(simulated_nuscenes, tmp_path, "--split", "mini_val", "--overlays", 1)
    assert report["precision"] > 85 and len(list(tmp_path.rglob("*.jpg"))) == 6
    dataset = NuScenesScans(simulated_nuscenes, "mini_val", label_root=tmp_path)
    points = dataset.read_points(info := dataset.get_data_info(0))
    x, y = points[dataset.read_labels(info, len(points)) > 0, :2].T
    assert np.histogram(np.arctan2(y, x), 12, (-np.pi, np.pi))[0].all()


@pytest.mark.parametrize("config", SHIPPED)
def test_every_shipped_config_runs(simulated_kitti, tmp_path, curate, config):
    report = curate(simulated_kitti, tmp_path, "--config", config, "--overlays", 0)
    assert report["precision"] > 80 and report["coverage_in_view"] > 60


def test_true_labels_change_the_score_and_never_the_result(kitti, tmp_path, curate):
    assert "precision" in curate(kitti, tmp_path / "with")
    shutil.rmtree(kitti / "sequences/00/labels")
    assert "precision" not in curate(kitti, tmp_path / "without")
    assert label_files(tmp_path / "with") == label_files(tmp_path / "without")
    assert "precision" not in curate(kitti, tmp_path / "with")


@pytest.mark.parametrize("fatal", ["000001.image_2.jpg", "000001.label"])
def test_a_killed_run_resumes(kitti, tmp_path, curate, asked, monkeypatch, fatal):
    out, replace = tmp_path / "out", type(tmp_path).replace
    expected = curate(kitti, tmp_path / "whole")
    curate(kitti, out, "--config", "sam2-siglip")

    def die(partial, target):
        if target.name == fatal:
            raise MemoryError
        return replace(partial, target)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(type(tmp_path), "replace", die)
        curate(kitti, out)
    assert not (out / "report.json").exists()
    asked.clear()
    assert curate(kitti, out) == expected and asked == ["000001", "000002", "000003"]
    assert label_files(out) == label_files(tmp_path / "whole")


def test_whatever_changes_is_curated_again_and_nothing_else(kitti, tmp_path, curate, asked):
    def redone(*options):
        asked.clear()
        curate(kitti, tmp_path / "out", *options)
        return len(asked)

    assert (redone(), redone()) == (4, 0)
    picture = tmp_path / "out/overlays/sequences/00/labels/000001.image_2.jpg"
    before = picture.read_bytes()
    Image.new("L", (208, 64), 50).save(kitti / MASK)
    assert redone("--overlays", 0) == 1 and picture.read_bytes() != before
    assert set(np.fromfile(tmp_path / "out" / FRAME, "<u4")) == {0, 50}
    scan = kitti / "sequences/00/velodyne/000003.bin"
    (np.fromfile(scan, "<f4") * np.float32(1.01)).tofile(scan)
    assert redone() == 1
    (tmp_path / "out" / FRAME).unlink()
    assert redone() == 1
    shutil.copy(kitti / "sequences/00/calib.txt", tmp_path)
    text = (tmp_path / "calib.txt").read_text().replace("-2.7000", "-2.9000")
    (kitti / "sequences/00/calib.txt").write_text(text)
    assert redone() == 4
    assert redone("--config", "lang3dseg_no-ground") == 4
    for priority in (1, 2):
        text = f"taxonomy: semantickitti\nclasses: {{car: {{priority: {priority}}}}}"
        (tmp_path / "words.yaml").write_text(text)
        assert redone("--classes", tmp_path / "words.yaml") == 4
    assert set(np.fromfile(tmp_path / "out" / FRAME, "<u4")) <= {0, 10}


@pytest.mark.parametrize(
    "names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")]
)
def test_ranks_share_the_frames(kitti, tmp_path, curate, asked, monkeypatch, names):
    expected, reports = curate(kitti, tmp_path / "whole"), []
    asked.clear()
    monkeypatch.setenv(names[1], "3")
    for rank in "201":
        monkeypatch.setenv(names[0], rank)
        reports.append(curate(kitti, tmp_path / "out"))
    assert reports == [None, None, expected] and len(asked) == 4
    assert label_files(tmp_path / "out") == label_files(tmp_path / "whole")


def test_labels_that_it_did_not_write_are_left_alone(kitti, tmp_path, curate):
    copy, linked = tmp_path / "copy", tmp_path / "linked"
    shutil.copytree(kitti, copy)
    linked.mkdir()
    (linked / "sequences").symlink_to(kitti / "sequences")
    (copy / FRAME.replace("01.", "00.")).unlink()  # it is not written either
    before = label_files(tmp_path)
    for out in (kitti, copy, linked):
        with pytest.raises(InputError, match="give --out"):
            curate(kitti, out)
    with pytest.raises(InputError, match="where true labels go"):
        curate(kitti, linked, "--split", "test")
    assert label_files(tmp_path) == before


def test_a_corrected_label_is_kept_and_the_run_goes_on(kitti, tmp_path, run, curate):
    out, late = tmp_path / "out", kitti / "sequences/00/image_2/000003.png"
    late.rename(tmp_path / late.name)
    curate(kitti, out)
    (out / FRAME).write_bytes(b"mine")
    (tmp_path / late.name).rename(late)
    printed = run("curate", kitti, "--out", out, "--masks", kitti / "masks")
    assert "Kept 1 corrected" in printed and "3 frames are model-labelled" in printed
    assert (out / FRAME).read_bytes() == b"mine" and len(label_files(out)) == 4


def test_the_users_own_class_file_report_and_pictures_stay(kitti, tmp_path, run):
    mine = {
        "classes.yaml": "# my prompts\ntaxonomy: semantickitti\nclasses: {car: [car, van]}",
        "report.json": "{}",
        "records/notes.txt": "",
        "overlays/sequences/00/labels/000001.image_2.jpg": "mine",
    }
    for name, text in mine.items():
        (path := tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    printed = run("curate", kitti, "--out", tmp_path / "out", "--masks", kitti / "masks")
    assert "Kept 2 file(s) that no record shows as ours" in printed
    assert {name: (tmp_path / "out" / name).read_text() for name in mine} == mine


def test_the_advice_trains_on_the_curated_labels_alone(kitti, tmp_path, run, follow_advice):
    shutil.rmtree(kitti / "sequences/00/labels")
    printed = run("curate", kitti, "--out", tmp_path / "out", "--masks", kitti / "masks")
    follow_advice(printed, tmp_path / "run", steps=1, config="rpvnet-tiny_finetune")
    assert (tmp_path / "run/iter_1.pth").is_file()


def test_a_folder_with_records_of_format_1_is_taken_over(kitti, tmp_path, curate):
    out, edited = tmp_path / "out", FRAME.replace("01.", "02.")
    for name in (FRAME, edited):
        record = dict(version=1, labels=hashlib.sha256(b"old").hexdigest(), replaces=None)
        for path, text in ((name, "old"), (f"records/{name[:-6]}.json", json.dumps(record))):
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            (out / path).write_text(text)
    (out / "classes.yaml").write_text(json.dumps(TAXONOMY.to_dict()))
    (out / edited).write_text("mine")
    assert curate(kitti, out)["frames"] == 3
    curate(kitti, tmp_path / "fresh")
    assert label_files(out) == label_files(tmp_path / "fresh") | {Path(edited): b"mine"}


def test_masks_that_the_first_release_cached_are_found(tmp_path, monkeypatch):
    """The keys are those that release 0.1.0 gave this photo. A miss would load a model."""
    keys = [
        "b21740ffbe54da9f8a1509d03223b9376e65164fccf5a6ea0a382f080364a44d",  # SAM 2's regions
        "5dd4bc685502e8aaa659f5bd5d5ab8cfb65cef49acb7333a37222f8352411620",  # SigLIP's "car"
        "0e8f00b10340819ec4f02c1dd58a3902544546cf43e5f2bb0915084fbf684558",  # SAM 3's masks
    ]
    entry = dict(bits=np.full((1, 1, 1), 128, np.uint8), width=1, scores=[1.0], phrase=["car"])
    entry.update(asked=["car"], embeddings=[[1.0, 0]], embedding=[1.0, 0])
    for key in keys:
        (tmp_path / key[:2]).mkdir()
        np.savez_compressed(tmp_path / key[:2] / f"{key[2:]}.npz", **entry)
    for module in ("base", "sam2_siglip"):
        name = f"rpvnet_plugin.curation.sources.{module}.weights_version"
        monkeypatch.setattr(name, lambda model: "commit")
    (tmp_path / "image").write_bytes(b"image")
    camera = Camera(np.array([[100.0, 0, 50], [0, 100, 50], [0, 0, 1]]), np.eye(4), (100, 100))
    points = np.array([[1, 0.5, 9, 200], [-1, 0, 4, 17]], np.float32)
    photo = Photo.of(points, "front", tmp_path / "image", camera)
    words = Vocabulary.load(dict(classes=dict(car=["car"]), background=[]))
    for source in (Sam2SiglipMasks(), Sam3Masks()):
        masks = source(photo, words, MaskCache(tmp_path))
        assert masks.bits.item() == 128 and masks.scores.tolist() == [[1, 0]]


def test_a_class_file_of_other_classes_is_left_alone(kitti, tmp_path, curate):
    (tmp_path / "classes.yaml").write_text("[cone, kerb]")
    with pytest.raises(InputError, match="classes.yaml lists other classes"):
        curate(kitti, tmp_path)


def test_an_archive_holds_masks_that_overlap(kitti, tmp_path, curate):
    (kitti / MASK).unlink()
    masks = np.ones((2, 64, 208), bool)
    masks[0, :, 104:] = False
    np.savez((kitti / MASK).with_suffix(".npz"), masks=masks, ids=[50, 40], scores=[0.2, 0.9])
    curate(kitti, tmp_path / "out")
    labels = np.fromfile(tmp_path / "out" / FRAME, "<u4")
    y = np.fromfile(kitti / "sequences/00/velodyne/000001.bin", "<f4")[1::4]
    assert set(labels[y > 1]) == {0, 50} and set(labels[y < -1]) == {0, 40}


def as_archive(path, **arrays):
    path.unlink()
    np.savez(path.with_suffix(".npz"), **arrays)


def test_an_archive_that_declares_too_much_is_not_unpacked(kitti, tmp_path, curate):
    (kitti / MASK).unlink()
    with zipfile.ZipFile((kitti / MASK).with_suffix(".npz"), "w") as archive:
        archive.writestr("masks.npy", b"")
        archive.getinfo("masks.npy").file_size = 600 << 20
    with pytest.raises(InputError, match="000001.npz: takes 600 MB"):
        curate(kitti, tmp_path / "out")


def test_the_labels_carry_the_licence_of_their_data(kitti, tmp_path, run):
    words = ("curate", kitti, "--out", tmp_path / "out", "--masks", kitti / "masks")
    assert "licence:" not in run(*words, "--overlays", 0)  # the simulator's data is free
    (kitti / "results.csv").unlink()  # so that it passes for the benchmark's
    for options, licence in (
        ([], "CC-BY-NC-SA-4.0"),
        (["--licence", "CC-BY-4.0"], "CC-BY-NC-SA-4.0 AND CC-BY-4.0"),
    ):
        printed = run(*words, "--overlays", 0, "--format", "ply", *options)
        assert f"{licence} (not for commercial use)" in printed
        for name in (FRAME, FRAME.replace(".label", ".ply")):
            assert Record(tmp_path / "out").find(name).licence == licence


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "needs one mask file"),
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "not a readable image"),
        (lambda path: Image.new("L", (104, 32)).save(path), "104 x 32"),
        (lambda path: Image.new("RGB", (208, 64), "red").save(path), "colour picture"),
        (lambda path: Image.new("L", (208, 64), 7).save(path), r"lack: \[7\]"),
        (lambda path: path.rename(path.with_suffix(".npz")), "damaged or in another format"),
        (lambda path: as_archive(path, mask=np.ones((1, 64, 208), bool)), "needs boolean `masks`"),
        (lambda path: as_archive(path, masks=np.ones((1, 64, 208)), ids=[40]), "float64 masks"),
    ],
)
def test_a_faulty_mask_is_named(kitti, tmp_path, curate, spoil, message):
    spoil(kitti / MASK)
    with pytest.raises(InputError, match=f"000001.*{message}"):
        curate(kitti, tmp_path / "out")


def test_a_folder_with_nothing_to_curate_is_refused(kitti, tmp_path, curate):
    with pytest.raises(InputError, match="no ROS log.*calibration.yaml"):
        curate(tmp_path, tmp_path / "out")
    shutil.rmtree(kitti / "sequences/00/image_2")
    with pytest.raises(InputError, match="has an image"):
        curate(kitti, tmp_path / "out")
