"""Several threats together: their figures, their requirements, and training against them."""

import csv
import shlex
from pathlib import Path

import numpy as np
import pytest

import robot
from robot.evaluation.levels import level_named
from robot.evaluation.measure import Evaluator, measure_until
from robot.hardening.recipe import CorpusOptions
from robot.hardening.union_corpus import UnionCorpus
from robot.methods.mixture import Mixture
from robot.settings import layers
from robot.threats.spelling import as_text, read_threat, survey
from tests.hardening.loops import harden, loop_of
from tests.helpers import blobs, flat, fragile_model, linear, rng, split_of, wrap

SEVERAL = ["linf=0.1", "brightness=0.1,contrast=0.1", "patch=0.03"]


def test_a_list_is_a_union_in_a_file_as_in_flags_and_one_ball_is_eps():
    Path("t.yaml").write_text("threat:\n- linf: 8/255\n- {rotate: 15, hue: 0.05}\n- patch=5%\n")
    stored = flat(layers.resolve_for("harden", layers.user_values("t.yaml", {})))
    assert stored.spelled_threat == ("linf=8/255", "rotate=15,hue=0.05", "patch=0.05")
    assert (stored.generator, as_text(stored.threat)) == ("union", stored.spelled_threat)
    assert layers.user_values("t.yaml", {"threat": ["l2=1", "l2=1"]}) == {"norm": "l2", "eps": 1}
    halves = [part.describe() for part in stored.threat.with_size(0.5).parts]
    assert "(4/255)" in halves[0]
    assert "2.5%" in halves[2]


def test_all_leaves_out_what_the_images_cannot_have():
    def names(channels):
        images = rng().random((2, 28, 28, channels))
        return {part.name for part in survey(0.3, 2).fitted_to(images).parts}

    assert names(3) - names(1) == {"hue", "saturation"}
    assert names(1) - names(4) == {"occlusion", "jpeg"}


@pytest.mark.core
def test_each_row_and_the_union_are_those_of_a_linear_models_closed_forms():
    case = linear(5)
    radii = {norm: float(np.median(case.distances(norm))) * 1.001 for norm in ("linf", "l2")}
    threat = read_threat([*({norm: eps} for norm, eps in radii.items()), "brightness=0.05"])
    ends = [(case.logits + side * case.weights.sum(axis=0)).argmax(1) for side in (-0.05, 0.05)]
    holds = [case.distances(norm) > eps for norm, eps in radii.items()]
    holds.append((ends[0] == case.labels) & (ends[1] == case.labels))
    task = [Evaluator(case.classifier, threat)], split_of(case.images, case.labels)
    (found,) = measure_until(lambda _: False, [30, 64], *task, level_named("cascade", threat))
    assert [row.robustness for row in found.figures.threats] == [one.mean() for one in holds]
    assert 0 < found.figures.robustness == np.all(holds, axis=0).mean() < min(map(np.mean, holds))
    assert found.figures.steps[-1].robustness == found.figures.robustness


def test_a_requirement_may_name_a_threat_and_the_report_shows_each(command):
    fragile_model().save("m.keras")
    np.savez("d.npz", **blobs())
    status, result, _ = command(
        "evaluate", "--model", "m.keras", "--data", "d.npz", "--input-range", 0, 1, "--out", "e",
        "--threat", "linf=0.1", "--threat", "patch=0.5", "--threat", "contrast=0.1,blur=0.1",
        "--require", "linf=0.5", "--require", "blur=50%", "--require", "0",
    )  # fmt: skip
    passed = {one["name"]: one["passed"] for one in result["requirements"]}
    assert passed == {"robustness": True, "threat linf": False, "threat blur,contrast": True}
    assert (status, result["threat"][1]) == (3, {"patch": 0.5})
    assert result["verdict"].startswith("Failed. The requirement of 50% under linf alone is not")
    page = Path("e/report.html").read_text()
    assert [f"under <b>{name}</b>" in page for name in ("linf", "patch", "blur")] == [1, 1, 0]
    for row in csv.DictReader(Path("e/images.csv").read_text("utf-8-sig").splitlines()):
        assert (row["outcome_patch"], row["outcome_blur,contrast"]) == ("broken", "robust")
    _, again, _ = command(*shlex.split(result["repeat"])[1:])
    assert (again["threats"], again["requirements"]) == (result["threats"], result["requirements"])


