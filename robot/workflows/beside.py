"""A source or a baseline, loaded beside the model and fed in its own way."""

import math
import re
from dataclasses import replace

from robot.base.errors import RobotError, flag_of
from robot.base.files import sha256_of
from robot.base.guesses import Doubt
from robot.models.conventions import hinted_ranges
from robot.models.loading import file_of
from robot.settings.schema import CONVENTION, Config
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job
from robot.workflows.peers import Companion, load_companion

_SAMPLE = 512
_PASSES = 12
"""For each image, in the trial of conventions."""


def load_beside(inputs: Inputs, job: Job, key: str) -> Companion:
    """The model of the setting `key`.

    It is fed as the `baseline_` settings say, or else as its file says. Otherwise any convention
    that is stated for the model holds for it too, unless a trial finds a clearly better one.
    """
    source, flag = inputs.source(key), flag_of(key)
    sample = job.seen.sample(inputs.affordable(job.speed, _PASSES, _SAMPLE))
    ways, found = _ways_to_feed(inputs, job, key), list[Companion]()
    for way in ways:
        try:
            found.append(load_companion(way, source, flag, job.dataset, sample, job.class_names))
        except RobotError as error:
            if not found and way is ways[-1]:
                raise RobotError(_with_own_flags(str(error), key)) from None
    chosen = _likeliest(found[0], found[-1], len(sample))
    if "the class order" in _doubts(chosen.notes) - _doubts(job.warnings):
        raise RobotError(
            f"{flag} {chosen.loaded.name} seems to have its classes in another order than --model. "
            "Both need the same order."
        )
    job.warnings += [_with_own_flags(note, key) for note in chosen.notes]
    return chosen


def _ways_to_feed(inputs: Inputs, job: Job, key: str) -> list[Inputs]:
    """The model's own way comes first, where it may apply."""
    config, source = inputs.config, inputs.source(key)
    objects = {name: value for name, value in inputs.objects.items() if name != "preprocess"}
    stated = {name: getattr(config, f"baseline_{name}") for name in CONVENTION}
    if key == "baseline" and any(stated.values()):
        if "baseline_preprocess" in objects:
            objects["preprocess"] = objects["baseline_preprocess"]
        return [replace(inputs, config=config.but(**stated), objects=objects)]
    file = file_of(source)
    is_a_copy = file and file.is_file() and sha256_of(file) == job.provenance.get("file_sha256")
    if is_a_copy or source == inputs.source("model"):
        return [inputs]
    unset = {name: Config.model_fields[name].default for name in CONVENTION}
    is_stated = any(getattr(config, name) for name in CONVENTION)
    return [inputs] * is_stated + [replace(inputs, config=config.but(**unset), objects=objects)]


def _likeliest(as_the_model: Companion, by_itself: Companion, images: int) -> Companion:
    lead, own = by_itself.accuracy - as_the_model.accuracy, by_itself.classifier.inputs
    noise = 2 * math.sqrt(max(by_itself.accuracy * (1 - by_itself.accuracy), 0.02) / images)
    is_known = by_itself.range_origin.startswith(("stored", "as its"))
    if is_known or lead > noise or (own.low, own.high) in hinted_ranges(by_itself.loaded.model):
        return by_itself
    if lead < -noise or own == as_the_model.classifier.inputs or _doubts(by_itself.notes):
        return as_the_model
    doubt = Doubt.of(
        "the input convention",
        f"{as_the_model.loaded.name} is fed as --model is",
        f"A trial prefers {own.as_flags()}",
        "Pass the right flags to settle it",
    )
    doubt.rivals = [(own.as_flags(), own.as_settings())]
    return as_the_model._replace(notes=[*as_the_model.notes, doubt])


def _doubts(notes: list[str]) -> set[str]:
    return {note.about for note in notes if isinstance(note, Doubt)}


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
