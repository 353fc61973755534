import errno
import json
import re
import shutil
import threading
import weakref
import zlib
from dataclasses import replace

import laspy
import numpy as np
import pandas as pd
import pytest
import torch
import trimesh
from mmdet3d.structures import Det3DDataSample
from PIL import Image
from pypcd4 import PointCloud

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.labelling import THREADS
from rpvnet_plugin.apis.segment import FORMATS, segment
from rpvnet_plugin.checkpoints.checkpoint import Checkpoint, write_weights
from rpvnet_plugin.datasets.folder import FolderScans
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.geometry.sweep import Sweep
from rpvnet_plugin.inference.tta import AveragedViews
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.io.results import writers
from rpvnet_plugin.io.results.older_records import HIDDEN
from rpvnet_plugin.io.results.output_folder import OutputFolder, classes_of
from rpvnet_plugin.ops import BACKENDS
from rpvnet_plugin.ops.precision import PRECISIONS
from rpvnet_plugin.structures import Taxonomy
from rpvnet_plugin.structures.sensor import rotation_matrix

NO_RETURN = np.array([[np.nan, 1, 1, 0], [1, -np.inf, 1, 0], [0, 0, 0, 0.5], [1e4, 0, 0, 1]], "f4")


@pytest.fixture
def run(invoke, weights):
    return lambda *words: invoke(*words, "--model", weights)


