import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config
from PIL import Image
from scipy.spatial.distance import pdist

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.results.pictures import draw_errors, draw_scan
from rpvnet_plugin.structures import Taxonomy, Vocabulary


def load(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    return Taxonomy.load(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "road\nno entry\n",
        "\ufeff# mine\r\nunlabeled\r\nroad \r\n\r\nno entry\r\n",
        "road  # and its markings\n# next\nno entry # x: 1\n",
        "road\nno entry\nignore: [255]\n",
        "[road, no entry]",
        "road: [street, asphalt]\nno entry: {thing: yes, height: [0.1, null]}",
        "background: [sky]\nclasses: [road, no entry]",
        "labels: {0: unlabeled, 1: road, 2: no entry}\ncontent: {1: 0.5}",
        "road: 1\nno entry:\t02\n",
        "0: void\n1: road\n2: no entry\n",
        "- road: 1\n- no entry: '2'\n",
        "Classes:\n\troad: {id: 1, colour: '#ff0000'}\n\tno entry: {ids: [2.0]}\n",
        "classes:\n- {name: road, color: [1, 2, 3]}\n- name: no entry\nignore: 7\nversion: 1",
    ],
)
def test_every_way_to_type_two_classes(tmp_path, text):
    taxonomy = load(tmp_path, text)
    assert (taxonomy.names, taxonomy.raw_ids) == (("road", "no entry"), ((1,), (2,)))
    assert taxonomy.name == "mine" and len(set(taxonomy.colors)) == 2
    assert Taxonomy.load(taxonomy.to_dict()) == taxonomy
    curated = Vocabulary.load(tmp_path / "mine.yaml").taxonomy  # in which "road" is a known word
    assert replace(curated, colors=taxonomy.colors, ground=()) == taxonomy


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("road: 1\ncar: 1", "id '1' is used 2 times"),
        ("road: 1\nroad: 2", "duplicate"),
        ("road\nRoad", "name 'road' is used 2 times"),
        ("road: 1\ncar:", "'car' has no id"),
        ("road: 70000", "65535"),
        ("road: 1.5", "whole numbers"),
        ("road, car", "no plain name"),
        ("1 road\n2 car", "no plain name"),
        ("road:\n  id: 1\n  color: #ff0000", "in quotes"),
        ("road: {id: 1, color: [0.5, 0.5, 0.5]}", "no colour"),
        ("road: {id: 1, hue: 3}", "unknown field 'hue'"),
        ("void: 0", "must be a class"),
        ("[]", "from 1 to 1000"),
        ("car: {prompt: car}", "class 'car': unknown field 'prompt'"),
        ("car: {height: [2, 1]}", r"\[least, most\]"),
        ("car: {height: 2}", r"\[least, most\]"),
        ("car: {priority: high}", "write a number"),
        ("car: {thing: maybe}", "true or false"),
        ("car: {phrases: [1, 2]}", "write words"),
        ("taxonomy: nuscenes\nclasses: [lorry]", "'lorry' is no class"),
        ("taxonomy: nuscenes\nclasses: {car: 7}", "come from the taxonomy"),
        ("taxonomy:\nclasses: [car]", "`taxonomy` is empty"),
        ("taxonomy: mine.yaml\nclasses: [car]", "names a taxonomy in its turn"),
        ("version: 2\nclasses: [{name: car, novel: 1}]", "newer"),
        ("labels: {1: car}\nlearning_map: {1: 1, 2: 2}", "id 2 has no name"),
    ],
)
def test_a_faulty_class_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"mine.yaml.*{cause}"):
        load(tmp_path, text)
    with pytest.raises(InputError, match=f"mine.yaml.*{cause}"):
        Vocabulary.load(tmp_path / "mine.yaml")


KEYS = st.sampled_from(["classes", "name", "id", "color", "thing", "labels", "ignore", "top", 1])
WORDS = st.sampled_from(["car", "void", "", "1", None, True, 0, 1, -5, 0.5, float("nan")])


