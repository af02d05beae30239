"""A source or a baseline, which is loaded beside the model and may be fed in another way."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from robot.base.errors import RobotError, flag_of
from robot.base.files import sha256_of
from robot.base.guesses import Doubt
from robot.models import loading
from robot.models.conventions import hinted_ranges
from robot.subject.companions import Companion, load_companion
from robot.subject.held_out import seen_by_saved_again
from robot.subject.inputs import Inputs
from robot.subject.opening import seen_images
from robot.subject.settings import CONVENTION
from robot.subject.subject import Subject

_SAMPLE, _PASSES_FOR_AN_IMAGE = 512, 12


def load_beside(
    inputs: Inputs, subject: Subject, key: str, source: Any, stated: Mapping[str, Any]
) -> Companion:
    """Load the model of the setting `key`, and add it to the subject's briefing.

    It is fed as is `stated` for it, or else as its file says. Otherwise any convention that is
    stated for the main model holds for it too, unless a trial finds a clearly better one.
    """
    flag, briefing = flag_of(key), subject.briefing
    seen = seen_images(subject.dataset, subject.splits, subject.scored)
    sample = seen.sample(inputs.affordable(subject.speed, _PASSES_FOR_AN_IMAGE, _SAMPLE))
    ways, found = _ways_to_feed(inputs, subject, source, stated), list[Companion]()
    for way in ways:
        try:
            task = subject.dataset, sample, subject.class_names
            found.append(load_companion(way, source, flag, *task))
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
    """The main model's way comes first, where it may apply."""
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
    """A doubt about the baseline stays one. A source that is fed wrongly fails its own check."""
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
