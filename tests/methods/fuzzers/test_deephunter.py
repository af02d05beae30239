import numpy as np
import pytest

from robot.methods.fuzzers import mutations
from robot.methods.fuzzers.deephunter import DeepHunter, Items, mutate
from robot.metrics.criteria import CRITERIA
from tests.helpers import mnist, rng
from tests.methods.fuzzers.test_neuron_fuzzers import SEEDS, run, subject


class Always:
    def __init__(self, value):
        self.integers = lambda *_: value


def test_transformations_on_paper():
    dot = np.zeros((7, 7, 1), np.float32)
    dot[2, 3] = 1

    def moved(mutation, drawn, image=dot):
        result = mutation(Always(drawn))(image)[..., 0]
        return np.unravel_index(result.argmax(), result.shape)

    assert moved(mutations.translation, 2) == (4, 5)
    assert moved(mutations.rotation, 90) == (3, 2)
    assert moved(mutations.scale, 20) == (1, 3)
    assert moved(mutations.shear, 5) == (2, 2)
    assert mutations.contrast(Always(5))(dot).max() == 0.5
    assert mutations.brightness(Always(-20))(dot).max() == pytest.approx(235 / 255)
    box, gaussian, median, bilateral = (mutations.blur(Always(at))(dot) for at in (0, 3, 6, 8))
    assert box.max() == pytest.approx(1 / 9)
    assert gaussian.max() == pytest.approx(1 / (1 + 2 * np.exp(-1 / 1.28)) ** 2)
    assert not median.any()
    assert bilateral.max() > 0.99  # An edge stays, and a faint speck is smoothed away.
    assert mutations.blur(Always(8))(dot / 50).max() < 0.002


def test_a_lineage_is_transformed_once_and_stays_valid():
    seeds, random = mnist(150)[0], rng()
    items, rows = Items.of_seeds(seeds).take(np.arange(150)), np.arange(150)
    references = {}
    for _ in range(12):
        earlier = items.images.copy()
        valid = mutate(items, DeepHunter(), random)
        np.testing.assert_array_equal(items.images[~valid], earlier[~valid])
        for row in np.flatnonzero(items.transformed):
            first = references.setdefault(row, items.references[row].copy())
            np.testing.assert_array_equal(items.references[row], first)
        changed, change = items.distances(items.images, rows)
        # A transformation is not checked, and may smear earlier changes.
        assert ((changed < 0.02 * 784) | (change < 0.2))[~items.transformed].all()
    assert len(references) > 140
    np.testing.assert_allclose(items.images * 255, np.rint(items.images * 255), atol=1e-3)


def test_the_validity_rule_counts_changes_from_before_the_transformation():
    def mutants(earlier_changed):
        items = Items.of_seeds(np.full((300, 20, 20, 1), 0.4, np.float32)).take(np.arange(300))
        items.transformed[:], items.earlier_changed[:], items.earlier_change[:] = (
            True,
            earlier_changed,
            0.9,
        )
        valid = mutate(items, DeepHunter(tries=3), rng())
        return (np.abs(items.images - 0.4) > 0.002).sum(axis=(1, 2, 3))[valid]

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
    hunter, classifier, labels = (
        DeepHunter().bind(subject()),
        subject().classifier,
        subject().train.labels,
    )
    _, queued = hunter._hunt(classifier, Items.of_seeds(SEEDS), labels, rng())
    assert len(queued.images) > 20
    np.testing.assert_array_equal(classifier.predict(queued.images), labels[queued.seed_rows])
    _, again = hunter._hunt(classifier, Items.of_seeds(SEEDS), labels, rng())
    assert not len(again.images)
