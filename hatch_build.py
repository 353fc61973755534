"""Lets mim find the configs, both in a wheel and in an editable install."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MimLayout(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = Path(tempfile.mkdtemp())
        if version == "editable":
            # mim joins this file's first line to site-packages to find a package. An absolute
            # path sends it to the checkout, where a copy of the configs would go stale.
            top_level = self.scratch / "top_level.txt"
            top_level.write_text(f"{Path(self.root, 'rpvnet_plugin')}\n", encoding="utf-8")
            target = f"rpvnet_plugin-{self.metadata.version}.dist-info/top_level.txt"
            build_data["force_include_editable"][str(top_level)] = target
        else:
            for folder in ("configs", "projects"):
                build_data["force_include"][folder] = f"rpvnet_plugin/.mim/{folder}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.scratch)
