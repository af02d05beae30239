import numpy as np
import pytest

from robot.methods.fuzzers import mutations
from robot.methods.fuzzers.deephunter import DeepHunter, distances, items_of, mutate
from robot.methods.generators import Task
from robot.metrics.criteria import CRITERIA
from tests.helpers import mnist, rng
from tests.methods.fuzzers.test_neuron_fuzzers import SEEDS, THREAT, run, subject


class Always:
    def __init__(self, value):
        self.integers = lambda *_: value


def test_transformations_on_paper():
    dot = np.zeros((7, 7, 1), np.float32)
    dot[2, 3] = 1

    def moved(mutation, drawn, image=dot):
        result = mutation(image, Always(drawn))[..., 0]
        return np.unravel_index(result.argmax(), result.shape)

    assert moved(mutations.translation, 2) == (4, 5)
    assert moved(mutations.rotation, 90) == (3, 2)
    assert moved(mutations.scale, 20) == (1, 3)
    assert moved(mutations.shear, 5) == (2, 2)
    assert mutations.contrast(dot, Always(5)).max() == 0.5
    assert mutations.brightness(dot, Always(-20)).max() == pytest.approx(235 / 255)
    box, gaussian, median, bilateral = (mutations.blur(dot, Always(at)) for at in (0, 3, 6, 8))
    assert box.max() == pytest.approx(1 / 9)
    assert gaussian.max() == pytest.approx(1 / (1 + 2 * np.exp(-1 / 1.28)) ** 2)
    assert not median.any()
    assert bilateral.max() > 0.99  # An edge stays, and a faint speck is smoothed away.
    assert mutations.blur(dot / 50, Always(8)).max() < 0.002


def test_a_lineage_is_transformed_once_and_stays_valid():
    seeds, random = mnist(150)[0], rng()
    items = items_of(seeds)
    references = {}
    for _ in range(12):
        earlier = items["images"].copy()
        valid = mutate(items, DeepHunter(), random)
        np.testing.assert_array_equal(items["images"][~valid], earlier[~valid])
        for row in np.flatnonzero(items["transformed"]):
            first = references.setdefault(row, items["references"][row].copy())
            np.testing.assert_array_equal(items["references"][row], first)
        changed, change = distances(items["images"], items)
        # A transformation is not checked, and may smear earlier changes.
        assert ((changed < 0.02 * 784) | (change < 0.2))[~items["transformed"]].all()
    assert len(references) > 140
    np.testing.assert_allclose(items["images"] * 255, np.rint(items["images"] * 255), atol=1e-3)


def test_the_validity_rule_counts_changes_from_before_the_transformation():
    def mutants(earlier_changed):
        items = items_of(np.full((300, 20, 20, 1), 0.4, np.float32))
        items[["transformed", "earlier_changed", "earlier_change"]] = True, earlier_changed, 0.9
        valid = mutate(items, DeepHunter(tries=3), rng())
        return (np.abs(items["images"] - 0.4) > 0.002).sum(axis=(1, 2, 3))[valid]

    assert mutants(0).max() == 7  # Fewer than 2% of 400.
    assert mutants(5).max() == 2
    assert not len(mutants(8))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_criterion_gives_feedback(criterion):
    hunter = DeepHunter(criterion=criterion, picks=2, mutants=5, threshold=0.9).bind(subject())
    tests, rows = run(hunter)
    assert len(tests) == 2 * len(SEEDS)
    assert (tests != SEEDS[rows]).any(axis=(1, 2, 3)).mean() > 0.9
    assert hunter.covered.value > 0


def test_only_passing_mutants_with_new_coverage_are_queued():
    classifier, labels = subject().classifier, subject().train.labels
    hunter, task = DeepHunter().bind(subject()), Task(classifier, SEEDS, labels, THREAT, rng())
    _, queued = hunter.hunt(items_of(SEEDS), task)
    assert len(queued) > 20
    np.testing.assert_array_equal(classifier.predict(queued["images"]), labels[queued["seed_rows"]])
    assert not len(hunter.hunt(items_of(SEEDS), task._replace(rng=rng()))[1])
