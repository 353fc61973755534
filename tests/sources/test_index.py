"""`rpvnet index`: layouts, splits, and the two files as people edit them."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpvnet_plugin.datasets import FolderScans
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.sources.splits import last_recordings
from rpvnet_plugin.sources.table import Source
from tests.fixtures.folders import POINTS, TRUE, labelled, put, save, segmented

CLASS_FILE = "a: 1\nb: 2\nc: 3\n"


@pytest.fixture
def index(rpvnet, tmp_path, monkeypatch):
    """Index the folder `data`, and give the table's rows."""
    monkeypatch.chdir(tmp_path)
    put(Path("classes.yaml"), CLASS_FILE)

    def run(*options):
        rpvnet("index", "data", "--out", "out", "--classes", "classes.yaml", *options)
        with Path("out/dataset.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return run


def splits(rows):
    return {row["scan"].removesuffix(".bin"): row["split"] for row in rows if row["scan"]}


def first_labels(split="all"):
    scans = FolderScans(ann_file="out/dataset.yaml", split=split)
    return scans.read_labels(scans.scan_info(0), len(POINTS)).tolist()


def advice(index, *options):
    """The options that the refusal gives."""
    with pytest.raises(InputError) as refusal:
        index(*options)
    return shlex.split(str(refusal.value).rpartition("`rpvnet index` ")[2])


@pytest.mark.parametrize("kind", ["u1", "i2", "u4", "i8", "f4", "f8"])
@pytest.mark.parametrize(
    ("scan", "labels"),
    [
        ("points/0.bin", "semantic_mask/0.bin"),
        ("points/0.bin", "labels/0.bin"),
        ("lidar/train/day/0_17_vls128.bin", "labels/train/day/0_17_goose.label"),
    ],
)
def test_raw_labels_of_any_width_in_other_projects_layouts(index, scan, labels, kind):
    put(Path("data", scan), POINTS)
    put(Path("data", labels), TRUE.astype(kind))
    assert [list(row.values()) for row in index()] == [[scan, labels, "train"]]
    assert first_labels() == TRUE.tolist()


@pytest.mark.parametrize("ids", [TRUE[:30], TRUE[:15], np.r_[TRUE, TRUE], TRUE[:59]])
def test_labels_of_another_length_do_not_pass_for_another_width(index, ids):
    put(Path("data/0.bin"), POINTS)
    put(Path("data/0.label"), ids)
    with pytest.raises(InputError, match=f"holds {len(ids)} labels but its scan has 60"):
        index()


def test_pointcepts_arrays_are_one_scan_with_its_intensity(index):
    arrays = dict(coord=POINTS[:, :3], strength=POINTS[:, 3:], segment=TRUE[:, None])
    for name, array in dict(arrays, normal=POINTS[:, :3]).items():
        put(Path(f"data/frame/{name}.npy"), array)
    assert [row["other_file"] for row in index()] == ["", "frame/normal.npy", "frame/strength.npy"]
    scans = FolderScans(ann_file="out/dataset.yaml")
    assert np.array_equal(scans.read_scan(scans.scan_info(0)).points, POINTS)
    assert first_labels() == TRUE.tolist()

    Path("out/dataset.csv").write_text(  # as release 0.3.0 wrote it
        "scan,labels,split,intensity\nframe/coord.npy,frame/segment.npy,train,frame/strength.npy\n"
    )
    scans = FolderScans(ann_file="out/dataset.yaml")
    assert np.array_equal(scans.read_scan(scans.scan_info(0)).points, POINTS)


@pytest.mark.parametrize(
    ("scan", "labels"),
    [
        ("day/clouds/a/{}_top.bin", "day/truth/a/{}.bin"),
        ("scan_{}.bin", "gt_{}.label"),
        ("my scans/{}.bin", "my truth/{}.labels"),
    ],
)
def test_an_unknown_layout_is_refused_with_the_options_that_state_it(index, scan, labels):
    for number in (7, 12):
        put(Path("data", scan.format(number)), POINTS)
        is_text = labels.endswith("s")
        put(Path("data", labels.format(number)), "\n".join(map(str, TRUE)) if is_text else TRUE)
    rows = index(*advice(index))
    assert [row["labels"] for row in rows] == [labels.format(7), labels.format(12)]
    assert first_labels() == TRUE.tolist()


def test_labels_that_fit_only_some_scans_are_refused_and_lost_scans_are_not(index):
    labelled(Path("data"), "a/0", "a/1")
    put(Path("data/a/2.label"), TRUE)
    put(Path("data/a/3.bin"), POINTS)
    assert [row["split"] for row in index()] == ["train", "val", "unused", "unused"]
    put(Path("data/a/3_gt.label"), TRUE)
    with pytest.raises(InputError, match="some label files fit no scan.*If a/3_gt.label labels"):
        index()


def test_the_class_may_be_any_column_or_field(index):
    put(Path("data/points/0.npy"), POINTS)
    put(Path("data/labels/0.npy"), np.c_[np.full(60, -1), TRUE])
    with pytest.raises(InputError, match="--label-field 2 for the last"):
        index()
    index("--label-field", 2)
    assert first_labels() == TRUE.tolist()
    save(Path("data/5.ply"), np.where(TRUE == 3, np.nan, TRUE), field="ObjTag")
    with pytest.raises(InputError, match="--label-field, if the class is in ObjTag"):
        index("--scan-files", "*.ply")
    with pytest.raises(InputError, match="both the class and the intensity"):
        index("--scan-files", "*.ply", "--label-field", "intensity")
    index("--scan-files", "*.ply", "--label-field", "objtag")
    assert first_labels() == np.where(TRUE == 3, 2**32 - 1, TRUE).tolist()


def test_label_files_that_nobody_has_filled_are_left_out(index):
    labelled(Path("data"), *range(4))
    put(Path("data/2.label"), 0 * TRUE)
    put(Path("data/3.label"), TRUE[:0])
    assert splits(index()) == {"0": "train", "1": "val", "2": "unused", "3": "unused"}


LISTS = {
    "comments": {"val.txt": "# day 1\n\nscan 0  # the first\n", "test.txt": "scan 1.bin"},
    "columns": {"val.txt": "scan 0.bin,0.5\r\n", "lists/test_scans.txt": "7\tscan 1"},
    "tables": {
        f"{s}.csv": f"\ufeffid;path\n2;scan {n}.bin\n;" for n, s in enumerate(["val", "test"])
    },
    "one table": {"meta.csv": "name,split\nscan 0,Validation\nscan 1,test\nscan 2,train"},
    "mapping": {"splits.json": json.dumps(dict(valid=["scan 0"], test=["scan 1"]))},
    "labels": {"pt_val.lst": "scan 0.label", "test_2.txt": "D:\\data\\scan 1.bin"},
}


@pytest.mark.parametrize("files", LISTS.values(), ids=LISTS)
def test_lists_are_obeyed_as_people_write_them(index, files):
    labelled(Path("data"), "scan 0", "scan 1", "scan 2")
    for name, text in files.items():
        put(Path("data", name), text)
    assert splits(index()) == {"scan 0": "val", "scan 1": "test", "scan 2": "train"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.txt", "0\nfour\n"),
        ("test.txt", "frame_1"),
        ("val.csv", "0,1\n"),
        ("infos_val.pkl", "binary"),
        ("split.json", "[1, 2]"),
    ],
)
def test_a_split_that_cannot_be_obeyed_is_refused_until_it_is_skipped(index, name, text):
    labelled(Path("data"), *range(3))
    put(Path("data", name), text)
    assert index(*advice(index))[-1]["other_file"] == name


