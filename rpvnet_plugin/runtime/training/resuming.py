"""Continuing a run from a checkpoint, to the same length or to another."""

import math
from pathlib import Path
from typing import Any

from mmengine.runner import Runner

from ...checkpoints.checkpoint import Checkpoint
from ...errors import InputError

SPENT = 1e-3  # of the starting rate: a schedule that ends below this trains no further


def resumable(checkpoint: Checkpoint, runner: Runner) -> dict[str, Any]:
    """Return the part of a checkpoint that mmengine's `resume` can safely be given."""
    content = dict(checkpoint.training)
    if not {"optimizer", "message_hub", "meta"} <= content.keys():
        raise InputError(
            f"{checkpoint.path} has no optimizer state to resume. Use it as `load_from` "
            "without resuming, or resume from an epoch_N.pth."
        )
    meta = content["meta"]
    length = len(runner.train_dataloader)
    if meta.get("epoch_length", length) != length:
        raise InputError(
            f"{checkpoint.path} had {meta['epoch_length']} iterations per epoch and this run "
            f"has {length}, so its schedule would not fit. Resume with the same data, batch "
            "size and process count, or start a new run with it as `load_from`."
        )
    meta.pop("config", None)  # `resume` would execute this text
    meta["dataset_meta"] = getattr(runner.train_dataloader.dataset, "metainfo", None)
    info = content["message_hub"]["runtime_info"]
    _keep_deletions_inside(Path(runner.work_dir), info)
    _take_configs_schedule(runner, content)
    return content


def _keep_deletions_inside(work_dir: Path, info: dict[str, Any]) -> None:
    """CheckpointHook deletes the files that these entries name."""
    info["keep_ckpt_ids"] = [int(step) for step in info.get("keep_ckpt_ids", [])]
    for key in [key for key in info if key.startswith("best_ckpt")]:
        best = work_dir / Path(info[key] or "").name
        info[key] = str(best) if best.match("best_*.pth") and best.is_file() else None


def _take_configs_schedule(runner: Runner, content: dict[str, Any]) -> None:
    """Go on at the rates that the config gives now. Its length or its rate may have changed."""
    schedulers = runner.param_schedulers or []
    if not isinstance(schedulers, list) or any(hasattr(s, "need_val_args") for s in schedulers):
        return  # a rate that follows the validation scores has no length
    done, epochs = content["meta"]["iter"], content["meta"]["epoch"]
    if done >= runner.max_iters:
        return
    _advance(runner, schedulers, done, epochs)
    groups = runner.optim_wrapper.param_groups
    rate, start = groups[0]["lr"], groups[0].get("max_lr", groups[0].get("initial_lr", 0))
    is_longer = content["message_hub"]["runtime_info"].get("max_iters", 0) < runner.max_iters
    if is_longer and rate < SPENT * start and all(s._global_step >= s.end - 1 for s in schedulers):
        raise InputError(
            f"param_scheduler ends by iteration {done}, so the rest would run at a rate of "
            f"{rate:.1g}; remove its `end`, or start a new run with the checkpoint as `load_from`"
        )
    optimizer = content["optimizer"]
    if not math.isclose(stored_rate := optimizer["param_groups"][0]["lr"], rate, rel_tol=1e-6):
        runner.logger.warning(
            f"The config's schedule of {runner.max_iters} iterations has a rate of {rate:.3g} at "
            f"iteration {done}. The run goes on with that, and not with its own {stored_rate:.3g}"
        )
    base = [optimizer["base_param_settings"]] if "base_param_settings" in optimizer else []
    for stored, group in zip([*optimizer["param_groups"], *base], groups):
        stored.update({key: value for key, value in group.items() if key != "params"})
    content.pop("param_schedulers", None)


def _advance(runner: Runner, schedulers: list[Any], iterations: int, epochs: int) -> None:
    """Step the schedulers as a run of so many iterations and whole epochs does."""
    runner.optim_wrapper._global_step = 0  # or they warn that the optimizer has made no step
    length = len(runner.train_dataloader)
    for done in range(1, iterations + 1):
        due = [scheduler for scheduler in schedulers if not scheduler.by_epoch]
        if done % length == 0 and done // length <= epochs:
            due += [scheduler for scheduler in schedulers if scheduler.by_epoch]
        for scheduler in due:
            scheduler.step()
