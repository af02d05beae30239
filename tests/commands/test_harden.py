import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

import robot
from robot import engine
from robot.base.intervals import lower_bound
from robot.data.archives import load_arrays
from robot.engine import keras
from robot.hardening.loop import Loop
from robot.methods.attacks.gradient import PGD
from tests.evaluation.test_evaluation import disguised
from tests.helpers import QUICK, SHAPE, blobs, fragile_model, harden, linear_model, weights
from tests.report.test_progress import ACCURACY, LOSS, ROBUSTNESS, read_board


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


@pytest.mark.usefixtures("met")
def test_every_file_of_a_run_says_format_2():
    stored = [load_arrays(path)[0] for path in Path("run").glob("[cs]*.npz")]
    stored += map(json.loads, Path("run/events.jsonl").read_text().splitlines())
    stored += [yaml.safe_load(Path("run", n).read_text()) for n in ("config.yaml", "summary.json")]
    with zipfile.ZipFile("run/model.keras") as archive:
        stored += [json.loads(archive.read(n)) for n in archive.namelist() if "robot" in n]
    assert len(stored) > 6
    assert {one["format_version"] for one in stored} == {2}


def assert_logs_its_rounds(result):
    def curve(tag, run=""):
        points = read_board(Path("run/tensorboard", run)).Scalars(tag)
        return [point.step for point in points], pytest.approx([point.value for point in points])

    history, rounds = result.history, list(range(result.rounds + 1))
    assert curve(ROBUSTNESS) == (rounds, [one.robustness for one in history])
    assert curve(ACCURACY) == (rounds, [one.clean_accuracy for one in history])
    assert curve(ROBUSTNESS, "required") == (rounds, [0.8] * len(rounds))
    by_class = [one.class_robustness[2] for one in history]
    assert curve("validation_robustness_by_class/2") == (rounds, by_class)
    steps, ends = curve(LOSS)[0], np.cumsum([one.tests_made for one in history[1:]])
    assert steps == sorted({*steps, *ends})
    assert len(steps) > result.rounds


def test_a_run_logs_its_rounds_for_tensorboard(met):
    assert_logs_its_rounds(met)
    for report in met.history:  # The classes are of one size.
        assert np.mean(report.class_robustness) == pytest.approx(report.robustness)
    board = read_board("run/tensorboard")
    assert board.Images("validation/failures")[0].step == 0
    assert len(board.Histograms("tests/fol")) == met.rounds
    assert board.PluginTagToContent("hparams")


def test_a_model_that_already_meets_it_is_not_retrained():
    result = harden(eps=0.01)
    assert (result.status, result.rounds, result.loop_seconds) == ("met", 0, 0)
    np.testing.assert_array_equal(weights(result)[:108], fragile_model().get_weights()[0].ravel())


def test_a_round_that_cost_too_much_accuracy_is_saved_beside_the_result(monkeypatch):
    monkeypatch.setattr("robot.hardening.stopping.keeps_accuracy", lambda *_: False)
    result = harden(max_rounds=4)
    original = fragile_model().get_weights()[0]
    saved, sturdiest = (
        keras.saving.load_model(result.paths[role]).get_weights()[0]
        for role in ("model", "most_robust_model")
    )
    np.testing.assert_array_equal(saved, original)
    assert not np.array_equal(sturdiest, original)


def test_the_seed_alone_decides_the_result_and_the_test_split_does_not():
    dropout = keras.Sequential([keras.Input(SHAPE), keras.layers.Dropout(0.1), fragile_model()])
    first, other_seed = harden(dropout), harden(dropout, seed=1)
    data = blobs()
    data["x_test"] = data["x_test"] // 2
    repeated = robot.harden(dropout, data, config=Path(first.paths["run"], "config.yaml"))
    np.testing.assert_array_equal(weights(first), weights(repeated))
    assert not np.array_equal(weights(first), weights(other_seed))


