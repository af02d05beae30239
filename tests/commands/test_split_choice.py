"""Which images a command scores, for each shape of data and each history of the model."""

from types import SimpleNamespace

import pytest

import robot
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.evaluation.suites.suite_file import Origin, SuiteFile
from robot.methods.suite import Suite
from robot.subject.split_choice import RETRAINING, Use, choose_splits
from tests.helpers import fragile_model, rng

IMAGES, LABELS = rng().integers(0, 256, (200, 4, 4, 1), "uint8"), [0, 1] * 100
ONE = IMAGES, LABELS
TWO = {"train": (IMAGES[:100], LABELS[:100]), "test": (IMAGES[100:], LABELS[100:])}


@pytest.mark.parametrize(
    ("data", "use", "known", "name", "images"),
    [
        (ONE, Use(), "", "given", 200),
        (ONE, Use(), "has_trained_on", "given", 200),
        (ONE, Use(), "names_this_data", "test", 20),
        (ONE, Use("test"), "", "test", 20),
        (ONE, Use(usual="train"), "", "given", 200),
        (ONE, Use(usual="train"), "has_trained_on", "train", 160),
        (ONE, RETRAINING, "", "validation", 20),
        (TWO, Use(), "", "test", 100),
        (TWO, Use(), "names_this_data", "test", 50),
        (TWO, Use(), "is_silent", "test", 50),
        (TWO, Use("test"), "", "test", 50),
        (TWO, Use(usual="train"), "", "train", 100),
    ],
)
def test_the_scored_split(data, use, known, name, images):
    history = SimpleNamespace(
        has_trained_on=lambda _: known == "has_trained_on",
        names_this_data=known == "names_this_data",
        is_silent=known == "is_silent",
        record=None,
        unseen=lambda parts, _: (parts, []),
        doubts=list,
    )
    inputs = SimpleNamespace(seed_suite=None, data=SimpleNamespace(held_out=False))
    choice = choose_splits(inputs, load_dataset(data, Request()), history, use)
    assert (choice.scored_name, len(choice.scored)) == (name, images)


def test_the_bundled_sample_is_blamed_only_for_a_model_that_does_not_fit_it(tmp_path):
    zeros = rng().integers(0, 1, 2)
    suite = Suite(IMAGES[:2] / 255, zeros, zeros, zeros, zeros, zeros, zeros)
    SuiteFile(suite, None, Origin()).save(path := tmp_path / "suite.npz")
    with pytest.raises(robot.RobotError, match="does not fit the bundled MNIST sample"):
        robot.evaluate(fragile_model(), suite=path, verbose=False)
    (broken := tmp_path / "sample.keras").write_bytes(b"no model")
    with pytest.raises(robot.RobotError, match=r"sample\.keras"):
        robot.evaluate(broken, suite=path, verbose=False)
