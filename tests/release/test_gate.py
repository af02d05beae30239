"""The regression gate, the floors for classes, and what a reviewer and a CI system get."""

import csv
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy.optimize import minimize_scalar
from scipy.stats import norm

import robot
from robot.base.intervals import paired_interval
from robot.commands.repeating import as_command
from robot.engine import keras
from robot.methods import registry
from robot.settings import layers
from tests.helpers import blobs, fragile_model, linear_model

pytestmark = pytest.mark.usefixtures("_no_short_searches")


@pytest.fixture
def sturdy(toy):
    """Right by the bright pixels, and so robust on every image of `blobs`."""
    linear_model(np.eye(36, 3) * 20, np.zeros(3)).save("sturdy.keras")
    return ["--data", "blobs.npz", "--eps", "0.1", "--input-range", 0, 1, "--attack", "standard"]


@pytest.mark.parametrize(("gained", "lost", "count"), [(1, 7, 21), (0, 0, 50), (30, 2, 400)])
def test_the_interval_ends_where_the_score_test_rejects(gained, lost, count):
    """The nuisance share is found numerically here, and in closed form by robot."""
    for end, sign in zip(paired_interval(gained, lost, count), (1, -1), strict=True):

        def surprise(losing, end=end):
            shares = np.array([losing + end, losing, 1 - 2 * losing - end])
            return -np.dot([gained, lost, count - gained - lost], np.log(shares))

        bounds = max(0, -end) + 1e-12, (1 - end) / 2
        losing = minimize_scalar(surprise, bounds=bounds, options={"xatol": 1e-10}).x
        z = (gained - lost - count * end) / np.sqrt(count * (2 * losing + end * (1 - end)))
        assert z == pytest.approx(sign * norm.ppf(0.975), abs=1e-3)


def test_the_interval_at_its_extremes_and_its_rate_of_false_alarms():
    assert paired_interval(0, 9, 9)[0] == -1 == -paired_interval(9, 0, 9)[1]
    draws = np.random.default_rng(0).multinomial(200, [0.05, 0.06, 0.89], 1000)
    alarms = np.mean([paired_interval(gained, lost, 200)[1] < -0.01 for gained, lost, _ in draws])
    assert 0.01 < alarms < 0.04


def test_a_worse_model_fails_a_better_one_passes_and_so_does_a_model_against_itself(
    sturdy, command
):
    def gate(model, baseline, *more):
        names = "--model", f"{model}.keras", "--baseline", f"{baseline}.keras"
        return command("evaluate", *names, *sturdy, *more)[:2]

    status, result = gate("fragile", "sturdy")
    figure = result["baseline"]["robustness"]
    assert (status, figure["difference"], figure["lost"], figure["gained"]) == (3, -1, 120, 0)
    assert result["verdict"].startswith("Failed. It is worse than the baseline in robustness")
    assert [one["robustness"]["lost"] for one in result["baseline"]["classes"]] == [40] * 3
    assert len({one["place"] for one in result["baseline"]["changed"]}) == 120
    assert gate("fragile", "sturdy", "--tolerance", "100%")[0] == gate("sturdy", "fragile")[0] == 0
    assert gate("fragile", "sturdy", "--samples", 2, "--no-confirm")[0] == 0  # It could be chance.
    status, result = gate("fragile", "fragile", "--eps", 0.035, "--tolerance", 0)
    assert (status, result["baseline"]["changed"]) == (0, [])
    assert 0 < result["robustness"] < 1


def test_each_side_has_its_own_input_convention(sturdy, command):
    """Fed 0..1, the second model would seem far more robust than it is."""
    scaled = [keras.Input((6, 6, 1)), keras.layers.Rescaling(1 / 255), fragile_model()]
    keras.Sequential(scaled).save("wide.keras")
    pair = "--model", "fragile.keras", "--input-range", 0, 1, "--baseline", "wide.keras"
    for stated in ((), ("--baseline-input-range", 0, 255)):
        result = command("evaluate", *pair, *sturdy, "--eps", 0.035, *stated)[1]
        assert "range 0..255" in result["understood"]["baseline"]
        assert result["baseline"]["changed"] == []
    status, result, _ = command(
        "evaluate", *pair, *sturdy, "--baseline-preprocess", "keras.ops:negative"
    )
    assert (status, "--baseline-input-range" in result["error"]) == (2, True)
    assert "without --baseline" in command("evaluate", "--tolerance", 0.1)[1]["error"]


def test_a_stated_convention_holds_for_a_baseline_that_does_as_well_with_it(sturdy, command):
    fragile_model().save("again.keras")
    Path("copy.keras").write_bytes(Path("fragile.keras").read_bytes())
    stated = "--model", "fragile.keras", "--input-range", 0, 1, "--mean", 0.1, "--std", 0.5
    for name in ("copy.keras", "again.keras"):
        result = command("evaluate", *stated, *sturdy, "--baseline", name)[1]
        assert "mean 0.1, std 0.5" in result["understood"]["baseline"]


