"""Work folders, refusals, devices and other runners."""

import errno
import sys

import pytest
import torch
from mmdet3d.registry import RUNNERS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.utils._python_dispatch import TorchDispatchMode
from typer.testing import CliRunner

from rpvnet_plugin.checkpoints.checkpoint import Checkpoint
from rpvnet_plugin.cli import app
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.runtime import load_config
from rpvnet_plugin.runtime.training import precision
from rpvnet_plugin.runtime.training.sync_norm import share_statistics


@pytest.fixture
def configure(toy_config, kitti, tmp_path):
    def configure(**options):
        return load_config(toy_config, kitti, {"work_dir": str(tmp_path / "run"), **options})

    return configure


def train_with(cfg, **calls):
    """Train, with a hook that has these methods."""
    runner = RUNNERS.build(cfg)
    runner.register_hook(type("Calls", (Hook,), calls)())
    runner.train()
    return runner


def test_a_second_training_is_kept_out_of_a_busy_folder(configure, trained, tmp_path):
    second = RUNNERS.build(configure())

    def intrude(hook, runner):
        with pytest.raises(InputError, match="another training is running.*--work-dir"):
            second.train()

    first = train_with(configure(), before_train=intrude)
    assert [path.name for path in tmp_path.glob("run/*") if path.is_dir()] == [first.timestamp]
    ours, alone = (Checkpoint.read(f / "epoch_2.pth").tensors for f in (tmp_path / "run", trained))
    torch.testing.assert_close(ours, alone)
    assert RUNNERS.build(configure(resume=True)).train()  # the lock went with the run


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.type=Mine", "unregistered type 'Mine'.*--import"),
        ("model.taxonomy=nuscenes", "same classes"),
        ("train_dataloader.dataset.data_root=nowhere", "nowhere"),
        ("load_from=absent.pth", "absent.pth"),
        ("train_cfg.max_iters=10", "no train_cfg.max_iters; its length is max_epochs"),
        ("train_cfg.max_epochs=0", "from 1 up"),
        ("device=gpu", "cannot use the device 'gpu'"),
    ],
)
def test_a_refusal_is_short_and_leaves_nothing(toy_config, kitti, tmp_path, option, message):
    places = ["--data-root", str(kitti), "--work-dir", str(tmp_path / "runs/new")]
    result = CliRunner().invoke(app, ["train", str(toy_config), *places, "--cfg-options", option])
    with pytest.raises(InputError, match=message):
        raise result.exception
    assert len(f"{result.output}{result.exception}".splitlines()) <= 8
    assert not list(tmp_path.iterdir())


def test_a_loader_workers_refusal_is_one_line(run, tmp_path):
    scans = tmp_path / "data/sequences/00"
    for name in ("velodyne/000000.bin", "labels/000000.label"):
        (scans / name).parent.mkdir(parents=True)
        (scans / name).write_bytes(bytes(20))
    options = [f"train_dataloader.dataset.data_root={tmp_path / 'data'}"]
    with pytest.raises(InputError, match=r"\A\S+000000.bin has 20 bytes[^\n]*\Z"):
        run("train", tmp_path / "run", options=[*options, "train_dataloader.num_workers=1"])


def test_a_full_disk_and_a_lack_of_memory_have_a_remedy(configure, tmp_path):
    def fill_disk(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputError, match=f"{tmp_path}/run: .*No space left.*--resume"):
        train_with(configure(), after_train_epoch=fill_disk)
    with pytest.raises(InputError, match="out of memory.*batch_size=1"):
        train_with(configure(), after_train_epoch=lambda *args: torch.empty(1 << 58))


