"""A plain folder: which files are scans and labels, and which split each is in."""

import os
import shutil
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpvnet_plugin.datasets import FolderScans
from rpvnet_plugin.datasets.transforms import LoadScan
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.results.output_folder import OutputFolder
from rpvnet_plugin.io.results.record import Origin
from rpvnet_plugin.sources.contents import Contents
from rpvnet_plugin.sources.indexer import Indexer
from rpvnet_plugin.sources.options import DataOptions
from tests.fixtures.folders import (
    CLASSES,
    GUESSED,
    POINTS,
    TRUE,
    infos,
    labelled,
    names,
    save,
    segmented,
)


def labels(root, split="all", classes=CLASSES, **options):
    scans = FolderScans(root, classes, split, pipeline=[LoadScan()], **options)
    return {i["name"]: scans.read_labels(i, len(POINTS)).tolist() for i in infos(scans)}


def test_labels_are_found_in_the_usual_layouts(tmp_path):
    layouts = {
        "a/0.pcd": "a/0.label",
        "a/1.bin": "a/1.npy",
        "b/velodyne/0.bin": "b/labels/0.label",
        "d/0.ply": "d/labels/0.npy",
        "e/cloud/0.bin": "e/cloud_label_id/0.label",
        "scans/f/0.npy": "labels/f/0.npy",
        "day2_relabeled/7.npy": "day2_relabeled/7.label",
        "g/0.bin": "g/0.ply",
    }
    root, expected = tmp_path / "my_labelled_data", {}
    for index, (scan, file) in enumerate(layouts.items()):
        own = np.random.default_rng(index).permutation(TRUE)
        save(root / scan)
        save(root / file, own)
        expected[scan[:-4]] = own.tolist()
    save(root / "c/velodyne/0.bin")
    save(root / "day2/7.npy")
    assert labels(root) == expected
    assert len(names(root, "all")) == len(layouts) + 2
    save(root / "e/other/0.bin")
    with pytest.raises(InputError, match="could label e/cloud/0.bin or e/other/0.bin"):
        labels(root)


@pytest.mark.parametrize(
    ("name", "field"), [("0.ply", "scalar_label"), ("0.pcd", "label"), ("0.las", None)]
)
def test_a_clouds_own_labels_are_read_and_must_agree_with_its_label_file(tmp_path, name, field):
    save(tmp_path / name, TRUE, field=field)
    assert labels(tmp_path) == {"0": TRUE.tolist()}
    save(tmp_path / "0.label", TRUE | 5 << 16)
    assert labels(tmp_path) == {"0": (TRUE | 5 << 16).tolist()}
    save(tmp_path / "0.label", GUESSED)
    with pytest.raises(InputError, match=f"0.label and .*{name} disagree on 60 points"):
        labels(tmp_path)
    assert labels(tmp_path, label_root=tmp_path) == {"0": GUESSED.tolist()}
    (tmp_path / "0.label").unlink()
    assert labels(tmp_path) == {"0": TRUE.tolist()}


def test_a_field_that_nobody_filled_in_is_no_source(tmp_path):
    save(tmp_path / "0.las", np.ones(60))
    save(tmp_path / "0.label", TRUE)
    save(tmp_path / "1.pcd", np.zeros(60))
    save(tmp_path / "2.pcd", np.ones(60))
    assert labels(tmp_path) == {"0": TRUE.tolist(), "2": [1] * 60}


def test_faulty_label_files_are_named(tmp_path):
    save(tmp_path / "0.bin")
    save(tmp_path / "0.npy", TRUE)
    with pytest.raises(InputError, match=r"0.npy has ids .* lack: \[2\]"):
        labels(tmp_path, classes={"a": 1, "c": 3})
    save(tmp_path / "0.npy", TRUE / 2)
    with pytest.raises(InputError, match="0.npy holds 0.5 at point 0"):
        labels(tmp_path)


def test_a_models_results_inside_the_data_are_neither_labels_nor_scans(tmp_path):
    for stem in ("0", "1"):
        scan = save(tmp_path / f"scans/{stem}.bin")
        segmented(tmp_path, scan, f"scans/{stem}.label", f"scans/{stem}.ply")
        segmented(tmp_path / "results/val", scan, f"{stem}.label", f"{stem}.ply", f"{stem}.npy")
    with pytest.raises(InputError, match="unedited result.*--labels"):
        Indexer(tmp_path, DataOptions(classes=CLASSES)).run()
    guessed = dict.fromkeys(["scans/0", "scans/1"], GUESSED.tolist())
    assert labels(tmp_path, label_root=tmp_path / "results/val") == guessed
    for stem in ("0", "1"):
        save(tmp_path / f"labels/{stem}.label", TRUE)
    assert labels(tmp_path, "train") == {"scans/0": TRUE.tolist()}
    assert labels(tmp_path, "val") == {"scans/1": TRUE.tolist()}


