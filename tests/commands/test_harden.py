import json
from pathlib import Path

import numpy as np
import pytest

import robot
from robot import engine
from robot.base.intervals import lower_bound
from robot.data.archives import load_arrays, save_arrays
from robot.engine import keras
from robot.hardening.loop import Loop
from robot.methods.attacks.gradient import PGD
from tests.evaluation.test_evaluation import disguised
from tests.helpers import QUICK, SHAPE, blobs, fragile_model, harden, linear_model, weights


@pytest.fixture(autouse=True)
def _search_only_where_it_is_tested(request):
    if not any(word in request.node.name for word in ("meets", "audit", "traced")):
        request.getfixturevalue("_no_short_searches")


@pytest.mark.core
def test_it_meets_the_target_and_leaves_the_callers_model_alone():
    model = fragile_model()
    result = harden(model, target="80%")
    assert (result.status, result.judged_by) == ("met", "fgsm+pgd")
    assert result.before.robustness == 0
    assert result.after.robustness > 0.8
    assert [lower_bound(r.robustness, 120) >= 0.8 for r in result.history][-2:] == [False, True]
    np.testing.assert_array_equal(model.get_weights()[0], fragile_model().get_weights()[0])
    folder = Path(result.paths["run"])
    assert json.loads((folder / "summary.json").read_text()) == result.model_dump(mode="json")
    events = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    assert [event["robustness"] for event in events] == [r.robustness for r in result.history]
    assert robot.evaluate(result.model, blobs(), eps=0.1).robustness == result.after.robustness


def test_a_model_that_already_meets_it_is_not_retrained():
    result = harden(eps=0.01)
    assert (result.status, result.rounds, result.loop_seconds) == ("met", 0, 0)
    np.testing.assert_array_equal(weights(result)[:108], fragile_model().get_weights()[0].ravel())


def test_the_seed_alone_decides_the_result_and_the_test_split_does_not():
    dropout = keras.Sequential([keras.Input(SHAPE), keras.layers.Dropout(0.1), fragile_model()])
    first, other_seed = harden(dropout), harden(dropout, seed=1)
    data = blobs()
    data["x_test"] = data["x_test"] // 2
    repeated = robot.harden(dropout, data, config=Path(first.paths["run"], "config.yaml"))
    np.testing.assert_array_equal(weights(first), weights(repeated))
    assert not np.array_equal(weights(first), weights(other_seed))


@pytest.mark.core
def test_a_missed_target_says_how_to_go_on_and_resuming_equals_one_run():
    short = harden(max_rounds=1, learning_rate=0.03, out="run")
    assert (short.status, short.stop_reason) == ("not_met", "max_rounds")
    assert "robot harden --resume --out run --max-rounds 10" in short.advice[0]
    resumed = robot.harden(fragile_model(), blobs(), out="run", resume=True, max_rounds=30)
    assert resumed.status == "met"
    np.testing.assert_array_equal(weights(resumed), weights(harden(learning_rate=0.03)))


def test_resuming_notices_other_data_or_another_model():
    harden(max_rounds=0, out="run")
    other = linear_model(2 * fragile_model().get_weights()[0], np.zeros(3))
    for arguments, name in (
        ((other, blobs()), "model"),
        ((fragile_model(), blobs((9, 9, 9))), "data"),
    ):
        with pytest.raises(robot.RobotError, match=f"The {name} is not the one"):
            robot.harden(*arguments, out="run", resume=True)
    assert Path("run/model.keras").exists()


class Interrupter:
    def __init__(self, at):
        self.calls, self.at = 0, at

    def generate(self, *arguments):
        self.calls += 1
        if self.calls == self.at:
            raise KeyboardInterrupt
        return PGD(steps=2).generate(*arguments)


def test_an_interrupt_in_mid_round_loses_no_cycle_that_has_a_checkpoint(monkeypatch):
    for name in ("_SECONDS_TO_A_CHECKPOINT", "_WORK_PER_CHECKPOINT"):
        monkeypatch.setattr(f"robot.hardening.loop.{name}", 0)
    unbroken, second_half = Interrupter(None), Interrupter(None)
    whole = harden(generator=unbroken)
    with pytest.raises(KeyboardInterrupt, match="--resume --out run"):
        harden(generator=Interrupter(3), out="run")
    assert Path("run/best-so-far.keras").exists()
    resumed = robot.harden(fragile_model(), blobs(), generator=second_half, out="run", resume=True)
    np.testing.assert_array_equal(weights(resumed), weights(whole))
    assert second_half.calls == unbroken.calls - 2


def two_layers():
    head = keras.layers.Dense(3)
    faint = fragile_model().get_weights()[0] + 0.5
    model = linear_model(faint, np.zeros(3), SHAPE, keras.layers.ReLU(), head)
    head.set_weights([np.eye(3), np.zeros(3)])
    return model