def test_a_checkpoint_that_does_not_fit_on_the_disk_is_named(configure, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def shrink_disk(*args):
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))

    try:
        with pytest.raises(InputError, match="run/epoch_1.pth: cannot be written"):
            train_with(configure(log_level="ERROR"), after_train_epoch=shrink_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert RUNNERS.build(configure(resume=True)).train()


def test_mmengines_from_cfg_keeps_the_total_batch_or_refuses(configure):
    runner = Runner.from_cfg(configure(total_batch_size=4))
    runner.train()
    steps = {int(state["step"]) for state in runner.optim_wrapper.optimizer.state.values()}
    assert steps == {2}  # two epochs of four scans

    class Theirs(Runner):
        pass

    with pytest.raises(InputError, match=r"total_batch_size=4.*take 2 scans.*RUNNERS.build\(cfg\)"):
        Theirs.from_cfg(configure(total_batch_size=4)).train()
    assert Theirs.from_cfg(configure(total_batch_size=None)).train()


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU would be chosen")
def test_apples_gpu_is_not_chosen(configure, monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    model = RUNNERS.build(configure()).train()
    assert model.decode_head.weight.device.type == "cpu"


def test_a_users_module_is_imported_for_a_command(run, tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text(
        "from mmdet3d.registry import MODELS\n"
        "MODELS.register_module('MyBackbone', module=MODELS.get('ToyBackbone'))\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(InputError, match="--import my_prats: No module named"):
        run("train", tmp_path, "--import", "my_prats")
    mine = ["model.backbone.type=MyBackbone"]
    run("train", tmp_path, "--import", "my_parts", options=mine)
    assert "mIoU" in run("test", tmp_path, "epoch_2.pth", "--import", "my_parts.py", options=mine)


def test_fine_tuning_leaves_the_stored_class_weights_behind(run, tmp_path):
    weighted = ["model.weighted=True", "train_cfg.max_epochs=1"]
    run("train", tmp_path / "a", options=[*weighted, "custom_hooks=[{'type': 'ClassWeightsHook'}]"])
    run("train", tmp_path / "b", options=[*weighted, f"load_from={tmp_path / 'a/epoch_1.pth'}"])
    first, tuned = (Checkpoint.read(tmp_path / f"{n}/epoch_1.pth").tensors for n in "ab")
    assert first["decode_head.class_weights"].std() > 0
    assert (tuned["decode_head.class_weights"] == 1).all()


def test_class_weights_can_be_stated(run, tmp_path):
    def options(name):
        hook = f"custom_hooks=[{{'type': 'ClassWeightsHook', 'weights': {{'{name}': 3}}}}]"
        return ["model.weighted=True", "train_cfg.max_epochs=1", hook]

    run("train", tmp_path / "a", options=options("sidewalk"))
    weights = Checkpoint.read(tmp_path / "a/epoch_1.pth").tensors["decode_head.class_weights"]
    assert weights.tolist() == [1] * 10 + [3] + [1] * 8
    with pytest.raises(InputError, match="cannot weight.*kerb.*sidewalk"):
        run("train", tmp_path / "b", options=options("kerb"))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_shared_batch_norm_keeps_timms_activation(on_gpu):
    norm = pytest.importorskip("timm.layers").BatchNormAct2d(3, act_layer=torch.nn.SiLU)
    model, x = torch.nn.Sequential(norm).eval(), torch.randn(2, 3, 4, 4)
    expected = model(x)
    shared = share_statistics(model, on_gpu=on_gpu).eval()
    assert "Sync" in type(shared[0]).__name__
    torch.testing.assert_close(shared(x), expected)


def test_the_runner_reads_no_value_back_between_log_lines(configure, monkeypatch):
    """On a GPU, each such read would make the host wait."""
    reads, losses = [], []

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if "_local_scalar_dense" in str(function) and args[0].is_floating_point():
                reads[-1] += 1
            return function(*args, **(kwargs or {}))

    def before(hook, runner, **batch):
        reads.append(0)

    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    options = {"optim_wrapper.clip_grad": {"max_norm": 1}, "train_dataloader.batch_size": 1}
    cfg = configure(**options, total_batch_size=1, val_cfg=None)
    cfg.val_dataloader = cfg.val_evaluator = None
    cfg.optim_wrapper.optimizer = dict(type="SGD", lr=0.1)
    reads.append(0)
    with Count():
        after = lambda hook, runner, outputs, **batch: losses.append(outputs["loss"])  # noqa: E731
        runner = train_with(cfg, before_train_iter=before, after_train_iter=after)
    assert reads[2:4] == [0, 0]
    logged = runner.message_hub.get_scalar("train/loss").data[0]
    assert list(logged) == [loss.item() for loss in losses]
    assert len(runner.message_hub.get_scalar("train/grad_norm").data[0]) == 8
