import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpvnet_plugin.drives.clusters import check_things, find_clusters, footprints_of
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.geometry.moves import about_z
from rpvnet_plugin.geometry.transform_tree import rigid
from rpvnet_plugin.geometry.voxel_table import VoxelTable
from rpvnet_plugin.structures import Taxonomy

TAXONOMY = Taxonomy.load("semantickitti")
CAR, PERSON, ROAD = map(TAXONOMY.names.index, ("car", "person", "road"))


def two_sides(x, y, yaw=0.0, length=4.4, width=1.8):
    """What a LiDAR sees of a box: one end and one side."""
    side = np.c_[np.linspace(-length / 2, length / 2, 90), np.full(90, -width / 2)]
    end = np.c_[np.full(40, -length / 2), np.linspace(-width / 2, width / 2, 40)]
    xyz = np.c_[np.r_[side, end], np.resize([-1.5, -0.3], 130)] @ about_z(yaw).T + (x, y, 0)
    return np.c_[xyz, np.zeros(130)].astype("f4")


def cluster(*parts):
    points = np.concatenate([points for points, _ in parts])
    labels = np.concatenate([np.full(len(points), label) for points, label in parts])
    return find_clusters(points, labels, np.full(len(labels), 0.75), footprints_of(TAXONOMY))


@given(st.floats(-1.5, 1.5), st.floats(8, 60), st.floats(-40, 40))
def test_a_box_follows_the_two_sides_that_are_seen(yaw, x, y):
    found = cluster((two_sides(x, y, yaw), CAR))
    np.testing.assert_allclose(found.boxes, [[x, y, -0.9, 4.4, 1.8, 1.2, yaw]], atol=0.2)
    assert found.scores == pytest.approx([0.75]) and not found.members.any()


def test_a_car_behind_a_pole_is_one_and_cars_parked_closely_are_two():
    first, second = two_sides(10, 5), two_sides(15, 5)  # 0.6 m apart
    first = first[abs(first[:, 0] - 10) > 0.6]  # a shadow of 1.2 m
    members = cluster((first, CAR), (second, CAR)).members
    assert members.tolist() == [0] * len(first) + [1] * len(second)


def test_classes_stay_apart_and_stuff_is_no_object():
    person = two_sides(10, 3.7, length=0.4, width=0.4)
    found = cluster((two_sides(10, 5), CAR), (person, PERSON), (two_sides(10, 5), ROAD))
    assert found.labels.tolist() == [CAR, PERSON]
    assert found.members.tolist() == [0] * 130 + [1] * 130 + [-1] * 130
    assert cluster((person, ROAD), (person, -1)).boxes.shape == (0, 7)


def test_the_vehicle_itself_is_no_object_but_a_person_beside_it_is():
    person = two_sides(0, 1.5, length=0.4, width=0.4)
    assert cluster((two_sides(0.5, 0), CAR), (person, PERSON)).labels.tolist() == [PERSON]


def test_words_are_things_by_their_names():
    assert footprints_of(Taxonomy.load(["Car", "grass"])).any(axis=1).tolist() == [1, 0, 0]
    with pytest.raises(InputError, match="thing: true"):
        check_things(Taxonomy.load(["mud", "grass"]))


@given(st.integers(0, 99))
def test_the_voxel_table_groups_as_a_dict_does_while_it_grows_and_shrinks(seed):
    rng, table, known = np.random.default_rng(seed), VoxelTable(0.5, 1), {}
    for count in (5, 300, 40):
        pose = rigid(about_z(rng.uniform(0, 6)), rng.normal(5e6, 1, 3))
        points, wide = rng.normal(0, 1, (count, 4)).astype("f4"), rng.random(count) < 0.3
        points[0] = np.nan
        rows = table.rows(points, pose, wide)
        cells = (points[1:, :3] @ pose[:3, :3].T + pose[:3, 3]) // np.where(wide[1:, None], 1, 0.5)
        for key, row in zip(map(tuple, np.c_[cells, wide[1:]]), rows[1:]):
            assert known.setdefault(key, row) == row
        assert rows[0] == -1 and table.count == len(known) == len(set(known.values()))
        table.values[: table.count, 0] = np.arange(table.count)
        renumbered = table.keep(kept := rng.random(table.count) < 0.7)
        assert np.array_equal(table.values[: table.count, 0], np.flatnonzero(kept))
        known = {key: renumbered[row] for key, row in known.items() if kept[row]}
