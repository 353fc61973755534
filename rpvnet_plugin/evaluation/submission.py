"""The zip files that the two benchmarks' servers take."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from mmdet3d.registry import METRICS
from mmengine.dist import all_gather_object, is_main_process
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from ..errors import InputError
from ..io.console import progress
from ..io.results.output_folder import OutputFolder
from ..structures import Taxonomy

NUSCENES_META = dict(
    use_camera=False, use_lidar=True, use_radar=False, use_map=False, use_external=False
)


class Submission(BaseMetric):
    """Keeps each scan's prediction compressed, and writes `path` once all ranks are done."""

    default_prefix = ""
    benchmark: str

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = Path(path)
        self.folder = OutputFolder(self.path.parent, "test", elsewhere="choose another name")
        self.folder.check(self.path.name)  # before hours of inference
        self.taxonomy = Taxonomy.load(self.benchmark)

    def entry(self, name: str, raw: np.ndarray) -> tuple[str, bytes]:
        """The name and content of the file for one scan's raw ids."""
        raise NotImplementedError

    def extras(self) -> Iterator[tuple[str, bytes]]:
        """Files that belong to no scan."""
        yield from ()

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            labels = sample["pred_pts_seg"]["pts_semantic_mask"].cpu().numpy()
            self.results.append((sample["name"], zlib.compress(labels.astype(np.int8), 1)))

    def evaluate(self, size: int) -> dict[str, int]:
        # By name, so a scan that pads a rank's share is written once.
        scans = dict(pair for share in all_gather_object(self.results) for pair in share)
        self.results.clear()
        if len(scans) != size:
            raise InputError(
                f"only {len(scans)} of {size} scans were labelled, so {self.path} was not "
                "written; test_dataloader must not drop or limit batches"
            )
        return self.compute_metrics(sorted(scans.items())) if is_main_process() else {}

    def compute_metrics(self, results: list[tuple[str, bytes]]) -> dict[str, int]:
        def files() -> Iterator[tuple[str, bytes]]:
            yield from self.extras()
            for name, packed in progress(results, "Writing the zip"):
                labels = np.frombuffer(zlib.decompress(packed), np.int8)
                yield self.entry(name, self.taxonomy.to_raw(labels))

        writing = self.folder.writing(self.path.name)
        with writing as partial, ZipFile(partial, "w", ZIP_DEFLATED) as archive:
            folders = {PurePosixPath()}
            for name, content in files():
                # SemanticKITTI's validator wants an entry for each folder.
                for folder in sorted(set(PurePosixPath(name).parents) - folders):
                    archive.writestr(f"{folder}/", b"")
                    folders.add(folder)
                archive.writestr(name, content)
        print_log(f"Wrote {self.path}", "current")
        return {"scans": len(results)}


@METRICS.register_module()
class SemanticKittiSubmission(Submission):
    """`sequences/NN/predictions/NNNNNN.label`: uint32 raw ids, of 19 or `multiscan` 25 classes."""

    def __init__(self, path: str, multiscan: bool = False) -> None:
        self.benchmark = "semantickitti-multiscan" if multiscan else "semantickitti"
        super().__init__(path)

    def entry(self, name: str, raw: np.ndarray) -> tuple[str, bytes]:
        return f"{name.replace('/labels/', '/predictions/')}.label", raw.astype("<u4").tobytes()


@METRICS.register_module()
class NuScenesSubmission(Submission):
    """`lidarseg/<split>/<token>_lidarseg.bin` and `<split>/submission.json`.

    Args:
        meta: What the method used, where that differs from LiDAR alone.
    """

    benchmark = "nuscenes"

    def __init__(
        self, path: str, split: str = "test", meta: Mapping[str, bool] | None = None
    ) -> None:
        super().__init__(path)
        self.split, self.meta = split, {**NUSCENES_META, **(meta or {})}
        if len(self.meta) > len(NUSCENES_META) or {*map(type, self.meta.values())} != {bool}:
            raise InputError(
                f"submission_meta is {meta}; it takes True or False for {', '.join(NUSCENES_META)}"
            )

    def entry(self, name: str, raw: np.ndarray) -> tuple[str, bytes]:
        # The server refuses id 0, so a row with no return has to take some class.
        ids = np.maximum(raw, 1).astype(np.uint8)
        return f"lidarseg/{self.split}/{PurePosixPath(name).name}_lidarseg.bin", ids.tobytes()

    def extras(self) -> Iterator[tuple[str, bytes]]:
        yield f"{self.split}/submission.json", json.dumps({"meta": self.meta}).encode()