def saved(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    points.tofile(path)
    return path


def files_in(folder):
    """All but the folder's account of itself."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    paths = (
        path
        for path in paths
        if not path.name.startswith((HIDDEN, "results.", "classes.", "stamps."))
    )
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def test_every_format_and_intensity_scale_gets_the_same_labels(
    run, segmenter, every_format, street, tmp_path
):
    result = segmenter(street)
    for scale in (255, 65535):
        assert np.array_equal(segmenter(street * (1, 1, 1, scale)).labels, result.labels)
    assert run("segment", every_format, "--out", tmp_path).exit_code == 0
    assert len(names := files_in(tmp_path)) == len(list(every_format.iterdir()))
    for name in names:
        assert np.array_equal(np.fromfile(tmp_path / name, "<u4"), result.raw_ids), name


def test_every_output_has_one_entry_for_each_row(run, segmenter, tilted, tmp_path):
    points = np.r_[NO_RETURN, tilted]
    scan, out = saved(tmp_path / "a.b.bin", points), tmp_path / "out"
    run("segment", scan, "--format", "label, PLY,npy,png,pcd,laz", "--out", out)
    result = segmenter(scan)
    ply = trimesh.load(out / "a.b.ply", process=False).metadata["_ply_raw"]["vertex"]["data"]
    table, raw = np.load(out / "a.b.npy"), np.fromfile(out / "a.b.label", "<u4")
    assert not raw[:4].any() and raw[4:].all()
    assert np.array_equal(result.taxonomy.to_classes(raw)[4:], result.labels[4:])
    assert np.array_equal(table["id"], raw) and np.array_equal(ply["label"], raw)
    assert np.array_equal(table["label"], result.labels)
    assert np.array_equal(table["confidence"], result.confidence)
    np.testing.assert_array_equal(ply["y"], points[:, 1])
    assert ply["green"][9] == result.taxonomy.colors[result.labels[9]][1]
    assert Image.open(out / "a.b.png").format == "PNG"
    assert classes_of(out) == result.taxonomy

    red, green, blue = result.taxonomy.colors[result.labels[9]]
    pcd, laz = PointCloud.from_path(out / "a.b.pcd").pc_data, laspy.read(out / "a.b.laz")
    assert pcd["rgb"][9].tobytes() == bytes([blue, green, red, 0])
    assert laz.header.are_points_compressed and laz.blue[9] == blue * 257
    for cloud in (ply, pcd, laz):
        assert np.array_equal(cloud["confidence"], result.confidence)
    for suffix in ("ply", "pcd", "laz"):
        back = read_scan(out / f"a.b.{suffix}")
        assert np.array_equal(back.labels, raw)
        np.testing.assert_allclose(back.points[4:, :3], tilted[:, :3], atol=0.00051)
        again = segmenter(back).labels
        assert (again[:4] == -1).all() and (again == result.labels).mean() > 0.98


def test_a_folder_goes_on_past_bad_files_and_prints_each_sensor_once(run, street, tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    for seed, name in enumerate(("a/0.bin", "a/1.bin", "b/0.bin")):
        saved(folder / name, simulate_street(seed, "vlp-16", 256).points)
    saved(folder / "a/0x.bin", street)
    saved(folder / "a/cut.bin", street.ravel()[:-1])
    saved(folder / "a/mm.bin", street * np.float32(1000))
    done = run("segment", folder, tmp_path / "absent.pcd", "--out", out)
    assert done.exit_code == 1 and done.output.count(": sensor ") == 2
    for cause in ("cut.bin: truncated", "millimetres", "absent.pcd: no such file", "3 failed"):
        assert cause in done.output
    assert files_in(out) == ["a/0.label", "a/0x.label", "a/1.label", "b/0.label"]


def test_only_unchanged_results_are_replaced(run, street, tmp_path):
    scan = saved(tmp_path / "velodyne/0.bin", street)
    truth = saved(tmp_path / "labels/0.label", np.ones(len(street), "u4"))
    np.save(array := tmp_path / "1.npy", street)
    before = truth.read_bytes(), array.read_bytes()
    assert run("segment", scan, "--out", truth.parent).exit_code == 1
    assert "is an input" in run("segment", array, "--format=npy", "--out", tmp_path).output
    assert (truth.read_bytes(), array.read_bytes()) == before

    again = ("segment", scan.parent, "--format", "label,ply", "--out", scan.parent / "out")
    assert run(*again).exit_code == 0
    saved(scan, street[::2])
    assert run(*again).exit_code == 0 and files_in(again[-1]) == ["0.label", "0.ply"]
    assert (again[-1] / "0.label").stat().st_size == 4 * len(street[::2])
    corrected = shutil.copy(truth, again[-1])
    assert run(*again).exit_code == 1 and np.fromfile(corrected, "u4").max() == 1


def test_a_bag_and_a_folder_of_its_name_do_not_share_an_output(run, street, write_bag, tmp_path):
    saved(tmp_path / "in/drive/top/000000.bin", street)
    write_bag(tmp_path / "in/drive.bag", street[::2], topics=["/top"])
    done = run("segment", tmp_path / "in", "--out", tmp_path / "out")
    assert done.exit_code == 1 and "000000.bin, not from" in done.output
    assert (tmp_path / "out/drive/top/000000.label").stat().st_size == 4 * len(street)


def test_an_interrupted_write_leaves_nothing(run, street, tmp_path, monkeypatch):
    def interrupted(result, path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setitem(writers.WRITERS, "label", interrupted)
    done = run("segment", saved(tmp_path / "0.bin", street), "--out", tmp_path / "out")
    assert done.exit_code != 0 and files_in(tmp_path / "out") == []


def test_scans_are_not_kept(segmenter, street, tmp_path, monkeypatch):
    labels, confidence = segmenter.predictor(street.copy())
    monkeypatch.setattr(segmenter, "predictor", lambda _: (labels.copy(), confidence.copy()))
    for index in range(36):
        saved(tmp_path / f"in/{index}.bin", street)
    alive, held, estimate = weakref.WeakSet(), [], segmenter.estimate

    def watched(scan, *settings):
        alive.add(scan)
        held.append(len(alive))
        return estimate(scan, *settings)

    monkeypatch.setattr(segmenter, "estimate", watched)
    segment(segmenter, [tmp_path / "in"], tmp_path / "out")
    in_flight = 2 * (THREADS + 1)  # reading, and writing
    assert len(held) == 36 and 0 < max(held) <= in_flight + 2


def test_demo_and_doctor(run, street, tmp_path, monkeypatch):
    monkeypatch.setattr("rpvnet_plugin.apis.demo.SWEEPS", 2)
    printed = run("demo", "--out", tmp_path).output
    assert re.search(r"\nDone in \d+\.\d s", printed) and "sensor sensor" not in printed
    written = files_in(tmp_path)
    assert {"street.bin", "street.label", "street.png", "drive/000001.png"} <= set(written)
    assert len(pd.read_csv(tmp_path / "drive/000001.objects.csv").columns) == 13
    monkeypatch.chdir(tmp_path)
    advice = printed.splitlines()[-1].replace("DRIVE", "drive/scans").split()
    assert run(*advice[1:]).exit_code == 0 and (tmp_path / "out/000001.png").is_file()
    assert "self-test" in run("doctor").output
    report = run("doctor", saved(tmp_path / "a.bin", np.r_[street, NO_RETURN])).output
    assert "2 not finite, 1 zero, 1 out of range" in report and "64 beams" in report
    with pytest.raises(InputError, match="--format is 'las'"):
        run("segment", tmp_path, "--format", "las", "--out", tmp_path)


def test_help_shows_every_choice(invoke):
    words = re.findall(r"\w+", invoke("segment", "--help").output)
    assert {*FORMATS, *BACKENDS, *PRECISIONS} <= set(words)


def test_redirected_output_gets_lines_of_progress(run, street, tmp_path, monkeypatch):
    monkeypatch.setattr("rpvnet_plugin.io.console.PAUSE", -1)
    for index in range(3):
        saved(tmp_path / f"in/{index}.bin", street[::8])
    assert "Segmenting: 2 of 3" in run("segment", tmp_path / "in", "--out", tmp_path / "out").output


def test_stated_columns_and_a_data_frames_names_are_followed(run, segmenter, street, tmp_path):
    names, rows = ["intensity", "z", "y", "x"], street[:, ::-1].copy()
    expected = segmenter(street)
    assert np.array_equal(segmenter(pd.DataFrame(rows, columns=names)).labels, expected.labels)
    (sensor := tmp_path / "sensor.yaml").write_text(f"columns: {names}")
    scan = saved(tmp_path / "0.bin", rows)
    stated = Segmenter(segmenter.model, sensor=sensor)
    for source in (scan, rows):
        assert np.array_equal(stated(source).labels, expected.labels)
    done = run("segment", tmp_path, "--sensor", sensor, "--out", tmp_path / "out")
    assert np.array_equal(np.fromfile(tmp_path / "out/0.label", "<u4"), expected.raw_ids)
    assert "Skipped 1 file that is no scan: sensor.yaml" in done.output


def test_tta_is_that_of_rpvnet_test_and_unsure_rows_get_no_label(run, segmenter, street, tmp_path):
    points = np.r_[street, NO_RETURN]
    averaged = Segmenter(segmenter.model, tta=True, precision="float32")(points)
    data = dict(inputs=dict(points=[torch.tensor(street)]), data_samples=[Det3DDataSample()])
    with torch.no_grad():
        (sample,) = AveragedViews(segmenter.model).test_step(data)
    confidence, labels = sample.pts_seg_logits.pts_seg_logits.exp().max(dim=0)
    np.testing.assert_allclose(averaged.confidence, np.r_[confidence, [0] * 4], atol=1e-4)
    assert (averaged.labels == np.r_[labels, [-1] * 4]).mean() > 0.999
    assert (averaged.labels[-4:] == -1).all() and (
        averaged.labels != segmenter(points).labels
    ).any()

    least = round(float(np.median(averaged.confidence)), 3)
    options = ("--tta", "--min-confidence", least, "--precision", "float32")
    run("segment", saved(tmp_path / "0.bin", points), *options, "--out", tmp_path)
    expected = np.where(averaged.confidence >= least, averaged.raw_ids, 0)
    assert np.array_equal(np.fromfile(tmp_path / "0.label", "<u4"), expected)
    for wrong in (90, -1, np.nan):
        with pytest.raises(InputError, match="give a probability"):
            Segmenter(segmenter.model, min_confidence=wrong)


BACKWARDS = """
from mmdet3d.registry import MODELS

@MODELS.register_module()
class Backwards(MODELS.get("{}")):
    def logits(self, batch):
        return super().logits(batch).flip(1)
"""


def test_import_brings_a_users_own_segmentor(invoke, weights, segmenter, street, tmp_path):
    header, tensors = Checkpoint.read(weights).deployed()
    (module := tmp_path / "backwards.py").write_text(BACKWARDS.format(header.model["type"]))
    mine = tmp_path / "mine.safetensors"
    write_weights(mine, replace(header, model={**header.model, "type": "Backwards"}), tensors)
    words = ("segment", saved(tmp_path / "0.bin", street), "--model", mine, "--out", tmp_path)
    with pytest.raises(InputError, match="--import"):
        invoke(*words)
    invoke(*words, "--import", module)
    labels = segmenter.taxonomy.to_classes(np.fromfile(tmp_path / "0.label", "<u4"))
    assert (labels == 18 - segmenter(street).labels).mean() > 0.99


def test_a_second_day_does_not_replace_the_first(run, segmenter, street, tilted, tmp_path):
    days, out = [tmp_path / "day1", tmp_path / "day2"], tmp_path / "out"
    for day, points in zip(days, (street, tilted)):
        saved(day / "0.bin", points)
    run("segment", days[0], "--out", out)
    done = run("segment", days[1], "--out", out)
    assert done.exit_code == 1 and "day1/0.bin, not from" in done.output
    assert np.array_equal(np.fromfile(out / "0.label", "<u4"), segmenter(street).raw_ids)
    assert run("segment", *days, "--out", out).exit_code == 0
    assert np.array_equal(np.fromfile(out / "day2/0.label", "<u4"), segmenter(tilted).raw_ids)


def test_a_second_model_may_replace_the_firsts_labels_but_not_join_them(
    run, segmenter, street, tmp_path
):
    first, second = (saved(tmp_path / f"{name}.bin", street[::8]) for name in "ab")
    earlier, words = OutputFolder(out := tmp_path / "out"), Taxonomy.load(["car", "road"])
    earlier.write("a.label", np.ones(len(street[::8]), "u4").tofile, taxonomy=words)
    earlier.write_classes(words)
    for scan, formats in ((second, "label"), (first, "ply")):
        with pytest.raises(InputError, match="in other classes, such as a.label"):
            run("segment", scan, "--format", formats, "--out", out)
    assert classes_of(out).names == words.names and files_in(out) == ["a.label"]
    assert run("segment", first, second, "--out", out).exit_code == 0
    assert classes_of(out) == segmenter.taxonomy


def test_a_folder_of_version_1_is_run_again_but_not_given_to_another_scan(run, street, tmp_path):
    old = saved(tmp_path / "out/0.label", np.ones(len(street), "u4"))
    (old.parent / HIDDEN).write_text("\n" + json.dumps([1, old.name, zlib.crc32(old.read_bytes())]))
    done = run("segment", saved(tmp_path / "b/0.bin", street[::2]), "--out", old.parent)
    assert "another scan" in done.output and np.fromfile(old, "u4").max() == 1
    run("segment", saved(tmp_path / "a/0.bin", street), "--out", old.parent)
    assert np.fromfile(old, "u4").max() > 1


def test_results_are_inputs_only_where_their_scans_are_not(run, street, tmp_path):
    data = saved(tmp_path / "data/0.bin", street).parent
    run("segment", data, "--format", "pcd", "--out", data / "first")
    done = run("segment", data, "--out", tmp_path / "second")
    assert files_in(tmp_path / "second") == ["0.label"] and "Skipped" not in done.output
    assert run("segment", data / "first", "--out", tmp_path / "third").exit_code == 0
    assert files_in(tmp_path / "third") == ["0.label"]


def test_ranks_share_files_and_whole_drives_and_no_scan_takes_anothers_mount(
    run, segmenter, street, write_bag, tmp_path, monkeypatch
):
    expected, out = {}, tmp_path / "out"
    for index, pitch in enumerate((8, 11, 14)):  # near enough to pass for one sensor
        points = np.c_[street[:, :3] @ rotation_matrix((0, pitch, 0)), street[:, 3]].astype("f4")
        saved(tmp_path / f"in/{index}.bin", points)
        expected[f"{index}.label"] = segmenter(points).raw_ids
        expected[f"drive/top/00000{index}.label"] = segmenter(street).raw_ids
    write_bag(tmp_path / "in/drive.bag", street, topics=["/top"], repeats=3)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, count in ((1, 1), (0, 6)):
        monkeypatch.setenv("RANK", str(rank))
        assert run("segment", tmp_path / "in", "--out", out).exit_code == 0
        assert len(files_in(out)) == count
    for name, raw in expected.items():
        assert np.array_equal(np.fromfile(out / name, "<u4"), raw), name
    assert len(pd.read_csv(out / "drive/top/stamps.csv")) == 3
    monkeypatch.delenv("RANK")
    assert run("segment", tmp_path / "in", "--out", out).exit_code == 0


def test_a_full_disk_names_the_file_and_ends_the_run(run, street, tmp_path, monkeypatch):
    def full(result, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setitem(writers.WRITERS, "label", full)
    with pytest.raises(InputError, match="out/0.label: cannot be written: No space"):
        run("segment", saved(tmp_path / "0.bin", street), "--out", tmp_path / "out")
    assert files_in(tmp_path / "out") == []


def test_other_scans_are_read_and_written_while_the_model_runs(
    segmenter, street, tmp_path, monkeypatch
):
    """Two estimates, a label and two writes each wait here for the other four."""
    meeting = threading.Barrier(5, timeout=30)

    def meets(function, *turns):
        def waiting(*args):
            scan = getattr(args[0], "scan", args[0])
            if scan.source.endswith(tuple(f"/{turn}.bin" for turn in turns)):
                meeting.wait()
            return function(*args)

        return waiting

    for index in range(6):
        saved(tmp_path / f"in/{index}.bin", street[::8])
    monkeypatch.setitem(writers.WRITERS, "label", meets(writers.WRITERS["label"], 0, 1))
    monkeypatch.setattr("rpvnet_plugin.drives.drive.Sweep.level", meets(Sweep.level, 2))
    monkeypatch.setattr(segmenter, "estimate", meets(segmenter.estimate, 3, 4))
    assert segment(segmenter, [tmp_path / "in"], tmp_path / "out").done == 6


@pytest.mark.parametrize("suffix", ["ply", "pcd", "laz"])
def test_large_ids_and_empty_scans_come_back(segmenter, street, tmp_path, suffix, monkeypatch):
    large = Taxonomy.load({name: 300 + n for n, name in enumerate(segmenter.taxonomy.names)})
    monkeypatch.setattr(segmenter, "taxonomy", large)
    for points in (street[:0], street[::8]):
        result = segmenter(points)
        writers.WRITERS[suffix](result, path := tmp_path / f"0.{suffix}")
        assert len(read_scan(path)) == len(points)
    assert np.array_equal(read_scan(path).labels, result.labels + 300)


@pytest.mark.parametrize("suffix", ["pcd", "laz"])
def test_training_reads_the_labels_of_a_folders_and_a_bags_clouds(
    run, segmenter, street, write_bag, tmp_path, suffix
):
    scans, sweeps, out = tmp_path / "scans", tmp_path / "sweeps", tmp_path / "out"
    run("segment", saved(scans / "0.bin", street).parent, "--format", suffix, "--out", out)
    write_bag(tmp_path / "drive.bag", street)
    run("segment", tmp_path / "drive.bag", "--format", suffix, "--out", sweeps)
    for root, labels in ((scans, out), (sweeps, sweeps)):
        data = FolderScans(root, classes_of(labels), "all", label_root=labels)
        raw = data.read_labels(data.get_data_info(0), len(street))
        assert len(data) == 1 and np.array_equal(raw, segmenter(street).raw_ids)