def test_a_class_files_split_names_folders_or_lists(index):
    labelled(Path("data"), "00/8", "01/0", "02/0", "03/0")
    put(Path("data/mine.lst"), "01/0.bin 01/0.label")
    table = "labels: {1: a, 2: b, 3: c}\nsplit: "
    put(Path("classes.yaml"), table + "{train: [2, 8], valid: [0], test: mine.lst}")
    assert splits(index()) == {"00/8": "val", "01/0": "test", "02/0": "train", "03/0": "unused"}
    put(Path("classes.yaml"), table + "{train: [8], valid: [9]}")
    assert sorted(splits(index()).values()) == ["train", "train", "train", "val"]  # as with none


def test_val_settles_a_doubtful_name(index):
    labelled(Path("data"), "day1/0", "day2_val/0", "day3/0")
    with pytest.raises(InputError, match="--val NAME"):
        index()
    assert list(splits(index("--val", "day2_val")).values()) == ["train", "val", "train"]


@pytest.mark.parametrize("name", ["{}/{}.bin", "{}_{:04d}.bin", "{}/frame{}/coord.npy"])
@pytest.mark.parametrize(
    ("sizes", "held_out"), [([9, 9, 2], "c"), ([30, 3, 2, 1], "bcd"), ([20, 3, 40], "b")]
)
def test_whole_recordings_are_held_out(name, sizes, held_out):
    scans = {name.format(r, n): r for r, size in zip("abcd", sizes) for n in range(size)}
    assert set(last_recordings(list(scans))) == {s for s in scans if scans[s] in held_out}


