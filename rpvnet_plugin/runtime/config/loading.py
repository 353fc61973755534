"""Reading a config, and changing it as the command line asks."""

import ast
import copy
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.runner import Runner

from ...checkpoints.catalog import CONFIG_SUFFIXES, ROOT, find_config, has_weights, weights_named
from ...errors import InputError
from ...upstream.configs import add_config_prefix, read_config

# Top-level keys that take effect although a config may not have them yet.
SETTINGS = {
    *inspect.signature(Runner.__init__).parameters,
    *("amp", "device", "sync_bn", "total_batch_size", "runner_type", "vis_backends"),
    *("find_unused_parameters", "model_wrapper_cfg"),
    *("activation_checkpointing", "compile", "efficient_conv_bn_eval"),
}
RATE = "optim_wrapper.optimizer.lr"
WEIGHTS_KEY = re.compile("load|pretrain|weight|checkpoint|ckpt|init|from", re.IGNORECASE)

add_config_prefix("rpvnet_plugin", (ROOT / "configs").resolve())


def load_config(
    config: str | Path,
    data_root: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
) -> Config:
    """The config with this name or path, its data at `data_root`, and dotted `options` set."""
    path = find_config(config)
    if path.suffix not in CONFIG_SUFFIXES:
        raise InputError(f"{path} is not a config: expected a .py file, or a shipped config's name")
    try:
        cfg = read_config(path)
    except (SyntaxError, NameError, UnicodeError) as error:
        raise InputError(f"{path} or one of its bases is not valid UTF-8 Python: {error}") from None
    return with_options(cfg, data_root, options)


def with_options(
    cfg: Config, data_root: str | Path | None, options: Mapping[str, Any] | None
) -> Config:
    """Edit `cfg` in place, and give it a work folder if it has none."""
    path = Path(cfg.filename)
    options = copy.deepcopy(dict(options or {}))  # merging pops `_delete_`
    if (data_root := options.pop("data_root", data_root)) is not None:
        for node in nodes(cfg._cfg_dict):
            if isinstance(node.get("data_root", {}), str | Path | None):
                node["data_root"] = str(Path(str(data_root)).expanduser())
    for key, value in options.items():
        if (top := key.split(".")[0]) not in cfg and top not in SETTINGS:
            raise InputError(
                f"{path.name} has no setting '{top}'; give the whole dotted key, "
                "as in train_cfg.max_epochs=10"
            )
        try:
            cfg.merge_from_dict({key: value})
        except (KeyError, TypeError) as error:
            raise InputError(f"cannot set {key} in {path.name}: {error}") from None
    if RATE in options and not any(key.startswith("param_scheduler") for key in options):
        for schedule in nodes(cfg.get("param_scheduler")):  # a one-cycle one overrides the rate
            if "eta_max" in schedule and not isinstance(schedule["eta_max"], list | tuple):
                schedule["eta_max"] = options[RATE]
    if "model" not in cfg:
        raise InputError(f"{path} has no `model`; `rpvnet config` lists the training configs")
    cfg.setdefault("work_dir", str(Path("work_dirs", path.stem)))
    return cfg


def refuse_unread_weights(cfg: Config) -> None:
    """Refuse to train from scratch if an unread key, such as `pretrained`, names weights."""
    in_use = [value for node in nodes([*cfg.values()]) for value in node.values()]
    for key, value in () if cfg.get("load_from") else cfg.items():
        if not (WEIGHTS_KEY.search(key) and isinstance(value, str)) or value in in_use:
            continue
        if has_weights(value) or weights_named(value):
            raise InputError(
                f"nothing reads {key}={value!r}, so the model would start from random weights; "
                f"write load_from={value!r}, or {key}=None"
            )


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words, in mmengine's syntax or as Python literals. Text keeps its spaces."""
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise InputError(f"unexpected '{pair}': options are KEY=VALUE, with no space at the =")
        options[key] = _parse_value(text)
    return options


def _parse_value(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        if not isinstance(value := ast.literal_eval(text), set):
            return value
    with suppress(AssertionError):  # unbalanced brackets
        value = DictAction._parse_iterable(text)
        is_path = "/" in text and not text.startswith(("[", "("))
        if not (is_path or isinstance(value, str)):
            return value
    return text


def nodes(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict within a piece of config, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for child in value if isinstance(value, list | tuple) else ():
        yield from nodes(child)
