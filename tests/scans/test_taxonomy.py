import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image

from rpvnet_plugin.errors import InputError
from rpvnet_plugin.io.pictures import draw_errors, draw_scan
from rpvnet_plugin.structures import Taxonomy


def load(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    return Taxonomy.load(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "road\nno entry\n",
        "\ufeff# mine\r\nunlabeled\r\nroad \r\n\r\nno entry\r\n",
        "[road, no entry]",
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
    ],
)
def test_a_faulty_class_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"mine.yaml.*{cause}"):
        load(tmp_path, text)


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
