"""Writing a log's sweeps and their images as a rig folder, which curation and training read."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
from filelock import FileLock

from ...datasets.rig import CALIBRATION
from ...errors import InputError
from ...geometry.sensor_estimate import estimate_sensor
from ...io.cache import digest, file_versions
from ...io.calibration.rig_file import CameraCalibration, camera_fields, read_calibrations
from ...io.console import progress
from ...io.results.output_folder import OutputFolder
from ...io.results.record import Origin
from ...io.ros.bags import Bag, Message, bag_files, open_bag, scan_name, topic_folder
from ...io.ros.images import to_image_file
from ...io.ros.split import split_parts
from ...io.ros.stamps import STAMPS, check_stamps, write_stamps
from ...io.ros.timeline import SECOND, check_clocks
from ...structures.sensor import SensorProfile, SensorSpec, stated_fields
from ..curator import ELSEWHERE
from .cameras import LogCamera, find_cameras
from .contents import LogContents
from .pairing import Pair, pair_images

RIG = "rig"  # the folder's name, under the output folder
SCANS = "scans"  # under the rig's folder
RIG_FILE = f"{RIG}/{CALIBRATION}"
# With names, which neither a guess from the values nor a sensor's `columns` can override.
POINT = np.dtype([(name, "f4") for name in ("x", "y", "z", "intensity")])
FORMAT = 2  # raise it when the same log and options would give other files
Frames = dict[int, dict[str, Pair]]  # by the sweep's index, then by the camera's topic


@dataclass(frozen=True)
class LogOptions:
    """What to take from a log.

    Args:
        topic: The LiDAR's. Needed only if the log has several.
        cameras: Image topics. By default, one of each camera.
        calibration: A rig's calibration file, whose entries replace what the log says.
        max_offset: The most seconds between a sweep and its image.
        time_offsets: Seconds to add to the stamps of each of these topics.
        every: Take one in this many of the sweeps that have an image, and those unpacked before.
        sensor: What is known of the LiDAR. Sweeps that do not fit it are left out.
    """

    topic: str | None = None
    cameras: Sequence[str] = ()
    calibration: Path | None = None
    max_offset: float = 0.05
    time_offsets: Mapping[str, float] = field(default_factory=dict)
    every: int = 1
    sensor: SensorSpec | None = None


def unpack_log(path: Path, out: Path, options: LogOptions | None = None) -> list[str]:
    """Fill `out/rig`, unless it is up to date. Return notes on what it holds.

    Of several processes, the first does the work and the others wait for it.
    """
    options = options or LogOptions()
    stated = read_calibrations(options.calibration) if options.calibration else {}
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else split_parts(path)
    cameras = {name: camera.settings() for name, camera in stated.items()}
    sensor = stated_fields(options.sensor)
    key = digest(FORMAT, file_versions(files), repr(options), cameras, sensor)
    OutputFolder(out, "curate", elsewhere=ELSEWHERE)  # refuses a file, before the lock trips on it
    with FileLock(out / ".unpacking"):
        folder = OutputFolder(out, "curate", elsewhere=ELSEWHERE)
        done, unpacked = folder.check(RIG_FILE), _unpacked(folder)
        if done and done.details.get("key") == key:
            is_whole = unpacked[-1] == RIG_FILE and len(unpacked) >= done.details["files"]
            if is_whole:
                return list(done.details["notes"])
        with open_bag(path) as bag:
            return _Unpacker(bag, folder, options, stated).run(key)


def _unpacked(folder: OutputFolder) -> list[str]:
    """The rig's files that an earlier run wrote, oldest first."""
    names = (name for name in folder.record.latest() if name.startswith(f"{RIG}/"))
    return [name for name in names if (folder.root / name).exists()]