SAVED = {
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";").replace("\n", "\r\n"),
    "tabs and a title": lambda text: "My scans\n\n" + text.replace(",", "\t") + "\t\t\n",
    "own columns": lambda text: (
        "".join(f"x,{line},y\n" for line in text.title().splitlines()[:1])
        + "".join(f'1,{line},"a, b"\n' for line in text.replace(",val", ", Val ").splitlines()[1:])
    ),
    "backslashes": lambda text: text.replace("/", "\\"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("resave", SAVED.values(), ids=SAVED)
def test_the_table_survives_a_spreadsheet(index, resave, encoding):
    labelled(Path("data"), "=1+1/0", "Straße/0")
    assert [row["scan"] for row in index()] == ["./=1+1/0.bin", "Straße/0.bin"]
    before, table = Source.read("out/dataset.yaml"), Path("out/dataset.csv")
    table.write_bytes(resave(table.read_text("utf-8-sig")).encode(encoding))
    assert Source.read("out/dataset.yaml") == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0.bin,0.label,val", "lines 2 and 4 both have 0.bin"),
        ("5.bin,5.label,vall", "line 4: the split is 'vall'"),
        ("5.bin,5.label,train", "5.bin, which is not there"),
        ("2.bin,../guessed/2.label,train", "a model's unedited result"),
    ],
)
def test_a_wrong_edit_is_named_and_kept(index, line, cause):
    labelled(Path("data"), 0, 1)
    index()
    segmented(Path("guessed"), save(Path("data/2.bin")), "2.label")
    with Path("out/dataset.csv").open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=cause):
        FolderScans(ann_file="out/dataset.yaml").check_labels()
    with pytest.raises(InputError, match="dataset.csv was edited"):
        index()


PAIRS = [
    ("{place}/{name}.bin", "{place}/{name}.label"),
    ("{place}/velodyne/{name}.bin", "{place}/labels/{name}.label"),
    ("scans/{place}/{name}.npy", "labels/{place}/{name}.npy"),
    ("{place}/points/{name}.bin", "{place}/semantic_mask/{name}.bin"),
    ("{place}/{name}/coord.npy", "{place}/{name}/segment.npy"),
]
LINES = ["{scan}", "./{scan}  # held out", "{scan} {labels}", "9,{scan}", "/old/{scan}", "{typo}"]


def check_indexing(rpvnet, tmp_path_factory, pair, frames, line, inside):
    """Returns whether the folder was accepted."""
    root = tmp_path_factory.mktemp("random")
    held_out, data_files, lists = set(), set(), {}
    for (place, name), (listed, has_labels) in frames.items():
        scan, labels = (pattern.format(place=place, name=name) for pattern in pair)
        put(root / scan, POINTS)
        data_files.add(scan)
        if has_labels:
            put(root / labels, TRUE)
            data_files.add(labels)
        if listed:
            entry = line.format(scan=scan, labels=labels, typo=f"{scan}x")
            lists[listed] = lists.get(listed, "") + f"{entry}\n"
        if {listed, place.rpartition("/")[2]} & {"val", "test"}:
            held_out.add(scan)
    for split, text in lists.items():
        put(root / f"{split}.txt", text)
    out = root / "index" if inside else tmp_path_factory.mktemp("index")
    put(out / "classes.yaml", CLASS_FILE)

    def contents():
        return {p: p.read_bytes() for top in (root, out) for p in top.rglob("*") if p.is_file()}

    before, tables = contents(), []
    for _ in range(2):
        try:
            rpvnet("index", root, "--out", out, "--classes", out / "classes.yaml")
        except InputError:
            assert contents() == before
            return False
        tables.append(Source.read(out / "dataset.yaml").rows)
    assert tables[0] == tables[1] and before.items() <= contents().items()
    assert not {row.scan for row in tables[0] if row.split == "train"} & held_out
    named = [path for row in tables[0] for path in (row.scan, row.labels, row.other_file) if path]
    assert sorted(named) == sorted(data_files)
    assert all(row.note for row in tables[0] if row.split == "unused")
    return True


