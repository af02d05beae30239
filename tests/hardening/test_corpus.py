from collections import Counter

import numpy as np
import pytest

from robot import RobotError
from robot.data.archives import load_arrays, save_arrays
from robot.hardening.corpus import Corpus
from robot.hardening.recipe import CorpusOptions
from robot.methods.attacks.gradient import FGSM, PGD
from robot.methods.binding import SubjectView, bound, learned, restore
from robot.methods.fuzzers.adapt import Adapt
from robot.methods.fuzzers.deephunter import DeepHunter
from robot.methods.fuzzers.fol_fuzz import FolFuzz
from robot.methods.suite import Candidates, Suite
from robot.metrics.prioritisation import gini
from robot.threats.balls import Ball
from tests.helpers import SHAPE, linear, rng, smooth_model, split_of, wrap

THREAT = Ball("linf", 0.2)
ONE_STEP = FolFuzz(objective="log-odds", fol_weight=0, iterations=1, step_size=0.25, jitter=False)


def corpus_of(generator, problem=None, rescore=False, **options):
    """Its seeds are numbered as they are drawn, so that none is drawn twice."""
    problem, drawn = problem or linear(2), [0]

    def draw(count, _):
        rows = np.arange(drawn[0], drawn[0] + count)
        drawn[0] += count
        return problem.images[rows % 64], problem.labels[rows % 64], rows

    return Corpus(CorpusOptions(**options), generator, problem.classifier, draw, rescore)


def cycles(corpus, count, threat=THREAT, form="exact"):
    return [corpus.fuzz(8, threat, rng(number), form) for number in range(count)]


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    "generator",
    [ONE_STEP.but(random_start=False), PGD(steps=1, step_size=0.25, random_start=False)],
)
def test_a_search_goes_on_from_its_last_test(generator, norm):
    threat = Ball(norm, 0.2)
    done = cycles(corpus_of(generator, seeds=8, retire=0, visits=6), 7, threat)
    reached = [threat.distance(one.suite.tests, one.seeds) / threat.eps for one in done]
    expected = np.repeat([[0.25], [0.5], [0.75], [1], [1], [1], [0.25]], 8, axis=1)
    np.testing.assert_allclose(reached, expected, atol=1e-4)
    # Four steps reach the linear model's worst case, where nothing is left to gain.
    assert done[4].suite.fol.max() < 1e-4 < done[3].suite.fol.max()


def test_a_stored_change_grows_with_the_radius():
    corpus = corpus_of(ONE_STEP.but(step_size=2.0), seeds=8, retire=0)
    cycles(corpus, 1, Ball("linf", 0.05))
    assert cycles(corpus, 1)[0].suite.fol.max() < 1e-4


def test_the_lowest_fol_makes_room_and_no_seed_outstays_its_visits():
    done = cycles(corpus_of(ONE_STEP, seeds=16, retire=0.25, visits=3), 20)
    assert set(done[0].rows) - set(done[2].rows) == set(np.argsort(done[0].suite.fol)[:2])
    assert not set(done[0].rows) & set(done[1].rows)
    assert {len(one.rows) for one in done} == {8}
    assert set(Counter(np.concatenate([one.rows for one in done])).values()) == {1, 2, 3}


def test_large_images_shrink_it(monkeypatch):
    monkeypatch.setattr("robot.hardening.corpus._MOST_VALUES", 36 * 24)
    corpus = corpus_of(ONE_STEP, seeds=1000, retire=0)
    cycles(corpus, 10)
    assert sum(map(len, corpus.get_state()[::5])) == 24


@pytest.mark.parametrize("generator", [FGSM(), FolFuzz(bounds="pixels")])
def test_a_generator_that_cannot_resume_or_leaves_the_ball_gets_new_seeds(generator):
    done = cycles(corpus_of(generator, seeds=8), 2)
    assert [one.rows[0] for one in done] == [0, 8]


def test_seeds_with_several_tests_or_none():
    class Uneven:
        random_start = False

        def generate_from(self, starts, *_):
            self.starts = starts
            return Candidates(starts[[0, 0, 3]] + [[[[0.01]]], [[[0.02]]], [[[0.03]]]], [0, 0, 3])

    generator = Uneven()
    second = cycles(corpus_of(generator, seeds=8, retire=0), 2)[1]
    changes = dict(zip(second.rows, (generator.starts - second.seeds)[:, 0, 0, 0], strict=True))
    assert changes == pytest.approx({0: 0.02, 3: 0.03} | dict.fromkeys(range(8, 14), 0), abs=1e-6)


@pytest.mark.parametrize("generator", [ONE_STEP, PGD(steps=1)])
def test_one_gradient_pays_for_the_step_and_the_scores(generator):
    classifier = wrap(smooth_model())
    seeds = rng().uniform(0.3, 0.7, (16, *SHAPE)).astype(np.float32)
    starts, labels = THREAT.random_start(seeds, rng()), np.arange(16) % 4
    suite = generator.generate_from(starts, classifier, seeds, labels, THREAT, rng())
    assert classifier.passes == 2 * 16
    at_start = Suite.score(classifier, Candidates.one_per_seed(starts), seeds, labels, THREAT)
    for score in ("fol", "zol", "gini", "predictions"):
        np.testing.assert_allclose(getattr(suite, score), getattr(at_start, score), rtol=1e-4)
    assert (
        Suite.score(
            classifier, Candidates(suite.tests, suite.seed_indices), seeds, labels, THREAT
        ).zol
        > suite.zol
    ).all()