class _Unpacker:
    """Reads the log twice: to pair sweeps with images, and then to write those."""

    def __init__(
        self,
        bag: Bag,
        folder: OutputFolder,
        options: LogOptions,
        stated: Mapping[str, CameraCalibration],
    ) -> None:
        self.bag = bag
        self.folder = folder
        self.sensor = stated_fields(options.sensor)
        self.refused: list[InputError] = []  # sweeps
        self.staged = ExitStack()  # the files take their names together, when it closes
        self.written: set[str] = set()
        self.lidar = _only_lidar(bag, options.topic)
        offsets = {
            self._topic(name, "--time-offset"): s for name, s in options.time_offsets.items()
        }
        if self.lidar in offsets:
            raise InputError(f"times go by {self.lidar}; give --time-offset for the other topics")
        self.log = LogContents(bag, self.lidar, offsets)
        asked = [self._topic(name, "--camera", self.log.images) for name in options.cameras]
        stated = {self._topic(n, "--calibration", self.log.images): m for n, m in stated.items()}
        self.confirmed = {topic for topic, camera in stated.items() if camera.pose_confirmed}
        try:
            self.cameras, self.notes = find_cameras(self.log, asked, stated)
            self.frames = self._pair(options.max_offset, options.every)
        except InputError as error:
            raise InputError(f"{bag.path}: {error}") from None
        if not bag.path.is_dir() and len(parts := bag_files(bag.path)) > 1:
            self.notes.insert(0, f"The recording has {len(parts)} parts, up to {parts[-1].name}.")
        bag.check_names_differ((camera.topic for camera in self.cameras), "choose with --camera")
        self.origin = Origin.of(bag.path, self.log.sweeps.first.data)

    def run(self, key: str) -> list[str]:
        """Nothing changes unless all succeeds. The calibration file comes last."""
        self.folder.check_topics(RIG_FILE, self.origin, [self.lidar])
        check_stamps(self.folder, f"{RIG}/{STAMPS}", self.origin, self.bag.topics[self.lidar])
        with self.staged:
            self._write_frames()
            if len(self.refused) == len(self.frames):
                raise self.refused[0]
            self._write_stamps()
        # Images of cameras and pairs that are no longer used. Scans stay with their labels.
        for name in set(_unpacked(self.folder)) - self.written - {RIG_FILE}:
            if not name.startswith(f"{RIG}/{SCANS}/"):
                self.folder.remove(name)
        if damaged := [*self.refused, *self.log.damaged]:
            self.notes.append(f"{len(damaged)} damaged message(s) are left out: {damaged[0]}.")
        folders = {camera.topic: topic_folder(camera.topic) for camera in self.cameras}
        used = {str(PurePosixPath(name).parent) for name in self.written}
        cameras: dict[str, dict[str, object]] = {
            topic: dict(images=images, per_image=images)
            for topic, images in folders.items()
            if f"{RIG}/{images}" in used
        }
        for topic in self.confirmed & cameras.keys():
            cameras[topic]["pose_confirmed"] = True
        files = len({*_unpacked(self.folder), RIG_FILE})
        details = dict(key=key, notes=self.notes, files=files, topics=[self.lidar])
        with self.folder.writing(RIG_FILE, self.origin, details=details) as partial:
            partial.write_text(json.dumps(dict(cameras=cameras), indent=2) + "\n")  # JSON is YAML
        return self.notes

    def _topic(self, name: str, option: str, among: Iterable[str] | None = None) -> str:
        """The log's spelling of a topic, with or without its leading slash."""
        topics = {
            topic.strip("/"): topic for topic in (self.bag.topics if among is None else among)
        }
        if name.strip("/") not in topics:
            known = ", ".join(sorted(topics.values())) or "none"
            raise InputError(
                f"{self.bag.path}: {option} names {name}; its topics for that: {known}"
            )
        return topics[name.strip("/")]

    def _pair(self, max_offset: float, every: int) -> Frames:
        log = self.log
        timelines = [log.images[camera.topic].timeline for camera in self.cameras]
        timelines += [log.timeline_of(link) for c in self.cameras for link in c.route.moving]
        check_clocks(log.sweeps.timeline, timelines)
        frames: Frames = defaultdict(dict)
        for camera in self.cameras:
            pairs, note = pair_images(log, camera, max_offset)
            self.notes.append(note)
            for sweep, pair in pairs.items():
                frames[sweep][camera.topic] = pair
        chosen = set(sorted(frames)[::every])
        rig = self.folder.root / RIG
        if kept := {s for s in frames.keys() - chosen if (rig / _scan_file(s)).exists()}:
            self.notes.append(f"{len(kept):,} more sweep(s) of an earlier run are kept.")
        return {sweep: frames[sweep] for sweep in sorted(chosen | kept)}

    def _write_frames(self) -> None:
        cameras = {camera.topic: camera for camera in self.cameras}
        sweeps_of = defaultdict(list)
        for sweep, pairs in self.frames.items():
            sweeps_of[self.lidar, sweep].append(sweep)
            for topic, pair in pairs.items():
                sweeps_of[topic, pair.image].append(sweep)
        for message in progress(self.bag.messages([self.lidar, *cameras]), "Unpacking"):
            for sweep in sweeps_of.get((message.topic.name, message.index), ()):
                if message.topic.name == self.lidar:
                    self._write_sweep(message)
                else:
                    self._write_image(message, cameras[message.topic.name], sweep)

    def _write_sweep(self, message: Message) -> None:
        """One that cannot be levelled, as when the sensor was covered, would stop every reader."""
        try:
            scan = message.scan()
            estimate_sensor(scan, self.sensor, SensorProfile.load("semantickitti"))
        except InputError as error:
            self.refused.append(error)
            return
        with self._stage(_scan_file(message.index)).open("wb") as file:
            np.save(file, scan.points.view(POINT).ravel())

    def _write_image(self, message: Message, camera: LogCamera, sweep: int) -> None:
        try:
            image = to_image_file(message.decode(), message.source)
        except InputError as error:
            self.log.damaged.append(error)
            return
        seen_by = self.frames[sweep][camera.topic].camera
        camera.check_size(image.size, seen_by)
        name = scan_name(camera.topic, sweep)
        self._stage(name + image.suffix).write_bytes(image.content)
        fields = {**camera_fields(seen_by), "size": image.size}
        self._stage(f"{name}.yaml").write_text(json.dumps(fields))

    def _write_stamps(self) -> None:
        """Each scan's stamp, and the nanoseconds from it to each of its images."""
        timeline = self.log.sweeps.timeline
        times = dict(zip(timeline.indices, zip(timeline.stamps, timeline.recorded)))
        topics = [camera.topic for camera in self.cameras]
        rows = []
        for sweep, pairs in self.frames.items():
            offsets = [round(pairs[t].offset * SECOND) if t in pairs else None for t in topics]
            rows.append([f"{sweep:06d}", *times[sweep], self.log.sweeps.frame, *offsets])
        write_stamps(self._stage(STAMPS), rows, topics)

    def _stage(self, name: str) -> Path:
        """The temporary file that becomes the rig's file `name`."""
        self.written.add(f"{RIG}/{name}")
        return self.staged.enter_context(self.folder.writing(f"{RIG}/{name}", self.origin))


def _scan_file(sweep: int) -> str:
    return f"{SCANS}/{sweep:06d}.npy"


def _only_lidar(bag: Bag, topic: str | None) -> str:
    first, *others = bag.cloud_topics(topic)
    if others:
        topics = ", ".join(sorted([first, *others]))
        raise InputError(f"{bag.path} has clouds on {topics}; choose one with --topic")
    return first
