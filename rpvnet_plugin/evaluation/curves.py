"""A run's loss and validation scores as a picture."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

SMOOTHING = 0.05  # of the run, over which the loss is averaged


def draw_curves(
    path: Path, steps: int, losses: np.ndarray, scores: Mapping[int, Mapping[str, float]]
) -> None:
    """Draw the `losses` of the last of so many `steps`, and the `scores` after some steps."""
    import pandas as pd
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    loss = pd.Series(losses, np.arange(steps - len(losses), steps) + 1)
    left.plot(loss, alpha=0.25, color="C0")
    left.plot(loss.rolling(int(SMOOTHING * steps) + 1, 1, center=True).mean(), color="C0")
    table = pd.DataFrame(scores).T
    right.legend(right.plot(table, marker="o"), table.columns)
    left.set(title="Training loss", xlabel="step")
    right.set(title="Validation, %", xlabel="step")
    figure.savefig(path, format="png", dpi=110)