@pytest.mark.parametrize(("rate", "setback"), [(30.0, "collapse"), (1e30, "nan_loss")])
def test_a_breakdown_goes_back_and_goes_on_gently(rate, setback):
    result = harden(two_layers(), learning_rate=rate, max_rounds=2, fine_tuning={"warmup": 0})
    broken, recovered = result.history[1:]
    assert (broken.setback, recovered.setback) == (setback, None)
    assert recovered.learning_rate <= 3e-3
    assert recovered.radius < broken.radius or setback == "nan_loss"
    assert result.after.clean_accuracy > 0.9


def test_an_impossible_target_ends_on_a_plateau():
    result = harden(eps=0.6, patience=2, max_accuracy_drop=1, learning_rate=1e-4)
    assert (result.status, result.stop_reason, result.rounds) == ("not_met", "plateau", 3)


def test_the_time_budget_cuts_a_round_short():
    result = harden(max_minutes=0.05, round_seeds=10**8, learning_rate=1e-9)
    assert result.stop_reason == "max_minutes"
    assert result.rounds <= 1


def test_a_target_too_high_to_prove_is_refused_before_any_work():
    with pytest.raises(robot.RobotError, match=r"at least 268 validation images.*only 120"):
        harden(target=0.99)
    assert not Path("runs").exists()


def test_the_paper_protocol_is_judged_by_the_frozen_set_and_says_so():
    result = harden(protocol="paper", generator="fgsm+pgd", round_seeds=360, epochs=3, keep=0.5)
    assert (result.status, result.judged_by) == ("met", "frozen-set")
    assert "frozen-set accuracy, which is not robustness" in result.verdict
    assert (result.before.frozen_accuracy, result.history[1].tests_kept) == (0, 360)
    assert result.after.frozen_accuracy > 0.6


def test_a_model_that_hides_its_gradient_never_meets_a_target():
    result = harden(disguised("missing"), eps=0.06, out="run")
    assert (result.status, result.stop_reason) == ("not_met", "useless_gradients")
    assert "--attack strong" in result.advice[0]
    strong = harden(
        disguised("missing"), eps=0.06, attack="strong", strong_samples=10, max_rounds=0
    )
    assert (strong.status, strong.judged_by, strong.after.robustness) == ("not_met", "strong", 0)


@pytest.mark.usefixtures("_weak_standard_attacks", "_short_square")
def test_the_audit_and_the_command_that_follows_it(toy, command):
    quick = ["--set", "round_seeds=256", "--set", "strong_samples=30", "--learning-rate", 0.05]
    status, first, shown = command("harden", *toy, "--eps", 0.05, "--no-confirm", *quick)
    assert (status, first["audit"]["below_target"], first["audit"]["samples"]) == (0, True, 120)
    assert first["audit"]["robustness"] < 0.6 < first["after"]["robustness"]
    assert first["audit"]["next_command"] in shown
    status, second, _ = command(*first["audit"]["next_command"].split()[1:])
    assert (status, second["judged_by"], second["after"]["attack"]) == (0, "strong", "strong")
    assert second["after"]["robustness"] >= 0.6
    assert second["rounds"] > first["rounds"]
    assert json.loads(Path(first["paths"]["run"], "earlier-summary.json").read_text()) == first


@pytest.mark.parametrize("generator", ["fgsm", "pgd", "jsma", "cw-l2", "cw-l0", "cw-linf"])
def test_every_generator_makes_failing_tests_to_train_on(generator):
    options = {"jsma": {"gamma": 0.5}}
    result = harden(
        generator=generator,
        generators=options,
        eps=0.9,
        max_rounds=1,
        round_seeds=16,
        ramp_rounds=0,
    )
    assert result.history[1].tests_made == 16
    assert result.history[1].tests_failing > 0


@pytest.mark.parametrize(
    ("generator", "selector"),
    [("adapt", "surprise"), ("dlfuzz", "coverage"), ("deepxplore", "be-st"), ("deephunter", "all")],
)
def test_baselines_resume_with_what_they_had_learned(generator, selector):
    usual = {"generator": generator, "selector": selector, "target": 0.97, "learning_rate": 1e-3}
    whole = harden(max_rounds=2, **usual)
    harden(max_rounds=1, out="broken", **usual)
    assert harden(max_rounds=2, out="broken", resume=True, **usual).rounds == 2
    assert (whole.history[2].tests_outside > 0) == (generator == "deephunter")
    with (
        np.load(Path(whole.paths["run"], "checkpoint.npz")) as a,
        np.load("broken/checkpoint.npz") as b,
    ):
        assert "generator/0" in a
        for name in set(a.files) - {"header"}:
            np.testing.assert_array_equal(a[name], b[name])


def test_a_checkpoint_without_learned_state_resumes():
    harden(max_rounds=1, target=0.97, learning_rate=1e-3, out="run")
    header, arrays = load_arrays(Path("run/checkpoint.npz"))
    del header["sizes"]["generator"], header["sizes"]["selector"]
    del header["progress"]["current"]["outside"]
    save_arrays(Path("run/checkpoint.npz"), header, arrays)
    assert harden(max_rounds=2, target=0.97, learning_rate=1e-3, out="run", resume=True).rounds == 2