@given(st.recursive(WORDS, lambda x: st.lists(x, max_size=3) | st.dictionaries(KEYS, x)))
def test_any_content_gives_classes_that_survive_saving_or_one_line_of_error(content):
    try:
        taxonomy = Vocabulary.load(content).taxonomy
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert Taxonomy.load(json.loads(json.dumps(taxonomy.to_dict()))) == taxonomy


@pytest.mark.parametrize(
    ("text", "cone"),
    [
        ("car\ntraffic_cone", ("traffic cone",)),
        ("1: car\n2: traffic_cone", ("traffic cone",)),
        ("car:\ntraffic_cone: [Cone, pylon, cone]", ("cone", "pylon")),
        ("\ufeffcar: car\r\ntraffic_cone: cone, pylon\r\n", ("cone", "pylon")),
        ("Classes:\n\t- car\n\t- {name: traffic_cone, Phrases: [cone]}", ("cone",)),
    ],
)
def test_a_list_of_words_is_enough_for_curation(tmp_path, text, cone):
    assert load(tmp_path, text).raw_ids == ((1,), (2,))
    car, traffic_cone = Vocabulary.load(tmp_path / "mine.yaml").concepts
    assert (car.phrases[0], traffic_cone.phrases) == ("car", cone)


@pytest.mark.parametrize("name", ["semantickitti", "nuscenes"])
def test_shipped_vocabularies_describe_every_class(name):
    vocabulary = Vocabulary.load(name)
    assert vocabulary.taxonomy == Taxonomy.load(name)
    assert all(concept.phrases for concept in vocabulary.concepts)


def test_the_benchmarks_layout_gives_its_learnt_classes(tmp_path):
    taxonomy = load(
        tmp_path,
        "labels: {0: unlabeled, 1: outlier, 13: bus, 20: vehicle, 40: road}\n"
        "color_map: {20: [255, 90, 1]}\n"
        "learning_map: {0: 0, 1: 0, 13: 2, 20: 2, 40: 1}\n"
        "learning_map_inv: {0: 0, 1: 40, 2: 20}\n"
        "learning_ignore: {0: True, 1: False, 2: False}\n",
    )
    assert (taxonomy.names, taxonomy.raw_ids) == (("road", "vehicle"), ((40,), (20, 13)))
    assert taxonomy.ignored_ids == (0, 1) and taxonomy.colors[1] == (1, 90, 255)


def test_the_benchmarks_own_file_gives_the_shipped_classes(sample_data):
    theirs = Taxonomy.load(sample_data / "field/semantic-kitti.yaml").to_dict()
    assert {**theirs, "name": "semantickitti"} == Taxonomy.load("semantickitti").to_dict()


def test_things_and_ground_come_from_the_class_file():
    kitti = Taxonomy.load("semantickitti")
    assert kitti.movable == kitti.names[:8] and kitti.rare == kitti.names[1:8]
    assert kitti.ground == ("road", "parking", "sidewalk", "other-ground", "terrain")
    linked = {"taxonomy": "semantickitti", "classes": {"fence": {"thing": 1}, "car": {"thing": 0}}}
    assert Taxonomy.load(linked).movable == (*kitti.names[1:8], "fence")
    assert Taxonomy.load(["car", "road"]).things == ()


@pytest.mark.parametrize("name", ["semantickitti", "nuscenes"])
def test_classes_stored_before_there_were_flags_get_their_benchmarks(name):
    stored = Taxonomy.load(name).to_dict()
    stored["classes"] = [{k: c[k] for k in ("name", "ids", "color")} for c in stored["classes"]]
    assert Taxonomy.load(stored) == Taxonomy.load(name)


def test_a_class_may_take_id_zero_and_no_label_then_has_another():
    taxonomy = Taxonomy.load({"road": 0, "car": 1})
    raw = taxonomy.to_raw(np.array([0, 1, -1]))
    assert raw.tolist() == [0, 1, 65535] and taxonomy.to_classes(raw).tolist() == [0, 1, 2]
    assert Taxonomy.load({"road": 0, "ignore": 255}).none_id == 255