def test_a_requirement_may_name_a_lone_threat():
    options = {"threat": "blur=0.1", "input_range": (0, 1), "verbose": False}
    met, missed = (
        robot.evaluate(fragile_model(), blobs(), require=f"blur={share}", **options)
        for share in (0.5, 1)
    )
    assert (met.status, missed.status) == ("met", "not_met")


def corpus_of(case, threat, **options):
    def draw(count, random):
        rows = random.integers(64, size=count)
        return case.images[rows], case.labels[rows], rows

    return UnionCorpus(CorpusOptions(), Mixture(**options), case.classifier, draw, True, threat)


def test_the_seeds_follow_the_threat_that_is_behind_and_a_lot_does_not():
    case, threat = linear(2), read_threat(["linf=0.001", "l2=1"])

    def share_of_l2(rule):
        corpus = corpus_of(case, threat, rule=rule)
        for cycle in range(30):
            seeds, _, suite = corpus.fuzz(40, threat, rng(cycle), None)
        assert not threat.parts[1].excludes(suite.tests, seeds[suite.seed_indices]).any()
        return threat.parts[0].excludes(suite.tests, seeds[suite.seed_indices]).mean()

    assert share_of_l2("lot") == 0.5
    assert 0.8 < share_of_l2("behind") < 0.95


def test_the_worst_of_all_keeps_each_seeds_highest_loss():
    case, threat = linear(2), read_threat(["brightness=0.001", "l2=1", "linf=0.001"])
    seeds, _, suite = corpus_of(case, threat, rule="worst").fuzz(40, threat, rng(), None)
    np.testing.assert_array_equal(suite.seed_indices, np.arange(40))
    assert (np.linalg.norm((suite.tests - seeds).reshape(40, -1), axis=1) > 0.5).all()


def test_a_run_under_a_union_resumes_exactly():
    def run(rounds, resume_from=None):
        classifier.set_state(original)
        settings = {"threat": SEVERAL, "eps": None, "learning_rate": 0.05, "target": 1}
        settings |= {"corpus": {"seeds": 64, "feedback": True}, "max_rounds": rounds}
        return loop_of(classifier, blobs(), (), Mixture(), cycle_seeds=32, **settings).run(
            resume_from
        )[1]

    original = (classifier := wrap(fragile_model(), "softmax")).get_state()
    first, whole = run(1), run(2)
    assert len(whole.progress.history) == 3
    np.testing.assert_equal(run(2, first).weights, whole.weights)


def test_harden_meets_a_target_under_a_union_which_the_model_remembers():
    result = harden(eps=None, threat=SEVERAL[:2], target=0.8, out="run")
    assert (result.status, result.before.robustness, result.judged_by) == ("met", 0, "each")
    assert [one.name for one in result.after.threats] == ["linf", "contrast,brightness"]
    checked = robot.evaluate("run/model.keras", blobs(), verbose=False)
    assert (checked.threat, checked.threats) == (result.threat, result.after.threats)


@pytest.mark.parametrize(
    ("threats", "generators"),
    [
        (SEVERAL[:2], {"union", "union@worst", "union@lot"}),
        (SEVERAL[2:], {"patch-pgd", "patch-pgd@anywhere"}),
    ],
)
def test_compare_runs_the_baselines_of_a_union_and_of_a_patch(threats, generators):
    fragile_model().save("m.keras")
    result = robot.compare(
        "m.keras", blobs(), threat=threats, seeds=1, passes=1500, samples=20, input_range=(0, 1),
        out="c", verbose=False, checkpoints=1, curve_samples=20,
    )  # fmt: skip
    assert {row.generator for row in result.rows} == generators
