"""Named scores side by side: as plain text, CSV, Markdown and LaTeX. Names stay text in each."""

import csv
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from io import StringIO

import numpy as np

from ..structures.tables import as_cell
from .scores import Scores

Columns = Mapping[str, Scores]
LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*"},  # which a row's end would take for its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def as_text(columns: Columns) -> str:
    rows = _rows(columns, str)
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    return "\n".join(
        name.ljust(first) + "".join(cell.rjust(width + 3) for cell, width in zip(cells, widths))
        for name, *cells in rows
    )


def as_csv(columns: Columns) -> str:
    """With more decimals than the others, and an empty cell for a dash."""
    text, split = StringIO(), {}
    for name, scores in columns.items():  # a cell holds one number
        split[name] = replace(scores, spread=None)
        split |= {f"{name} (sd)": scores.spread} if scores.spread else {}
    csv.writer(text, lineterminator="\n").writerows(_rows(split, as_cell, decimals=3, dash=""))
    return text.getvalue()


def as_markdown(columns: Columns) -> str:
    header, *rows = _rows(columns, lambda name: re.sub(r"([\\`*_\[\]<>|&~$:@])", r"\\\1", name))
    rule = ["---", *["---:"] * len(columns)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def as_latex(columns: Columns) -> str:
    """Set the table as papers do: a row for each run, and each column's best in bold."""
    (_, *runs), *rows = _rows(columns, lambda name: name.translate(str.maketrans(LATEX)), dash="--")
    turned = [["", *runs]]
    for title, *cells in rows:
        best = max((cell for cell in cells if cell != "--"), key=_read_mean, default=None)
        if len(set(cells)) > 1:
            cells = [rf"\textbf{{{cell}}}" if cell == best else cell for cell in cells]
        turned.append([rf"\rotatebox{{90}}{{{title}}}", *(c.replace("±", r"$\pm$") for c in cells)])
    header, *body = (" & ".join(line) + r" \\" for line in zip(*turned))
    start = [r"% Needs \usepackage{booktabs,graphicx}", rf"\begin{{tabular}}{{l{'r' * len(rows)}}}"]
    lines = [*start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)


def _rows(
    columns: Columns, escape: Callable[[str], str], decimals: int = 1, dash: str = "-"
) -> list[list[str]]:
    """The header, a row for each class, and then the means. A `dash` enters no mean."""

    def name(text: str) -> str:
        return escape(" ".join(text.split()))

    def spell(scores: Scores) -> list[str]:
        values = *scores.iou.values(), *scores.overall.values()
        cells = [dash if np.isnan(value) else f"{value:.{decimals}f}" for value in values]
        spreads = spell(scores.spread) if scores.spread else [dash] * len(cells)
        return [cell if sd == dash else f"{cell} ± {sd}" for cell, sd in zip(cells, spreads)]

    first = next(iter(columns.values()))
    body = zip(map(name, (*first.iou, *first.overall)), *map(spell, columns.values()))
    return [["IoU", *map(name, columns)], *map(list, body)]


def _read_mean(cell: str) -> float:
    return float(cell.partition("±")[0])
