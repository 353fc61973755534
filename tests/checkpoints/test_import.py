"""`rpvnet import`, against upstream's own code where it installs, and else against its rules."""

import os
import pickle
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.checkpoints.checkpoint import Checkpoint
from rpvnet_plugin.checkpoints.foreign.unpickle import ForeignFile
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.structures import Taxonomy
from tests.fixtures.foreign import (
    KITTI,
    POINTS,
    as_mmengine_saves,
    minkunet,
)

from .upstream_networks import MinkUNet, PTv3, rough_ground


@pytest.fixture
def imported(rpvnet, tmp_path):
    """`imported(content, *options)` saves and imports it. Returns the model and what was said."""

    def imported(content, *options):
        torch.save(content, tmp_path / "theirs.pth")
        out = tmp_path / "ours.safetensors"
        said = rpvnet("import", tmp_path / "theirs.pth", out, "--overwrite", *options)
        return load_model(out), said

    return imported


def assert_logits(model, points, expected, atol=2e-4):
    assert expected.std(0).min() > 0.05
    for model.backend in ("torch", "numba"):
        with torch.no_grad():
            logits = model({"points": [torch.tensor(points)]})
        torch.testing.assert_close(logits, expected, rtol=0, atol=atol)


@pytest.mark.parametrize(
    ("options", "family"),
    [
        (dict(), "MinkUNet on torchsparse"),
        (dict(library="minkowski"), "MinkUNet on MinkowskiEngine"),
        (dict(kind="v2"), "MinkUNet v2"),
        (dict(kind="spvcnn"), "SPVCNN"),
    ],
)
def test_mmdet3ds_networks_give_the_logits_of_their_rules(options, family, imported):
    theirs = minkunet(**options)
    model, said = imported(as_mmengine_saves(theirs.state))
    assert_logits(model, POINTS, theirs.logits)
    assert family in said and "not for commercial use" in said
    assert model.taxonomy == KITTI and model.sensor.name == "semantickitti"


def test_the_logits_are_those_of_mmdet3ds_own_minkunet_on_spconv(imported):
    pytest.importorskip("spconv")
    from mmdet3d.models import MinkUNetBackbone

    torch.manual_seed(0)
    widths = dict(encoder_channels=[8, 12, 16, 20], decoder_channels=[16, 12, 8, 8])
    backbone = MinkUNetBackbone(base_channels=8, sparseconv_backend="spconv", **widths)
    head = torch.nn.ModuleDict(dict(conv_seg=torch.nn.Linear(8, 19)))
    cells = torch.round(torch.tensor(POINTS[:, :3]) / torch.full((3,), 0.05)).int()
    cells, first, inverse = np.unique(cells - cells.amin(0), True, True, axis=0)
    inputs = torch.tensor(POINTS[first]), torch.tensor(np.pad(cells, ((0, 0), (1, 0))))
    for norm in backbone.modules():
        if isinstance(norm, torch.nn.BatchNorm1d):
            norm.momentum = 1.0
            norm.bias.data.normal_(std=0.3)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on more, spconv's CPU build gets some rows wrong
    try:
        with torch.no_grad():
            backbone(*inputs)  # sets the statistics
            expected = head.conv_seg(backbone.eval()(*inputs))[inverse.ravel()]
    finally:
        torch.set_num_threads(threads)

    state = torch.nn.ModuleDict(dict(backbone=backbone, decode_head=head)).state_dict()
    model, _ = imported(as_mmengine_saves(state))
    assert_logits(model, POINTS, expected)
    model.backbone.drop_partial_cells = False
    assert (model({"points": [torch.tensor(POINTS)]}) - expected).abs().max() > 0.1


@pytest.mark.parametrize(
    ("version", "scheduler"),
    [("1.5.1", {"anneal_func": getattr}), ("1.5.2", {"_anneal_func_type": "cos"})],
)
def test_pointcepts_ptv3_gives_the_logits_of_its_rules(version, scheduler, imported):
    points = rough_ground(1300 if version == "1.5.1" else 200)  # two patches, and part of one
    theirs = PTv3(points, version)
    state = {f"module.{name}": tensor for name, tensor in theirs.state.items()}
    content = dict(state_dict=state, scheduler=scheduler, best_metric_value=np.float64(0.8))
    model, said = imported(content)
    assert_logits(model, points, theirs.logits, atol=1e-3)
    assert f"Assumed: it was trained with Pointcept {version}" in said
    assert model.taxonomy == Taxonomy.load("nuscenes") and model.sensor.name == "nuscenes"

    model, said = imported(state, "--pointcept", version)
    assert model.backbone.cpe_reads == (("skip", "mlp") if version == "1.5.1" else ("skip",))
    assert "Pointcept 1" not in said