def test_another_form_of_fol_is_measured_at_the_tests():
    problem, (seeds, rows, suite) = (
        linear(2),
        cycles(corpus_of(ONE_STEP, seeds=8), 1, form="norm")[0],
    )
    tests = Candidates(suite.tests, suite.seed_indices)
    expected = Suite.score(problem.classifier, tests, seeds, problem.labels[rows], THREAT, "norm")
    np.testing.assert_allclose(suite.fol, expected.fol, rtol=1e-4)


def test_a_coverage_guided_fuzzer_begins_at_its_starts():
    classifier = wrap(smooth_model())
    seeds, labels = np.full((4, *SHAPE), 0.5, np.float32), np.arange(4)
    fuzzer = bound(Adapt(step_size=1e-4), SubjectView(classifier, split_of(seeds, labels)))
    tests, _ = fuzzer.generate_from(seeds + 0.125, classifier, seeds, labels, THREAT, rng())
    np.testing.assert_allclose(tests, 0.625, atol=1e-3)


def stays(done):
    """For each seed, its number of visits."""
    return Counter(np.concatenate([one.rows for one in done]).tolist())


def test_a_seed_stays_while_its_fol_rises_or_lies_below_xi():
    """On a linear model of two classes, FOL is the chance of the wrong class times the way left."""

    def visits(xi):
        fuzzer = ONE_STEP.but(random_start=False, xi=xi)
        corpus = corpus_of(fuzzer, seeds=8, feedback=True, visits=7)
        counts = stays(cycles(corpus, 8, threat))
        return [counts[row] for row in range(8)]

    problem, threat = linear(2), Ball("linf", 0.06)
    reach = threat.eps * np.abs(problem.weights[:, 0] - problem.weights[:, 1]).sum()
    ways, leads = np.arange(5) / 4, np.abs(problem.logits[:8, 0] - problem.logits[:8, 1])
    fol = (1 - ways) / (1 + np.exp(leads[:, None] - ways * reach))
    first_fall = 2 + (np.diff(fol, axis=1) < 0).argmax(axis=1)
    assert len(set(first_fall)) > 1
    assert visits(xi=0) == first_fall.tolist()
    assert visits(xi=1000) == [7] * 8


def test_without_a_rule_of_its_own_a_generator_keeps_every_seed_or_none():
    for resume, visits, dropped in ((True, 3, 0), (False, 1, None)):
        corpus = corpus_of(PGD(steps=1, resume=resume), seeds=8, feedback=True, visits=3)
        assert set(stays(cycles(corpus, 6)).values()) == {visits}
        assert corpus.dropped_share == dropped


def test_a_plug_in_can_bring_its_own_rule():
    class Choosy:
        def generate_from(self, starts, *_):
            return starts

        def worth_keeping(self, suite):
            return suite.labels == 1

    visits = stays(cycles(corpus_of(Choosy(), seeds=8, feedback=True, visits=3), 3))
    assert [visits[row] for row in range(8)] == (1 + 2 * linear(2).labels[:8]).tolist()
    Choosy.worth_keeping = lambda self, suite: [0, 1]
    with pytest.raises(RobotError, match="True or False for each test"):
        cycles(corpus_of(Choosy(), seeds=8, feedback=True), 1)


def test_a_plug_in_that_extends_a_fuzzer_is_not_passed_over():
    class Still(FolFuzz):
        def generate(self, classifier, seeds, *_):
            return seeds

    [done] = cycles(corpus_of(Still(), seeds=8, feedback=True), 1)
    np.testing.assert_array_equal(done.suite.tests, done.seeds)


@pytest.mark.parametrize("options", [ONE_STEP, Adapt(scope="lineage", population=4), DeepHunter()])
def test_feedback_goes_on_exactly_from_a_stored_corpus(options, tmp_path):
    problem = linear(3)
    model = SubjectView(problem.classifier, split_of(problem.images, problem.labels))

    def new():
        def draw(count, random):
            rows = random.choice(64, count)
            return problem.images[rows], problem.labels[rows], rows

        generator, settings = (
            bound(options, model),
            CorpusOptions(seeds=16, feedback=True, visits=3),
        )
        return generator, Corpus(settings, generator, model.classifier, draw)

    (generator, corpus), (restored, later) = new(), new()
    cycles(corpus, 7)
    save_arrays(tmp_path / "a.npz", {}, {str(n): a for n, a in enumerate(corpus.get_state())})
    later.set_state(list(load_arrays(tmp_path / "a.npz")[1].values()))
    restore(restored, learned(generator))
    for one, other in zip(cycles(corpus, 6), cycles(later, 6), strict=True):
        np.testing.assert_array_equal(one.suite.tests, other.suite.tests)


def test_a_selector_of_scores_gets_those_of_the_tests_themselves():
    problem = linear(2)
    for rescore, passes in ((False, 2), (True, 3)):
        corpus = corpus_of(PGD(steps=1), rescore=rescore, seeds=8, feedback=True)
        before = problem.classifier.passes
        [done] = cycles(corpus, 1, form=None)
        assert problem.classifier.passes - before == 8 * passes
        true = gini(problem.classifier.predict_logits(done.suite.tests))
        assert np.allclose(done.suite.gini, true, rtol=1e-3) == rescore
