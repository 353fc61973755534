"""The zoo's entries for other projects' weights, served from this machine."""

import hashlib
import io
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mmdet3d
import numpy as np
import pytest
import torch
import yaml
from mmengine import Config

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.checkpoints import catalog, download
from rpvnet_plugin.checkpoints.checkpoint import Checkpoint
from rpvnet_plugin.checkpoints.foreign import convert
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.runtime import load_config
from tests.fixtures.foreign import KITTI, POINTS, as_mmengine_saves, minkunet

from .upstream_networks import MinkUNet, PTv3

NAME = "minkunet34v2"
UPSTREAM = Path(mmdet3d.__file__).parent / ".mim"


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.server.served.append(self.path)
        content = self.server.content
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content[: self.server.cut_at])
        self.server.may_close.wait()

    def log_message(self, *message):
        pass


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A server with a small MinkUNet v2, and a zoo whose only entry is the shipped one for it."""
    file = io.BytesIO()
    torch.save(as_mmengine_saves(minkunet(kind="v2").state), file)
    digest = hashlib.sha256(file.getvalue()).hexdigest()[:8]
    (tmp_path / "small.py").write_text(
        f"_base_ = ['rpvnet_plugin::minkunet/{NAME}_semantickitti.py']\n"
        f"model = dict(backbone=dict(widths={MinkUNet.WIDTHS}, depths={MinkUNet.DEPTHS}))\n"
        "train_dataloader = dict(num_workers=0, persistent_workers=False)\n"
        "val_dataloader = test_dataloader = dict(num_workers=0)\n"
    )
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        vars(server).update(content=file.getvalue(), status=200, cut_at=None, requests=0)
        vars(server).update(served=[])
        server.url = f"http://127.0.0.1:{server.server_port}/theirs-{digest}.pth"
        server.may_close = threading.Event()
        server.may_close.set()
        models = yaml.safe_load((catalog.ROOT / "configs/minkunet/metafile.yml").read_bytes())
        [entry] = [model for model in models["Models"] if model["Name"] == NAME]
        entry.update(Weights=server.url, Config=str(tmp_path / "small.py"))
        entry["Metadata"]["SHA256"] = digest
        (tmp_path / "metafile.yml").write_text(yaml.safe_dump({"Models": [entry]}))
        (tmp_path / "index.yml").write_text(f"Import: [{tmp_path / 'metafile.yml'}]")
        monkeypatch.setattr(catalog, "INDEX", tmp_path / "index.yml")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.may_close.set()
        server.shutdown()


def cached(tmp_path):
    files = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    return [path for path in files if path.stat().st_size]


def assert_is_upstreams(model):
    with torch.no_grad():
        logits = load_model(model)({"points": [torch.tensor(POINTS)]})
    torch.testing.assert_close(logits, minkunet(kind="v2").logits, rtol=0, atol=2e-4)


def test_the_first_use_downloads_and_converts_and_later_ones_do_neither(
    publisher, rpvnet, kitti, tmp_path, monkeypatch
):
    scan = kitti / "sequences/08/velodyne/000000.bin"
    said = rpvnet("segment", scan, "--model", NAME, "--out", tmp_path / "out")
    assert f"Downloading {publisher.url}" in said
    [kept] = cached(tmp_path)
    written = kept.stat().st_mtime_ns
    labels = np.fromfile(tmp_path / "out/000000.label", np.uint32)
    assert (labels == KITTI.to_raw(Segmenter(NAME)(scan).labels)).all()
    assert_is_upstreams(NAME)
    assert (publisher.requests, kept.stat().st_mtime_ns) == (1, written)
    header = Checkpoint.read(kept).header
    assert header.licence == "CC-BY-NC-SA-4.0" and publisher.url in header.source

    kept.write_bytes(kept.read_bytes()[:-4] + b"oops")
    assert_is_upstreams(NAME)
    assert publisher.requests == 2


def test_users_who_start_together_share_one_download(publisher):
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(catalog.find_weights, [NAME] * 3))) == 1
    assert publisher.requests == 1


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (dict(content=b"<html>Sign in to this network</html>"), "but the zoo lists"),
        (dict(cut_at=5000), "IncompleteRead"),
        (dict(cut_at=5000, may_close=threading.Event()), "timed out"),
        (dict(status=404), "404"),
    ],
)
def test_a_wrong_or_broken_download_is_not_used(fault, reason, publisher, tmp_path, monkeypatch):
    sound = {key: getattr(publisher, key) for key in fault}
    vars(publisher).update(fault)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"{reason}.*Try again"):
        patch.setattr(download, "PATIENCE", 0.3 if "may_close" in fault else 60)
        load_model(NAME)
    assert all(path.name.startswith("unverified-") for path in cached(tmp_path))
    publisher.may_close.set()
    vars(publisher).update(sound)
    assert_is_upstreams(NAME)


def test_a_download_with_another_hash_is_kept_for_a_command_that_works(
    publisher, rpvnet, tmp_path, monkeypatch
):
    file = io.BytesIO()
    torch.save({**as_mmengine_saves(minkunet(kind="v2").state), "saved": "again"}, file)
    publisher.content = file.getvalue()
    with pytest.raises(InputError, match="but the zoo lists") as error:
        load_model(NAME)
    monkeypatch.chdir(tmp_path)
    assert "Assumed" not in rpvnet(*shlex.split(re.search("`rpvnet (.*)`", str(error.value))[1]))
    assert_is_upstreams(f"{NAME}.safetensors")


def test_hugging_faces_settings_are_followed(publisher, monkeypatch):
    """The publisher stands in for both the hub and its mirror."""
    host = publisher.url.rpartition("/")[0]
    monkeypatch.setattr(download, "HUGGING_FACE", f"{host}/hub")
    monkeypatch.setenv("HF_ENDPOINT", f"{host}/mirror/")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        catalog.find_weights(f"{host}/hub/a/b.pth")
    catalog.find_weights(f"{host}/elsewhere.pth")
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    assert catalog.find_weights(f"{host}/hub/a/b.pth").read_bytes() == publisher.content
    assert publisher.served == ["/elsewhere.pth", "/mirror/a/b.pth"]


def test_the_zoos_files_on_hugging_face_are_pinned_to_a_revision():
    urls = [entry.weights or "" for entry in catalog.zoo_entries().values()]
    hosted = [url for url in urls if url.startswith(download.HUGGING_FACE)]
    assert hosted and all(re.search("/resolve/[0-9a-f]{40}/", url) for url in hosted)


def test_offline_the_error_gives_the_address_and_a_command_that_works(
    publisher, rpvnet, tmp_path, monkeypatch
):
    publisher.shutdown()
    publisher.server_close()
    with pytest.raises(InputError, match=re.escape(publisher.url)) as error:
        load_model(NAME)
    monkeypatch.chdir(tmp_path)
    Path(Path(publisher.url).name).write_bytes(publisher.content)
    said = rpvnet(*shlex.split(re.search("`rpvnet (.*)`", str(error.value))[1]))
    assert "Assumed" not in said  # the zoo knows the file by its hash
    assert_is_upstreams(f"{NAME}.safetensors")
    assert publisher.url in Checkpoint.read(Path(f"{NAME}.safetensors")).header.source


def test_a_zoo_name_is_scored_and_fine_tuned(publisher, rpvnet, kitti, tmp_path):
    said = rpvnet("test", NAME, "--data-root", kitti, "--work-dir", tmp_path / "test")
    assert "mIoU" in said and "another" not in said
    places = "--data-root", kitti, "--work-dir", tmp_path / "train"
    settings = "train_cfg.max_iters=1", "optim_wrapper.optimizer.lr=0"
    rpvnet("train", NAME, *places, "--cfg-options", *settings, "amp=False", "total_batch_size=2")
    tuned = load_model(tmp_path / "train/iter_1.pth")
    torch.testing.assert_close(list(tuned.parameters()), list(load_model(NAME).parameters()))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("minkunet18-w16", "v1"),
        ("minkunet34", "v1"),
        ("minkunet34v2", "v2"),
        ("spvcnn", "spvcnn"),
        ("ptv3-nuscenes", None),
    ],
)
def test_an_entrys_config_has_the_conventions_of_its_converted_weights(name, kind, tmp_path):
    entry = catalog.zoo_entries()[name]
    theirs = minkunet(kind=kind) if kind else PTv3(POINTS[:40])
    torch.save(theirs.state, tmp_path / "theirs.pth")
    converted = convert(tmp_path / "theirs.pth", entry.stated).header.model
    config = load_config(name).model
    assert (config.type, config.taxonomy) == (converted["type"], converted["taxonomy"]["name"])
    sizes_and_defaults = {"widths", "depths", "mlp_ratio", "stem_size", "head_width", "inputs"}
    for key in converted["backbone"].keys() - sizes_and_defaults:
        assert np.array_equal(config.backbone[key], converted["backbone"][key]), key


@pytest.mark.parametrize("name", ["minkunet18-w16", "minkunet34", "minkunet34v2", "spvcnn"])
def test_an_entry_agrees_with_mmdet3ds_own_metafile_and_config(name):
    folder = "spvcnn" if name == "spvcnn" else "minkunet"
    our_models, their_models = (
        yaml.safe_load((root / "configs" / folder / "metafile.yml").read_bytes())["Models"]
        for root in (catalog.ROOT, UPSTREAM)
    )
    [ours] = [model for model in our_models if model["Name"] == name]
    [theirs] = [model for model in their_models if model["Weights"] == ours["Weights"]]
    assert "spconv" not in theirs["Name"]
    assert theirs["Weights"].endswith(f"-{ours['Metadata']['SHA256']}.pth")
    if name != "spvcnn":  # whose figure there repeats that of the entry before it
        assert ours["Results"] == theirs["Results"]
    network = Config.fromfile(UPSTREAM / theirs["Config"]).model.backbone
    backbone = load_config(name).model.backbone
    channels = network.base_channels, *network.encoder_channels, *network.decoder_channels
    assert backbone.widths == channels
    assert backbone.depths == (*network.encoder_blocks, *network.decoder_blocks)
