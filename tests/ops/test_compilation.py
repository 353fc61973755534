import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rpvnet_plugin


def test_every_kernel_compiles_for_ampere_and_hopper_once_for_all_point_counts():
    pytest.importorskip("triton", minversion="3")
    folder = Path(rpvnet_plugin.__file__).parent / "ops/backends/gpu"
    launched = {
        name
        for path in folder.glob("*.py")
        for name in re.findall(r"launch\(\s*(_\w+)", path.read_text())
    }
    script = Path(__file__).with_name("compile_kernels.py")
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    run = subprocess.run(
        [sys.executable, script, "80", "90"], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert len(launched) > 10
    rounds = [block.splitlines() for block in run.stdout.strip().split("\n\n")]
    assert rounds == [rounds[0]] * 3 + [rounds[3]] * 3
    compiled = {line.rsplit(" ", 1)[0] for line in rounds[0] + rounds[3]}
    assert compiled == {f"{arch} {name}" for arch in (80, 90) for name in launched}
