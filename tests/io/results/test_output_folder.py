import errno
import hashlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pytest
import torch

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.atomic import HOST, NoRoomError, atomic_path
from rpvnet_plugin.io.results.older_records import HIDDEN
from rpvnet_plugin.io.results.output_folder import OutputFolder, classes_of
from rpvnet_plugin.io.results.record import RECORD, Origin, Record, ResultFinder
from rpvnet_plugin.structures import Taxonomy

POINTS = np.arange(12, dtype="f4").reshape(3, 4)


def put(folder, name, content, *args, **about):
    return folder.write(name, lambda path: path.write_bytes(content), *args, **about)


def test_a_result_is_replaced_only_from_its_own_input(tmp_path):
    first = Origin.of(tmp_path / "day1/0.bin", POINTS)
    path = put(OutputFolder(tmp_path), "a/0.label", b"1", first)
    with pytest.raises(InputError, match="came from .*day1/0.bin, not from .*day2/0.bin"):
        put(OutputFolder(tmp_path), "a/0.label", b"2", Origin.of("day2/0.bin", POINTS + 1))
    with pytest.raises(InputError, match="not written by `rpvnet curate`"):
        put(OutputFolder(tmp_path, "curate"), "a/0.label", b"2", first)
    assert path.read_bytes() == b"1"
    put(OutputFolder(tmp_path), "a/0.label", b"moved", Origin.of("moved/0.bin", POINTS))
    put(OutputFolder(tmp_path), "a/0.label", b"saved again", Origin.of("moved/0.bin", POINTS + 1))
    assert path.read_bytes() == b"saved again"


def test_any_file_can_be_looked_up_wherever_its_folder_has_gone(tmp_path):
    origin = Origin.of(tmp_path / "0.bin", POINTS)
    folder = OutputFolder(tmp_path / "out", "curate")
    put(folder, "a/0.label", b"1", origin, details={"points": 3})
    put(folder, "a/1.label", b"1").write_bytes(b"corrected")
    out = shutil.move(folder.root, tmp_path / "moved")
    (out / "a/2.label").write_bytes(b"1")
    find = ResultFinder()
    result = find(out / "a/0.label")
    assert (result.command, result.origin, result.details) == ("curate", origin, {"points": 3})
    assert find(out / "a/1.label").edited and find(out / "a/2.label") is None
    assert [find.is_unedited(out / f"a/{n}.label") for n in range(4)] == [True, False, False, False]


def test_the_latest_entry_counts_whichever_rank_made_it_and_cut_lines_do_not(tmp_path):
    for run, rank in enumerate((1, 0, 2, 1)):
        put(OutputFolder(tmp_path, rank=rank), "0.label", b"same", details={"run": run})
        with (tmp_path / RECORD).open("a") as file:
            file.write('\n0.label,segment,"/cut')
        assert Record(tmp_path).find("0.label").details == {"run": run}


def test_records_of_version_1_are_understood(tmp_path):
    def sha(content):
        return hashlib.sha256(content).hexdigest()

    (tmp_path / HIDDEN).write_text("\n" + json.dumps([1, "s.label", zlib.crc32(b"1")]))
    (tmp_path / "s.label").write_bytes(b"1")
    (tmp_path / "records").mkdir()
    details = dict(version=1, settings="s", labels=sha(b"new"), replaces=sha(b"old"))
    for name in ("new", "old", "edited"):
        (tmp_path / f"records/{name}.1.json").write_text(json.dumps(details))
        (tmp_path / f"{name}.1.label").write_text(name)
    origin, curated = Origin.of("0.bin", POINTS), OutputFolder(tmp_path, "curate")
    assert OutputFolder(tmp_path).check("s.label", origin).command == "segment"
    assert curated.check("new.1.label", origin).details == details
    assert curated.check("old.1.label", origin).details == {}  # that run was interrupted
    with pytest.raises(InputError, match="edited since"):
        curated.check("edited.1.label", origin)


def test_the_folder_says_its_classes_and_refuses_to_speak_for_a_mixture(tmp_path):
    def label(name, taxonomy):
        folder = OutputFolder(tmp_path)
        put(folder, name, b"1", taxonomy=taxonomy)
        folder.write_classes(taxonomy)

    streets, yards = Taxonomy.load("semantickitti"), Taxonomy.load(["grüne Tür", "no", "🌲"])
    assert classes_of(tmp_path) is None
    label("0.label", streets)
    assert classes_of(tmp_path) == streets
    label("1.label", yards)
    with pytest.raises(InputError, match="0.label was labelled in other classes"):
        classes_of(tmp_path)
    label("0.label", yards)
    assert classes_of(tmp_path).names == yards.names
    (tmp_path / "classes.yaml").write_text("[door, sign, tree, shed]")
    label("0.label", yards)
    assert classes_of(tmp_path).names == ("door", "sign", "tree", "shed")


