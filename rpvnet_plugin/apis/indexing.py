"""`index`: a folder or a bag in, its table out."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..drives.trajectory import Trajectory
from ..errors import InputError
from ..geometry.sensor_estimate import estimate_sensor, is_same_sensor
from ..geometry.sweep import Sweep
from ..io.console import progress, warn
from ..io.results.output_folder import OutputFolder
from ..io.ros.bags import is_bag
from ..sources.folder_recording import has_poses
from ..sources.indexer import index_folder
from ..sources.opening import open_source, split_recordings
from ..sources.options import UNSTATED, DataOptions, StatedDrive
from ..sources.reading import find_messages, read_row
from ..sources.recording import open_recording
from ..sources.table import INDEX, TABLE, Row, Source, pose_cell
from ..structures import SensorProfile
from ..structures.sensor import ESTIMATED, stated_fields

SAMPLED = 5  # sweeps of a recording, from which its sensor is settled
OWN = SensorProfile.load("semantickitti")  # the bundled model's sensor


def make_index(
    root: Path, out: Path, data: DataOptions | None = None, drive: StatedDrive = UNSTATED
) -> Source:
    """List scans, labels and splits in `out`, with each drive's times, poses and sensor."""
    folder, data = OutputFolder(out, "index"), data or DataOptions()
    folder.check(INDEX)
    folder.check(TABLE)

    def is_drive(place: Path) -> bool:
        return drive.is_about_motion or has_poses(place)

    if root.exists() and is_bag(root):
        rows = [row._replace(scan=root.name) for row in open_source([root]).rows]
        source = Source(root.absolute().parent, rows, sensor=stated_fields(data.sensor))
    else:
        source = index_folder(root, data, is_drive=is_drive)
    recordings = split_recordings(source, is_drive)[1]
    if drive.poses and len(recordings) > 1:
        raise InputError(f"{drive.poses} holds only one drive's poses, and {root} has several")
    for part in recordings:
        try:
            source = _add_recording(source, part, drive)
        except InputError as error:
            if drive != UNSTATED or not any(row.labels for row in source.rows):
                raise
            warn(f"the index lists some scans without poses, since {error}")  # few models need any
    source.write(folder)
    return source


def _add_recording(source: Source, part: Source, stated: StatedDrive) -> Source:
    """Resolve a `part` of the source, and put its rows in the place of their old ones."""
    with open_recording(part, stated, needs_poses=True) as resolved:
        rows, recordings = [], dict(source.recordings)
        for name in dict.fromkeys(row.recording for row in resolved.rows):
            own = [row for row in resolved.rows if row.recording == name]
            recordings[name] = resolved.recordings[name].changed(
                sensor=_settle_sensor(resolved, own)
            )
            if stated.estimate:
                own = _estimate_poses(resolved, own)
                recordings[name] = recordings[name].changed(poses="KISS-ICP")
            rows += own
    scans = {row.scan for row in rows}
    first = next(index for index, row in enumerate(source.rows) if row.scan in scans)
    rest = [row for row in source.rows[first:] if row.scan not in scans]
    return replace(source, rows=[*source.rows[:first], *rows, *rest], recordings=recordings)


def _settle_sensor(source: Source, rows: list[Row]) -> dict | None:
    """Return the typical mount and intensity scale. A sensor that swings is left to each sweep."""
    sensors = []
    for row, message in find_messages(source, rows[:: -(-len(rows) // SAMPLED)]):
        with suppress(InputError):
            assert row
            estimate = estimate_sensor(read_row(source, row, message), source.sensor, OWN)
            sensors += (
                [] if estimate.has_few_returns or estimate.is_mount_assumed else [estimate.sensor]
            )
    if not (sensors and all(is_same_sensor(sensors[0], each) for each in sensors)):
        return None
    typical = sorted(sensors, key=lambda each: (each.rotation, each.height))[len(sensors) // 2]
    return {key: getattr(typical, key) for key in ESTIMATED}


def _estimate_poses(source: Source, rows: list[Row]) -> list[Row]:
    """Give each row the pose that odometry finds, until that breaks off."""
    trajectory, poses = Trajectory(), {}
    deskew = source.recording_of(rows[0]).deskew is not False
    for row, message in progress(find_messages(source, rows), "Estimating poses", len(rows)):
        assert row
        scan = read_row(source, row, message)
        sensor = estimate_sensor(scan, source.sensor, OWN).sensor
        trajectory.place(sweep := Sweep.level(scan, sensor, OWN, None, row.time, deskew))
        if sweep.break_cause:
            warn(f"{scan.source}: {sweep.break_cause}, so no later sweep gets a pose")
            break
        poses[row] = pose_cell(sweep.to_world @ sweep.to_level)
    return [row._replace(pose=poses.get(row)) for row in rows]
