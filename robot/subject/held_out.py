"""Keep the images that a model was trained on out of the figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from robot.base.errors import amount, flag_of
from robot.base.guesses import Doubt
from robot.data.accounting import LeftOut
from robot.data.dataset import Dataset, Split
from robot.data.splits import without
from robot.models.adapter import Classifier
from robot.models.loading import is_bundled
from robot.models.notes import notes_of_weights, read_notes
from robot.subject.inputs import Inputs

_SMALLEST_SIDE, _TIMES_THE_ERRORS, _MORE_ERRORS = 16, 5, 0.1
_TOPIC = "which images are held out"
_VOUCH = "If it was trained on none of these images, pass --held-out"


class History:
    """What robot knows of the training of `--model`, and of the `others` beside it."""

    def __init__(
        self, inputs: Inputs, others: Mapping[str, Any], weights_sha256: str, data_sha256: str
    ) -> None:
        own = read_notes(inputs.model.model, inputs.model.weights)
        if not own.record_name and not own.record:
            saved_again = notes_of_weights(weights_sha256)
            own = saved_again if saved_again.is_by_robot else own
        self._notes = {"model": own} | {key: read_notes(model) for key, model in others.items()}
        self._records = {key: notes.find_record() for key, notes in self._notes.items()}
        self._sources = {"model": inputs.model.model, **others}
        self._is_vouched, self._data_sha256 = inputs.data.held_out, data_sha256
        self.record = self._records["model"]
        self.threats = {key: notes.threat for key, notes in self._notes.items() if notes.threat}
        """The threat that each model was hardened against."""

    def has_trained_on(self, dataset: Dataset) -> bool:
        """Say whether a model's record lists any of these images."""
        given = np.concatenate([split.keys for split in dataset.given.values()])
        records = filter(None, self._records.values())
        return any(np.isin(given, record.trained).any() for record in records)

    @property
    def names_this_data(self) -> bool:
        """Whether a model has the hash of this very data in place of a record of its images."""
        return any(one.data_sha256 == self._data_sha256 for one in self._notes.values())

    @property
    def is_silent(self) -> bool:
        """Whether robot saved one of the models, but left no trace of what it was trained on."""
        return not self.record and any(
            one.convention and not (one.record_name or one.data_sha256)
            for one in self._notes.values()
        )

    def unseen(self, parts: Mapping[Any, Split], names: Sequence[str]) -> tuple[Any, list[LeftOut]]:
        """Take the seen images out of the named parts. The last of these gives the test figures.

        An earlier one steers a retraining, and so may have validated before.
        """
        parts, left_out = dict(parts), []
        records = [record for record in self._records.values() if record]
        whose = "one of these models" if len(self._notes) > 1 else "this model"
        for name in [one for one in parts if one in names]:
            seen, use = [record.trained for record in records], "trained on"
            if name == names[-1]:
                seen += [record.validated for record in records]
                use = "trained or validated on"
            parts[name], entries = without(parts[name], seen, f"robot {use} them, for {whose}")
            left_out += entries
        return parts, left_out

    def doubts(self) -> Iterator[Doubt]:
        """Yield a doubt for each model that robot trained on images which it can no longer tell."""
        rival = "Some of them may be among those scored"
        for key, notes in self._notes.items():
            if self._is_vouched or is_bundled(self._sources[key]):
                continue
            if notes.record_name and not self._records[key]:
                guess = (
                    f"The record of the images that {flag_of(key)} was trained on, "
                    f"{notes.record_name}, is missing"
                )
                yield Doubt.of(_TOPIC, guess, rival, f"Put that file beside the model. {_VOUCH}")
            elif notes.data_sha256 not in (None, self._data_sha256):
                guess = f"An earlier robot trained {flag_of(key)}, and kept no record of the images"
                yield Doubt.of(_TOPIC, guess, rival, f"Pass exactly the data it had. {_VOUCH}")


def seen_by_saved_again(flag: str, weights_sha256: str, scored: Split) -> list[str]:
    """Doubt a model beside the main one, whose record could be found only once it was loaded."""
    record = notes_of_weights(weights_sha256).find_record()
    count = np.isin(scored.keys, np.r_[record.trained, record.validated]).sum() if record else 0
    if not count:
        return []
    guess = f"robot trained or validated {flag} on {count:,} of these images"
    remedy = "Pass the file that robot wrote, and they are left out"
    return [Doubt.of(_TOPIC, guess, "They flatter it", remedy)]


def signs_of_memory(classifier: Classifier, sample: Split) -> list[str]:
    """Return a doubt if the model seems to know these images by heart.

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


def about_training_images(source: str) -> Doubt:
    return Doubt.of(
        _TOPIC,
        f"Only training images are given ({source})",
        "These figures flatter a model that learned from them",
        f"Pass held-out images as --data. {_VOUCH}",
    )
