"""Other models beside the main one: peers, an original, a source or a baseline."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from robot.base.errors import RobotError, flag_of
from robot.base.files import sha256_of
from robot.base.guesses import Doubt, concerning
from robot.data.dataset import Split
from robot.models import loading
from robot.models.accuracy import clean_accuracy_or_refuse
from robot.models.adapter import Classifier
from robot.models.conventions import hinted_ranges
from robot.models.inputs import InputShape, input_shape
from robot.models.model import fingerprint
from robot.models.twin.trainable import with_gradients
from robot.subject.feeding import Fed, feed
from robot.subject.held_out import seen_by_saved_again
from robot.subject.inputs import Inputs
from robot.subject.settings import CONVENTION
from robot.subject.subject import Subject

_SAMPLE, _PASSES_FOR_AN_IMAGE = 512, 12


class Companion(NamedTuple):
    fed: Fed
    accuracy: float
    warnings: list[str]

    @property
    def name(self) -> str:
        return self.fed.loaded.name

    @property
    def classifier(self) -> Classifier:
        return self.fed.classifier


def load_companion(
    inputs: Inputs, subject: Subject, source: Any, flag: str, sample: Split
) -> Companion:
    """Load a model and try it on the `sample`, as the main one was. Messages name its `flag`."""
    classes = subject.class_names
    inputs = inputs.with_model(model=source, weights=None)
    name = source if isinstance(source, str | Path) else getattr(source, "name", "object")
    try:
        loaded = inputs.read_model()
        _check_comparable(shape := input_shape(loaded.model), sample, len(classes))
        fed = feed(inputs, loaded, shape, subject.dataset, sample)
        _check_comparable(shape._replace(outputs=len(fed.class_names)), sample, len(classes))
        accuracy = clean_accuracy_or_refuse(fed.fitted, sample.images(), sample.labels, classes)
    except RobotError as error:
        raise RobotError(f"{flag} {name}: {str(error).removeprefix(f'{name} ')}") from None
    found = *loaded.notes, *fed.warnings(inputs)
    return Companion(fed, accuracy, [concerning(f"{flag} {loaded.name}", one) for one in found])


def _check_comparable(shape: InputShape, sample: Split, classes: int) -> None:
    if shape.outputs not in (None, classes):
        raise RobotError(f"It has {shape.outputs} classes, not {classes} as --model has.")
    if shape.size not in (None, sample.shape[:2]):
        raise RobotError(
            "It takes images of {}x{}, and --model of {}x{}. Put a Resizing layer into one of "
            "them, so that both get the same images.".format(*shape.size, *sample.shape)
        )


def add_peers(inputs: Inputs, subject: Subject, sample: Split) -> None:
    if not (sources := inputs.model.peer_models):
        return
    peers = [load_companion(inputs, subject, source, "--peer-model", sample) for source in sources]
    images, briefing = sample.images(slice(32)), subject.briefing
    subject.peers = tuple(with_gradients(p.fed.loaded, p.classifier, images)[1] for p in peers)
    # No verdict rests on a peer, so a guess about one is no `Doubt`.
    briefing.warn(*(str(warning) for peer in peers for warning in peer.warnings))
    briefing.lines["peers"] = ", ".join(peer.name for peer in peers)
    briefing.provenance["peers_sha256"] = " ".join(fingerprint(one.model) for one in subject.peers)


def load_beside(
    inputs: Inputs, subject: Subject, key: str, source: Any, stated: Mapping[str, Any]
) -> Companion:
    """Load the source or the baseline that is the setting `key`, and add it to the briefing.

    It is fed as is `stated` for it, or else as its file says. Otherwise any convention that is
    stated for the main model holds for it too, unless a trial finds a clearly better one.
    """
    flag, briefing = flag_of(key), subject.briefing
    count = inputs.affordable(subject.speed, _PASSES_FOR_AN_IMAGE, _SAMPLE)
    sample = subject.for_trials.sample(count)
    ways, found = _ways_to_feed(inputs, subject, source, stated), list[Companion]()
    for way in ways:
        try:
            found.append(load_companion(way, subject, source, flag, sample))
        except RobotError as error:
            if not found and way is ways[-1]:
                raise RobotError(_with_own_flags(str(error), key)) from None
    chosen = _likeliest(found[0], found[-1], len(sample))
    if "the class order" in _doubts(chosen.warnings) - _doubts(briefing.warnings):
        raise RobotError(
            f"{flag} {chosen.name} seems to have its classes in another order than --model. "
            "Both need the same order."
        )
    briefing.warn(*(_with_own_flags(warning, key) for warning in chosen.warnings))
    briefing.lines[key.replace("_", " ")] = (
        f"{chosen.fed.describe()}, {chosen.fed.describe_range()}"
    )
    briefing.provenance |= chosen.fed.loaded.provenance(f"{key}_")
    if inputs.data.split in (None, "test"):
        weights = briefing.provenance[f"{key}_weights_sha256"]
        briefing.warn(*seen_by_saved_again(flag, weights, subject.scored))
    return chosen


def _ways_to_feed(
    inputs: Inputs, subject: Subject, source: Any, stated: Mapping[str, Any]
) -> list[Inputs]:
    """Return the inputs to try for a companion. The main model's come first, if they may apply."""
    if any(stated.values()):
        return [inputs.with_model(**stated)]
    file, own_hash = loading.file_of(source), subject.briefing.provenance.get("file_sha256")
    if source == inputs.model.model or (file and file.is_file() and sha256_of(file) == own_hash):
        return [inputs]
    by_itself = replace(inputs, model=inputs.model.without(*CONVENTION))
    is_stated = any(getattr(inputs.model, name) for name in CONVENTION)
    return [inputs, by_itself] if is_stated else [by_itself]


def _likeliest(as_the_model: Companion, by_itself: Companion, images: int) -> Companion:
    lead, own = by_itself.accuracy - as_the_model.accuracy, by_itself.classifier.inputs
    noise = 2 * math.sqrt(max(by_itself.accuracy * (1 - by_itself.accuracy), 0.02) / images)
    is_known = by_itself.fed.range_origin.startswith(("stored", "as its"))
    is_hinted = (own.low, own.high) in hinted_ranges(by_itself.fed.loaded.model)
    if is_known or is_hinted or lead > noise:
        return by_itself
    if lead < -noise or own == as_the_model.classifier.inputs or _doubts(by_itself.warnings):
        return as_the_model
    doubt = Doubt.of(
        "the input convention",
        f"{as_the_model.name} is fed as --model is",
        f"A trial prefers {own.as_flags()}",
        "Pass the right flags to settle it",
    )
    doubt.rivals = [(own.as_flags(), own.as_settings())]
    return as_the_model._replace(warnings=[*as_the_model.warnings, doubt])


def _doubts(warnings: list[str]) -> set[str]:
    return {warning.about for warning in warnings if isinstance(warning, Doubt)}


def _with_own_flags(text: str, key: str) -> str:
    """Put the baseline's flags into a warning about it.

    A doubt about a source becomes a plain warning, since one that is fed wrongly fails its check.
    """
    if key != "baseline":
        return str(text)
    renamed = re.sub("--(?=input-range|mean|std|prep|channel)", "--baseline-", text)
    if not isinstance(text, Doubt):
        return renamed
    doubt = text.reworded(renamed)
    doubt.rivals = [
        (_with_own_flags(flags, key), {f"baseline_{name}": v for name, v in settings.items()})
        for flags, settings in text.rivals
    ]
    return doubt
