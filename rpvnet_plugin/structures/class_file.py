"""The class file, which every command reads alike: from a list of names to the full form."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from PIL import ImageColor
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..errors import InputError
from .benchmark_classes import BenchmarkClasses
from .schema import FileSchema, Number, Schema, Whole, brief, field_name
from .tables import read_table
from .yaml_file import parse_yaml, read_text

MAX_CLASSES = 1000
NO_CLASS = {"unlabeled", "unlabelled", "void", "ignore", "ignored"}
CSV_COLUMNS = {
    **dict.fromkeys(["name", "class", "class_name"], "name"),
    **dict.fromkeys(["id", "class_id", "label_key"], "ids"),
    **dict.fromkeys(["color", "colour", "hex"], "color"),
    **dict.fromkeys(["thing", "has_instance"], "thing"),
}
YAML_LINE = re.compile(r"^[-\[{]|:(\s|$)")  # any other line is a bare name


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _split_at_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _tidy_phrases(phrases: tuple[str, ...]) -> tuple[str, ...]:
    spaced = (" ".join(phrase.lower().split()) for phrase in phrases)
    return tuple(dict.fromkeys(filter(None, spaced)))


def _named_color(value: Any) -> Any:
    return ImageColor.getrgb(value)[:3] if isinstance(value, str) else value


def _ordered(ends: tuple[float | None, float | None]) -> tuple[float, float]:
    low = float("-inf") if ends[0] is None else ends[0]
    high = float("inf") if ends[1] is None else ends[1]
    if not low <= high:
        raise ValueError("the least is above the most")
    return low, high


Name = Annotated[str, Field(pattern=r"\S"), AfterValidator(lambda name: " ".join(name.split()))]
# Label files hold 16 bits of an id, so -1 is 65535.
Id = Annotated[Whole, Field(ge=-1, le=0xFFFF), AfterValidator(lambda raw: raw & 0xFFFF)]
Ids = Annotated[tuple[Id, ...], BeforeValidator(_listed)]
Byte = Annotated[int, Field(ge=0, le=255)]
Color = Annotated[tuple[Byte, Byte, Byte], BeforeValidator(_named_color)]
Phrases = Annotated[
    tuple[str, ...], BeforeValidator(_split_at_commas), AfterValidator(_tidy_phrases)
]
End = Annotated[float, Field(allow_inf_nan=True)] | None
Range = Annotated[tuple[End, End], AfterValidator(_ordered)]

NAME = "write a word, in quotes if need be"
IDS = "use whole numbers from 0 to 65535"
COLOR = "that is no colour: write [255, 128, 0], orange, or '#ff8000' in quotes"
FLAG = "write true or false"
WORDS = "write words, as in [car, van]"
NUMBER = "write a number, such as 2 or -0.5"
RANGE = "write [least, most] in metres, or null for no limit"
ANY = (float("-inf"), float("inf"))


class ClassEntry(Schema):
    """One class. `Taxonomy` explains the flags, and `Concept` the fields that follow them."""

    synonyms = {"id": "ids", "colour": "color"}

    name: Name = Field(description=NAME)
    ids: Ids = Field((), description=IDS)
    color: Color = Field((0, 0, 0), description=COLOR)
    thing: bool = Field(False, description=FLAG)
    fixed: bool = Field(False, description=FLAG)
    common: bool = Field(False, description=FLAG)
    ground: bool = Field(False, description=FLAG)
    asprs: Byte = Field(1, description="write its code in a LAS file, from 0 to 255")
    phrases: Phrases = Field((), description=WORDS)
    priority: Number = Field(0.0, description=NUMBER)
    bias: Number = Field(0.0, description=NUMBER)
    height: Range = Field(ANY, description=RANGE)
    top: Range = Field(ANY, description=RANGE)
    width: Range = Field(ANY, description=RANGE)
    rise: Range = Field(ANY, description=RANGE)

    @property
    def means_no_label(self) -> bool:
        return self.name.lower() in NO_CLASS

    def stated(self, *fields: str) -> dict[str, Any]:
        """Those of `fields` that the file gives."""
        return {field: getattr(self, field) for field in fields if field in self.model_fields_set}


class ClassFile(FileSchema):
    """A class file in its full form, whichever form it was typed in."""

    classes: tuple[ClassEntry, ...]
    name: Name = Field("custom", description=NAME)
    ignore: Ids = Field((), description=IDS)
    taxonomy: Name = Field("", description="`taxonomy` is empty or no name; name one, or remove it")
    background: Phrases | None = Field(None, description=WORDS)
    split: dict[str, list[Whole | str] | Whole | str | None] = Field(
        {}, description="list each split's folders, or name a file that lists its scans"
    )

    @classmethod
    def load(cls, spec: Any, shipped: Mapping[str, Path]) -> tuple["ClassFile", Path]:
        """One of the `shipped` files by name, a file, or what one may hold; and its path."""
        if not isinstance(spec, str | Path):
            return cls.parse(_full_form(spec, "custom", "classes"), "classes"), Path("classes")
        path = shipped.get(str(spec).lower(), Path(spec).expanduser())
        if not path.is_file():
            raise InputError(f"{spec}: no such class file, nor one of {', '.join(shipped)}")
        return cls.parse(_full_form(_read(path), path.stem, path), path), path

    @property
    def is_bare(self) -> bool:
        """Whether it gives only names, which count from 1."""
        return not (self.taxonomy or any(e.ids for e in self.classes if not e.means_no_label))

    @model_validator(mode="after")
    def _check_ids(self) -> "ClassFile":
        if self.taxonomy and any(entry.stated("ids", "color") for entry in self.classes):
            raise ValueError(
                f"ids and colours come from the taxonomy '{self.taxonomy}'; remove them here"
            )
        classes = [entry for entry in self.classes if not entry.means_no_label]
        unnumbered = [entry.name for entry in classes if not entry.ids]
        if 0 < len(unnumbered) < len(classes):
            raise ValueError(f"class '{unnumbered[0]}' has no id; give ids to all or to none")
        return self


def _read(path: Path) -> Any:
    """YAML, or a text file with a name on each line, which YAML would join into one."""
    text = read_text(path)
    if path.suffix.lower() == ".csv" and re.search(r"\bid\b|_id\b|label_key", text, re.IGNORECASE):
        return [row for _, row in read_table(path, CSV_COLUMNS, {"name", "ids"})]
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    ignores = [line for line in lines if line.lower().startswith("ignore:")]
    names = [line for line in lines if line and line not in ignores]
    if not names or any(map(YAML_LINE.search, names)):
        try:
            return parse_yaml(text, path)
        except InputError as error:
            if bare := next((name for name in names if name.replace(" ", "").isalpha()), None):
                error.args = (f"{error}; where any name has a colon, all need one: `{bare}:`",)
            raise
    for name in names:
        if set(name) & set(",;:=`") or any(word.isdigit() for word in name.split()):
            raise InputError(f"{path}: {brief(name)} is no plain name; write lines of `name: id`")
    return [*names, *(parse_yaml(line, path) for line in ignores)]


def _full_form(content: Any, name: str, source: object) -> dict[str, Any]:
    header = {field_name(key): key for key in content} if isinstance(content, Mapping) else {}
    if {"root", "classes"} <= header.keys():  # a data set's index
        return _full_form(content[header["classes"]], name, source)
    if "classes" in header:
        content = dict(content)
        classes = content.pop(header["classes"])
    elif "labels" in header and BenchmarkClasses.is_table(content[header["labels"]]):
        content = BenchmarkClasses.parse(content, source).to_class_file()
        classes = content.pop("classes")
    else:
        classes, content = content, {}
    version = next((content[key] for key in content if field_name(key) == "version"), 1)
    FileSchema.parse({"version": version}, source)  # before a newer format's fields are refused
    if isinstance(classes, Mapping):
        classes = [{key: value} for key, value in classes.items()]
    if not isinstance(classes, list | tuple) or not 0 < len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{source}: expected from 1 to {MAX_CLASSES} classes, not {brief(classes)}"
        )
    if "name" not in map(field_name, content):
        content["name"] = name
    return {**content, "classes": [_full_entry(item, source) for item in classes]}


def _full_entry(item: Any, source: object) -> ClassEntry:
    """From `name`, `name: id`, `id: name`, `name: phrases`, `name: {fields}` or `{fields}`."""
    fields: Any
    if not isinstance(item, Mapping):
        name, fields = item, {}
    elif len(item) != 1 or "name" in map(field_name, item):
        name, fields = None, item
    else:
        ((name, fields),) = item.items()
        if _is_id(name) and isinstance(fields, str):
            name, fields = fields, {"ids": name}
        elif fields is None:
            fields = {}
        elif not isinstance(fields, Mapping):
            are_words = all(isinstance(word, str) and not _is_id(word) for word in _listed(fields))
            fields = {"phrases" if are_words else "ids": fields}
    named = next((fields[key] for key in fields if field_name(key) == "name"), None)
    fields = fields if named else {**fields, "name": name}
    return ClassEntry.parse(fields, f"{source}: class {brief(named or name)}")


def _is_id(word: object) -> bool:
    return re.fullmatch(r"-?\d+(\.\d*)?", str(word).strip()) is not None
