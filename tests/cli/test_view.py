"""`rpvnet view`: what its recordings hold, and what a browser draws of them."""

import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rpvnet_plugin.apis import viewing
from rpvnet_plugin.datasets.simulator import Drive, write_log
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io import read_scan
from rpvnet_plugin.structures import Taxonomy

chunks = pytest.importorskip("rerun.chunk", reason="needs the `view` extra")
CLASSES = Taxonomy.load("semantickitti")
DRIVE = Drive(sweeps=3, columns=180, image_size=(32, 18), traffic=True)
SCANS = [scan for _, scan in DRIVE.scans()]
NOT_TABS = {"Scan", "Classes"}
PATIENCE = 180  # seconds, for a browser that draws in software on a busy machine


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DRIVE.write_sequence(Path("drive"))


def add_truth(folder="drive"):
    Path(folder).mkdir(exist_ok=True)
    for number, scan in enumerate(SCANS):
        scan.labels.tofile(f"{folder}/{number:06d}.label")


def read(path, store=None):
    """Each entity's values of each field, in time order."""
    found = defaultdict(list)
    for chunk in chunks.RrdReader(path).stream(store=store):
        found[chunk.entity_path] += chunk.to_record_batch().to_pylist()
    return {key: sorted(rows, key=lambda row: row.get("time", 0)) for key, rows in found.items()}


def column(rows, name):
    return [np.array(row[name]) for row in rows if row.get(name) is not None]


def titles(path):
    layouts = (read(path, store) for store in chunks.RrdReader(path).blueprints())
    rows = [row for layout in layouts for each in layout.values() for row in each]
    return {name[0] for name in column(rows, "ViewBlueprint:display_name")} - NOT_TABS


def test_the_tabs_hold_the_labels_mistakes_and_changes_in_the_worlds_frame(rpvnet):
    rpvnet("segment", "drive", "--fuse", "--instances", "--format", "label,npy", "--out", "a")
    add_truth()
    add_truth("b")
    rpvnet("view", "drive", "A=a", "B=b", "--out", "drive.rrd")
    tabs = ["A", "B", "Truth", "Confidence", "Mistakes: A", "Mistakes: B", "Changes: A to B"]
    assert titles("drive.rrd") == set(tabs)
    found = read("drive.rrd")

    def last(tab, field):
        return column(found[f"/tabs/{tabs.index(tab)}/0"], f"Points3D:{field}")[-1]

    truth, guessed = CLASSES.to_classes(SCANS[-1].labels), np.load("a/000002.npy")
    assert np.array_equal(last("Truth", "class_ids"), truth)
    assert np.array_equal(last("A", "class_ids"), guessed["label"])
    is_wrong = (truth != guessed["label"]) & (truth != CLASSES.ignore_index)
    assert is_wrong.any() and np.array_equal(last("Mistakes: A", "class_ids"), truth[is_wrong])
    assert not len(last("Mistakes: B", "class_ids"))
    assert len(last("Changes: A to B", "class_ids")) == np.sum(truth != guessed["label"])
    assert len(last("Confidence", "positions")) == np.sum(guessed["confidence"] < 0.8) > 0

    placed = [scan.points[:, :3] @ scan.pose[:3, :3].T + scan.pose[:3, 3] for scan in SCANS]
    shown = column(found["/tabs/2/0"], "Points3D:positions")
    assert np.ptp(np.concatenate(shown) - np.concatenate(placed), axis=0).max() < 1e-3
    objects = pd.read_csv("a/000002.objects.csv")
    movable = objects[objects["class"].isin(CLASSES.movable) & (objects["score"] >= 0.8)]
    named = column(found["/objects/0/boxes"], "Boxes3D:labels")[-1]
    assert [int(name.split(",")[0]) for name in named] == movable["instance"].tolist()
    assert any("m/s" in name for name in named)


def test_a_bag_is_labelled_and_shown_with_its_cameras(rpvnet):
    write_log("log", DRIVE.messages())
    rpvnet("view", "log", "--out", "log.rrd")
    assert titles("log.rrd") == {"Model", "Confidence", *(each.topic for each in DRIVE.cameras)}
    found = read("log.rrd")
    assert len(found["/cameras/0"]) == len(found["/cameras/1"]) == len(found["/tabs/0/0"]) == 3
    times = [row["time"].total_seconds() for row in found["/tabs/0/0"]]
    assert np.diff(times) == pytest.approx([0.1, 0.1])


def test_an_index_a_scan_and_a_map_show_their_own_labels(rpvnet):
    rpvnet("map", "drive", "--out", "maps/map.laz")
    add_truth()
    rpvnet("index", "drive", "--classes", "semantickitti", "--out", "index")
    expected = {
        "index": SCANS[-1].labels,
        "drive/000001.bin": SCANS[1].labels,
        "maps/map.laz": read_scan("maps/map.laz").labels,
    }
    for number, (path, raw) in enumerate(expected.items()):
        rpvnet("view", path, "--out", f"{number}.rrd")
        shown = column(read(f"{number}.rrd")["/tabs/0/0"], "Points3D:class_ids")[-1]
        assert np.array_equal(shown, CLASSES.to_classes(raw))
        assert titles(f"{number}.rrd") - {"Confidence"} == {"Labels"}


def test_a_long_drive_is_thinned_to_the_limit(rpvnet, monkeypatch):
    add_truth()
    monkeypatch.setattr(viewing, "MOST_POINTS", 900)
    rpvnet("view", "drive", "--out", "drive.rrd")
    shown = column(read("drive.rrd")["/tabs/0/0"], "Points3D:positions")
    assert list(map(len, shown)) == [300] * 3


def test_missing_labels_and_other_peoples_files_are_refused(rpvnet):
    Path("empty").mkdir()
    Path("mine.rrd").write_text("mine")
    with pytest.raises(InputError, match="no scan could be shown"):
        rpvnet("view", "drive", "empty", "--out", "a.rrd")
    with pytest.raises(InputError, match="mine.rrd"):
        rpvnet("view", "drive", "--out", "mine.rrd")
    assert Path("mine.rrd").read_text() == "mine" and not Path("a.rrd").exists()


def count_pixels(screenshot, names):
    """How many have each class's colour, left of the legend."""
    pixels = np.array(Image.open(BytesIO(screenshot)).convert("RGB"), int)[:, :1000]
    colors = (CLASSES.colors[CLASSES.names.index(name)] for name in names)
    return [np.sum(abs(pixels - color).max(axis=2) < 12) for color in colors]


def test_a_browser_draws_the_classes_colours_and_asks_no_other_host(monkeypatch):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    add_truth()
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    command = [sys.executable, "-m", "rpvnet_plugin", "view", "drive", "--port", "0"]
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
    names, hosts = ("road", "building", "car", "vegetation", "motorcyclist"), set()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(m[1] for line in server.stdout if (m := re.match(r"Open (\S+)", line)))
            with playwright.sync_playwright() as driver:
                page = driver.chromium.launch(executable_path=chromium, args=flags).new_page()
                page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
                page.set_default_timeout(1000 * PATIENCE)
                page.goto(f"{address}&renderer=webgl")
                deadline, present = time.monotonic() + PATIENCE, [0]
                while min(present) < 50 and time.monotonic() < deadline:
                    page.wait_for_timeout(1000)
                    *present, absent = count_pixels(page.screenshot(), names)
        finally:
            server.terminate()
    assert min(present) >= 50 > absent
    assert hosts - {None} == {"127.0.0.1"}
