"""Pictures of labelled scans and maps, as PNG files. They need no display."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...geometry.returns import has_return
from ...structures import Taxonomy
from ..atomic import atomic_path

MARGIN = 24
TOP_SIZE = (1272, 780)  # width, height
RANGE_SIZE = (1552, 200)
LEGEND_ROWS = 24
FARTHEST = 1000.0  # metres
MOST_DRAWN = 4_000_000  # of a map's points
SPARSE = 40_000  # points; fewer are drawn larger
PAGE, PANEL, GRID = (24, 26, 33), (11, 12, 16), (44, 48, 60)
TEXT, FAINT = (228, 231, 238), (140, 147, 162)
PALE, WRONG = (205, 205, 205), (220, 20, 20)  # on white


def draw_scan(
    path: str | Path,
    points: np.ndarray,
    labels: np.ndarray,
    taxonomy: Taxonomy,
    outlines: Sequence[np.ndarray] = (),
) -> None:
    """Draw (N, 3+) points in the colours of their classes, and (4, 2) `outlines` over them.

    Rows of no class are left out.
    """
    _draw(Path(path), points, labels, taxonomy.names, taxonomy.colors, outlines)


def draw_map(
    path: Path,
    points: np.ndarray,
    labels: np.ndarray,
    taxonomy: Taxonomy,
    route: np.ndarray,
    counts: np.ndarray | None = None,
) -> None:
    """Draw a map's (N, 3+) labelled points from above, with any (T, 3) `route`.

    If they are only a sample, `counts` has the whole map's number of points in each class.
    """
    if counts is None:
        counts = np.bincount(labels[labels >= 0], minlength=len(taxonomy))
    palette = np.array(taxonomy.colors)
    page = Image.new("RGB", (RANGE_SIZE[0] + 2 * MARGIN, TOP_SIZE[1] + 2 * MARGIN), PAGE)
    step = len(points) // MOST_DRAWN + 1
    xyz, labels = (each[::step][labels[::step] >= 0] for each in (points[:, :3], labels))
    middle, colors = np.median(xyz, axis=0), palette[labels]
    xyz, route = xyz - middle, route - middle
    scale, origin = _framing(np.r_[np.percentile(xyz, (1, 99), axis=0), route][:, :2])
    panel = Image.new("RGB", TOP_SIZE, PANEL)
    _paint(panel, xyz[:, :2] * scale + origin, -xyz[:, 2], colors, (1, 1))
    ImageDraw.Draw(panel).line((route[:, :2] * scale + origin).ravel().tolist(), TEXT, width=2)
    _caption(panel, f"The map from above, {TOP_SIZE[0] / scale[0]:,.0f} m wide")
    page.paste(panel, (MARGIN, MARGIN))
    _legend(page, taxonomy.names, palette, counts)
    page.save(path, "PNG", compress_level=1)


def draw_errors(
    path: str | Path, points: np.ndarray, labels: np.ndarray, truth: np.ndarray, taxonomy: Taxonomy
) -> None:
    """Draw right points in grey, and wrong ones in the colour of their true class."""
    count = len(taxonomy)
    kinds = np.where(labels == truth, count, truth)
    kinds[(truth < 0) | (truth >= count)] = count + 1
    names = [*(f"missed {name}" for name in taxonomy.names), "right", "no true label"]
    _draw(Path(path), points, kinds, names, [*taxonomy.colors, (104, 110, 122), (58, 62, 72)])


def draw_comparison(
    path: Path,
    points: np.ndarray,
    truth: np.ndarray,
    runs: Mapping[str, np.ndarray],
    taxonomy: Taxonomy,
) -> None:
    """For print: (N, 3+) points from above, with their true classes beside each run's.

    Each run's mistakes are drawn under it, and the legend under the truth.
    """
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    none = len(taxonomy)
    rows = np.flatnonzero(has_return(points, FARTHEST))
    rows = rows[np.argsort(points[rows, 2])]  # the highest is drawn last
    xy, truth = points[rows, :2], truth[rows]
    reach = np.percentile(np.abs(xy).max(axis=1), 92) if len(xy) else 1
    palette = np.array([*taxonomy.colors, PALE]) / 255
    figure = Figure(figsize=(4 * len(runs) + 4, 8.6), layout="constrained")
    panels = figure.subplots(2, len(runs) + 1)

    def draw(row: int, column: int, title: str, colors: np.ndarray) -> None:
        panel = panels[row, column]
        panel.scatter(*xy.T, 3 if len(xy) < SPARSE else 0.6, colors, linewidths=0)
        panel.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect=1, xticks=[], yticks=[])
        panel.set_title(title, parse_math=False)

    draw(0, 0, "Ground truth", palette[truth])
    for column, (name, labels) in enumerate(runs.items(), 1):
        wrong = (labels[rows] != truth) & (truth != none)
        share = wrong.sum() / max(np.count_nonzero(truth != none), 1)
        draw(0, column, name, palette[labels[rows]])
        draw(1, column, f"Wrong: {share:.1%}", np.where(wrong[:, None], WRONG, PALE) / 255)
    shown = np.unique([truth, *(labels[rows] for labels in runs.values())])
    legend = panels[1, 0].legend(
        [Patch(color=palette[index]) for index in shown],
        [" " + (*taxonomy.names, "no label")[index] for index in shown],  # "_" would hide a name
        loc="center",
        ncols=len(shown) // 12 + 1,
        frameon=False,
        title=f"From above, {2 * reach:.0f} m wide",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    panels[1, 0].set_axis_off()
    figure.savefig(path, format="png", dpi=200)


def _draw(
    path: Path,
    points: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    colors: Sequence[tuple[int, int, int]],
    outlines: Sequence[np.ndarray] = (),
) -> None:
    shown = (labels >= 0) & (labels < len(names)) & has_return(points, FARTHEST)
    xyz, labels = points[shown, :3], labels[shown]
    palette = np.array(colors)

    size = (RANGE_SIZE[0] + 2 * MARGIN, TOP_SIZE[1] + RANGE_SIZE[1] + 3 * MARGIN)
    page = Image.new("RGB", size, PAGE)
    if len(xyz):
        page.paste(_top_view(xyz, palette[labels], outlines), (MARGIN, MARGIN))
        page.paste(_range_view(xyz, palette[labels]), (MARGIN, TOP_SIZE[1] + 2 * MARGIN))
    _legend(page, names, palette, np.bincount(labels, minlength=len(names)))
    with atomic_path(path) as partial:
        page.save(partial, "PNG", compress_level=1)


def _framing(xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels per metre, and the origin's pixel, that bring it and (M, 2) points into view."""
    low, high = np.minimum(xy.min(axis=0), -2), np.maximum(xy.max(axis=0), 2)
    scale = 0.92 * (TOP_SIZE / (high - low)).min() * np.array([1, -1])
    return scale, np.array(TOP_SIZE) / 2 - (low + high) / 2 * scale


