"""Files of 3D boxes: KITTI's label_2, and lines of `x y z length width height yaw class`."""

import math
import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry.moves import about_z
from ..structures.box import Box
from ..structures.tables import read_lines
from .calibration.kitti import read_kitti_rectified_pose

COLUMNS = ("x", "y", "z", "length", "width", "height", "yaw", "class")
KITTI_CELLS = (15, 16)  # a detector adds its score
CELL = re.compile(r'[^\s,;"]+')
MAX_BOXES = 10_000
LAYOUT = f"give `{' '.join(COLUMNS)}` on each line, or KITTI's label_2"
# Columns along a box's length, width and height in a KITTI camera's frame, whose y points down.
CAMERA_AXES = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


def read_boxes(path: Path, calibration: Path) -> list[Box]:
    """Read one scan's boxes. The `calibration` file is opened only for KITTI's."""
    boxes, to_lidar = [], None
    for number, line in enumerate(read_lines(path), 1):
        cells = CELL.findall(line.partition("#")[0])
        if not cells or cells[0] == "DontCare" or tuple(map(str.lower, cells)) == COLUMNS:
            continue
        where = f"{path}, line {number}"
        if len(cells) in KITTI_CELLS and cells[0][0].isalpha():
            if to_lidar is None:
                to_lidar = np.linalg.inv(read_kitti_rectified_pose(calibration))
            boxes.append(_kitti_box(cells[0], _parse(cells[8:15], where), to_lidar))
        else:
            boxes.append(_plain_box(cells, where))
        if boxes[-1].size.min() <= 0:
            raise InputError(f"{where}: the box's size is {boxes[-1].size.tolist()}; {LAYOUT}")
        if len(boxes) > MAX_BOXES:
            raise InputError(f"{path} has over {MAX_BOXES:,} boxes; give one file for each scan")
    return boxes


def _parse(cells: list[str], where: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite(cells, float).reshape(7)
    except ValueError:
        raise InputError(f"{where}: {' '.join(cells)[:80]!r} is not 7 numbers; {LAYOUT}") from None


def _plain_box(cells: list[str], where: str) -> Box:
    """Numbers after the class, such as a detector's score, are not read."""
    numbers = _parse(cells[:7], where)
    if not (name := " ".join(takewhile(lambda word: word[0].isalpha(), cells[7:]))):
        raise InputError(f"{where}: no class name follows the first 7 numbers; {LAYOUT}")
    if abs(numbers[6]) > math.tau + 0.01:
        raise InputError(f"{where}: the yaw is {numbers[6]:g}; give it in radians")
    return Box(name, numbers[:3], numbers[3:6], about_z(numbers[6]))


def _kitti_box(name: str, numbers: np.ndarray, to_lidar: np.ndarray) -> Box:
    """KITTI gives the middle of the underside, and turns the box about the camera's y axis."""
    height, width, length, x, y, z, turn = numbers
    centre = to_lidar[:3] @ (x, y - height / 2, z, 1)
    axes = to_lidar[:3, :3] @ CAMERA_AXES @ about_z(-turn)
    return Box(name, centre, np.array([length, width, height]), axes)
