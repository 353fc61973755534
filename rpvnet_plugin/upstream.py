"""Every workaround for mmcv, mmengine and torch, each with its reason."""

import importlib.machinery
import importlib.util
import keyword
import math
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch
from mmengine.config import Config
from mmengine.fileio import LocalBackend
from mmengine.model import PretrainedInit
from mmengine.registry import Registry


class _MissingExtension(types.ModuleType):
    """Stands in for `mmcv._ext`: any operator can be imported, and says what it lacks if called."""

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def operator(*args: object, **kwargs: object) -> NoReturn:
            raise RuntimeError(
                f"mmcv's compiled operator '{name}' is not in mmcv-lite. rpvnet_plugin needs "
                "none; for other models, replace mmcv-lite with a compiled mmcv."
            )

        return operator


def autocast_dtype(device_type: str) -> torch.dtype | None:
    """Autocast's type on this kind of device, if it is on. Torch before 2.4 asks per device."""
    if hasattr(torch, "get_autocast_dtype"):
        return (
            torch.get_autocast_dtype(device_type)
            if torch.is_autocast_enabled(device_type)
            else None
        )
    if device_type == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


@contextmanager
def attention_for_changing_shapes() -> Iterator[None]:
    """On Hopper torch prefers cuDNN's attention, which plans anew, and slowly, for every shape."""
    enable = getattr(torch.backends.cuda, "enable_cudnn_sdp", None)
    if enable is None or not torch.backends.cuda.cudnn_sdp_enabled():
        yield
        return
    enable(False)
    try:
        yield
    finally:
        enable(True)


def _make_mmdet3d_importable() -> None:
    """mmdet3d imports `mmcv._ext` almost everywhere, and mmcv-lite does not have it."""
    if importlib.util.find_spec("mmcv") is None:
        raise ImportError(
            "rpvnet_plugin needs mmcv. Run `pip install mmcv-lite==2.1.0` (no compiler needed; "
            "the `standalone` extra does this), or install a compiled mmcv 2.1."
        )
    if importlib.util.find_spec("mmcv._ext") is None:
        placeholder = _MissingExtension("mmcv._ext")
        placeholder.__spec__ = importlib.machinery.ModuleSpec("mmcv._ext", None)
        sys.modules["mmcv._ext"] = placeholder


_make_mmdet3d_importable()

_PATCHING = threading.RLock()


@contextmanager
def _patched(owner: object, name: str, value: object) -> Iterator[None]:
    """Change upstream for one call only, so that a user's other models see it as it was."""
    with _PATCHING, mock.patch.object(owner, name, value, create=True):
        yield


def load_without_code(path: Path) -> Any:
    """`torch.load`, for tensors and plain data alone.

    Before torch 2.6, `weights_only` does not cover the old tar format or TorchScript archives,
    so only ordinary zip checkpoints get that far.
    """
    refuse = mock.Mock(side_effect=ValueError("it is a TorchScript program"))
    with path.open("rb") as file, _patched(torch.jit, "load", refuse):
        if file.read(4) != b"PK\x03\x04":
            raise ValueError("it is not a zip archive")
        file.seek(0)
        return torch.load(file, map_location="cpu", weights_only=True)


def registered_types_only(refuse: Callable[[str], NoReturn]) -> AbstractContextManager[None]:
    """A registry imports any `type` that it does not hold. In here it calls `refuse` instead."""

    def get(registry: Registry | None, key: str) -> Any:
        while registry is not None:
            registry.import_from_location()
            if key in registry.module_dict:
                return registry.module_dict[key]
            registry = registry.parent
        return refuse(key)

    return _patched(Registry, "get", get)


def pretrained_loaded_by(
    load: Callable[[torch.nn.Module, str, str | None], None],
) -> AbstractContextManager[None]:
    """`init_cfg` Pretrained unpickles anything and skips tensors that do not fit.

    In here it calls `load(module, checkpoint, prefix)` instead.
    """
    return _patched(
        PretrainedInit, "__call__", lambda self, module: load(module, self.checkpoint, self.prefix)
    )


def launchers_without_gpu() -> AbstractContextManager[None]:
    """mmengine's launchers select a CUDA device even where there is none."""
    if torch.cuda.is_available():
        return nullcontext()
    return _patched(torch.cuda, "set_device", lambda device: None)


class LateRemoval(LocalBackend):
    """CheckpointHook deletes a checkpoint before it writes the one that replaces it.

    With this as its backend, nothing goes until `flush`.
    """

    def __init__(self) -> None:
        self.pending: set[Path] = set()

    def remove(self, filepath: str | Path) -> None:
        self.pending.add(Path(filepath))

    def flush(self, written: Path) -> None:
        for path in self.pending - {written}:
            path.unlink(missing_ok=True)
        self.pending.clear()


def add_config_prefix(prefix: str, folder: Path) -> None:
    """Make `_base_ = 'prefix::file.py'` mean `folder/file.py`.

    mmengine knows only its own packages, and would take the prefix for a registry scope.
    """
    resolve = Config._get_cfg_path

    def get_cfg_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if cfg_path.startswith(f"{prefix}::"):
            return str(folder / cfg_path.removeprefix(f"{prefix}::")), None
        return resolve(cfg_path, filename)

    Config._get_cfg_path = staticmethod(get_cfg_path)


def read_config(path: Path) -> Config:
    """`Config.fromfile`, which by itself stops at a byte order mark."""

    def open_text(file: str, mode: str = "r", encoding: str = "") -> Any:
        return Path(file).open(mode, encoding="utf-8-sig" if mode == "r" else "utf-8")

    with _patched(sys.modules[Config.__module__], "open", open_text):
        return Config.fromfile(path)


class FaithfulConfig(Config):
    """A config whose dump reads back as it was.

    mmengine's dump sorts keys, which reorders classes; writes keys unescaped; and leaves `{{...}}`
    in strings, which its reader then takes for a template.
    """

    @property
    def pretty_text(self) -> str:
        return "".join(f"{key} = {_source(value)}\n" for key, value in self.to_dict().items())


def _source(value: Any, indent: str = "") -> str:
    """A Python expression for a config value."""
    inner = indent + "    "
    if isinstance(value, Mapping) and all(map(_is_argument_name, value)):
        ends, items = ("dict(", ")"), [f"{k}={_source(v, inner)}" for k, v in value.items()]
    elif isinstance(value, Mapping):
        ends, items = ("{", "}"), [f"{_source(k)}: {_source(v, inner)}" for k, v in value.items()]
    elif isinstance(value, list):
        ends, items = ("[", "]"), [_source(item, inner) for item in value]
    elif isinstance(value, tuple):
        ends, items = ("(", ",)" if len(value) == 1 else ")"), [_source(v, inner) for v in value]
    elif isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
    elif value is None or isinstance(value, int):
        return repr(value)
    else:
        return repr(str(value)).replace("{{", r"\x7b\x7b")
    line = ", ".join(items)
    if len(items) > 1 and len(inner + line) > 80:
        line = "".join(f"\n{inner}{item}," for item in items) + f"\n{indent}"
    return line.join(ends)


def _is_argument_name(key: object) -> bool:
    return (
        isinstance(key, str)
        and key.isascii()
        and key.isidentifier()
        and not (keyword.iskeyword(key) or key.startswith("__"))
    )
