from pathlib import Path

import numpy as np
import pytest

from robot import RobotError
from robot.methods import registry
from robot.methods.generators import Traits, make_suite
from robot.settings import layers
from robot.threats.balls import Ball
from tests.helpers import linear, rng

PLUG_IN = """
class Brighten:
    def __init__(self, by: float = 1.0):
        self.by = by

    def generate(self, classifier, seeds, labels, threat, rng):
        return seeds + self.by
"""


def test_a_class_by_reference_takes_options():
    Path("my_generators.py").write_text(PLUG_IN)
    name = "my_generators:Brighten"
    values = layers.user_values(None, {"generator": name}, [f"generators.{name}.by=0.5"])
    name = values["generator"]
    generator, options = registry.resolve("generator", name, values["generators"][name])
    assert (generator.by, options) == (0.5, {"by": 0.5})


def test_an_entry_point(monkeypatch, tmp_path):
    Path("installed_plug_in.py").write_text(PLUG_IN)
    Path("plug-1.dist-info").mkdir()
    Path("plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    Path("plug-1.dist-info/entry_points.txt").write_text(
        "[robot.generators]\nbrighten = installed_plug_in:Brighten\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "brighten" in registry.catalogue("generator")
    assert registry.resolve("generator", "brighten", {})[0].by == 1.0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("generator", "folfuzz", {}), "Did you mean 'fol-fuzz'"),
        (("generator", "fol-fuzz", {"iteration": 2}), "Did you mean 'iterations'"),
        (("selector", "km-st", {"sections": 0}), "selectors.km-st.sections"),
        (("generator", "math:pi", {}), "must have a method generate"),
        (("selector", "operator:add", {}), "must be a function of"),
        (("selector", "no_such_module:f", {}), "Importing no_such_module failed"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(RobotError, match=message):
        registry.resolve(*arguments)


def test_a_selector_with_options_keeps_its_traits():
    code = "def first(suite, n, rng, *, skip: int = 0):\n    return range(skip, n)\n"
    Path("lean.py").write_text(code + "first.reads_fol = False\n")
    assert not Traits.of(registry.resolve("selector", "lean:first", {"skip": 1})[0]).reads_fol


def suite_from(answer):
    problem = linear(2)
    plug_in = type("PlugIn", (), {"generate": lambda self, _, seeds, *__: answer(seeds)})()
    task = problem.classifier, problem.images, problem.labels, Ball("linf", 0.1), rng()
    return make_suite(plug_in, *task, None)


def test_a_plug_in_works_on_copies_and_its_tests_are_projected():
    seeds = linear(2).images.copy()
    suite = suite_from(lambda given: np.add(given, 0.3, out=given))
    np.testing.assert_array_equal(linear(2).images, seeds)
    np.testing.assert_allclose(suite.tests, seeds + 0.1, atol=1e-6)
    assert not len(suite_from(lambda _: ([], [])))


@pytest.mark.parametrize("answer", [lambda x: x[:, 0], lambda x: (x[:1], [64])])
def test_an_answer_of_the_wrong_shape_is_refused(answer):
    with pytest.raises(RobotError, match=r"PlugIn\.generate must return Candidates"):
        suite_from(answer)
