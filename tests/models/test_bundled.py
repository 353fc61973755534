"""The weights in the package still load and label. test_figures.py holds their accuracy."""

import pytest

from rpvnet_plugin import Segmenter
from rpvnet_plugin.checkpoints.catalog import find_weights
from rpvnet_plugin.checkpoints.checkpoint import Checkpoint
from rpvnet_plugin.datasets.simulator import simulate_street

BUNDLED = ["rpvnet-tiny", "distill-tiny", "lang3dseg-tiny"]


@pytest.mark.parametrize("name", BUNDLED)
def test_it_is_small_and_finds_road_and_buildings_in_16_bits_as_in_32(name):
    scan = simulate_street(1)
    result = Segmenter(name, precision="bfloat16")(scan.points)
    exact = Segmenter(name, precision="float32")(scan.points)
    truth = result.taxonomy.to_classes(scan.labels)
    assert find_weights(name).stat().st_size < 5e6
    assert Checkpoint.read(find_weights(name)).header.licence == "CC-BY-NC-SA-4.0"
    assert (result.labels == exact.labels).mean() > 0.995
    assert min((result.labels[truth == index] == index).mean() for index in (8, 12)) > 0.5
