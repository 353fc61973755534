"""Scans as text tables, through pandas: one point a line, with or without a line of names."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...structures.columns import INTENSITY_NAMES, has_xyz, named
from ...structures.scan import MAX_POINTS, Scan, check_size

HEAD_LINES = 50  # within which the names or the first point must come
MAX_LINE = 4096  # characters
SEPARATORS = (";", "\t", ",", " ")
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
# A blank line, a count or a comment, but not a spreadsheet's #DIV/0!.
PREAMBLE = re.compile(r"\d*|(#(?![A-Z/]{3})|//).*")


@dataclass(frozen=True)
class Layout:
    """Where a table's points start, and how their lines are written."""

    skipped: int  # lines before the first point
    separator: str
    decimal: str
    names: list[str] | None = None
    is_indexed: bool = False  # whether the first column only numbers the rows
    is_preview: bool = False  # whether bad lines are passed over, if most are good


def read_text(path: Path, columns: Sequence[str] | None, rows: int | None = None) -> Scan:
    """A `.csv`, `.txt` or `.xyz` table, or a preview of its first `rows` points."""
    layout = replace(text_layout(path), is_preview=rows is not None)
    if rows is None:
        _check_lines(path)
    table = _table(path, layout, rows)
    if layout.names is not None:
        return Scan.from_fields(_named_columns(table, layout, path), str(path))
    table = table.iloc[:, int(layout.is_indexed) :]
    values = _numbers(table, {n: f"column {n + 1}" for n in table}, layout, path)
    return Scan.from_array(np.stack(values, axis=1), str(path), columns)