@pytest.mark.parametrize("out", ["data", "data/results", "elsewhere"])
def test_an_edited_cloud_replaces_the_stale_results_beside_it(tmp_path, out):
    root = save(tmp_path / "data/0.bin").parent
    out = segmented(tmp_path / out, root / "0.bin", "0.label", "0.ply")
    kept = np.random.default_rng(1).permutation(60)[:50]
    save(out / "0.ply", TRUE[kept], POINTS[kept], field="scalar_label")
    expected = np.where(np.isin(np.arange(60), kept), TRUE, 65535).tolist()
    assert labels(root, label_root=out) == {"0": expected}
    if out.is_relative_to(root):
        assert labels(root) == {"0": expected}

    save(out / "0.label", np.roll(TRUE, 2))
    with pytest.raises(InputError, match="disagree on 50 points"):
        labels(root, label_root=out)
    (out / "0.label").unlink()
    save(out / "0.ply", TRUE, POINTS + 0.5)
    with pytest.raises(InputError, match="only 0 of the 60 points .* without moving"):
        labels(root, label_root=out)


def test_corrections_under_a_new_name_do_not_lose_to_the_result(tmp_path):
    root = save(tmp_path / "data/0.bin").parent
    out = segmented(tmp_path / "out", root / "0.bin", "0.label", "0.ply")
    corrected = save(out / "0 - Cloud.ply", TRUE)
    with pytest.raises(InputError, match="0 - Cloud.ply .* name of the file that it corrects"):
        labels(root, label_root=out)
    corrected.replace(out / "0.ply")
    assert labels(root, label_root=out) == {"0": TRUE.tolist()}


def test_labels_follow_their_scan_and_no_other_of_its_name(tmp_path):
    save(tmp_path / "data/day1/0.bin", points=POINTS[::-1].copy())
    out = segmented(tmp_path / "out", save(tmp_path / "data/day2/0.bin"), "0.label")
    assert labels(tmp_path / "data", label_root=out) == {"day2/0": GUESSED.tolist()}
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    assert labels(moved, label_root=out) == {"day2/0": GUESSED.tolist()}
    with pytest.raises(InputError, match="made from another scan than .*day1/0.bin"):
        labels(moved / "day1", label_root=out)
    save(tmp_path / "data/day2/0.bin", points=POINTS[::-1].copy())
    with pytest.raises(InputError, match="made from another scan than .*day2/0.bin"):
        labels(tmp_path / "data", label_root=out)


def test_a_label_folders_ids_may_be_regrouped_but_not_given_other_meanings(tmp_path):
    root = save(tmp_path / "data/0.bin").parent
    out = segmented(tmp_path / "out", root / "0.bin", "0.label")
    assert labels(root, classes={"a": 1, "rest": [2, 3]}, label_root=out)
    for classes in (["b", "a", "c"], ["x", "y", "z"]):
        with pytest.raises(InputError, match="use .*out/classes.yaml"):
            labels(root, classes=classes, label_root=out)
    assert labels(root, classes=out / "classes.yaml", label_root=out)


def test_without_a_validation_folder_the_last_tenth_in_counting_order_is_held_out(tmp_path):
    labelled(tmp_path, *range(20))
    save(tmp_path / "20.bin")
    assert names(tmp_path, "val") == ["18", "19"]
    assert list(labels(tmp_path, "train")) == [str(number) for number in range(18)]


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 10**19)), min_size=1, unique=True))
def test_numbers_in_names_count(tmp_path_factory, pairs):
    def paths(pairs):
        return [f"day{day}/scan_{stamp}.bin" for day, stamp in pairs]

    root = tmp_path_factory.mktemp("numbers")
    for path in paths(pairs):
        save(root / path)
    assert Contents(root, None, ()).files == paths(sorted(pairs))


@pytest.mark.parametrize(
    ("val", "test"),
    [
        ("Val", "test"),
        ("eval", "testing"),
        ("val_set", "TestSet"),
        ("day2/validation-data", "test/day3"),
        ("training/val", "testing"),
        ("sequences/08", "test_split"),
    ],
)
def test_folders_name_the_splits(tmp_path, val, test):
    labelled(tmp_path, "interval/0", "latest/0", f"{val}/0", f"{test}/0")
    assert names(tmp_path, "train") == ["interval/0", "latest/0"]
    assert (names(tmp_path, "val"), names(tmp_path, "test")) == ([f"{val}/0"], [f"{test}/0"])