def test_a_baseline_with_another_class_order_is_refused(sturdy, command):
    labels = np.arange(300) % 5
    np.savez("five.npz", x=np.eye(36)[labels].reshape(-1, 6, 6), y=labels)
    for name, order in (("a.keras", [0, 1, 2, 3, 4]), ("b.keras", [1, 0, 2, 3, 4])):
        linear_model(np.eye(36, 5)[:, order] * 9, np.zeros(5)).save(name)
    status, result, _ = command(
        "evaluate", "--model", "a.keras", "--baseline", "b.keras", "--data", "five.npz"
    )
    assert (status, "another order" in result["error"]) == (2, True)


def test_a_floor_holds_for_every_class_and_a_class_without_images_misses_it(sturdy):
    data = blobs()
    images, labels = data["x_test"], data["y_test"]

    def met(model, rows):
        options = {"eps": 0.1, "require_class": "50%", "input_range": (0, 1), "verbose": False}
        options["attack"] = "standard"
        return [
            one.passed
            for one in robot.evaluate(model, (images[rows], labels[rows]), **options).requirements
        ]

    lopsided = linear_model(np.eye(36, 3) * 20, np.array([0, 0, -16.0]))
    assert met("sturdy.keras", labels >= 0) == [True] * 3
    assert met(lopsided, labels >= 0) == met("sturdy.keras", labels < 2) == [True, True, False]


def test_users_text_stays_text_in_every_file_and_the_command_to_repeat_repeats(sturdy, command):
    names, data = ["=1+1", "<b>&|@all", "z\x1b[31m\uffff"], blobs()
    for at, (image, label) in enumerate(zip(data["x_test"], data["y_test"], strict=True)):
        Path("pics", names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path("pics", names[label], f"{at}.png"))
    status, result, _ = command(
        "evaluate", "--model", "fragile.keras", "--baseline", "sturdy.keras", "--data", "pics",
        "--eps", "9/255", "--classes", ",".join(names), "--require", 0.01, "--require-class", 0.9,
        "--input-range", 0, 1, "--seed", 3, "--junit", "ci/j.xml", "--markdown", "s.md",
        "--out", "e",
    )  # fmt: skip
    suite = ElementTree.parse("ci/j.xml").find("testsuite")
    failed = [
        case.get("name") for case in suite.iter("testcase") if case.find("failure") is not None
    ]
    assert (status, suite.get("tests"), suite.get("failures")) == (3, "7", "5")
    assert failed[1:4] == ["classes against the baseline", "class =1+1", "class <b>&|@all"]
    markdown, page = Path("s.md").read_text(), Path("e/report.html").read_text()
    assert markdown.startswith("## Robustness: FAILED")
    assert not any(
        raw in text for raw in ("<b>&|", "\x1b") for text in (markdown.rpartition("To r")[0], page)
    )
    assert "@all" not in markdown.rpartition("To repeat")[0]
    rows = list(csv.DictReader(Path("e/changed.csv").read_text().splitlines()))
    assert (len(rows), "'=1+1" in {row["class"] for row in rows}) == (
        result["baseline"]["robustness"]["lost"],
        True,
    )
    assert all(row["image"].endswith(".png") for row in rows)

    opening = page.partition("<main>")[0].partition('class="opening')[2]
    assert "What this does not show" in opening
    assert "PGD" not in opening
    assert all(result["provenance"][key] in page for key in ("file_sha256", "baseline_file_sha256"))
    again = command(*shlex.split(result["repeat"])[1:])[1]
    assert (again["baseline"], again["verdict"]) == (result["baseline"], result["verdict"])
    assert command("report", "e")[0] == 0
    assert Path("e/report.html").read_text() == page


@pytest.mark.parametrize("preset", ["fashion-best", "paper-mnist", "harden-threat", "pgd-training"])
def test_the_command_gives_the_same_settings(preset, command, monkeypatch):
    more = {"class_weight": "1=2", "mean": [0.5], "input_range": [-1, 1], "export": "onnx"}
    more |= {"threat": "blur=1"} if "threat" in preset else {}
    config = layers.resolve_for("harden", layers.user_values(preset, more))
    seen = []

    def record(call):
        seen.append(call.settings)
        raise robot.RobotError

    monkeypatch.setattr("robot.commands.harden.run", record)
    command(*shlex.split(as_command("harden", config, False))[1:])
    assert seen[0].but(generators={}).as_stored() == config.but(generators={}).as_stored()
    for name in config.methods.generators:
        again = registry.resolve("generator", name, seen[0].methods.options_of("generator", name))
        assert again == registry.resolve(
            "generator", name, config.methods.options_of("generator", name)
        )


def test_a_report_never_overwrites_a_model(sturdy, command):
    before = Path("sturdy.keras").read_bytes()
    status, result, _ = command("evaluate", "--junit", "sturdy.keras")
    assert (status, "overwrite" in result["error"]) == (2, True)
    assert Path("sturdy.keras").read_bytes() == before