def test_classes_keep_their_order_in_a_saved_config(tmp_path):
    taxonomy = Taxonomy.load(["zebra", "it's", "class"])
    Config(dict(taxonomy=taxonomy.to_dict())).dump(tmp_path / "saved.py")
    assert Taxonomy.load(Config.fromfile(tmp_path / "saved.py").taxonomy) == taxonomy


def test_pictures_put_each_class_where_its_points_are(tmp_path, street):
    taxonomy = Taxonomy.load({"left": {"color": "lime"}, "right": {"color": "red"}})
    points = np.r_[street, [[np.nan] * 4, [1e4, 0, 0, 0]]]
    labels = (points[:, 1] < 0).astype(int)

    def places(channel):
        """Rows of that colour in the bird's-eye view, and its columns in the range view."""
        pixels = np.asarray(Image.open(tmp_path / "a.png")).astype(int)
        pure = 2 * pixels[..., channel] - pixels.sum(axis=2) > 90
        return np.nonzero(pure[:810, :1300])[0], np.nonzero(pure[820:])[1]

    draw_scan(tmp_path / "a.png", points, labels, taxonomy)
    for green, red in zip(places(1), places(0)):
        assert len(green) > 1000 and np.quantile(green, 0.95) < np.quantile(red, 0.05)
    draw_errors(tmp_path / "a.png", points, np.zeros_like(labels), labels, taxonomy)
    assert len(places(0)[0]) > 1000 and len(places(1)[0]) == 0
    draw_scan(tmp_path / "a.png", points[:0], labels[:0], taxonomy)
    assert len(places(0)[0]) == 0


def test_bare_names_beside_names_with_fields_are_told_to_take_a_colon(tmp_path):
    (path := tmp_path / "words.txt").write_text("grass\ncar: {thing: true}\n")
    with pytest.raises(InputError, match="all need one: `grass:`"):
        Taxonomy.load(path)
    path.write_text("grass:\ncar: {thing: true}\n")
    assert Taxonomy.load(path).names == ("grass", "car")


def test_a_learning_map_names_what_it_merges_and_is_refused_where_names_may_be_either():
    names = {0: "noise", 1: "car", 2: "truck", 3: "road", 4: "sky"}
    merged = Taxonomy.load(dict(labels=names, learning_map={0: 0, 4: 0, 1: 1, 2: 1, 3: 2}))
    assert (merged.names, merged.ignored_ids) == (("car+truck", "road"), (0, 4))
    with pytest.raises(InputError, match="add `learning_map_inv`"):
        Taxonomy.load(dict(labels=names, learning_map={0: 0, 1: 3, 2: 2, 3: 1, 4: 4}))


def test_a_table_of_classes(tmp_path):
    text = "class_name,label_key,has_instance,hex\nvoid,0,0,#000000\ncar,12,1,#ff8000\n,,,\n"
    (tmp_path / "classes.csv").write_text(text)
    classes = Taxonomy.load(tmp_path / "classes.csv")
    assert (classes.names, classes.raw_ids, classes.colors) == (
        ("car",),
        ((12,),),
        ((255, 128, 0),),
    )


def test_a_picture_tells_every_class_of_a_benchmark_apart():
    for name in ("semantickitti", "nuscenes"):
        assert pdist(Taxonomy.load(name).colors).min() > 40


@given(st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=2, max_size=12))
def test_any_stated_colours_end_up_apart_and_stay_so_when_stored(colors):
    classes = {f"c{n}": dict(id=n + 1, color=list(rgb)) for n, rgb in enumerate(colors)}
    taxonomy = Taxonomy.load(dict(classes=classes))
    assert pdist(taxonomy.colors).min() > 15 and np.max(taxonomy.colors, axis=1).min() >= 60
    assert Taxonomy.load(taxonomy.to_dict()) == taxonomy
