"""What a job shows while it runs: lines on the console, and events for TensorBoard."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from robot.hardening.recipe import Recipe
from robot.report.comparison_board import ComparisonBoard
from robot.report.console import ConsoleProgress
from robot.report.tensorboard import TensorBoardLog, log_study_cell
from robot.results import events
from robot.results.comparison import Method
from tests.report.records import a_round, confirmation, stored

ROBUSTNESS, ACCURACY = "1 validation, by round/robustness", "1 validation, by round/clean accuracy"
LOSS = "2 training, by tests made/loss"


def read_board(folder):
    return EventAccumulator(str(folder), {"histograms": 0, "images": 0, "scalars": 0}).Reload()


def a_log(names="abc", history=(), config="eps: 0.1", **settings):
    return TensorBoardLog(Path("board"), config, Recipe.parse(settings), names, history)


def curve_of(tag, run=""):
    return [(one.step, round(one.value, 5)) for one in read_board(Path("board", run)).Scalars(tag)]


def test_the_console_gives_a_line_for_each_event(capsys):
    troubled = a_round(12, 0.7, tests_outside=25, extra_steps=1, setback="nan_loss")
    with ConsoleProgress() as listen:
        listen(events.Understood({"model": "[bold]a\x1b"}))
        listen(events.Notice("Resuming.", is_warning=False))
        listen(events.RoundFinished(a_round(0, 0.05, pgd_accuracy=None, proved=0.01)))
        listen(events.RoundFinished(troubled))
        listen(events.Confirmed(a_round(12, 0.7, cascade=confirmation(False))))
        listen(events.Confirmed(a_round(12, 0.7, cascade=confirmation(True, reliable=False))))
    assert capsys.readouterr().err.splitlines() == [
        r"Model     [bold]a\x1b",
        "Resuming.",
        "Round 0   clean 90.0%  robust  5.0% (quick search)  proved  1.0%",
        "Round 12  clean 90.0%  robust 70.0% (FGSM 70.0%, PGD 70.0%)  frozen 50.0%   2 s, "
        "searching 1 step deeper",
        "          25.0% of its tests lie outside the ball",
        "Warning   The loss became NaN: back to the best round, more gently.",
        "          the cascade on 500 images: at most 50.0%, lower bound 45.0%: not confirmed",
        "Warning   The figure of round 12 does not count: it fails the self-checks.",
    ]


def test_without_a_terminal_only_a_long_stage_says_how_it_is_going(capsys, monkeypatch):
    with ConsoleProgress() as listen:
        listen(events.Stage("attacking", 200, counts_passes=True))
        listen(events.Passes(50))
        assert not capsys.readouterr().err
        monkeypatch.setattr("robot.report.console._QUIET_SECONDS", 0)
        listen(events.Passes(50))
    assert capsys.readouterr().err.startswith("          attacking: 50%")


def test_tensorboard_has_each_round_as_soon_as_it_ends():
    log = a_log()
    history = [a_round(0, 0.1), a_round(1, 0.7, loss=2, radius=0.1, tests_kept=40)]
    images = np.zeros((8, 6, 6, 1))
    for report in history:
        log(events.RoundFinished(report, np.linspace(0, 1, 256), (images, images + 0.1)))
        assert len(read_board("board").Scalars("validation/robustness")) == report.round + 1
    log(events.Confirmed(history[1].but(cascade=confirmation(True))))
    log.finish(result := stored("harden").but(rounds=1))
    board = read_board("board")
    for tag, value in {
        "validation/target": 0.6,
        "validation/robustness": 0.7,
        "validation/cascade_robustness": 0.65,
        "validation/clean_accuracy": 0.9,
        "validation/frozen_set_accuracy": 0.5,
        "validation/pgd_accuracy": 0.7,
        "training/loss": 2,
        "training/radius": 0.1,
        "tests/kept": 40,
        "tests/per_second": 50,
        "test/robustness": result.after.robustness,
    }.items():
        last = board.Scalars(tag)[-1]
        assert (last.step, last.value) == (1, pytest.approx(value))
    assert [sum(one.histogram_value.bucket) for one in board.Histograms("tests/fol")] == [256, 256]
    grid = board.Images("tests/seed_test_difference")[-1].encoded_image_string
    assert Image.open(io.BytesIO(grid)).size == (800, 300)
    assert board.Tensors("configuration")[0].tensor_proto.string_val[0] == b"    eps: 0.1"


def test_the_first_charts_hold_what_is_required_and_how_each_check_ended():
    log = a_log(target=0.55, max_accuracy_drop=0.1)
    for number, clean in enumerate((0.9, 0.7, 0.85)):
        log(events.Trained(number, 100 * number, 2.0, 0.5))
        log(events.RoundFinished(a_round(number, 0.4 * number, clean_accuracy=clean)))
    log(events.Confirmed(a_round(1, 0.4, cascade=confirmation(False))))
    log(events.Confirmed(a_round(2, 0.8, cascade=confirmation(True))))
    first = sorted(read_board("board").Tags()["scalars"])[:4]
    assert first == [ACCURACY, ROBUSTNESS, LOSS, "2 training, by tests made/seeds that stay"]
    assert curve_of(ROBUSTNESS) == [(0, 0), (1, 0.4), (2, 0.8)]
    assert curve_of(ROBUSTNESS, "required") == [(0, 0.55), (1, 0.55), (2, 0.55)]
    assert curve_of(ACCURACY, "required") == [(0, 0.8), (1, 0.8), (2, 0.8)]
    assert curve_of(ROBUSTNESS, "cascade not confirmed") == [(1, 0.5)]
    assert curve_of(ROBUSTNESS, "cascade confirmed") == [(2, 0.65)]


@pytest.mark.parametrize(
    ("settings", "proved", "judged"),
    [({"attack": "proof"}, 0.5, "proved"), ({"protocol": "paper"}, None, "frozen-set accuracy")],
)
def test_the_target_stands_beside_the_figure_that_it_is_for(settings, proved, judged):
    a_log(**settings)(events.RoundFinished(a_round(0, 0.7, proved=proved)))
    tag = f"1 validation, by round/{judged}"
    assert set(read_board("board/required").Tags()["scalars"]) == {tag, ACCURACY}
    assert curve_of(tag) == [(0, 0.5)]


def test_a_run_that_was_killed_repeats_no_step_and_shows_its_new_settings():
    log = a_log()
    log(events.RoundFinished(original := a_round(0, 0.1)))
    for tests in (100, 200, 300):
        log(events.Trained(1, tests, 1.0, None))
    last = max(Path("board").glob("events*"))
    last.write_bytes(last.read_bytes()[:-9])
    config = f"target: 0.7\ncorpus: {{seeds: 8}}\nmodel: {Path.cwd()}/@a.keras"
    log = a_log(history=[original], config=config, target=0.7)
    for tests in (100, 200, 300, 400):
        log(events.Trained(1, tests, 2.0, None))
    log(events.RoundFinished(a_round(1, 0.5, clean_accuracy=0.5)))
    assert curve_of(LOSS) == [(100, 1), (200, 1), (300, 2), (400, 2)]
    assert curve_of(ROBUSTNESS, "required") == [(0, 0.6), (1, 0.7)]
    assert curve_of(ACCURACY, "required") == [(0, 0.85), (1, 0.85)]
    [content] = read_board("board").PluginTagToContent("hparams").values()
    row = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (row["target"].number_value, row["corpus.seeds"].number_value) == (0.7, 8)
    assert row["model"].string_value == "@a.keras"


def test_classes_have_curves_unless_there_are_too_many_and_failures_are_named():
    report = a_round(0, 0.1, class_accuracy=(1, 0.5, 0.8), class_robustness=(0.2, None, 0.4))
    failure = np.zeros((600, 600, 3)), np.ones((600, 600, 3)), 0, 2
    a_log(["<b>\n", "x", "x"])(
        events.RoundFinished(report, np.full(4, np.nan), None, [failure] * 9)
    )
    board = read_board("board")
    assert curve_of("validation_accuracy_by_class/1 x") == [(0, 0.5)]
    assert curve_of("validation_robustness_by_class/2 x") == [(0, 0.4)]
    assert curve_of("validation/weakest_class_robustness") == [(0, 0.2)]
    assert "tests/fol" not in board.Tags()["histograms"]
    assert board.Images("validation/failures")[0].width == 3 * 204
    lines = board.Tensors("validation/failures_from_left")[0].tensor_proto.string_val[0]
    assert lines.splitlines()[2:] == [rb"    3. '0 <b>\n' taken for '2 x'"]

    many = a_round(0, 0.1, class_accuracy=[0.5] * 1000)
    a_log(list(map(str, range(1000))))(events.RoundFinished(many))
    board = read_board("board")
    assert not [tag for tag in board.Tags()["scalars"] if "by_class" in tag]
    assert board.Histograms("validation/class_accuracy")[0].histogram_value.num == 1000


def test_a_comparison_has_a_run_for_each_method_and_a_cell_is_logged_once():
    result = stored("compare")
    [cell], method = result.cells, Method.of(result.rows[0])
    for _ in range(2):  # The second time stands for a resumed run.
        board = ComparisonBoard(Path("board"), [method], result.start, "FGSM+PGD")
        for point in cell.curve:
            board.add_point(cell.cell, point)
        board.add_cell(cell)
        board.finish(result)
    logged = read_board("board/pgd + random")
    steps = [0, *(round(100 * point.done) for point in cell.curve)]
    for section in ("seed 0", "mean of the seeds"):
        curve = logged.Scalars(f"hardening, {section}/robustness under FGSM+PGD")
        assert [point.step for point in curve] == steps
    assert logged.PluginTagToContent("hparams")


def test_a_cell_of_a_study_has_a_curve_for_each_value():
    cell = stored("study").cells[-1]
    log_study_cell(Path("board"), cell)
    piled = [seen.values["kmnc"] for seen in cell.observations if seen.case == "piled up"]
    curve = read_board("board").Scalars("criteria: piled up/kmnc")
    assert [point.value for point in curve] == pytest.approx(piled)
