from pathlib import Path

import numpy as np
import pytest
import yaml

import robot
from robot.bounds.prover import Prover
from robot.models import architectures
from robot.models.loading import load_model
from robot.settings import files, layers
from robot.threats.balls import Ball
from tests.helpers import flat, mnist, wrap

NAMES = ["mnist-best", "mnist-proved", "mnist-strided", "fashion-best"]


def test_the_bundled_mnist_model_is_as_robust_as_its_card_says():
    result = robot.evaluate("mnist-best", samples=200, attack="standard")
    assert result.eps == 0.3
    assert result.clean_accuracy >= 0.98
    assert result.robustness >= 0.94


def test_intervals_prove_as_much_of_mnist_proved_as_its_card_says():
    classifier = wrap(load_model("mnist-proved").model, "softmax")
    margins = Prover(classifier, (28, 28, 1)).by_intervals(*mnist(500), Ball("linf", 0.3))
    assert np.mean(margins > 0) >= 0.88


@pytest.mark.parametrize(
    ("stored", "meant"),
    [
        ({"command": "harden"}, "mnist-strided"),
        ({"command": "harden", "proof_seconds": 9}, "mnist-best"),
        ({}, "mnist-best"),
    ],
)
def test_a_run_stored_by_release_1_keeps_the_model_that_it_began_with(stored, meant):
    Path("config.yaml").write_text(yaml.safe_dump(stored | {"model": "mnist-best"}))
    config = layers.resolve_for("harden", files.read_config("config.yaml"))
    Path("config.yaml").write_text(files.dump(config, "harden"))  # As resuming it does.
    for one in (config, layers.resolve_for("harden", files.read_config("config.yaml"))):
        assert one.model.model == meant


@pytest.mark.parametrize("name", NAMES)
def test_a_bundled_model_has_the_architecture_of_its_preset(name):
    built = architectures.build(files.read_config(name)["model"], (28, 28, 1), 10)
    shipped = load_model(name).model
    assert list(map(np.shape, shipped.get_weights())) == list(map(np.shape, built.get_weights()))


@pytest.mark.parametrize(("name", "eps"), list(zip(NAMES, (0.3, 0.3, 0.3, 0.1), strict=True)))
def test_each_preset_has_its_radius_and_time_to_anneal(name, eps):
    config = layers.resolve_for("harden", files.read_config(name))
    config = flat(config)
    assert (config.threat.eps, config.train.epochs) == (eps, 1)
    assert config.ramp_rounds < config.anneal_rounds <= config.max_rounds


@pytest.mark.parametrize(
    ("values", "data", "eps"),
    [
        ({"model": "fashion-best"}, "fashion-mnist", 0.1),
        ({"model": "fashion-best", "data": "own.npz"}, "own.npz", 0.1),
        ({"model": "fashion-best", "data": "own.npz", "protocol": "paper"}, "own.npz", 0.3),
        ({"model": "mnist-best", "data": "own.npz"}, "own.npz", 0.3),
        ({"model": "mnist-best", "eps": 0.2}, "mnist-sample", 0.2),
    ],
)
def test_a_bundled_model_implies_its_data_and_radius(values, data, eps):
    config = flat(layers.resolve(values))
    assert (config.data, config.threat.eps) == (data, eps)


@pytest.mark.parametrize("name", ["mnist-strided", "fashion-best", "pgd-training"])
def test_the_papers_protocol_replaces_a_presets_recipe(name):
    config = layers.resolve_for("harden", layers.user_values(name, {"protocol": "paper"})).recipe
    assert (config.ramp_rounds, config.corpus.seeds, config.epochs) == (0, 0, 10)


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(robot.RobotError, match="Did you mean 'mnist-best'"):
        robot.evaluate("mnist_best")
