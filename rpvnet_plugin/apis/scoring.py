"""`score`: label files against the truth."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ..checkpoints.checkpoint import Checkpoint, latest_checkpoint
from ..errors import InputError
from ..evaluation.comparison import FIGURE, TABLES, Comparison, write_tables
from ..evaluation.scores import Scores
from ..evaluation.tables import as_text
from ..evaluation.truth import Truth, open_truth
from ..io.console import say
from ..io.results.output_folder import OutputFolder, classes_of
from ..io.results.record import ResultFinder
from ..sources.table import Source, find_index
from ..structures.taxonomy import TaxonomySpec
from .segment import segment
from .segmenter import Segmenter


def score(
    truth: Path,
    runs: Mapping[str, Path | Sequence[Path]],
    classes: str | None = None,
    split: str | None = None,
    out: Path | None = None,
    scan: str | None = None,
    instances: bool = False,
) -> dict[str, Scores]:
    """Score each run's predictions. With `out`, write their table, and a figure of one `scan`.

    Args:
        runs: Label files, or the work folders of `train`. Several under one name are pooled.
        instances: Also score panoptic quality.
    """
    if scan and not out:
        raise InputError("--scan chooses the figure's scan; give --out too")
    if folder := out and OutputFolder(out, "score"):
        for name in (*TABLES, FIGURE):
            folder.check(name)
    pooled = {name: [each] if isinstance(each, Path) else each for name, each in runs.items()}
    listed = [_find_classes(path) for paths in pooled.values() for path in paths]
    true = open_truth(truth, classes, split, next(filter(None, listed), "semantickitti"))
    with TemporaryDirectory() as scratch:
        for number, (name, paths) in enumerate(pooled.items()):
            outs = (Path(scratch, f"{number}-{n}-{path.name}") for n, path in enumerate(paths))
            pooled[name] = [_predict(path, true, to, instances) for path, to in zip(paths, outs)]
        comparison = Comparison(true, pooled)
        chosen = comparison.frame_named(scan) if scan else None
        scores = comparison.score(instances)
        say(f"{_describe(true)}\n\n{as_text(scores)}\n\n{comparison.scorer}")
        if folder:
            write_tables(folder, scores)
            say(f"Wrote {', '.join(TABLES)} in {folder.root}")
            if comparison.draw(folder, frame := chosen or comparison.richest):
                say(f"Drew {frame.path} in {folder.root / FIGURE}")
            else:
                say("For a figure, give the folder that holds the scans and their labels")
    return scores


def _find_classes(run: Path) -> TaxonomySpec | None:
    if not run.exists():
        raise InputError(f"{run}: no such file or folder of predictions")
    if weights := latest_checkpoint(run):
        return Checkpoint.read(weights).deployed()[0].taxonomy
    return classes_of(run if run.is_dir() else run.parent)


def _predict(run: Path, truth: Truth, out: Path, instances: bool) -> Path:
    """Return the run's predictions. A work folder's last checkpoint first writes them to `out`."""
    if not (weights := latest_checkpoint(run)):
        return run
    scans = [frame.path.resolve() for frame in truth.frames]
    if path := find_index(run):
        index = Source.read(path)
        if seen := {(index.root / row.scan).resolve() for row in index.split("train")} & {*scans}:
            raise InputError(f"{run} was trained on {min(seen)}; give {path} as the truth")
    if errors := segment(Segmenter(weights, instances=instances), scans, out).errors:
        raise InputError(f"{run} could not label the truth's scans: {errors[0]}")
    return out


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
