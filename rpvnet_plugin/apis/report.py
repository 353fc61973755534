"""What `segment` and `map` say of their scans."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..geometry.sensor_estimate import is_same_sensor
from ..structures import Segmentation, SensorProfile

REMEMBERED_SENSORS = 64
MOST_SUGGESTED = 5  # scans to correct


@dataclass
class Report:
    """Prints each error, and each sensor and warning when it is new. `close` counts the repeats."""

    said: tuple[str, ...] = ()  # notes that have been printed already
    done: int = 0
    errors: list[InputError] = field(default_factory=list)
    paths: set[Path] = field(default_factory=set)  # the files that were written
    confidences: dict[str, float] = field(default_factory=dict)  # by the output's name, in order
    _sensors: list[SensorProfile] = field(default_factory=list)
    _notes: set[str] = field(default_factory=set)  # since the last new sensor
    _repeats: Counter[str] = field(default_factory=Counter)

    def add_result(self, result: Segmentation) -> None:
        self.done += 1
        if not any(is_same_sensor(known, result.sensor) for known in self._sensors):
            print(f"{result.scan.source}: sensor {result.sensor}", flush=True)
            self._sensors = [*self._sensors[1 - REMEMBERED_SENSORS :], result.sensor]
            self._notes.clear()
        for note in (note for note in result.notes if note not in self.said):
            if note in self._notes:
                self._repeats[note] += 1
            else:
                print(f"warning: {result.scan.source}: {note}", file=sys.stderr)
            self._notes.add(note)

    def add_error(self, error: InputError) -> None:
        self.errors.append(InputError(str(error)))  # its traceback would keep the scan in memory
        print(f"error: {error}", file=sys.stderr)

    def choose_doubtful(self) -> list[str]:
        """Name the least confident scan of each stretch, since its neighbours are near copies."""
        names, count = list(self.confidences), min(len(self.confidences) // 3, MOST_SUGGESTED)
        parts = (
            names[len(names) * n // count : len(names) * (n + 1) // count] for n in range(count)
        )
        return [min(part, key=self.confidences.__getitem__) for part in parts]

    def close(self) -> None:
        for note, count in self._repeats.items():
            print(f"warning: {count:,} more scan(s): {note.partition(';')[0]}", file=sys.stderr)