def test_annealing_runs_to_its_end_though_the_target_is_met_sooner():
    assert harden(target=0.4, learning_rate=0.2).rounds < 4
    result = harden(target=0.4, learning_rate=0.2, anneal_rounds=4, patience=1)
    assert (result.status, result.rounds) == ("met", 4)
    rates = [report.learning_rate for report in result.history[1:]]
    assert rates == pytest.approx([0.1710, 0.101, 0.0310, 0.002], abs=1e-4)
    cut_short = harden(target=0.4, learning_rate=0.2, anneal_rounds=50, max_rounds=4)
    assert (cut_short.status, cut_short.rounds) == ("met", 4)


def test_trades_loss_hardens():
    result = harden(trades_weight=6)
    assert result.status == "met"
    assert not np.allclose(weights(result), weights(harden(max_rounds=result.rounds)), atol=1e-2)


def test_the_average_is_what_is_validated_and_saved():
    result = harden()
    _, arrays = load_arrays(Path(result.paths["run"], "checkpoint.npz"))
    np.testing.assert_array_equal(weights(result)[:108], arrays["averaged/0"].ravel())
    assert not np.array_equal(arrays["averaged/0"], arrays["weights/0"])
    measured = robot.evaluate(result.model, blobs(), eps=0.1, split="validation")
    assert measured.robustness == pytest.approx(result.history[-1].robustness, abs=0.02)


def test_nothing_is_traced_after_the_first_round(monkeypatch):
    tf, traces = engine.start(), []
    trace, finished = tf.function, Loop._validate
    monkeypatch.setattr(tf, "function", lambda *a, **k: traces.append("trace") or trace(*a, **k))
    monkeypatch.setattr(Loop, "_validate", lambda *a: (finished(*a), traces.append("round"))[0])
    harden(max_rounds=4, learning_rate=1e-3)
    first = traces.index("round")
    assert first > 0
    assert traces[first : first + 4] == ["round"] * 4


def test_training_may_use_a_wider_radius_than_is_measured():
    result = harden(radius_factor=1.5, anneal_rounds=2, max_rounds=2)
    assert result.history[-1].radius == pytest.approx(0.15)
    assert "1.5 times the radius" in result.understood["method"]
    assert result.eps == 0.1
    assert robot.evaluate(result.model, blobs(), eps=0.1).robustness == result.after.robustness


def test_an_architecture_is_trained_once_and_the_run_may_move():
    settings = QUICK | {
        "eps": 0.1,
        "target": 0.97,
        "anneal_rounds": 2,
        "train": {"epochs": 20},
    }
    whole = robot.harden("lenet5", blobs(), **settings | {"max_rounds": 2})
    first = robot.harden("lenet5", blobs(), out="first", **settings | {"max_rounds": 1})
    assert first.before.clean_accuracy > 0.9
    moved = Path("first").rename("moved")
    written = (moved / "original.keras").stat().st_mtime_ns
    resumed = robot.harden(data=blobs(), out=moved, resume=True, max_rounds=2)
    assert (moved / "original.keras").stat().st_mtime_ns == written
    np.testing.assert_array_equal(weights(resumed), weights(whole))


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("hardening.clean_training._epoch", "No progress is saved"),
        ("commands.harden.open_subject", "Progress is saved"),
    ],
)
def test_an_interrupt_says_whether_the_clean_training_is_kept(monkeypatch, where, said):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"robot.{where}", interrupt)
    with pytest.raises(KeyboardInterrupt, match=said):
        robot.harden("lenet5", blobs(), **QUICK | {"train": {"epochs": 1}})


def test_an_architecture_is_refused_where_weights_are_needed(monkeypatch):
    monkeypatch.setattr(
        "robot.hardening.clean_training._epoch", lambda *_: pytest.fail("It trained first.")
    )
    with pytest.raises(robot.RobotError, match="lenet5 is an architecture"):
        robot.evaluate("lenet5", blobs())
    with pytest.raises(robot.RobotError, match="--input-range describes a trained model"):
        robot.harden("lenet5", blobs(), input_range=(0, 255))
    with pytest.raises(robot.RobotError, match="Proving a target"):
        robot.harden("lenet5", blobs(), target=0.999, out="run")
    assert not Path("run").exists()


def test_the_fixed_corpus_differs_from_resumed_pgd_by_fol_alone():
    def trained(**settings):
        settings["config"] = "fixed-corpus"
        return weights(
            harden(two_layers(), max_rounds=1, target=0.3, learning_rate=0.2, **settings)
        )

    one_step = {"pgd": {"steps": 1, "step_size": 1.0}}
    pgd = trained(generator="pgd", generators=one_step, corpus={"feedback": False})
    np.testing.assert_array_equal(trained(generators={"fol-fuzz": {"paced": False}}), pgd)
    assert not np.allclose(trained(), pgd, atol=1e-3)
