"""Writes the files in this folder. Run it in /data, with the package of commit 7bc178e."""

import shutil
from pathlib import Path

import numpy as np

from rpvnet_plugin.cli import app
from rpvnet_plugin.datasets.simulator import simulate_street


def rpvnet(words):
    assert not app(words.split(), standalone_mode=False)


for number, name in enumerate(["day1/0", "day2/0", "day2/1"]):
    Path("scans", name).parent.mkdir(parents=True, exist_ok=True)
    simulate_street(number, columns=13).points.tofile(f"scans/{name}.bin")
rpvnet("segment scans --out guessed")
np.roll(np.fromfile("guessed/day2/0.label", "<u4"), 1).tofile("guessed/day2/0.label")  # an edit
rpvnet("index scans --labels guessed --out index")
shutil.copy(Path(__file__).parents[1] / "format_1/small.py", "small.py")
rpvnet("train small.py --data-root index --work-dir run --cfg-options train_cfg.max_epochs=1")
rpvnet("publish run/epoch_1.pth epoch_1.safetensors --half")
rpvnet("segment scans/day2/1.bin --model epoch_1.safetensors --precision float32 --out answer")
np.save("answer.npy", np.fromfile("answer/1.label", "<u4"))
for folder in ("answer", *(path for path in Path("run").iterdir() if path.is_dir())):
    shutil.rmtree(folder)
for name in ("small.py", "run/small.py", "run/last_checkpoint", "run/.training.lock"):
    Path(name).unlink(missing_ok=True)
