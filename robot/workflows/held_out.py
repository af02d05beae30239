"""Keep the images that a model was trained on out of the figures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robot.base.errors import amount, flag_of
from robot.base.guesses import Doubt
from robot.data.accounting import LeftOut
from robot.data.dataset import Dataset, Split, SplitName
from robot.data.splits import Splits, check_not_empty, three_splits, without
from robot.models.adapter import Classifier
from robot.models.loading import is_bundled
from robot.models.notes import notes_of_weights, read_notes
from robot.workflows import data_use
from robot.workflows.inputs import Inputs

_SMALLEST_SIDE, _TIMES_THE_ERRORS, _MORE_ERRORS = 16, 5, 0.1
_TOPIC = "which images are held out"
_VOUCH = "If it was trained on none of these images, pass --held-out"


class History:
    """What robot knows of the training of some models, the first of which is `--model`."""

    def __init__(self, inputs: Inputs, keys: Sequence[str], weights_sha256: str) -> None:
        weights, self._is_vouched = inputs.config.weights, inputs.config.held_out
        self._notes = {
            key: read_notes(inputs.source(key), weights if key == "model" else None) for key in keys
        }
        if not self._notes["model"].record_name and not self._notes["model"].record:
            saved_again = notes_of_weights(weights_sha256)
            self._notes["model"] = saved_again if saved_again.is_by_robot else self._notes["model"]
        self._records = {key: notes.find_record() for key, notes in self._notes.items()}
        self._own = [key for key in keys if not is_bundled(inputs.source(key))]
        self.of_model = self._records["model"]

    @property
    def threats(self) -> dict[str, dict[str, Any]]:
        """Those that the models were hardened against."""
        return {key: notes.threat for key, notes in self._notes.items() if notes.threat}

    def was_cut_from(self, dataset: Dataset, data_sha256: str, by_image: bool) -> bool | None:
        """Whether robot trained a model on this very data; `None` if a file does not say.

        Where seen images are left out `by_image`, only models without a record matter.
        """
        notes, records = self._notes.values(), filter(None, self._records.values())
        given = np.concatenate([split.keys for split in dataset.given.values()])
        if not by_image and any(np.isin(given, record.trained).any() for record in records):
            return True
        if any(one.data_sha256 == data_sha256 for one in notes):
            return True
        is_silent = (one.convention and not (one.record_name or one.data_sha256) for one in notes)
        return None if not self.of_model and any(is_silent) else False

    def unseen(self, parts: Mapping[Any, Split], names: Sequence[str]) -> tuple[Any, list[LeftOut]]:
        """`parts`, with the seen images out of those `names`. Validation may be used again."""
        parts, left_out = dict(parts), []
        for name in parts.keys() & names:
            seen = [
                keys
                for record in filter(None, self._records.values())
                for keys in (record.trained, *[record.validated] * (name != "validation"))
            ]
            use = "trained on" if name == "validation" else "trained or validated on"
            reason = f"robot {use} them, for this model"
            if len(self._notes) > 1:
                reason = f"robot {use} them, for one of these models"
            parts[name], entries = without(parts[name], seen, reason)
            left_out += entries
        return parts, left_out

    def doubts(self, data_sha256: str) -> Iterator[Doubt]:
        """One for each model that robot trained on images which it can no longer tell."""
        for key in () if self._is_vouched else self._own:
            notes, rival = self._notes[key], "Some of them may be among those scored"
            if notes.record_name and not self._records[key]:
                guess = (
                    f"The record of the images that {flag_of(key)} was trained on, "
                    f"{notes.record_name}, is missing"
                )
                yield Doubt.of(_TOPIC, guess, rival, f"Put that file beside the model. {_VOUCH}")
            elif notes.data_sha256 not in (None, data_sha256):
                guess = f"An earlier robot trained {flag_of(key)}, and kept no record of the images"
                yield Doubt.of(_TOPIC, guess, rival, f"Pass exactly the data it had. {_VOUCH}")


def splits_for(
    inputs: Inputs,
    dataset: Dataset,
    data_sha256: str,
    history: History,
    asked: SplitName | None,
    usual: SplitName,
    reported: SplitName | None,
) -> tuple[Splits, data_use.Chosen]:
    """The splits, and those that this job uses, without the images that a model has seen.

    A user who asks for the train or the validation split of a measurement gets it as it is.
    """
    splits, is_a_test = three_splits(dataset), (reported or asked or usual) == "test"
    was_cut = history.was_cut_from(dataset, data_sha256, by_image=is_a_test)
    chosen = data_use.choose(dataset, splits, asked, usual, was_cut, reported)
    if not is_a_test:
        return splits, chosen
    names = [chosen.scored, *filter(None, [reported])]
    parts, left_out = history.unseen(chosen.parts, names)
    is_training_data = dataset.is_training_data and not reported and len(parts) == 1
    is_known = history.of_model or inputs.config.held_out
    notes = [*([] if is_known else chosen.notes), *history.doubts(data_sha256)]
    if inputs.seed_suite and left_out:  # Its tests are about these very seeds.
        parts, left_out, is_training_data = chosen.parts, [], True
    if is_training_data and not inputs.config.held_out:
        notes.append(_about_training_images(chosen.sources[chosen.scored]))
    left_out = [*chosen.left_out, *left_out]
    for name in names:
        check_not_empty(name, parts[name], left_out)
    splits = replace(splits, parts=parts) if reported else splits
    return splits, chosen._replace(parts=parts, notes=notes, left_out=left_out)


def seen_by_saved_again(flag: str, weights_sha256: str, scored: Split) -> list[str]:
    """A doubt for a model beside the main one, whose record is found only once it is loaded."""
    record = notes_of_weights(weights_sha256).find_record()
    count = (
        int(np.isin(scored.keys, np.r_[record.trained, record.validated]).sum()) if record else 0
    )
    guess = f"robot trained or validated {flag} on {count:,} of these images"
    remedy = "Pass the file that robot wrote, and they are left out"
    return [Doubt.of(_TOPIC, guess, "They flatter it", remedy)] * bool(count)


def signs_of_memory(classifier: Classifier, sample: Split) -> list[str]:
    """A doubt if the model seems to know these images by heart.

    A slight shift hardly changes a smooth picture, and so hardly changes the errors on images that
    are new to a model. On images that it has memorised, the errors multiply.
    """
    images = sample.images()
    step = max(min(sample.shape[:2]) // 32, 1)
    moved = np.pad(images, ((0, 0), (step, 0), (step, 0), (0, 0)), "edge")[:, :-step, :-step]
    is_smooth = np.mean(np.square(moved - images)) < images.var(axis=(1, 2)).mean()
    if min(sample.shape[:2]) < _SMALLEST_SIDE or not is_smooth:
        return []
    errors, after = (np.sum(classifier.predict(one) != sample.labels) for one in (images, moved))
    if after < max(_TIMES_THE_ERRORS * (errors + 1), errors + _MORE_ERRORS * len(sample)):
        return []
    return [
        Doubt.of(
            _TOPIC,
            f"The model is right on {1 - errors / len(sample):.0%} of these images, but on "
            f"{1 - after / len(sample):.0%} once they move by {amount(step, 'pixel')}",
            "So it seems to have been trained on them, and they flatter it",
            f"Pass images that it has not seen as --test-data. {_VOUCH}",
        )
    ]


def _about_training_images(source: str) -> Doubt:
    return Doubt.of(
        _TOPIC,
        f"Only training images are given ({source})",
        "These figures flatter a model that learned from them",
        f"Pass held-out images as --data. {_VOUCH}",
    )
