"""Classes in words: the phrases that name each, and what its points may look like."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import inf, isfinite, isnan
from pathlib import Path
from reprlib import repr as brief
from typing import Any

from ..errors import InputError
from .class_file import read_class_file
from .taxonomy import SHIPPED as TAXONOMIES
from .taxonomy import Taxonomy

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("vocabularies/*.yaml"))}
MAX_PHRASES = 2000
LIMITS = ("height", "top", "width", "rise")
FIELDS = ("phrases", "priority", "thing", "bias", *LIMITS)
TAXONOMY_FIELDS = ("name", "id", "ids", "color", "colour")
Range = tuple[float, float]


@dataclass(frozen=True)
class Concept:
    """One class. Ranges are in metres, and heights are above the ground nearby."""

    phrases: tuple[str, ...] = ()
    priority: float = 0.0  # where masks overlap, the higher is painted on top
    thing: bool = False  # a countable object, whose masks are cut at a gap in depth
    bias: float = 0.0  # added to the class's logit when SigLIP names a mask
    height: Range = (-inf, inf)  # of each point
    top: Range = (-inf, inf)  # the height of a mask's top
    width: Range = (-inf, inf)  # a mask's extent seen from above
    rise: Range = (-inf, inf)  # how far kerbs lift a mask's ground points, on average


@dataclass(frozen=True)
class Vocabulary:
    """A concept for each class of the taxonomy. `background` names what belongs to none."""

    taxonomy: Taxonomy
    concepts: tuple[Concept, ...]
    background: tuple[str, ...] = ()

    @classmethod
    def load(cls, spec: "VocabularySpec") -> "Vocabulary":
        """A shipped vocabulary by name, a class-and-prompt file, or what one may hold."""
        if isinstance(spec, Vocabulary):
            return spec
        path, content = Path("custom"), spec
        if isinstance(spec, str | Path):
            path = SHIPPED.get(str(spec).lower(), Path(spec).expanduser())
            if not path.is_file():
                raise InputError(f"{spec}: no such class file, nor one of {', '.join(SHIPPED)}")
            content = read_class_file(path)
        try:
            return _parse(content, path)
        except InputError as error:
            raise InputError(f"{path}: {str(error).removeprefix('classes: ')}") from None

    @property
    def phrases(self) -> list[tuple[str, int]]:
        """Each phrase with its class. The background's class is the ignore index."""
        groups = [*(concept.phrases for concept in self.concepts), self.background]
        return [(phrase, index) for index, group in enumerate(groups) for phrase in group]


VocabularySpec = Vocabulary | Mapping[str, Any] | list[Any] | str | Path


def class_phrases(spec: VocabularySpec) -> dict[str, list[str]]:
    """`{class name: phrases}` in the taxonomy's order. A class with none gets its name."""
    vocabulary = Vocabulary.load(spec)
    pairs = zip(vocabulary.taxonomy.names, vocabulary.concepts)
    return {name: list(concept.phrases or [_spoken(name)]) for name, concept in pairs}


def lower_keys(content: Any, allowed: tuple[str, ...], owner: str) -> dict[str, Any]:
    """A mapping from a user's file, whose keys may be in any letter case."""
    if not isinstance(content, Mapping):
        raise InputError(f"{owner} is {brief(content)}; it needs fields from {', '.join(allowed)}")
    fields = {str(key).strip().lower(): value for key, value in content.items()}
    if unknown := fields.keys() - set(allowed):
        raise InputError(
            f"{owner} has the unknown field '{min(unknown)}'; use {', '.join(allowed)}"
        )
    if len(fields) < len(content):
        raise InputError(f"{owner} has a field twice, in different letter case; keep one")
    return fields


