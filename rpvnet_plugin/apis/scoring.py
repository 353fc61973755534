"""`score`: label files against the truth."""

from collections.abc import Mapping
from pathlib import Path

from ..errors import InputError
from ..evaluation.comparison import FIGURE, TABLES, Comparison, write_tables
from ..evaluation.scores import Scores
from ..evaluation.tables import as_text
from ..evaluation.truth import Truth
from ..io.console import say
from ..io.results.output_folder import OutputFolder
from ..io.results.record import ResultFinder


def score(
    truth: Path,
    runs: Mapping[str, Path],
    classes: str | None = None,
    split: str | None = None,
    out: Path | None = None,
    scan: str | None = None,
) -> dict[str, Scores]:
    """Score each run's predictions. With `out`, write their table, and a figure of one `scan`."""
    if scan and not out:
        raise InputError("--scan chooses the figure's scan; give --out too")
    if folder := out and OutputFolder(out, "score"):
        for name in (*TABLES, FIGURE):
            folder.check(name)
    comparison = Comparison(truth, runs, classes, split)
    chosen = comparison.frame_named(scan) if scan else None
    scores = comparison.score()
    say(f"{_describe(comparison.truth)}\n\n{as_text(scores)}\n\n{comparison.scorer}")
    if folder:
        write_tables(folder, scores)
        say(f"Wrote {', '.join(TABLES)} in {folder.root}")
        if comparison.draw(folder, frame := chosen or comparison.richest):
            say(f"Drew {frame.path} in {folder.root / FIGURE}")
        else:
            say("For a figure, give the folder that holds the scans and their labels")
    return scores


def _describe(truth: Truth) -> str:
    """Say what is scored, and whatever limits the scores' meaning."""
    lines = [
        f"Truth: {truth.root}, split '{truth.split}', classes '{truth.taxonomy.name}'. "
        f"Scans: {len(truth.frames):,}."
    ]
    if truth.unlabelled:
        lines.append(f"Left out, since they have no true labels: {truth.unlabelled:,}.")
    find = ResultFinder()
    if any(find.is_unedited(frame.labels) for frame in truth.frames):
        lines.append("The truth is model-labelled, so the scores are only agreement with it.")
    return "\n".join(lines)
