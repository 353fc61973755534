"""Reading and writing mmengine's configs."""

import keyword
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .patching import patch


def add_config_prefix(prefix: str, folder: Path) -> None:
    """Make `_base_ = 'prefix::file.py'` mean that file in `folder`, or else beside `folder`.

    mmengine knows only its own packages, and would take the prefix for a registry scope.
    """
    resolve = Config._get_cfg_path

    def get_cfg_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if cfg_path.startswith(f"{prefix}::"):
            name = cfg_path.removeprefix(f"{prefix}::")
            return str((folder.parent if (folder.parent / name).is_file() else folder) / name), None
        return resolve(cfg_path, filename)

    Config._get_cfg_path = staticmethod(get_cfg_path)


def read_config(path: Path) -> Config:
    """`Config.fromfile`, which by itself stops at a byte order mark.

    It would not find the modules beside the config either, for its `custom_imports`.
    """
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)

    def open_text(file: str, mode: str = "r", encoding: str = "") -> Any:
        return Path(file).open(mode, encoding="utf-8-sig" if mode == "r" else "utf-8")

    with patch(sys.modules[Config.__module__], "open", open).by(open_text):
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
