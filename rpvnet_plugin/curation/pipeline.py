"""A list of steps, built from a config."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmdet3d.registry import TRANSFORMS
from mmengine.utils import import_modules_from_strings
from pydantic import Field

from ..checkpoints.catalog import ROOT
from ..errors import InputError
from ..io.checksum import sha256
from ..structures.schema import FileSchema
from .labelling import LABEL, PROJECT
from .options import build
from .state import FrameState

SHIPPED = {path.stem: path for path in sorted(ROOT.glob("configs/curation/*.yaml"))}


class _ConfigFile(FileSchema):
    steps: list[str | dict[str, Any]] = Field(description="list steps, each with its `type`")
    source: dict[str, Any] | None = Field(None, description="write the mask source's settings")
    imports: list[str] | str | None = Field(None, description="list the modules' names")


class Pipeline:
    """Steps are registered in mmdet3d's TRANSFORMS, have a `stage`, and change a `FrameState`.

    Args:
        source_options: Settings for the mask source, which a config may carry along.
    """

    def __init__(
        self,
        steps: Sequence[str | Mapping[str, Any]],
        source_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.steps = [_build_step(step) for step in steps]
        self.configs = list(steps)
        self.source_options = dict(source_options or {})
        stages = [step.stage for step in self.steps]
        if stages != sorted(stages) or not stages.count(PROJECT) == stages.count(LABEL) == 1:
            raise InputError(
                "the steps must be ProjectMasks, any that edit masks (PaintByPriority, "
                "CheckShapes, CutAtDepthGap), VoteLabels, then any that edit labels"
            )

    @classmethod
    def load(cls, spec: str | Path) -> "Pipeline":
        """A shipped config by name, or a YAML file."""
        path = SHIPPED.get(str(spec), Path(spec).expanduser())
        if not path.is_file():
            raise InputError(f"{spec}: no such config, nor one of {', '.join(SHIPPED)}")
        config = _ConfigFile.read(path)
        try:
            import_modules_from_strings(config.imports)
            return cls(config.steps, config.source)
        except (InputError, ImportError, TypeError) as error:
            raise InputError(f"{path}: {error}") from None

    def __call__(self, sweep: FrameState) -> FrameState:
        for step in self.steps:
            step(sweep)
        return sweep

    def settings(self) -> object:
        """List all that the labels depend on, including the code, which users edit too."""
        files = {inspect.getfile(type(step)) for step in self.steps}
        code = [*Path(__file__).parent.rglob("*.py"), *map(Path, files)]
        return [self.configs, sorted({sha256(path) for path in code if path.is_file()})]


def _build_step(config: Any) -> Any:
    options = dict(config) if isinstance(config, Mapping) else {"type": config}
    name = str(options.pop("type", None))
    if not hasattr(kind := TRANSFORMS.module_dict.get(name), "stage"):
        known = [key for key, step in TRANSFORMS.module_dict.items() if hasattr(step, "stage")]
        raise InputError(f"the type '{name}' is no curation step; use {', '.join(known)}")
    return build(kind, options)
