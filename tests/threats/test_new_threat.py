"""A threat from outside the package is one class and one line that registers it."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import robot
from robot.evaluation.levels import level_named, level_of
from robot.evaluation.measure import Evaluator
from robot.settings import layers
from robot.threats import spelling
from tests.helpers import QUICK, linear, linear_model, rng, split_of


@dataclass(frozen=True)
class Square(robot.Threat):
    """A square of any grey, anywhere on the image. `eps` is its opacity."""

    square: int
    axes = ("row", "column", "grey")

    def changed(self, library, members, images):
        def covered(axis):
            side = images.shape[1 + axis]
            first = library.round((members[:, axis, None] + 1) / 2 * (side - self.square))
            gaps = -first + np.arange(side, dtype=np.float32)
            return library.clip(library.minimum(gaps + 1, self.square - gaps), 0.0, 1.0)

        mask = covered(0)[:, :, None, None] * covered(1)[:, None, :, None]
        grey = (members[:, 2, None, None, None] + 1) / 2
        return images + self.eps * mask * (grey - images)

    def describe(self):
        return f"a grey square of {self.square} pixels"


@pytest.fixture(autouse=True)
def _forget_threats():
    yield
    spelling._by_name.cache_clear()


def survives_every_square(predict, images, labels):
    robust = predict(images) == labels
    for row, column, grey in itertools.product(range(5), range(5), np.linspace(0, 1, 5)):
        covered = images.copy()
        covered[:, row : row + 2, column : column + 2] = grey
        robust &= predict(covered) == labels
    return robust


@pytest.mark.core
def test_it_is_hardened_against_evaluated_and_reported():
    """Class 1 is brighter all over, but the model looks at one corner, which a square can hide."""
    robot.register_threat(Square)
    labels = np.arange(900) % 2
    greys = 0.38 + 0.24 * labels[:, None, None, None] + rng().normal(0, 0.04, (900, 1, 1, 1))
    images = (greys + rng(1).normal(0, 0.02, (900, 6, 6, 1))).astype(np.float32)
    corner = np.pad(np.ones((2, 2)), (0, 4)).reshape(36, 1) * [0, 1]
    model, data = linear_model(corner, np.array([0, -2.0])), (images[:700], labels[:700])
    usual = {"threat": "square=2", "input_range": (0, 1), "verbose": False}
    recipe = {"learning_rate": 0.05, "averaging": 0.5, "round_seeds": 1024}
    result = robot.harden(model, data, 0.5, out="run", **QUICK | usual | recipe)
    assert (result.status, result.before.robustness, result.threat) == ("met", 0, {"square": 2})
    assert "a grey square of 2 pixels" in result.verdict
    assert "a grey square of 2 pixels" in Path("run/report.html").read_text()

    unseen = images[700:], labels[700:]
    checked = robot.evaluate(result.model, unseen, **usual)
    truth = survives_every_square(lambda x: np.argmax(result.model(x), axis=1), *unseen).mean()
    assert 0.5 < checked.robustness == truth < 1


class EveryCorner:
    proposes_members = True

    def generate(self, classifier, seeds, labels, threat, rng):
        corners = np.float32([*itertools.product(*[np.linspace(-1, 1, 5)] * 2, (-1, 1))])
        rows = np.repeat(np.arange(len(seeds)), len(corners))
        return robot.Candidates(np.tile(corners, (len(seeds), 1)), rows)


@dataclass(frozen=True)
class FaintSquare(Square):
    searches = (
        robot.Search("few", "a few draws", "worst-of-k", 2, {"k": 2}),
        robot.Search("every-place", "every place", EveryCorner(), 50),
    )

    def defaults(self, command):
        return super().defaults(command) | {"generator": "grid"}


def test_it_can_bring_its_own_searches_and_recipe():
    robot.register_threat(FaintSquare)
    assert layers.resolve_for("harden", {"threat": "square=2"}).methods.generator == "grid"
    case, threat = linear(2), FaintSquare(2, eps=0.1)
    level = level_named("cascade", threat)
    found = Evaluator(case.classifier, threat).measure(split_of(case.images, case.labels), level)
    assert [step.attack for step in found.figures.steps] == ["few", "every-place"]
    assert level_of(found.figures.attack).title == "every place"
    truth = survives_every_square(
        lambda x: case.classifier.predict(case.images + 0.1 * (x - case.images)),
        case.images,
        case.labels,
    )
    assert 0 < truth.mean() < found.figures.standard_robustness
    np.testing.assert_array_equal(found.trial.robust, truth)


@pytest.mark.core
def test_a_kernel_tells_threats_apart_and_takes_any_size():
    @dataclass(frozen=True)
    class Nothing(Square):
        def changed(self, library, members, images):
            return images

    case, white = linear(2), np.ones((64, 3), np.float32)
    for threat in (Square(2), Nothing(2), Square(3), Square(3, eps=0.5)):
        tests, _ = case.classifier.judge(white, case.images, threat)
        np.testing.assert_allclose(tests, threat.apply(white, case.images), atol=1e-6)


def test_a_bad_threat_or_spelling_gets_one_message():
    @dataclass(frozen=True)
    class Turn(Square):
        rotate: float

    for kind, cause in ((int, "frozen dataclass"), (Turn, "rotate is built in")):
        with pytest.raises(robot.RobotError, match=cause):
            robot.register_threat(kind)
    robot.register_threat(Square)
    for text, cause in (("square=big", "valid integer"), ("square=2,blur=1", "cannot combine")):
        with pytest.raises(robot.RobotError, match=cause):
            robot.evaluate(threat=text)


def test_a_package_can_register_it_by_an_entry_point(monkeypatch):
    Path("plug.dist-info").mkdir()
    Path("plug.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    Path("plug.dist-info/entry_points.txt").write_text(f"[robot.threats]\nx = {__name__}:Square\n")
    monkeypatch.syspath_prepend(Path.cwd())
    spelling._by_name.cache_clear()
    assert spelling.read_threat("square=3") == Square(3)
