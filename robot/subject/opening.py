"""`open_subject`, the first step of every command."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from robot.base.errors import flag_of
from robot.base.guesses import Doubt
from robot.data.dataset import Split
from robot.data.splits import lacking_classes
from robot.models.accuracy import clean_accuracy_or_refuse
from robot.models.batching import batch_size
from robot.models.inputs import input_shape
from robot.results.events import Stage
from robot.subject.briefing import Briefing
from robot.subject.companions import add_peers
from robot.subject.feeding import Fed, feed
from robot.subject.held_out import History, signs_of_memory
from robot.subject.inputs import ENOUGH_TO_JUDGE, Inputs
from robot.subject.split_choice import Use, choose_splits
from robot.subject.subject import Subject
from robot.threats.settings import ThreatSettings, stored_threat
from robot.threats.threat import Threat


def open_subject(
    inputs: Inputs, threat: ThreatSettings, use: Use, others: Mapping[str, Any] | None = None
) -> Subject:
    """Read the model and its data, choose the splits, and try the model on them.

    `others` are further models, by their setting, whose training images must be left out too.
    """
    loaded = inputs.read_model()
    shape = input_shape(loaded.model)
    dataset = inputs.read_data(shape, loaded)

    briefing, data_sha256 = Briefing(inputs.emit), dataset.fingerprint()
    briefing.provenance |= loaded.provenance() | {"data_sha256": data_sha256}
    history = History(inputs, others or {}, briefing.provenance["weights_sha256"], data_sha256)
    choice = choose_splits(inputs, dataset, history, use)
    splits, used, name = choice
    fitted = threat.threat.fitted_to(choice.scored.sample(_trial_size(choice.scored)).images())

    first, *more = dataset.given.values()
    for_trials = splits.parts.get("train", choice.scored) if more else first
    trial = for_trials.sample(_trial_size(choice.scored))
    fed = feed(inputs, loaded, shape, dataset, trial)
    sample = _clean_sample(inputs, fed, choice.scored, for_trials)
    accuracy = _clean_accuracy(inputs, fed, sample)

    briefing.warn(*inputs.warnings, *loaded.notes, *dataset.notes, *used.notes)
    briefing.warn(*fed.warnings(inputs))
    is_held_out = "train" not in (use.figures_from, name)
    if is_held_out and not (inputs.seed_suite or inputs.data.held_out):
        briefing.warn(*signs_of_memory(fed.classifier, sample))
    briefing.warn(*_about_other_threats(history.threats, threat))
    if use.reported:
        briefing.warn(*lacking_classes(used.parts, fed.class_names))

    briefing.lines["model"] = fed.describe()
    briefing.lines["input"] = fed.describe_input(choice.scored)
    source = "the suite's seeds" if inputs.seed_suite else inputs.data.data
    briefing.add_data(source, dataset, used, use.reported or name, fed.class_names)
    is_models_own = any(_includes(own, threat.threat) for own in history.threats.values())
    briefing.lines["threat"] = threat.describe(is_models_own)
    which = name if len(choice.scored) >= min(ENOUGH_TO_JUDGE, len(for_trials)) else "of the given"
    briefing.lines["accuracy"] = f"{accuracy:.1%} clean, on {len(sample):,} {which} images"
    briefing.add_device(inputs.model.mixed_precision)

    fed.classifier.mixed_precision = bool(inputs.model.mixed_precision)
    fed.classifier.upright, fed.classifier.class_order = inputs.data.upright, dataset.class_order
    is_cut = len(used.parts) > 1 and "train" in splits.parts
    subject = Subject(
        loaded=loaded,
        classifier=fed.classifier,
        speed=fed.speed,
        record=history.record,
        dataset=dataset,
        splits=splits,
        train=splits["train"] if is_cut else for_trials,
        for_trials=for_trials,
        scored=choice.scored,
        scored_name=name,
        class_names=fed.class_names,
        threat=fitted,
        briefing=briefing,
    )
    add_peers(inputs, subject, trial)
    return subject if use.runs_files else subject.trainable(bool(use.reported))


def _trial_size(images: Split) -> int:
    return 4 * max(batch_size(math.prod(images.shape)), 32)


def _clean_sample(inputs: Inputs, fed: Fed, scored: Split, for_trials: Split) -> Split:
    """Return about ten images for each class, enough to show whether two classes are swapped."""
    count = _trial_size(scored)
    wanted = max(count, min(10 * len(fed.class_names), 4 * count))
    source = scored if len(scored) >= ENOUGH_TO_JUDGE else max(scored, for_trials, key=len)
    return source.sample(inputs.affordable(fed.speed, 2, wanted))


def _clean_accuracy(inputs: Inputs, fed: Fed, sample: Split) -> float:
    orders = 2 if sample.shape[2] == 3 else 1
    inputs.emit(Stage("measuring clean accuracy", orders * len(sample), True))
    if inputs.seed_suite and len(sample) < ENOUGH_TO_JUDGE:  # A suite may hold only hard seeds.
        return float(np.mean(fed.classifier.predict(sample.images()) == sample.labels))
    return clean_accuracy_or_refuse(fed.fitted, sample.images(), sample.labels, fed.class_names)


def _includes(remembered: Mapping[str, Any], threat: Threat) -> bool:
    """Whether a model was hardened against this threat, alone or in a union."""
    own = ThreatSettings.parse(remembered).threat
    return stored_threat(threat) in map(stored_threat, (own, *own.parts))


def _about_other_threats(
    remembered: Mapping[str, Mapping[str, Any]], settings: ThreatSettings
) -> list[Doubt]:
    """Doubt a default radius if one of the models was hardened against another threat."""
    norm_is_chosen, threat = "norm" in settings.model_fields_set, settings.threat
    return [
        Doubt.of(
            "the threat",
            f"No radius was given, so {threat.describe()} was taken",
            f"But {flag_of(key)} was hardened against "
            + ThreatSettings.parse(own).threat.describe(),
            "Pass --eps, or --threat if the command takes it",
        )
        for key, own in remembered.items()
        if settings.is_default
        and not _includes(own, threat)
        and not (norm_is_chosen and key == "model" and own.get("norm") != settings.norm)
    ]
