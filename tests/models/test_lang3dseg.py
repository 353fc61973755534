"""Anchors and prompts, through transformers' real CLIP and SigLIP with tiny random weights."""

import runpy
import shutil
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.zoo import build_model, load_model
from rpvnet_plugin.checkpoints.catalog import ROOT
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.models import PointBatch
from rpvnet_plugin.models.heads import LanguageHead
from rpvnet_plugin.models.segmentors import PromptedSegmentor
from rpvnet_plugin.models.text import TEMPLATES, Anchors, encode, text_space
from tests.fixtures.language import NAMES, rpvnet


@pytest.mark.parametrize(("name", "width"), [("clip", 24), ("siglip", 32)])
def test_anchors_are_the_models_own_text_embeddings_at_its_width(text_models, name, width):
    folder, model, tokenizer = text_models[name]
    texts = [template.format("traffic sign") for template in TEMPLATES]
    tokens = tokenizer(texts, padding="max_length", max_length=12, return_tensors="pt")
    expected = model(tokens.input_ids, torch.zeros(1, 3, 16, 16), tokens.attention_mask).text_embeds
    head = LanguageHead(16, ["car", "Traffic-Sign"], folder, num_classes=2)
    head.init_weights()
    assert head.anchors.shape == (2, width) and head.embed.weight.shape[2] == width
    torch.testing.assert_close(head.anchors[1], F.normalize(expected.mean(0), dim=0))
    assert not torch.allclose(*head.anchors)


def test_the_cosine_loss_is_over_labelled_points(tmp_path):
    path, vectors = tmp_path / "a.safetensors", F.normalize(torch.randn(3, 12), dim=1)
    Anchors("any", ("c", "b", "a"), vectors).save(path)
    head = LanguageHead(16, ["a", "b"], str(path), num_classes=2)
    head.init_weights()
    features, labels = torch.randn(5, 16), torch.tensor([0, 2, 1, 0, 2])
    cosines = F.cosine_similarity(head.embed(features)[[0, 2, 3]], vectors[[2, 1, 2]])
    expected = 0.1 * (1 - cosines).mean()
    torch.testing.assert_close(head.loss(features, labels)["loss_cosine"], expected)


def test_fine_tuning_keeps_the_anchors_of_its_own_text_model(tmp_path):
    heads = []
    for sign in (1, -1):
        Anchors(str(sign), ("a", "b"), sign * torch.eye(2)).save(tmp_path / "a.safetensors")
        heads.append(LanguageHead(16, ["a", "b"], str(tmp_path / "a.safetensors"), num_classes=2))
        heads[-1].init_weights()
    old, new = heads
    new.load_state_dict(old.state_dict())
    assert torch.equal(new.anchors, -torch.eye(2))
    assert torch.equal(new.embed.weight, old.embed.weight)


def test_bad_anchor_files_are_refused(tmp_path):
    path = tmp_path / "a.safetensors"
    with pytest.raises(InputError, match="cannot read anchors from .*a.safetensors"):
        text_space(path)
    Anchors("any", ("car",), torch.ones(1, 4)).save(path)
    with pytest.raises(InputError, match="no anchor for road"):
        Anchors.of(["car", "road"], path)
    with pytest.raises(InputError, match="exists"):
        rpvnet("anchors", path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match="cannot read anchors"):
        text_space(path)


def test_a_published_model_holds_anchors_and_weights_and_needs_no_text_model(
    published, text_models, monkeypatch
):
    expected = encode(NAMES, text_models["clip"][0])
    monkeypatch.setitem(sys.modules, "transformers", None)
    head = load_model(published).decode_head
    torch.testing.assert_close(head.anchors, expected)
    assert head.class_weights[[0, 8]].tolist() == pytest.approx([1.5, 0.5])  # 1 / sqrt(1 : 9)
    assert Segmenter(published)(simulate_street(columns=32).points).labels.min() >= 0
    assert build_model("lang3dseg-tiny").decode_head.anchors.shape == (19, 768)
    with pytest.raises(InputError, match=r"rpvnet_plugin\[language\]"):
        Segmenter(published, prompts="car,road")


def test_each_point_takes_the_prompt_nearest_to_its_embedding(published):
    model, points = load_model(published), torch.tensor(simulate_street(columns=32).points)
    prompted = PromptedSegmentor(model, " Traffic  sign, road,car,")
    assert prompted.taxonomy.names == ("Traffic sign", "road", "car")
    embedding = model.decode_head.embed(model.extract_feat(PointBatch.from_scans([points], 120)))
    anchors = model.decode_head.anchors
    ours, theirs = (x - anchors.mean(0) for x in (F.normalize(embedding), anchors[[18, 8, 0]]))
    expected = 100 * ours @ F.normalize(theirs).T
    torch.testing.assert_close(prompted({"points": [points]}), expected, rtol=0, atol=1e-2)


def test_the_command_numbers_prompts_from_one(published, tmp_path):
    points = simulate_street(columns=32).points
    points.tofile(tmp_path / "scan.bin")
    options = ["--model", published, "--prompts", "road,car", "--out", tmp_path / "out"]
    assert "1 road, 2 car" in rpvnet("segment", tmp_path / "scan.bin", *options)
    expected = Segmenter(published, prompts=["road", "car"])(points).labels + 1
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out/scan.label", np.uint32), expected)


@pytest.mark.parametrize(
    ("prompts", "message"),
    [("car", "give 2 to"), ("", "give 2 to"), ("car,Car", "2 times"), ("car,void", "'void'")],
)
def test_bad_prompts_are_refused(published, prompts, message):
    with pytest.raises(InputError, match=message):
        Segmenter(published, prompts=prompts)


def test_prompts_need_a_text_embedding():
    with pytest.raises(InputError, match="prompts need a Lang3DSeg"):
        Segmenter.untrained("cylinder3d-tiny", prompts="car,road")


def test_the_synonym_script_scores_three_ways(published, simulated_kitti, tmp_path, capsys):
    shutil.copytree(simulated_kitti / "sequences/08", tmp_path / "sequences/08")
    runpy.run_path(str(ROOT / "projects/Lang3DSeg/synonyms.py"))["main"](str(published), tmp_path)
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[-12:]]
    assert rows[0][0] == "car (automobile)" and rows[10][0] == "mIoU-10"
    figures = np.array([row[1:] for row in rows], float)
    np.testing.assert_allclose(figures[:10].mean(0), figures[10], atol=0.1)
