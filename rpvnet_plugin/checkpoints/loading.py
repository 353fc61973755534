"""Loading a checkpoint's tensors into a model: all of them, or for fine-tuning those that fit."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmengine.logging import print_log
from torch import nn

from ..errors import InputError
from ..structures import Taxonomy
from ..structures.class_names import match_classes
from ..upstream.building import pretrained_loaded_by
from .catalog import find_weights
from .checkpoint import Checkpoint
from .description import build_from_description
from .matching import Match, Tensors
from .provenance import inherit

# Tensors that describe the old data, and stay behind in fine-tuning.
CLASS_WEIGHTS = re.compile(r"(^|\.)class_weights$")
WITH_OTHER_CLASSES = re.compile(rf"(^|\.)decode_head\.|{CLASS_WEIGHTS.pattern}")
CLASSIFIER = re.compile(r"classifier\.(weight|bias)$")  # its last axis is the classes


def load_model(name: str | Path) -> nn.Module:
    """The segmentor, in eval mode, of a zoo name, a published file or a training checkpoint."""
    checkpoint = Checkpoint.read(find_weights(name))
    header, tensors = checkpoint.deployed()
    model = build_from_description(header.model, checkpoint.path)
    load_tensors(model, tensors, checkpoint.path)
    inherit(model, checkpoint, fine_tune=False)
    return model.eval()


def carry_classes(ours: Tensors, theirs: Tensors, sources: Mapping[int, int]) -> dict:
    """Return `theirs` with our classifiers, in which some classes have their `sources`' rows."""
    tensors = dict(theirs)
    for name in filter(CLASSIFIER.search, ours.keys() & theirs.keys()):
        if ours[name].shape[:-1] == theirs[name].shape[:-1]:
            tensors[name] = ours[name].detach().clone()
            tensors[name][..., [*sources]] = theirs[name][..., [*sources.values()]].to(ours[name])
    return tensors


def load_weights(model: nn.Module, checkpoint: Checkpoint, fine_tune: bool = False) -> None:
    """Load `checkpoint`, strictly unless `fine_tune`. Classes then keep their rows by name."""
    tensors, header, state = checkpoint.tensors, checkpoint.header, model.state_dict()
    is_whole = Match.of(state, tensors).mostly_fits if fine_tune else tensors.keys() == state.keys()
    if header and not is_whole:
        # One side may be a distillation model, and the other its student alone.
        tensors = checkpoint.deployed()[1]
        model = model.deployed()[1] if hasattr(model, "deployed") else model  # type: ignore[operator]
    taxonomy, left_behind = getattr(model, "taxonomy", None), CLASS_WEIGHTS
    if header and header.taxonomy and taxonomy:
        trained = Taxonomy.load(header.taxonomy).names
        if trained != taxonomy.names:
            if not fine_tune:
                raise InputError(
                    f"{checkpoint.path} was trained on the classes {_some(trained)}, but the model "
                    f"has {_some(taxonomy.names)}. Use the config it was trained with, or "
                    "fine-tune from it with `load_from`."
                )
            sources, left_behind = match_classes(taxonomy.names, trained), WITH_OTHER_CLASSES
            fresh = "the head starts anew"
            if sources and any(map(CLASSIFIER.search, tensors)):  # another head's rows are unknown
                tensors, left_behind = carry_classes(state, tensors, sources), CLASS_WEIGHTS
                fresh = f"{len(sources)} of {len(taxonomy)} keep their rows of the head"
            print_log(f"{checkpoint.path} has other classes: {fresh}", "current")
    _load(model, tensors, checkpoint, fine_tune, left_behind)


def _load(
    module: nn.Module,
    tensors: Tensors,
    checkpoint: Checkpoint,
    fine_tune: bool,
    left_behind: re.Pattern[str] = CLASS_WEIGHTS,
) -> None:
    if fine_tune:
        _load_what_fits(module, tensors, checkpoint.path, left_behind)
    else:
        load_tensors(module, tensors, checkpoint.path)
    inherit(module, checkpoint, fine_tune)


def load_tensors(module: nn.Module, tensors: Tensors, origin: Path) -> None:
    """A strict `load_state_dict`, which changes nothing unless everything fits."""
    state = module.state_dict()
    if faults := _faults(Match.of(state, tensors)):
        raise InputError(
            f"{origin} does not fit this {type(module).__name__}. Tensors {faults}. "
            "Use the config that it was trained with."
        )
    state.update(tensors)
    module.load_state_dict(state)


def _load_what_fits(
    module: nn.Module, tensors: Tensors, origin: Path, left_behind: re.Pattern[str]
) -> None:
    state = module.state_dict()
    ours, theirs = (
        {name: tensor for name, tensor in side.items() if not left_behind.search(name)}
        for side in (state, tensors)
    )
    match = Match.of(ours, theirs)
    if not match.mostly_fits:
        raise InputError(
            f"{origin} does not fit this {type(module).__name__}: {match.share:.0%} of the weights "
            f"would load. Tensors {_faults(match)}. Fine-tune its own model with `rpvnet train "
            f"{origin}`, or load one part of it with an `init_cfg` that has a `prefix`."
        )
    for change in match.changes():
        print_log(f"Loading {origin.name}. {change}", "current", logging.WARNING)
    state.update(match.loaded)
    module.load_state_dict(state)


def _faults(match: Match) -> str:
    faults = {
        "missing": [name for name in match.ours if name not in match.theirs],
        "not in the model": [name for name in match.theirs if name not in match.ours],
        "of another shape": [
            f"{name} {tuple(match.theirs[name].shape)} for {tuple(match.ours[name].shape)}"
            for name in match.reshaped
        ],
    }
    return "; ".join(f"{fault}: {_some(names)}" for fault, names in faults.items() if names)


def init_weights(model: nn.Module, fine_tune: bool) -> list[str]:
    """Apply every `init_cfg`, loading Pretrained ones as above. Names what no file gave."""
    loaded: set[nn.Parameter] = set()

    def load(module: nn.Module, name: str, prefix: str | None) -> None:
        checkpoint = Checkpoint.read(find_weights(name))
        if prefix:
            prefix = prefix.removesuffix(".") + "."
            items = checkpoint.tensors.items()
            part = {key.removeprefix(prefix): t for key, t in items if key.startswith(prefix)}
            _load(module, part, checkpoint, fine_tune)
        else:
            load_weights(module, checkpoint, fine_tune)
        loaded.update(module.parameters())

    with pretrained_loaded_by(load):
        model.init_weights()  # type: ignore[operator]
    return [name for name, parameter in model.named_parameters() if parameter not in loaded]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(map(str, names[:4])) + more
