"""What a user's words inherit from the shipped vocabularies."""

import random
from dataclasses import replace

import pytest
import yaml

from rpvnet_plugin.structures import Vocabulary
from rpvnet_plugin.structures.class_file import ANY
from rpvnet_plugin.structures.vocabulary import SHIPPED, Concept

OURS = Vocabulary.load("semantickitti")
CONCEPTS = dict(zip(OURS.taxonomy.names, OURS.concepts))
COLORS = dict(zip(OURS.taxonomy.names, OURS.taxonomy.colors))


def test_a_plain_list_of_our_names_is_our_vocabulary():
    plain = Vocabulary.load([name.replace("-", " ").title() for name in OURS.taxonomy.names])
    assert (plain.concepts, plain.background) == (OURS.concepts, OURS.background)
    assert plain.taxonomy.colors == OURS.taxonomy.colors
    assert len(plain.taxonomy.things) == len(OURS.taxonomy.things)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_copy_of_a_shipped_vocabulary_gains_nothing(name):
    assert Vocabulary.load(yaml.safe_load(SHIPPED[name].read_text())) == Vocabulary.load(name)


def test_a_phrase_takes_its_class_rules_and_a_new_word_none():
    words = Vocabulary.load(["void", "hedge", "vegetation", "traffic_cone", "pallet"])
    hedge, vegetation, cone, pallet = words.concepts
    assert hedge == replace(CONCEPTS["vegetation"], phrases=("hedge",))
    assert set(vegetation.phrases) == set(CONCEPTS["vegetation"].phrases) - {"hedge"}
    assert cone.height == (0.05, 1.2) and pallet == Concept(("pallet",))
    assert list(words.inherits.values()) == ["vegetation", "vegetation", "traffic_cone", None]
    assert words.taxonomy.things == ("traffic_cone",)
    assert Vocabulary.load(["pallet"]).background == ()


def test_what_the_user_states_wins():
    car = dict(phrases=["taxi"], height=[None, None], thing=False, color=[1, 200, 3])
    classes = dict(car=car, road=None, tarmac=dict(phrases=["asphalt"], color=COLORS["road"]))
    words = Vocabulary.load(dict(classes=classes, background=["highway"]))
    assert words.concepts[0] == replace(CONCEPTS["car"], phrases=("taxi",), height=ANY)
    assert not words.taxonomy.things and words.background == ("highway",)
    assert not {"asphalt", "highway"} & set(words.concepts[1].phrases)
    own, road, _ = words.taxonomy.colors
    assert own == (1, 200, 3) and road != COLORS["road"]


def test_no_list_of_known_words_shares_a_phrase_or_a_colour():
    known = set()
    for shipped in map(Vocabulary.load, SHIPPED):
        names = (*shipped.taxonomy.names, *(phrase for phrase, _ in shipped.phrases))
        known.update(name.replace("_", " ").replace("-", " ") for name in names)
    rng = random.Random(0)
    for _ in range(30):
        words = Vocabulary.load(rng.sample(sorted(known), 25))
        assert len(dict(words.phrases)) == len(words.phrases)
        assert all(concept.phrases for concept in words.concepts)
        assert len(set(words.taxonomy.colors)) == 25