def test_any_folder_is_indexed_whole_or_refused_and_never_leaks(rpvnet, tmp_path_factory):
    accepted = []

    @given(
        pair=st.sampled_from(PAIRS),
        frames=st.dictionaries(
            st.tuples(
                st.sampled_from(["a", "b b", "val", "a/test"]),
                st.sampled_from(["0", "7", "x1"]),
            ),
            st.tuples(
                st.sampled_from(["", "", "train", "val", "test"]), st.sampled_from([1, 1, 1, 0])
            ),
            min_size=2,
        ),
        line=st.sampled_from(LINES),
        inside=st.booleans(),
    )
    def check(**case):
        accepted.append(check_indexing(rpvnet, tmp_path_factory, **case))

    check()
    assert np.mean(accepted) >= 0.2, "a refusal leaks nothing, so many folders must be accepted"


def rows_of_table(text):
    put(Path("dataset.yaml"), "root: .\nclasses: [a, b]\n")
    put(Path("dataset.csv"), text)
    return [(row.scan, row.split) for row in Source.read("dataset.yaml").rows]


@pytest.mark.parametrize(
    "text",
    [
        "speed,scan,labels,split\n#N/A,0.bin,,train\n# 2,9.bin,,val\n3,1.bin,,val\n",
        'scan,labels,split,mine\n#9.bin,,val,\n0.bin,,train,"rain,\nfog"\n1.bin,,val,5" pipe\n',
    ],
)
def test_no_row_is_lost_to_what_a_users_own_column_holds(index, text):
    assert rows_of_table(text) == [("0.bin", "train"), ("1.bin", "val")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('scan,labels,split,mine\n0.bin,,train,"wet\n1.bin,,val\n', 'line 2: a " opens'),
        ('scan,labels,split,mine\n0.bin,,train,"wet\n1.bin,,val,\n2.bin,,val,"\n', "line 2: a"),
        ('scan,labels,split,mine\n0.bin,,val,\n1.bin,,val,"\n' + "2.bin,,val,\n" * 20000, "line 3"),
        ("scan,labels,split,Split\n0.bin,,train,val\n", "two columns are 'split'"),
    ],
    ids=["unclosed", "closed rows later", "in a long table", "twice"],
)
def test_a_table_that_would_lose_rows_or_splits_is_refused(index, text, cause):
    with pytest.raises(InputError, match=cause):
        rows_of_table(text)


@pytest.mark.parametrize(
    "name", ["drive/{side}/{frame}", "{sensor}/{stamp}", "{side}_lidar/scans/{frame:03d}"]
)
def test_the_lidars_of_one_drive_hold_out_the_same_moments(name):
    scans = {
        name.format(side=side, sensor=sensor, frame=frame, stamp=1700000000000 + 100 * frame + late)
        + ".bin": frame
        for late, (side, sensor) in enumerate([("front", "ouster"), ("rear", "livox")])
        for frame in range(20)
    }
    assert sorted(scans[scan] for scan in last_recordings(list(scans))) == [18, 18, 19, 19]


def test_a_link_puts_no_scan_in_two_splits(index):
    labelled(Path("data"), "train/0", "val/1")
    for suffix in (".bin", ".label"):
        Path(f"data/train/again{suffix}").symlink_to(f"../val/1{suffix}")
    assert splits(index()) == {"train/0": "train", "train/again": "unused", "val/1": "val"}


def test_a_stated_validation_folder_is_the_only_one(index):
    labelled(Path("data/sequences"), "00/0", "03/0", "08/0")
    assert list(splits(index("--val", "03")).values()) == ["train", "val", "train"]


def test_pairs_of_instance_and_class_are_refused_with_the_option_that_reads_them(index):
    put(Path("data/velodyne/0.bin"), POINTS)
    put(Path("data/labels/0.label"), np.c_[np.full(60, -1), TRUE].astype("i4"))
    index(*advice(index))
    assert first_labels() == TRUE.tolist()


def test_columns_of_the_users_own_may_have_the_names_of_a_drives(index):
    text = "scan,labels,split,recording,time,pose\n0.bin,,train,day 1,noon,standing\n"
    assert rows_of_table(text) == [("0.bin", "train")]