@pytest.mark.parametrize(
    ("other", "doubtful"),
    [
        ("day1/0", "day2_val/0"),
        ("day1/0", "testDrive/0"),
        ("train_0", "val_0"),
        ("train/0", "dev/0"),
    ],
)
def test_a_doubtful_name_is_refused_until_the_scan_is_moved(tmp_path, other, doubtful):
    labelled(tmp_path, other, doubtful)
    with pytest.raises(InputError, match=f"whether to train on .*{doubtful}.bin.*move it"):
        names(tmp_path, "train")
    for suffix in (".bin", ".label"):
        os.renames(tmp_path / f"{doubtful}{suffix}", tmp_path / f"val/{doubtful}{suffix}")
    assert (names(tmp_path, "train"), names(tmp_path, "val")) == ([other], [f"val/{doubtful}"])


def test_a_word_that_every_path_has_raises_no_doubt(tmp_path):
    labelled(tmp_path, "test_track_1/0", "test_track_2/0")
    assert names(tmp_path, "train") == ["test_track_1/0"]


def test_lists_name_the_splits(tmp_path):
    labelled(tmp_path, *(f"training/{stem}" for stem in ("a/0", "a/1", "a/2", "b/0", "c/5")))
    (tmp_path / "loss_train.txt").write_text("0 0.9\n1 0.5\n")
    (tmp_path / "pt_val.lst").write_text("a\\0.bin a\\0.label\r\n\r\n")
    assert names(tmp_path, "val") == ["training/a/0"] and len(names(tmp_path, "train")) == 4
    (tmp_path / "train.txt").write_text("0\n1\n")
    with pytest.raises(InputError, match="lists '0'.* with its folder"):
        names(tmp_path, "train")
    (tmp_path / "train.txt").write_text("b/0\n1\nc\n")
    assert names(tmp_path, "train") == ["training/a/1", "training/b/0", "training/c/5"]


def test_a_validation_list_is_never_passed_over(tmp_path):
    labelled(tmp_path, "scans/0", "scans/1", "scans/2")
    (tmp_path / "val.txt").write_text("frame0\n")
    with pytest.raises(InputError, match=r"'frame0' .* names no scan.* as 'scans/0\.bin'"):
        names(tmp_path, "train")
    for line in ("scans/0.bin", "000000", "/before/a/move/scans/0.bin", "D:\\data\\scans\\0.bin"):
        (tmp_path / "val.txt").write_text(line)
        assert names(tmp_path, "train") == ["scans/1", "scans/2"]


def test_part_of_a_moved_folder_finds_its_labels_in_the_whole_of_the_results(tmp_path):
    for day in "ab":
        segmented(tmp_path / "out", save(tmp_path / f"old/{day}/0.bin"), f"{day}/0.label")
    save(tmp_path / "out/b/0.label", TRUE)
    (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(InputError, match=r"part of the results in .*out; give that as --labels"):
        labels(tmp_path / "new/b", label_root=tmp_path / "out/b")
    assert labels(tmp_path / "new/b", label_root=tmp_path / "out") == {"0": TRUE.tolist()}


def test_results_in_the_first_format_of_the_record_are_results_too(tmp_path):
    save(tmp_path / "0.bin")
    save(tmp_path / "labels/0.label", TRUE)
    checksum = zlib.crc32(save(tmp_path / "0.label", GUESSED).read_bytes())
    (tmp_path / ".rpvnet-outputs").write_text(f'\n[1, "0.label", {checksum}]')
    assert labels(tmp_path) == {"0": TRUE.tolist()}
    assert labels(tmp_path, label_root=tmp_path) == {"0": GUESSED.tolist()}


def test_the_newest_results_count_whatever_their_format(tmp_path):
    scan = save(tmp_path / "data/0.bin")
    out = segmented(tmp_path / "out", scan, "0.label")
    with OutputFolder(out).writing("0.ply", Origin.of(scan, POINTS), CLASSES) as partial:
        save(partial, TRUE, suffix=".ply")
    assert labels(scan.parent, label_root=out) == {"0": TRUE.tolist()}


def test_an_edit_of_one_field_of_a_result_array_is_not_lost(tmp_path):
    scan, folder = save(tmp_path / "data/0.bin"), OutputFolder(tmp_path / "out")
    rows = np.rec.fromarrays([GUESSED, GUESSED.astype("i2") - 1], names="id,label")
    with folder.writing("0.npy", Origin.of(scan, POINTS), CLASSES) as partial:
        save(partial, rows, suffix=".npy")
    folder.write_classes(CLASSES)
    rows["label"] = TRUE - 1
    np.save(folder.root / "0.npy", rows)
    with pytest.raises(InputError, match="`id` .* and `label` .* disagree; correct both"):
        labels(scan.parent, label_root=folder.root)
    rows["id"] = TRUE
    np.save(folder.root / "0.npy", rows)
    assert labels(scan.parent, label_root=folder.root) == {"0": TRUE.tolist()}