def text_layout(path: Path) -> Layout:
    """Find the line that names x, y and z, below any titles, or else the first point."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [file.readline(MAX_LINE) for _ in range(HEAD_LINES)]
    if any("\0" in line for line in lines):
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8, or give it its real suffix")
    if any(len(line) == MAX_LINE for line in lines):
        raise InputError(
            f"{path}: a line is over the limit of {MAX_LINE:,} characters; write one point a line"
        )
    lines = [line.strip(" \n") for line in lines]
    title = None
    for number, line in enumerate(lines):
        if layout := _as_names(lines, number):
            return layout
        if (layout := _as_point(lines, number)) and title is None:
            return layout
        # Other names, or a damaged first point, must not be passed over.
        if layout and title is not None:
            raise InputError(
                f"{path}: line {title + 1} is neither a point nor names that include x, y and z: "
                f"{lines[title][:80]!r}; name the columns so, or remove the line"
            )
        if title is None and not PREAMBLE.fullmatch(line.strip()):
            title = number
    raise InputError(f"{path}: holds no points; it needs lines of x, y, z, or a line of such names")


def _as_names(lines: list[str], number: int) -> Layout | None:
    rest = list(filter(None, lines[number + 1 :]))
    for own in SEPARATORS:
        names = _cells(lines[number].lstrip("#/ "), own)
        if has_xyz(names):
            # numpy's `header="x y z"` is often written above rows with another separator.
            fitting = (each for each in (own, *SEPARATORS) if rest and _cells(rest[0], each)[2:])
            separator = next(fitting, own)
            return Layout(number + 1, separator, _decimal(rest, separator), names)
    return None


def _as_point(lines: list[str], number: int) -> Layout | None:
    for separator in SEPARATORS:
        cells = _cells(lines[number], separator)
        values = list(filter(None, cells))
        if len(values) >= 3 and all(map(NUMBER.fullmatch, values)):
            decimal = _decimal(lines[number:], separator)
            if values == [str(n) for n in range(len(values))]:  # pandas' names for unnamed columns
                return Layout(number + 1, separator, decimal, is_indexed=not cells[0])
            return Layout(number, separator, decimal)
    return None


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = re.sub(r"\s+(?=[(\[])", "", line).replace("\t", " ")  # `x (m)` is one name
    [cells] = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def _decimal(lines: Sequence[str], separator: str) -> str:
    text = "".join(lines)
    return "," if separator != "," and "," in text and "." not in text else "."


def _check_lines(path: Path) -> None:
    """Refuse too many points without parsing them, or reading to the end."""
    count = 0
    with path.open("rb") as file:
        while count <= 2 * MAX_POINTS and (block := file.read(1 << 20)):
            count += block.count(b"\n")
    if count > MAX_POINTS + HEAD_LINES:
        check_size(count, f"{path} (so far)" if count > 2 * MAX_POINTS else path)


def _table(path: Path, layout: Layout, rows: int | None) -> Any:
    """The cells, as a DataFrame with numbered columns. An empty one stays the text ""."""
    import pandas as pd

    try:
        table = pd.read_csv(
            path,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=layout.decimal,
            header=None,
            skiprows=layout.skipped,
            nrows=rows,
            on_bad_lines="skip" if layout.is_preview else "error",
            skipinitialspace=True,
            low_memory=False,
            keep_default_na=False,
            na_values=["nan", "NaN", "-nan", "NAN"],
            encoding_errors="replace",
        )
    except pd.errors.EmptyDataError:
        return pd.DataFrame(columns=range(len(layout.names or "xyz")), dtype=float)
    except pd.errors.ParserError as error:
        cause = str(error).strip().rpartition(": ")[2]
        raise InputError(f"{path}: {cause}; give every point the same columns") from error
    is_empty = table.eq("").to_numpy(bool)
    width = max(np.flatnonzero(~is_empty.all(axis=0)), default=-1) + 1
    # A spreadsheet leaves bare separators after its rows, or in one gap. Many among the points are
    # pandas' way to write NaN, and keep their places.
    is_bare = is_empty.all(axis=1)
    among_points = np.trim_zeros(~is_bare, "b")
    return table.loc[~is_bare | (np.count_nonzero(~among_points) > 1)].iloc[:, :width]


def _named_columns(table: Any, layout: Layout, path: Path) -> dict[str, np.ndarray]:
    """The table's columns by name. Those that a scan is made of must hold numbers only."""
    names = layout.names or []
    if table.shape[1] > len(names):
        raise InputError(
            f"{path}: line {layout.skipped} names {len(names)} columns, and the points have "
            f"{table.shape[1]}; give every column one name"
        )
    needed = named(names, "x", "y", "z", *INTENSITY_NAMES)
    if repeated := [name for name in needed if names.count(name) > 1]:
        raise InputError(f"{path}: two columns are called '{repeated[0]}'; rename one")
    filled = {names[n]: n for n in table if names[n] and not (len(table) and table[n].eq("").all())}
    needed = [name for name in needed if name in filled]
    numbers = _numbers(table, {filled[name]: f"'{name}'" for name in needed}, layout, path)
    columns = dict(zip(needed, numbers))
    for name in filled.keys() - columns.keys():
        parsed = _parsed(table[filled[name]], layout)
        is_text = len(parsed) and np.isnan(parsed).all()
        columns[name] = table[filled[name]].to_numpy(str) if is_text else parsed
    return {name: columns[name] for name in filled}


def _parsed(column: Any, layout: Layout) -> np.ndarray:
    """NaN for whatever is no number."""
    import pandas as pd

    if column.dtype.kind not in "fiu":
        text = column.astype(str).str.replace(layout.decimal, ".")
        column = pd.to_numeric(text, errors="coerce")
    return column.to_numpy()


def _numbers(table: Any, names: dict[int, str], layout: Layout, path: Path) -> list[np.ndarray]:
    """Parse these columns, x, y and z first. Only a point without those may have empty cells."""
    has_no_return = table[list(names)[:3]].eq("").all(axis=1)
    columns = []
    for n, name in names.items():
        numbers = _parsed(table[n], layout)
        wrong = np.isnan(numbers) & (table[n].notna() & ~has_no_return).to_numpy(bool)
        if wrong.any() and not (layout.is_preview and wrong.mean() < 0.5):
            value = table[n].iloc[wrong.argmax()]
            problem = f"{value!r}, which is no plain number" if value else "missing or truncated"
            raise InputError(
                f"{path}: {name} of point {wrong.argmax() + 1:,} is {problem}; "
                "correct or remove that line, or write nan where there was no return"
            )
        columns.append(numbers)
    return columns
