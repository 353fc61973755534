import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read once, when anything imports Triton

import rpvnet_plugin  # noqa: E402, F401  (first: with mmcv-lite, it makes mmdet3d importable)

pytest_plugins = ["tests.fixtures.scans", "tests.fixtures.language", "tests.fixtures.toy"]

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def sample_data():
    """The folder of real scans, which the repository cannot hold for licence reasons."""
    if "RPVNET_SAMPLE_DATA" not in os.environ:
        pytest.skip("needs real scans: set RPVNET_SAMPLE_DATA")
    return Path(os.environ["RPVNET_SAMPLE_DATA"])


@pytest.fixture(scope="session")
def simulated_kitti(tmp_path_factory):
    """Scans of about 7,000 points with images: four in sequence 00, three in 08, two in 11."""
    from rpvnet_plugin.datasets.simulator import write_semantickitti

    root = tmp_path_factory.mktemp("semantickitti")
    return write_semantickitti(root, columns=120, image_size=(208, 64))


@pytest.fixture(scope="session")
def simulated_nuscenes(tmp_path_factory):
    """v1.0-mini: eight training and two validation sweeps of about 4,000 points, with images."""
    from rpvnet_plugin.datasets.simulator import write_nuscenes

    root = tmp_path_factory.mktemp("nuscenes")
    return write_nuscenes(root, columns=140, image_size=(96, 54), streets=3)


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Keeps instance banks and downloads out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_collection_finish():
    """mmengine collects garbage for each data set it builds: spare it all that was imported."""
    gc.freeze()