def test_a_users_classes_voxel_size_and_raw_intensity(imported, tmp_path):
    stored = POINTS * np.array([1, 1, 1, 255], np.float32)
    theirs = MinkUNet(stored, classes=3, voxel_size=0.1)
    config = "model = dict(voxel_layer=dict(voxel_size=[\n    0.1,\n    0.1,\n    0.1,\n]))"
    content = as_mmengine_saves(theirs.state, ("vine", "post", "soil"), cfg=config)
    model, said = imported(content, "--sensor", "nuscenes")
    assert_logits(model, POINTS, theirs.logits)
    assert model.taxonomy.names == ("vine", "post", "soil")
    header = Checkpoint.read(tmp_path / "ours.safetensors").header
    assert header.licence is None and "theirs.pth" in header.source and "unknown" in said

    classes = tmp_path / "classes.yaml"
    classes.write_text("vine: 7\nsoil: 8\npost: 9\n")
    with pytest.raises(InputError, match="class 2 is post.* order of the outputs"):
        imported(content, "--classes", classes)
    with pytest.raises(InputError, match="3 outputs, but nuscenes has 16"):
        imported(content, "--classes", "nuscenes")
    with pytest.raises(InputError, match="does not name its 3 classes.*--classes"):
        imported(theirs.state)
    classes.write_text("vine: 7\npost: 9\nsoil: 8\n")
    model, _ = imported(theirs.state, "--classes", classes, "--voxel-size", 0.1, "--licence", "MIT")
    assert model.taxonomy.raw_ids == ((7,), (9,), (8,)) and model.backbone.voxel_size == 0.1
    assert Checkpoint.read(tmp_path / "ours.safetensors").header.licence == "MIT"


def test_fine_tuning_keeps_the_imported_network(imported, rpvnet, kitti, tmp_path):
    theirs, _ = imported(as_mmengine_saves(minkunet().state), "--voxel-size", 0.1)
    options = [
        "model.backbone.rounding=down",
        *("total_batch_size=2", "train_dataloader.dataset.indices=2"),
        *("train_dataloader.num_workers=0", "train_dataloader.persistent_workers=False"),
        *("val_dataloader=None", "val_cfg=None", "val_evaluator=None"),
    ]
    command = ("train", tmp_path / "ours.safetensors", "--data-root", kitti, "--work-dir", tmp_path)
    said = rpvnet(*command, "--cfg-options", *options, "train_cfg.max_iters=1")
    assert "was trained with another model.backbone.rounding\n" in said
    rpvnet(*command, "--resume", "--cfg-options", *options, "train_cfg.max_iters=3")
    ours = Checkpoint.read(tmp_path / "iter_3.pth").header.model["backbone"]
    assert (ours["voxel_size"], ours["rounding"]) == (0.1, "down")
    assert load_model(tmp_path / "iter_3.pth").backbone.out_widths == theirs.backbone.out_widths


def changed(changes):
    state = minkunet().state | changes
    return {name: tensor for name, tensor in state.items() if tensor is not None}


