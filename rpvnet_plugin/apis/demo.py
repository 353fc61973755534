"""`demo`: results to look at, with no data of one's own."""

from pathlib import Path

from ..datasets.simulator import Drive, simulate_street
from ..io.results.output_folder import OutputFolder
from .report import Report
from .segment import segment
from .segmenter import Segmenter

FORMATS = ("label", "png")
SWEEPS = 8


def run_demo(out: Path, scan: Path | None = None, model: str = "rpvnet-tiny") -> list[Report]:
    """Label and draw a scan, or else a simulated street and a short drive with its objects."""
    if scan is not None:
        return [segment(Segmenter(model), [scan], out, FORMATS)]
    street = OutputFolder(out).write("street.bin", simulate_street().points.tofile)
    drive = Drive(SWEEPS, columns=2048, traffic=True).write_sequence(out / "drive/scans")
    tracker, sweeps = Segmenter(model, instances=True), sorted(drive.glob("*.bin"))
    return [
        segment(Segmenter(model), [street], out, FORMATS),
        segment(tracker, sweeps, out / "drive", FORMATS, fuse=True),
    ]
