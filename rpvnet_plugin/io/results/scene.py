"""Labelled scans as a Rerun recording, with a tab for each thing to look at."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ...geometry.returns import has_return
from ...structures import Taxonomy
from ..images import reading_image
from .pictures import PANEL, TEXT
from .writers import ListedObject

TRUTH = "Truth"
GREY = (84, 88, 100)  # of points without a label, and of those that a tab is not about
SURE = 0.8  # less confident points are marked, and less confident objects get no box
IMAGE_SIZE = (800, 800)  # pixels at most
POINT_RADIUS, MARK_RADIUS = -1.2, -1.8  # Rerun takes negative radii for units of the screen
FARTHEST = 1e8  # metres, so that maps in any frame are shown
FOLLOWED = "sensor"


class Scene:
    """Logs scans and images at times in seconds. The first scan lies at the origin."""

    def __init__(self, stream: Any, taxonomy: Taxonomy) -> None:
        import rerun

        self._rr, self._stream, self._taxonomy = rerun, stream, taxonomy
        self._tabs: dict[str, tuple[int, str]] = {}  # by title: its number, and the tab behind it
        self._cameras: dict[str, int] = {}
        self._lidars: dict[str, int] = {}
        self._origin = self._first = np.zeros(3)  # the first scan's middle, and its sensor
        self._reach, self._laid_out = 0.0, (0, 0, 0)
        classes = [*zip(range(len(taxonomy)), taxonomy.names, taxonomy.colors)]
        classes.append((len(taxonomy), "no label", GREY))
        stream.log("/", rerun.AnnotationContext(classes), static=True)
        places = np.arange(len(classes))
        grid = np.c_[places // 30 * 8, places % 30]
        legend = rerun.Points2D(grid, radii=0.3, class_ids=places, show_labels=False)
        text: dict = dict(labels=[name for _, name, _ in classes], colors=TEXT, show_labels=True)
        names = rerun.Points2D(grid + (3.5, -0.45), radii=0, **text)
        stream.log("legend/colours", legend, static=True)
        stream.log("legend/names", names, static=True)

    def start_scan(self, time: float, name: str, topic: str, pose: np.ndarray) -> None:
        """Begin the scan whose points and objects follow, with its (4, 4) pose."""
        self._stream.set_time("time", duration=time)
        self._stream.log("name", self._rr.TextDocument(name))
        self._lidar, self._pose = self._lidars.setdefault(topic, len(self._lidars)), pose

    def add_points(
        self,
        points: np.ndarray,
        labels: Mapping[str, np.ndarray],
        confidence: np.ndarray | None,
        most: int,
    ) -> None:
        """Show the `most` of (N, 3+) points in each set of (N,) classes, and where sets differ."""
        rr, none, pose = self._rr, self._taxonomy.ignore_index, self._pose
        rows = np.flatnonzero(has_return(points, FARTHEST))
        if len(rows) > most:
            rows = np.random.default_rng(0).choice(rows, most, replace=False)
        xyz = points[rows, :3].astype(float) @ pose[:3, :3].T + pose[:3, 3]
        if not self._reach and len(xyz):
            self._origin = np.median(xyz, axis=0)
            self._reach = 1 + np.percentile(np.linalg.norm(xyz - self._origin, axis=1), 90)
            self._first = pose[:3, 3]
        xyz -= self._origin
        self._stream.log(FOLLOWED, rr.Transform3D(translation=pose[:3, 3] - self._first))

        def show(title: str, at: Any = slice(None), behind: str = "", **look: Any) -> None:
            own, _ = self._tabs.setdefault(title, (len(self._tabs), behind))
            cloud = rr.Points3D(xyz[at], radii=MARK_RADIUS if behind else POINT_RADIUS, **look)
            self._stream.log(f"tabs/{own}/{self._lidar}", cloud)

        classes = {title: each[rows].astype(np.uint16) for title, each in labels.items()}
        runs = [title for title in classes if title != TRUTH]
        for title in sorted(classes, key=TRUTH.__eq__):
            show(title, class_ids=classes[title], show_labels=False)
        if confidence is not None:
            at = confidence[rows] < SURE
            green = np.interp(confidence[rows][at], (0.3, SURE), (30, 230))
            colors = np.column_stack(np.broadcast_arrays(255, green, 40)).astype(np.uint8)
            show("Confidence", at, (*runs, TRUTH)[0], colors=colors)
        for title in runs if TRUTH in classes else ():
            at = (classes[title] != classes[TRUTH]) & (classes[TRUTH] != none)
            show(f"Mistakes: {title}", at, title, class_ids=classes[TRUTH][at], show_labels=False)
        for title in runs[1:]:
            at = classes[title] != classes[runs[0]]
            changes = dict(class_ids=classes[title][at], show_labels=False)
            show(f"Changes: {runs[0]} to {title}", at, title, **changes)
        self._lay_out()

    def add_objects(self, objects: Sequence[ListedObject]) -> None:
        """Show the last scan's movable objects, each with its id and a second of its motion."""
        pose, movable = self._pose, self._taxonomy.movable
        shown = [each for each in objects if each.name in movable and each.score >= SURE]
        boxes = np.reshape([each.box for each in shown], (-1, 7))
        velocities = np.reshape([each.velocity for each in shown], (-1, 3)) @ pose[:3, :3].T
        centres = boxes[:, :3] @ pose[:3, :3].T + pose[:3, 3] - self._origin
        turns = (scipy.spatial.transform.Rotation.from_euler("z", yaw) for yaw in boxes[:, 6])
        speeds = np.nan_to_num(np.linalg.norm(velocities, axis=1))
        outlines = self._rr.Boxes3D(
            centers=centres,
            sizes=boxes[:, 3:6],
            quaternions=[_as_quaternion(pose[:3, :3] @ turn.as_matrix()) for turn in turns] or None,
            class_ids=[self._taxonomy.names.index(each.name) for each in shown],
            labels=[
                f"{o.id}{f', {v:.1f} m/s' * (v > 0.5)}" for o, v in zip(shown, speeds.tolist())
            ],
            show_labels=True,
        )
        arrows = self._rr.Arrows3D(origins=centres, vectors=np.nan_to_num(velocities), colors=TEXT)
        self._stream.log(f"objects/{self._lidar}/boxes", outlines)
        self._stream.log(f"objects/{self._lidar}/velocities", arrows)

    def add_image(self, time: float, camera: str, file: Path | BytesIO) -> None:
        with reading_image(file, camera) as image:
            image.thumbnail(IMAGE_SIZE)
            image.convert("RGB").save(packed := BytesIO(), "JPEG")
        self._stream.set_time("time", duration=time)
        picture = self._rr.EncodedImage(contents=packed.getvalue(), media_type="image/jpeg")
        self._stream.log(f"cameras/{self._cameras.setdefault(camera, len(self._cameras))}", picture)

    def _lay_out(self) -> None:
        """Send the layout again whenever a tab or a camera has been added."""
        import rerun.blueprint as layout

        if self._laid_out == (counts := (len(self._tabs), len(self._cameras), len(self._lidars))):
            return
        self._laid_out, reach = counts, self._reach or 1
        eye = layout.EyeControls3D(
            position=(-0.8 * reach, -0.3 * reach, 0.7 * reach),
            look_target=(0, 0, 0),
            eye_up=(0, 0, 1),
            tracking_entity=FOLLOWED,
        )
        tabs = []
        for title, (own, behind) in self._tabs.items():
            back = [f"tabs/{self._tabs[behind][0]}/{n}" for n in self._lidars.values() if behind]
            view = layout.Spatial3DView(
                name=title,
                contents=[f"tabs/{own}/**", FOLLOWED, *(back or ["objects/**"])],
                overrides={path: self._rr.Points3D.from_fields(colors=GREY) for path in back},
                background=PANEL,
                line_grid=False,
                eye_controls=eye,
            )
            tabs.append(view)
        side = [
            layout.TextDocumentView(name="Scan", origin="name"),
            layout.Spatial2DView(name="Classes", origin="legend", background=PANEL),
        ]
        cameras = [
            layout.Spatial2DView(name=name, origin=f"cameras/{number}")
            for name, number in list(self._cameras.items())
        ]
        main = layout.Vertical(
            layout.Tabs(*tabs), *[layout.Horizontal(*cameras)] * bool(cameras), row_shares=[3, 1]
        )
        page = layout.Horizontal(
            main, layout.Vertical(*side, row_shares=[1, 10]), column_shares=[6, 1]
        )
        time = layout.TimePanel(timeline="time", state="collapsed")
        panels = layout.BlueprintPanel(state="collapsed"), layout.SelectionPanel(state="collapsed")
        self._stream.send_blueprint(layout.Blueprint(page, time, *panels))


def _as_quaternion(rotation: np.ndarray) -> np.ndarray:
    return scipy.spatial.transform.Rotation.from_matrix(rotation).as_quat()