BLOCK = "backbone.encoder.0.1"
REFUSALS = {
    "Cylinder3D": lambda: {"backbone.down_context.conv0_0.weight": torch.ones(1, 3, 3, 4, 4)},
    "such as fc.weight, are of no family": lambda: {"fc.weight": torch.ones(2, 2)},
    "takes 16 GiB": lambda: {"huge": torch.ones(1).expand(1 << 32)},
    "no state dict": lambda: [1, 2],
    "no place.*aux_head.bias": lambda: changed({"aux_head.bias": torch.ones(2)}),
    f"lacks the tensor {BLOCK}.net.4.bias": lambda: changed({f"{BLOCK}.net.4.bias": None}),
    "bottleneck": lambda: changed({f"{BLOCK}.net.6.kernel": torch.ones(8, 8)}),
    "shapes are not those": lambda: changed({f"{BLOCK}.net.0.kernel": torch.ones(125, 8, 8)}),
    "downs.0.blocks.0.first.weight differs": lambda: changed(
        {f"{BLOCK}.net.0.kernel": torch.ones(27, 9, 8)}
    ),
    "reads 5 features": lambda: changed(
        {"backbone.conv_input.0.net.0.kernel": torch.ones(27, 5, 8)}
    ),
    "voxels are cubes": lambda: as_mmengine_saves(changed({}), cfg="voxel_size=[0.1, 0.1, 0.2]"),
    "norm_intensity": lambda: as_mmengine_saves(changed({}), cfg="dict(norm_intensity=True)"),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_cannot_be_imported_whole_is_refused_by_name(reason, imported, tmp_path):
    with pytest.raises(InputError, match=f"cannot import .*theirs.pth: .*{reason}"):
        imported(REFUSALS[reason]())
    assert not (tmp_path / "ours.safetensors").exists()


def test_a_cut_or_altered_file_is_refused(rpvnet, tmp_path):
    path = tmp_path / "theirs.pth"
    torch.save(minkunet().state, path)
    whole = path.read_bytes()
    inside = whole.index(minkunet().state[f"{BLOCK}.net.0.kernel"].numpy().tobytes())
    for damaged in (b"", whole[:-100], whole[:inside] + b"oops" + whole[inside + 4 :]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="copy or download it again"):
            rpvnet("import", path, tmp_path / "ours.safetensors")


def test_nothing_that_a_file_names_is_imported_or_called(imported, tmp_path, monkeypatch):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    config = f"import os; os.mkdir({str(tmp_path / 'called')!r})"
    imported(as_mmengine_saves(minkunet().state, cfg=config, hook=MakesAFolder()))
    assert not (tmp_path / "called").exists()

    (tmp_path / "their_module.py").write_text(config)
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(tmp_path / "names_a_module.pth", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.GLOBAL + b"their_module\nThing\n)R.")
    with pytest.raises(InputError, match="no state dict"):
        ForeignFile.read(tmp_path / "names_a_module.pth")
    assert not (tmp_path / "called").exists()


def test_tensors_are_read_as_torch_reads_them(tmp_path):
    base = torch.arange(24.0).view(4, 6)
    state = dict(view=base[1:, ::2].T, half=base.half(), brain=base.bfloat16(), one=torch.tensor(7))
    state["parameter"] = torch.nn.Parameter(base.double())
    optimizer = {"mask": torch.ones(2, dtype=torch.bool), "odd": {frozenset([1]), range(3)}}
    torch.save(dict(state_dict=state, optimizer=optimizer), tmp_path / "theirs.pth")
    torch.testing.assert_close(ForeignFile.read(tmp_path / "theirs.pth").tensors, state)


@pytest.mark.parametrize(
    "case",
    [
        "minkunet18_w16_torchsparse",
        "minkunet34_w32_minkowski",
        "minkunet34_w32_spconv",
        "minkunet34v2_w32_torchsparse",
        "spvcnn_w32",
        "ptv3_nuscenes",
    ],
)
def test_full_size_networks_give_the_logits_that_upstreams_code_gave(case, rpvnet, tmp_path):
    """The cases hold real scans, which the repository may not. Each takes about ten seconds."""
    if "RPVNET_REFERENCES" not in os.environ:
        pytest.skip("needs upstream's recorded logits: set RPVNET_REFERENCES")
    folder = Path(os.environ["RPVNET_REFERENCES"])
    theirs, ours = tmp_path / "theirs.pth", tmp_path / "ours.safetensors"
    runpy.run_path(folder / "make_checkpoint.py")["write"](folder / f"{case}.npz", theirs)
    rpvnet("import", theirs, ours)
    with np.load(folder / f"{case}.npz") as recorded:
        points, logits = recorded["points"][:, :4], recorded["logits"]
    model = load_model(ours)
    scale = np.array([1, 1, 1, 255 if "nuscenes" in case else 1], np.float32)
    assert_logits(model, points / scale, torch.tensor(logits), atol=2e-3)
    assert (Segmenter(ours, precision="float32")(points).labels == logits.argmax(1)).all()