def _parse(content: Any, path: Path) -> Vocabulary:
    if not (isinstance(content, Mapping) and "classes" in (_plain(key) for key in content)):
        content = {"classes": content}
    keys = ("classes", "taxonomy", "background", "name", "ignore", "version")
    header = {"name": path.stem, **lower_keys(content, keys, "the file")}
    if not header.get("taxonomy", True):
        raise InputError("`taxonomy` is empty; name one, or remove it to number the classes here")
    linked, background = header.pop("taxonomy", None), header.pop("background", None)
    classes = header["classes"]
    if isinstance(classes, Mapping):
        classes = [{name: value} for name, value in classes.items()]
    if not isinstance(classes, list | tuple):
        raise InputError(f"expected a list of classes, not {brief(classes)}")

    entries = [_split(entry) for entry in classes]
    listed = taxonomy = Taxonomy.load({**header, "classes": [rest for _, _, rest in entries]})
    if linked is not None:
        if any(isinstance(rest, Mapping) and set(rest) != {"name"} for _, _, rest in entries):
            raise InputError(f"ids and colours come from the taxonomy '{linked}'; remove them here")
        shipped = _plain(linked) in TAXONOMIES
        taxonomy = Taxonomy.load(linked if shipped else path.parent / str(linked))
        if unknown := set(map(_plain, listed.names)) - set(map(_plain, taxonomy.names)):
            names = ", ".join(taxonomy.names)
            raise InputError(f"'{min(unknown)}' is no class of '{linked}'; use {names}")

    described = {_plain(name): fields for name, fields, _ in entries}
    asked = {_plain(name) for name in listed.names}
    concepts = tuple(
        _concept(name, described.get(_plain(name), {})) if _plain(name) in asked else Concept()
        for name in taxonomy.names
    )
    vocabulary = Vocabulary(taxonomy, concepts, _phrases(background or [], "background"))
    if not 0 < len(vocabulary.phrases) <= MAX_PHRASES:
        raise InputError(f"{len(vocabulary.phrases):,} phrases; give from 1 to {MAX_PHRASES:,}")
    return vocabulary


def _split(entry: Any) -> tuple[Any, dict[str, Any], Any]:
    """A class's name, its concept's fields, and what is left for the taxonomy."""
    if not isinstance(entry, Mapping):
        return entry, {}, entry
    name, value = None, entry
    if len(entry) == 1 and "name" not in map(_plain, entry):
        ((name, value),) = entry.items()
        words = value if isinstance(value, list | tuple) else [value]
        if value is None:
            value = {}
        elif all(isinstance(w, str) and not w.isdigit() for w in words) and not _is_id(name):
            value = {"phrases": value}
        elif not isinstance(value, Mapping):  # `name: id` or `id: name`
            return name, {}, entry
    fields = {"name": name, **lower_keys(value, FIELDS + TAXONOMY_FIELDS, f"class {brief(name)}")}
    rest = {key: fields.pop(key) for key in TAXONOMY_FIELDS if key in fields}
    return rest["name"], fields, rest


def _concept(name: str, fields: dict[str, Any]) -> Concept:
    values: dict[str, Any] = {"phrases": _phrases(fields.get("phrases", _spoken(name)), name)}
    for key, value in fields.items():
        problem = f"class '{name}' has {key} {brief(value)}"
        if key == "thing":
            if _plain(value) not in ("true", "yes", "false", "no"):
                raise InputError(f"{problem}; write true or false")
            values[key] = _plain(value) in ("true", "yes")
        elif key in LIMITS:
            ends = value if isinstance(value, list | tuple) and len(value) == 2 else ("", "")
            low, high = (edge if x is None else _number(x) for x, edge in zip(ends, (-inf, inf)))
            if isnan(low) or isnan(high) or low > high:
                raise InputError(f"{problem}; write [least, most] in metres, or null for no limit")
            values[key] = (low, high)
        elif key != "phrases":
            values[key] = _number(value)
            if not isfinite(values[key]):
                raise InputError(f"{problem}; write a number, such as 2 or -0.5")
    return Concept(**values)


def _phrases(value: Any, owner: str) -> tuple[str, ...]:
    """From a list, or from text with commas between the phrases."""
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise InputError(f"'{owner}' has phrases {brief(value)}; write words, as in [car, van]")
    return tuple(dict.fromkeys(filter(None, map(_plain, items))))


def _number(value: Any) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        if not isinstance(value, bool):
            return float(value)
    return float("nan")


def _is_id(key: object) -> bool:
    return str(key).lstrip("-").isdigit()


def _plain(text: object) -> str:
    return " ".join(str(text).lower().split())


def _spoken(name: str) -> str:
    return _plain(name.replace("_", " ").replace("-", " "))