@pytest.mark.parametrize("save", [np.ndarray.tofile, torch.save, lambda a, p: p.write_bytes(a)])
def test_a_file_that_finds_no_room_is_named_and_the_old_one_stays(save, tmp_path):
    (path := tmp_path / "big.bin").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(NoRoomError, match="big.bin: cannot be"), atomic_path(path) as partial:
            save(np.ones(1 << 20), partial)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_only_the_file_systems_errors_are_reworded(tmp_path):
    with pytest.raises(NoRoomError, match="a.label.*No space"), atomic_path(tmp_path / "a.label"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with pytest.raises(ConnectionError), atomic_path(tmp_path / "a.label"):
        raise ConnectionResetError
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file/a: cannot be"), atomic_path(tmp_path / "file/a"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_line_can_be_added_to_the_class_file(tmp_path):
    OutputFolder(tmp_path).write_classes(Taxonomy.load(["road", "no: #1", "Straße"]))
    with (tmp_path / "classes.yaml").open("a") as file:
        file.write("  - {name: puddle, id: 300}\n")
    listed = classes_of(tmp_path)
    assert listed.names == ("road", "no: #1", "Straße", "puddle") and listed.raw_ids[3] == (300,)


def test_a_killed_runs_partial_file_goes_and_a_running_ones_stays(tmp_path):
    def partial_of(process):
        return tmp_path / f".{'0' * 32}.{HOST}.{process}.partial"

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as killed:
        killed.send_signal(signal.SIGKILL)
    old, recent = (tmp_path / f".{digit * 32}.partial" for digit in "12")  # of unknown processes
    stay = [partial_of(os.getpid()), recent, tmp_path / ".mine.partial"]
    for path in (partial_of(killed.pid), old, *stay):
        path.touch()
    for path in (old, stay[-1]):
        os.utime(path, (0, 0))
    put(OutputFolder(tmp_path), "0.label", b"1")
    assert set(tmp_path.glob(".*.partial")) == set(stay)


@pytest.mark.parametrize("name", ["=1+1.label", "-0.label", 'a,"b"\n%20é.label', "0012.label"])
def test_the_table_stays_text_and_survives_a_spreadsheet(tmp_path, name):
    origin = Origin.of(tmp_path / "0.bin", POINTS)
    put(OutputFolder(tmp_path), name, b"old", origin, details={"a": [1, 2]})
    put(OutputFolder(tmp_path), name, b"new", origin, details={"a": [3]})
    before, table = Record(tmp_path).latest(), pd.read_csv(tmp_path / RECORD)
    assert not any(str(cell).startswith(tuple("=+-@")) for cell in table.to_numpy().ravel())
    saved = table.assign(mine="checked").iloc[::-1, ::-1].to_csv(sep=";", index=False)
    (tmp_path / RECORD).write_text(saved, "utf-8-sig", newline="\r\n")
    assert Record(tmp_path).latest() == before and not Record(tmp_path).find(name).edited
    with OutputFolder(tmp_path) as folder:
        put(folder, name, b"newest", origin)
    assert "checked" in (tmp_path / RECORD).read_text()
    assert ResultFinder().is_unedited(tmp_path / name)


def test_a_users_own_table_of_that_name_stays(tmp_path):
    (tmp_path / RECORD).write_text("model,mIoU\nmine,70\n")
    with OutputFolder(tmp_path) as folder:
        put(folder, "0.label", b"1")
    assert (tmp_path / RECORD).read_text() == "model,mIoU\nmine,70\n"
    assert ResultFinder().is_unedited(tmp_path / "0.label")


def test_a_run_leaves_one_row_for_each_file_and_takes_in_a_hidden_record(tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / HIDDEN).write_text("\n" + json.dumps([1, "old.label", zlib.crc32(b"1")]))
    (out / "old.label").write_bytes(b"1")
    for content in (b"1", b"2"):
        with OutputFolder(out) as folder:
            put(folder, "new.label", content)
    assert pd.read_csv(out / RECORD)["file"].tolist() == ["new.label", "old.label"]
    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    assert all(map(ResultFinder().is_unedited, copy.glob("*.label")))


def test_two_runs_cannot_share_a_folder_at_once_but_two_ranks_can(tmp_path):
    out, refused = tmp_path / "a/b", pytest.raises(InputError, match="another run is writing")
    with OutputFolder(out), OutputFolder(out, rank=1), refused, OutputFolder(out, "curate"):
        pass
    assert not list(tmp_path.iterdir())