@pytest.mark.core
def test_a_missed_target_says_how_to_go_on_and_resuming_equals_one_run(unfinished, met_folder):
    assert (unfinished.status, unfinished.stop_reason) == ("not_met", "max_rounds")
    assert "robot harden --resume --out run --max-rounds 10" in unfinished.advice[0]
    resumed = robot.harden(out="run", resume=True, max_rounds=30)
    assert resumed.status == "met"
    assert_logs_its_rounds(resumed)
    whole = keras.saving.load_model(met_folder / "run/model.keras").get_weights()
    np.testing.assert_array_equal(weights(resumed), np.concatenate(whole, axis=None))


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


def test_an_impossible_target_ends_on_a_plateau_and_only_the_first_round_traces(monkeypatch):
    tf, traces = engine.start(), []
    trace, finished = tf.function, Loop._validate
    monkeypatch.setattr(tf, "function", lambda *a, **k: traces.append("trace") or trace(*a, **k))
    monkeypatch.setattr(Loop, "_validate", lambda *a: (finished(*a), traces.append("round"))[0])
    result = harden(eps=0.6, patience=2, max_accuracy_drop=1, learning_rate=1e-4)
    assert (result.status, result.stop_reason, result.rounds) == ("not_met", "plateau", 3)
    assert result.advice[2].endswith("saved unchanged.")
    first = traces.index("round")
    assert first > 0
    assert traces[first : first + 3] == ["round"] * 3


def test_the_time_budget_cuts_a_round_short():
    result = harden(max_minutes=0.02, round_seeds=10**8, learning_rate=1e-9)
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


@pytest.mark.usefixtures("_short_square")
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
def test_baselines_resume_with_what_they_had_learned(killed_after_round_1, generator, selector):
    usual = {"generator": generator, "selector": selector, "target": 0.97, "learning_rate": 1e-3}
    usual |= {"max_rounds": 2, "round_seeds": 128}
    whole = harden(out="whole", **usual)
    assert harden(out=killed_after_round_1, resume=True, **usual).rounds == 2
    assert (whole.history[2].tests_outside > 0) == (generator == "deephunter")
    with np.load("whole/checkpoint.npz") as a, np.load("killed/checkpoint.npz") as b:
        assert "generator/0" in a
        for name in set(a.files) - {"header"}:
            np.testing.assert_array_equal(a[name], b[name])


def test_trades_loss_hardens(met):
    result = harden(trades_weight=6, target=0.8)
    assert result.status == "met"
    assert not np.allclose(weights(result), weights(met), atol=1e-2)
    assert result.history[1].loss != pytest.approx(met.history[1].loss, rel=0.01)


def test_the_average_is_what_is_validated_and_saved(met):
    _, arrays = load_arrays(Path("run/checkpoint.npz"))
    np.testing.assert_array_equal(weights(met)[:108], arrays["averaged/0"].ravel())
    assert not np.array_equal(arrays["averaged/0"], arrays["weights/0"])
    measured = robot.evaluate("run/model.keras", blobs(), split="validation", attack="standard")
    assert measured.robustness == pytest.approx(met.history[-1].robustness, abs=0.02)


def test_a_presets_architecture_is_trained_once_and_the_run_may_move(killed_after_round_1):
    short = QUICK | {"anneal_rounds": 2, "max_rounds": 2, "target": 0.5, "eps": 0.05}
    whole = robot.harden(data=blobs(), config="mnist-strided", train={"epochs": 5}, **short)
    assert [report.round for report in whole.history] == [0, 1, 2]
    assert whole.history[2].learning_rate < whole.history[1].learning_rate < 0.002
    assert whole.before.clean_accuracy > 0.9
    assert whole.after.robustness > 0.5
    Path(whole.paths["run"], "original.keras").unlink()
    original = killed_after_round_1 / "original.keras"
    written = original.stat().st_mtime_ns
    resumed = robot.harden(data=blobs(), out=killed_after_round_1, resume=True)
    assert original.stat().st_mtime_ns == written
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
