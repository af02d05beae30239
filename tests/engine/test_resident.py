"""Images that stay on the device give what NumPy gives, and a cycle never fetches one."""

import numpy as np
import pytest

from robot import engine
from robot.data.archives import load_arrays, save_arrays
from robot.hardening.corpus import Corpus
from robot.hardening.recipe import Recipe
from robot.hardening.retraining import Retrainer
from robot.methods import registry
from robot.methods.attacks.gradient import FGSM, PGD, FGSMAndPGD
from robot.methods.generators import make_suite
from robot.methods.selectors import be_st, select
from robot.methods.subject import Subject, bound
from robot.methods.suite import Candidates
from robot.results.events import ignore
from robot.threats.balls import Threat, distance
from tests.helpers import SHAPE, linear, rng, smooth_model, split_of, wrap

pytestmark = pytest.mark.core
THREAT = Threat("l2", 0.5)


@pytest.fixture(autouse=True)
def _accelerated():
    engine.prefer(None, accelerate=True)
    yield
    engine.prefer(None)


@pytest.fixture
def fetched_images(monkeypatch):
    fetch, shapes = engine.current().fetch, []

    def watched(tensors):
        shapes.extend(one.shape for one in tensors if tuple(one.shape)[1:] == SHAPE)
        return fetch(tensors)

    monkeypatch.setattr(engine.current(), "fetch", watched)
    return shapes


def _halved(library, images):
    return images / 2


def on_device(images):
    """With no copy on the host."""
    return engine.per_row(_halved, engine.as_resident(2 * images))


def test_any_choice_and_join_of_rows_is_that_of_numpy(fetched_images):
    random, images = rng(), linear(2).images
    pairs = [(on_device(images[:20]), images[:20]), (on_device(images[20:40]), images[20:40])]
    pairs += [(engine.as_resident(images[40:50]), images[40:50]), (images[50:], images[50:])]
    for _ in range(30):
        ours, known = [], []
        for at in (0, *random.integers(len(pairs), size=2)):
            count = len(pairs[at][1])
            keys = random.permutation(count)[:9], random.random(count) < 0.2, slice(0), slice(2, 9)
            key = keys[random.integers(4)]
            ours.append(pairs[at][0][key])
            known.append(pairs[at][1][key])
        pairs.append((np.concatenate(ours[::-1]), np.concatenate(known[::-1])))
    assert not fetched_images
    for ours, known in pairs:
        np.testing.assert_array_equal(np.asarray(ours), known, strict=True)
    assert fetched_images


def test_the_rest_of_numpy_works_on_a_copy(tmp_path):
    images = linear(2).images[:20]
    held = on_device(images)
    np.testing.assert_array_equal(held[:, 1] + np.mean(held), images[:, 1] + np.mean(images))
    np.testing.assert_array_equal(np.concatenate([held, held], 1)[:, 6:], 2 * held - images)
    np.asarray(held[0])[:] = 0
    save_arrays(tmp_path / "held.npz", {}, {"held": held})
    np.testing.assert_array_equal(load_arrays(tmp_path / "held.npz")[1]["held"], images)
    with pytest.raises(TypeError):
        held += 1
    for norm in ("linf", "l2", "l0"):
        known = distance(images, images[::-1], norm)
        np.testing.assert_allclose(distance(held, held[::-1], norm), known, rtol=1e-6)


def test_a_full_device_leaves_the_work_to_the_host(monkeypatch):
    images = linear(2).images[:20]
    first, second = on_device(images), on_device(images[::-1])

    def full(*_):
        raise MemoryError

    monkeypatch.setattr(engine.Compiler, "launch", full)
    np.testing.assert_array_equal(np.concatenate([first, second])[20:], images[::-1])
    np.testing.assert_array_equal(engine.per_row(_halved, first), images / 2)


def cycles(generator, selector=be_st, **settings):
    """The tests of three cycles, and the weights after them."""
    classifier, train = wrap(smooth_model()), split_of(linear(4).images, linear(4).labels)
    recipe = Recipe.parse({"keep": 0.5, "clean_ratio": 1, **settings})
    retrainer = Retrainer(classifier, train, recipe, ignore)
    generator = bound(generator, Subject(classifier, train))
    corpus, tests = Corpus(recipe.corpus, generator, classifier, retrainer.seeds.draw), []
    for number in range(3):
        random = rng(number)
        seeds, rows, suite = corpus.fuzz(16, THREAT, random, "exact")
        retrainer.on_fresh(select(selector, suite, 8, random), seeds, rows, 1, 0.01, random)
        assert not THREAT.excludes(suite.tests, seeds[suite.seed_indices]).any()
        tests.append(suite.tests)
    return np.concatenate(tests), classifier.model.get_weights()[0]


@pytest.mark.parametrize(
    ("name", "options", "settings"),
    [
        ("fol-fuzz", {"fol_weight": 0, "queue_depth": 2}, {"corpus": {"seeds": 16}}),
        ("dlfuzz", {"max_drift": 0.5}, {"corpus": {"seeds": 16}}),
        ("pgd", {"steps": 3}, {"trades_weight": 1}),
    ],
)
def test_a_cycle_fetches_no_image_and_changes_no_result(name, options, settings, fetched_images):
    generator = registry.resolve("generator", name, options)[0]
    tests, weights = cycles(generator, **settings)
    assert engine.is_resident(tests)
    assert not fetched_images
    engine.prefer(None, accelerate=False)
    known_tests, known_weights = cycles(generator, **settings)
    assert type(known_tests) is np.ndarray
    np.testing.assert_allclose(tests, known_tests, atol=1e-4)
    np.testing.assert_allclose(weights, known_weights, atol=1e-4)


def test_plug_ins_get_numpy_arrays():
    given = []

    class Brighter:
        def generate_from(self, starts, classifier, seeds, labels, threat, rng):
            given.extend([starts, seeds])
            starts += 0.01
            return Candidates.one_per_seed(starts)

    def first(suite, n, rng):
        given.append(suite.tests)
        return np.arange(n)

    cycles(Brighter(), first, corpus={"seeds": 16})
    assert [type(one) for one in given] == [np.ndarray] * 9


def test_plug_ins_built_on_our_generators_get_numpy_arrays():
    given, case = [], linear(2)

    class Extended(PGD):
        def generate(self, classifier, seeds, labels, threat, rng):
            given.append(type(seeds))
            return Candidates.one_per_seed(seeds)

    class Wrapped:
        generate = Extended.generate

        def __getattr__(self, name):
            return getattr(FGSM(), name)

    task = wrap(smooth_model()), engine.as_resident(case.images), case.labels, THREAT, rng(), None
    for generator in (Extended(), Wrapped(), FGSMAndPGD(pgd=Extended())):
        make_suite(generator, *task)
    assert given == [np.ndarray] * 3


@pytest.mark.parametrize("placed", [np.asarray, engine.as_resident])
def test_a_selector_that_writes_to_the_suite_changes_no_test(placed):
    def careless(suite, n, rng):
        suite.tests[:], suite.labels[:] = 7, 7
        return np.arange(n)

    case = linear(2)
    task = wrap(smooth_model()), placed(case.images), case.labels, THREAT, rng(), None
    suite = make_suite(FGSM(), *task)
    known = np.array(suite.tests[:5])
    chosen = select(careless, suite, 5, rng())
    np.testing.assert_array_equal(np.asarray(chosen.tests), known)
    np.testing.assert_array_equal(chosen.labels, case.labels[:5])
