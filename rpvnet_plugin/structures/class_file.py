"""Classes as users type them: a list of names, `name: id`, `id: name`, or the full form."""

import colorsys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from reprlib import repr as brief
from typing import Any

from PIL import ImageColor

from ..errors import InputError
from .yaml_file import check_version, read_text, read_yaml

MAX_CLASSES = 1000
NO_CLASS = {"unlabeled", "unlabelled", "void", "ignore", "ignored"}
KEYS = {"name": "name", "id": "ids", "ids": "ids", "color": "color", "colour": "color"}


def read_class_file(path: Path) -> Any:
    """YAML, or a text file with one name on each line, which YAML would join into one."""
    content = read_yaml(path)
    if not isinstance(content, str):
        return content
    lines = (line.partition("#")[0].strip() for line in read_text(path).splitlines())
    names = [line for line in lines if line]
    for name in names:
        if set(name) & set(",;:=") or any(word.isdigit() for word in name.split()):
            raise InputError(f"{path}: '{name}' is no plain name; write `name: id` on each line")
    return names


def parse_classes(content: Any, name: str) -> dict[str, Any]:
    """The fields of a `Taxonomy`. Classes without ids count from 1, as 0 means "no label"."""
    ignored: list[int] = []
    if isinstance(content, Mapping) and "classes" in map(_key, content):
        header = {_key(key): value for key, value in content.items()}
        if unknown := header.keys() - {"classes", "name", "ignore", "version"}:
            raise InputError(f"unknown field '{min(unknown)}'; use name, classes and ignore")
        check_version(header.get("version", 1), name)
        name, content = _name(header.get("name", name)), header["classes"]
        ignored += _ids(header.get("ignore", []), "ignore")
    entries = list(_entries(content))
    unnumbered = [entry["name"] for entry in entries if "ids" not in entry]
    if 0 < len(unnumbered) < len(entries):
        raise InputError(f"class '{unnumbered[0]}' has no id; give ids to all classes or to none")
    first = 0 if entries[0]["name"].lower() in NO_CLASS else 1
    names: list[str] = []
    raw_ids, colors = [], []
    for position, entry in enumerate(entries, first):
        ids = _ids(entry.get("ids", position), entry["name"])
        if entry["name"].lower() in NO_CLASS:
            ignored += ids
            continue
        colors.append(_color(entry["color"]) if "color" in entry else _next_color(len(names)))
        names.append(entry["name"])
        raw_ids.append(ids)
    return dict(
        name=name,
        names=tuple(names),
        raw_ids=tuple(raw_ids),
        colors=tuple(colors),
        ignored_ids=tuple(ignored),
    )


def _entries(content: Any) -> Iterator[dict[str, Any]]:
    if isinstance(content, Mapping):
        content = [(key, value) for key, value in content.items()]
    elif isinstance(content, list | tuple):
        content = [_pair(item) for item in content]
    if not isinstance(content, list) or not 0 < len(content) <= MAX_CLASSES:
        raise InputError(f"expected from 1 to {MAX_CLASSES} classes, not {brief(content)}")
    for name, value in content:
        if isinstance(value, str) and str(name).lstrip("-").isdigit():
            name, value = value, name
        if not isinstance(value, Mapping):
            value = {} if value is None else {"ids": value}
        for key in value:
            if _key(key) not in KEYS:
                raise InputError(f"class {brief(name)}: unknown field '{key}'; use ids and color")
        entry = {"name": name, **{KEYS[_key(key)]: value[key] for key in value}}
        yield {**entry, "name": _name(entry["name"])}


def _pair(item: Any) -> tuple[Any, Any]:
    """A list's item is a name, `name: id`, or a mapping with a `name` field."""
    if not isinstance(item, Mapping):
        return item, None
    if len(item) == 1 and "name" not in map(_key, item):
        return next(iter(item.items()))
    return next((item[key] for key in item if _key(key) == "name"), None), item


def _key(key: object) -> str:
    return str(key).strip().lower()


def _name(name: object) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{brief(name)} is no name; write a word, in quotes if need be")
    return " ".join(name.split())


def _ids(value: Any, owner: str) -> tuple[int, ...]:
    ids = []
    for item in value if isinstance(value, list | tuple) else [value]:
        number = None
        with suppress(ValueError, TypeError, OverflowError):
            number = None if isinstance(item, bool) else float(item)
        if number is None or not number.is_integer() or not -1 <= number < 1 << 16:
            raise InputError(f"'{owner}' has id {brief(item)}; use whole numbers from 0 to 65535")
        ids.append(int(number) & 0xFFFF)  # as `to_classes` reads -1
    return tuple(ids)


def _color(value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        with suppress(ValueError):
            return ImageColor.getrgb(value)[:3]
    parts = value if isinstance(value, list | tuple) else ()
    if len(parts) == 3 and all(part in range(256) for part in parts):
        return tuple(map(int, parts))
    raise InputError(
        f"{brief(value)} is no colour; write [255, 128, 0], orange, or '#ff8000' in quotes"
    )


def _next_color(index: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep hues apart however many classes there are."""
    rgb = colorsys.hsv_to_rgb((0.58 + 0.618 * index) % 1, (0.7, 0.5, 0.9)[index % 3], 0.95)
    return tuple(round(255 * part) for part in rgb)
