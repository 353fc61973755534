import keyword
import math
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mmengine.config import Config

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.runtime import load_config
from rpvnet_plugin.runtime.config.loading import parse_options, refuse_unread_weights
from rpvnet_plugin.upstream.configs import FaithfulConfig

AWKWARD = ["it's", 'a "b"', "{{fileDirname}}", "{{{$HOME:x}}}", "{{_base_.x}}", "a\\b\n", "ﬁ"]
text = st.text() | st.sampled_from([*AWKWARD, *keyword.kwlist])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | text,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(text, inner),
    max_leaves=8,
)


@given(value=values)
@example(value={name: [name, math.inf] for name in AWKWARD})
@example(value={"zebra": (1,), "class": {}, "apple": {3: ()}})
def test_a_dumped_config_reads_back_as_it_was(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "dumped.py"
    FaithfulConfig({"value": value}).dump(path)
    assert repr(Config.fromfile(path).to_dict()["value"]) == repr(value)  # order included


def test_awkward_paths_survive_training(rpvnet, toy_config, kitti, tmp_path):
    data, work = tmp_path / 'Bob\'s {{fileDirname}} "scans"', tmp_path / "run {0} 100%"
    data.symlink_to(kitti)
    rpvnet("train", toy_config, "--data-root", data, "--work-dir", work)
    dumped = load_config(work / "toy.py")
    assert dumped.train_dataloader.dataset.data_root == str(data)
    assert "mIoU" in rpvnet("test", work / "toy.py", work / "epoch_2.pth")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("false", False),
        ("None", None),
        ("[a,b]", ["a", "b"]),
        ("(16, 64)", (16, 64)),
        ("['traffic sign']", ["traffic sign"]),
        ("my runs/a,b (1)/epoch=3.pth", "my runs/a,b (1)/epoch=3.pth"),
        ("Bob's (old", "Bob's (old"),
    ],
)
def test_option_values(text, value):
    assert parse_options([f"key={text}"]) == {"key": value}


def test_mistakes_are_named(toy_config, tmp_path):
    with pytest.raises(InputError, match="closest: rpvnet_semantickitti"):
        load_config("rpvnet_semantickiti")
    with pytest.raises(InputError, match="no setting 'max_epochs'"):
        load_config(toy_config, options={"max_epochs": 1})
    with pytest.raises(InputError, match="unexpected 'lr'"):
        parse_options(["lr", "=", "1"])
    (tmp_path / "broken.py").write_text("model = dict(")
    with pytest.raises(InputError, match="broken.py"):
        load_config(tmp_path / "broken.py")


def test_a_config_saved_on_windows_inherits_a_shipped_one(rpvnet, tmp_path):
    printed = rpvnet("config", "rpvnet_semantickitti").strip()
    expected = load_config("rpvnet_semantickitti", "D")
    for base in ("rpvnet_plugin::rpvnet/rpvnet_semantickitti.py", printed):
        (tmp_path / "mine.py").write_bytes(f"\ufeff_base_ = [{base!r}]\r\n".encode())
        mine = load_config(tmp_path / "mine.py", options={"data_root": "D"})
        assert {**mine.to_dict(), "work_dir": expected.work_dir} == expected.to_dict()
        assert mine.val_dataloader.dataset.data_root == "D"


def test_a_rate_on_the_command_line_is_the_peak_of_a_one_cycle_schedule():
    cfg = load_config("rpvnet-tiny_finetune", options={"optim_wrapper.optimizer.lr": 1e-4})
    assert cfg.param_scheduler[0].eta_max == 1e-4


@pytest.mark.parametrize("key", ["pretrained", "loadfrom", "init_weights"])
@pytest.mark.parametrize("weights", ["rpvnet-tiny", "run/iter_10.pth"])
def test_weights_under_a_key_that_nothing_reads_are_refused(key, weights, rpvnet, tmp_path):
    path = tmp_path / "mine.py"
    text = f'_base_ = "rpvnet_plugin::rpvnet/rpvnet-tiny.py"\n{key} = "{weights}"\n'
    path.write_text(text)
    with pytest.raises(InputError, match=f"nothing reads {key}.*load_from='{weights}'"):
        rpvnet("train", path)
    uses = f"load_from = {key}", f"model = dict(init_cfg=dict(type='Pretrained', checkpoint={key}))"
    for use in (*uses, f"{key} = None"):
        path.write_text(text + use)
        refuse_unread_weights(load_config(path))


def test_a_config_inherits_a_projects_and_imports_a_module_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_the_config.py").touch()
    (tmp_path / "mine.py").write_text(
        '_base_ = "rpvnet_plugin::projects/RPVNet/configs/sample/rpvnet-tiny_v.py"\n'
        'custom_imports = dict(imports=["beside_the_config"])\n'
    )
    assert load_config(tmp_path / "mine.py").model == load_config("rpvnet-tiny_v").model
    assert sys.modules.pop("beside_the_config")
