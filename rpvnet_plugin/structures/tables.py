"""Lists and tables of names, as an editor or a spreadsheet saves them."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import InputError
from .limits import check_bytes
from .schema import field_name

PLAIN_NAME = re.compile(r"([\w/][\w/. -]*)?")


def as_cell(name: str) -> str:
    """Any other than a plain name is put in quotes, so that no spreadsheet evaluates it."""
    return name if PLAIN_NAME.fullmatch(name) else repr(name)


def read_lines(path: Path) -> list[str]:
    """The lines of a text file in any Unicode encoding."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    check_bytes(path.stat().st_size, path)
    data = path.read_bytes()
    try:  # as in file names, bytes that are not UTF-8 stay as they are
        return data.decode(json.detect_encoding(data), "surrogateescape").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not text; save it as UTF-8") from None


def split_cells(line: str) -> list[str]:
    """A line's cells, between its commas, semicolons or tabs."""
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=find_separator(line)))
    return [cell.strip() for cell in cells]


def read_table(path: Path, columns: Mapping[str, str], needed: set[str]) -> list[tuple[int, dict]]:
    """Each row's line number and filled cells, below the first line that names the `needed` fields.

    Args:
        columns: The field that each known column holds. Other columns are the user's own.
    """
    lines = read_lines(path)
    for start, line in enumerate(lines, 1):
        names = [field_name(cell) for cell in split_cells(line)]
        fields = [columns.get(name) for name in names]
        if needed <= set(fields):
            if twice := [name for name in columns if names.count(name) > 1]:
                raise InputError(f"{path}, line {start}: two columns are '{twice[0]}'; rename one")
            return list(_read_rows(path, lines, start, fields))
    raise InputError(f"{path}: no line names the columns {', '.join(sorted(needed))}; add one")


def _read_rows(
    path: Path, lines: list[str], header: int, fields: list[str | None]
) -> Iterator[tuple[int, dict]]:
    """Read the lines below line number `header`. A quoted cell may span several."""
    separator = find_separator(lines[header - 1])
    blank_row = separator * len(fields)  # which a quote that is never closed swallows too
    table = csv.reader([*lines[header:], blank_row], delimiter=separator, skipinitialspace=True)
    number = header + 1
    try:
        for cells in table:
            has_run_on = header + table.line_num > number
            if has_run_on and any(cell.count(separator) >= len(fields) - 1 for cell in cells):
                raise csv.Error
            # A column of the user's own may hold #N/A, so a comment there needs a space.
            is_comment = cells and cells[0].startswith("#" if fields[0] else "# ")
            row = {
                field: cell.strip() for field, cell in zip(fields, cells) if field and cell.strip()
            }
            if row and not is_comment:
                yield number, row
            number = header + table.line_num + 1
    except csv.Error:  # also raised for a cell of over 128 KB
        raise InputError(
            f'{path}, line {number}: a " opens a cell that swallows the next rows; remove it'
        ) from None


def find_separator(line: str) -> str:
    return max(",;\t", key=line.count)