def _top_view(xyz: np.ndarray, colors: np.ndarray, outlines: Sequence[np.ndarray]) -> Image.Image:
    """From above, x to the right, with rings around the sensor."""
    scale, origin = _framing(np.percentile(xyz[:, :2], (1, 99), axis=0))
    panel = Image.new("RGB", TOP_SIZE, PANEL)
    pen = ImageDraw.Draw(panel)
    step = 10 if scale[0] < 40 else 2
    for metres in range(step, 9 * step, step):
        radius = metres * scale[0]
        pen.ellipse((*(origin - radius), *(origin + radius)), outline=GRID)
    pen.regular_polygon((*origin, 7), 3, rotation=-90, fill=TEXT)
    shade = np.interp(xyz[:, 2], np.percentile(xyz[:, 2], (2, 98)), (0.78, 1.0))
    grow = (2, 2) if len(xyz) < SPARSE else (1, 1)
    _paint(panel, xyz[:, :2] * scale + origin, -xyz[:, 2], colors * shade[:, None], grow)
    for corners in outlines:
        pen.polygon((corners * scale + origin).ravel().tolist(), outline=TEXT)
    _caption(panel, f"Bird's-eye view, rings every {step} m")
    return panel


def _range_view(xyz: np.ndarray, colors: np.ndarray) -> Image.Image:
    """From the sensor, +x in the middle."""
    across = np.hypot(xyz[:, 0], xyz[:, 1])
    azimuth, elevation = np.arctan2(xyz[:, 1], xyz[:, 0]), np.arctan2(xyz[:, 2], across)
    away = across > min(2.0, across.max() / 2)  # the carrier's own returns lie at any angle
    low, high = np.percentile(elevation[away] if away.any() else elevation, (0.2, 99.8))
    rows = (high - elevation) / max(high - low, 1e-3) * (RANGE_SIZE[1] - 34) + 28
    columns = (0.5 - azimuth / (2 * np.pi)) * (RANGE_SIZE[0] - 1)
    shade = 0.5 + 0.5 * np.exp(-across / 25)
    panel = Image.new("RGB", RANGE_SIZE, PANEL)
    grow = (2, 8) if len(xyz) < SPARSE else (1, 5)
    _paint(panel, np.column_stack([columns, rows]), across, colors * shade[:, None], grow)
    _caption(panel, "Range view")
    return panel


def _paint(
    panel: Image.Image, at: np.ndarray, depth: np.ndarray, colors: np.ndarray, grow: tuple[int, int]
) -> None:
    """The nearest point wins each pixel, then spreads `grow` pixels into the gaps beside it."""
    order = np.flatnonzero(((at >= 0) & (at < panel.size)).all(axis=1))
    order = order[np.argsort(-depth[order])]
    rgba = np.column_stack([colors, np.full(len(colors), 255)]).astype(np.uint8)
    pixels = np.zeros(panel.size[::-1], np.uint32)
    columns, rows = at[order].astype(int).T
    pixels[rows, columns] = rgba.view(np.uint32)[order, 0]
    for lines, steps in zip((pixels.T, pixels), grow):
        for _ in range(steps):
            lines[1:] = np.where(lines[1:], lines[1:], lines[:-1])
    layer = Image.frombytes("RGBA", panel.size, pixels.tobytes())
    panel.paste(layer, mask=layer)


def _caption(panel: Image.Image, text: str) -> None:
    ImageDraw.Draw(panel).text((10, 6), text, FAINT, ImageFont.load_default(15))


def _legend(
    page: Image.Image, names: Sequence[str], palette: np.ndarray, counts: np.ndarray
) -> None:
    """The classes that are present, largest first, with their shares."""
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(17)
    left, right = TOP_SIZE[0] + 2 * MARGIN, page.width - MARGIN
    pen.text((left, MARGIN), f"{counts.sum():,} points", FAINT, font)
    present = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), LEGEND_ROWS)]
    for row, index in enumerate(present):
        y = MARGIN + 48 + 31 * row
        pen.rounded_rectangle((left, y - 9, left + 18, y + 9), 4, tuple(map(int, palette[index])))
        pen.text((left + 28, y), names[index][:21], TEXT, font, anchor="lm")
        pen.text((right, y), f"{counts[index] / counts.sum():.1%}", FAINT, font, anchor="rm")
