"""What the document of each kind of result says."""

import numpy as np
import pytest

from robot.report import outputs
from robot.report.document import Figure, Gallery, View
from robot.report.text import estimate
from robot.results import Check, Coverage, Fuzzing, Replay, Retraining, Selection, SingleAttack
from robot.results import testing as tested
from robot.results.comparison import Contrast, Method
from robot.results.steps import Surprise
from robot.runs.rundir import RunFolder
from tests.report import records
from tests.report.records import evaluation, on_console, requirement, stored

FAILED_CHECK = Check(name="hidden", passed=False, share=0.5, message="Gradients are hidden.")


def tables(result, view=View.PAGE):
    """Return each table's heads and rows as text, by its title."""
    return {
        table.title: [list(map(str, row)) for row in (table.heads, *table.rows)]
        for table in outputs.document_of(result).seen_in(view).tables()
    }


def figures(result):
    return {n.title: n for n in outputs.document_of(result).body if isinstance(n, Figure)}


def lines_of(figure):
    """Return the labelled lines that a figure draws."""
    from matplotlib.figure import Figure

    axes = Figure().subplots()
    figure.chart.draw(axes)
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


def plain_words(result):
    return " ".join(map(str, outputs.document_of(result).opening))


@pytest.mark.parametrize(
    ("changes", "tone"),
    [
        ({}, "neutral"),
        ({"status": "met"}, "good"),
        ({"status": "not_met"}, "bad"),
        ({"status": "met", "rests_on_a_guess": True}, "doubt"),
        ({"reliable": False}, "bad"),
        ({"status": "met", "reliable": False, "proof": records.bracket(0.5, 0.3)}, "good"),
    ],
)
def test_the_tone_of_a_verdict(changes, tone):
    assert outputs.document_of(evaluation(**changes)).verdict.style == tone


def test_a_met_target_that_a_stronger_measure_may_refute_is_shown_as_doubtful():
    met = stored("harden").but(status="met", confirmed=True, audit=None, target=0.6)
    assert outputs.document_of(met).verdict.style == "good"
    for doubt in (
        {"audit": records.audit(0.5).but(below_target=True)},
        {"exports": (records.export(0.55, 0.7),)},
        {"judged_by": "frozen-set"},
    ):
        assert outputs.document_of(met.but(**doubt)).verdict.style == "doubt"


def test_a_failed_check_stands_beside_the_verdict_in_every_format():
    result = evaluation(checks=(FAILED_CHECK,))
    assert "Check     Gradients are hidden.\nThe verdict." in on_console(result)
    assert "No sign" not in on_console(result)
    assert "- Check: Gradients are hidden." in outputs.render("markdown", result)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "up to 10% of the way from black to white"),
        ({}, "This is no proof"),
        ({"norm": "l2", "eps": 2}, "a change of total length 2,"),
        ({"threat": {"rotate": 30}}, "other kinds such as deliberate noise"),
        ({"attack": "fgsm+pgd"}, "a quick one"),
        ({"attack": "queries"}, "the weaker test"),
        ({"reliable": False}, "do not rely on it"),
        ({"split": "train"}, "from its training data"),
        ({"rests_on_a_guess": True}, "partly guessed"),
        ({"requirements": (requirement("a", False),)}, "The requirement is not met."),
        ({"requirements": (requirement("a", False), requirement("b", True))}, "not met: 1 of 2."),
        ({"baseline": records.baseline(records.difference(0.6, 0.7))}, "the new one is worse"),
        (
            {"baseline": records.baseline(records.difference(0.7, 0.7)), "status": "met"},
            "A real loss of up to 2.0 points is not ruled out.",
        ),
        ({"proof": records.bracket(0.5, 0.3)}, "On 20.0% of the images nothing is settled"),
    ],
)
def test_the_plain_words_name_no_attack(changes, said):
    words = plain_words(evaluation(**changes))
    assert said in words
    assert "PGD" not in words


def test_a_hardening_leads_with_the_figure_of_its_strongest_attack():
    result = stored("harden").but(audit=records.audit(0.5), exports=(records.export(0.4, 0.5),))
    assert "On 50.0% it stayed right under this search" in plain_words(result)
    shown = tables(result, View.TERMINAL)
    assert shown["Before and after"][2] == [
        "Robustness, the cascade on 300",
        "",
        "50.0% (47.0 to 53.0)",
    ]
    assert shown["The tflite file, on 1,000 test images under the cascade"][2] == [
        "Robustness", "40.0%", "50.0%", "-10.0 (-12.0 to -8.0)",
    ]  # fmt: skip
    lines = lines_of(figures(result)["Path over rounds"])
    assert lines["FGSM+PGD"] == [[one.round, one.robustness] for one in result.history]
    assert lines["Target"][0][1] == result.target


def test_a_certification_shows_each_radius():
    result = stored("certify").but(brackets=(records.bracket(0.5, 0.3),))
    [_, row] = tables(result)["Each of 1,000 images is proved (and how), broken or neither"]
    assert row == ["0.1", "50.0%", "20.0%", "30.0%", "1", "2", "3"]


def test_an_evaluation_shows_the_weakest_classes_and_counts_many_that_pass():
    classes = tuple(records.a_class(str(at), 1 - at / 20) for at in range(12))
    listed = (*(requirement(f"class {at}", at < 11) for at in range(12)), requirement("all", True))
    shown = tables(evaluation(classes=classes, requirements=listed))
    order = [str(n) for n in range(11, -1, -1)]
    assert [row[0] for row in shown["Classes from worst to best"][1:]] == order
    weakest = tables(evaluation(classes=classes), View.TERMINAL)["Weakest classes"]
    assert [row[0] for row in weakest[1:]] == order[:10]
    assert [(row[0], row[2]) for row in shown["Requirements"][1:]] == [
        ("Demand of class 11", "NOT MET"),
        ("Demand of all", "met"),
        ("That floor in 11 classes", "met"),
    ]


def test_an_evaluation_shows_a_single_attack_a_suite_and_metrics():
    single = SingleAttack(
        attack="jsma",
        attacked=9,
        success_rate=0.5,
        median_distance=3,
        norm="l0",
        accuracy=0.4,
        seconds=1,
    )
    suite = Replay(tests=8, accuracy=0.25, failures=6, seeds_broken=None, outside_ball=0.5)
    shown = tables(evaluation(single=single, suite=suite, metrics={"ass": None}), View.TERMINAL)
    assert shown["Figures"][6:] == [
        ["under jsma alone", "40.0%"],
        ["Success rate of jsma", "50.0%"],
        ["Median L0 distance of a success", "3"],
        ["Accuracy on the suite's 8 tests", "25.0%"],
        ["failures", "6"],
        ["tests outside the ball", "50.0%"],
    ]
    assert shown["Metrics"][1] == ["ASS: structural similarity", "undefined"]


def test_the_hash_of_a_deployed_file_stands_once():
    provenance = {"file_sha256": "a", "weights_sha256": "a", "data_sha256": "b", "robot": "1"}
    rows = tables(evaluation(provenance=provenance))["Inputs, versions and hashes"][1:]
    assert [row[0] for row in rows] == ["Model", "Model file", "Data", "Versions"]


def test_the_gallery_names_the_classes_and_shows_an_unchanged_image_alone(tmp_path):
    seeds = np.zeros((2, 3, 3, 1))
    evidence = {"seeds": seeds, "tests": np.stack([seeds[0] + 0.1, seeds[1]])}
    evidence |= {"labels": np.array([0, 1]), "predictions": np.array([1, -1])}
    (run := RunFolder(tmp_path)).save_evidence(("cat", "dog"), evidence)
    [gallery] = [n for n in outputs.document_of(evaluation(), run).body if isinstance(n, Gallery)]
    assert [(len(one.images), *one.caption.values()) for one in gallery.exhibits] == [
        (3, "cat", "dog"),
        (1, "dog", "no class"),
    ]


def test_the_single_steps_print_their_figures():
    suite = {"tests": 8, "failures": 6, "seeds_broken": 5, "paths": {"suite": "s.npz"}}
    work = {"seeds_already_wrong": 1, "outside_ball": 0, "seconds": 1, "passes": 1}
    work |= {"generator": "pgd", "norm": "linf", "eps": 0.1, "seeds": 7, "tests_per_second": 8}
    surprise = Surprise(median=None, undefined=2, out_of_range=3)
    options = {"threshold": 0.5, "sections": 10, "top_k": 2}
    options |= {"lsa_floor": 0, "lsa_bound": 9, "dsa_bound": 2}
    covered = dict.fromkeys(("nc", "kmnc", "nbc", "snac", "tknc", "lsc", "dsc"), 0.5) | {"tknp": 7}
    coverage = Coverage(
        source="tests", samples=8, neurons=9, layers={"a": 9}, surprise_layer="a", options=options,
        coverage=covered, seed_coverage=covered, lsa=surprise, dsa=surprise, warnings=(),
    )  # fmt: skip
    replay = Replay(tests=8, accuracy=0.25, failures=6, seeds_broken=None, outside_ball=None)
    retraining = Retraining(
        verdict="Done.", norm="linf", eps=0.1, understood={}, provenance={}, epochs=1, seconds=1,
        before=records.measurement(0.1), after=records.measurement(0.2), suite_before=replay,
        suite_after=replay.but(accuracy=1),
    )  # fmt: skip
    for result, said in (
        (Fuzzing(**suite, **work), "Failures 6 Seeds broken 5 already wrong when clean 1"),
        (
            Selection(**suite, selector="be-st", available=20),
            "Kept 8 Failures 6 Seeds broken 5 Suite",
        ),
        (coverage, "TKNP patterns of those 7 7 LSC buckets of LSA, 0 to 9 50.0% 50.0%"),
        (coverage, "DSA median undefined in the layer a; 3 outside the buckets; undefined for 2"),
        (retraining, "FGSM+PGD 10.0% (7.0 to 13.0) 20.0% (17.0 to 23.0)"),
        (retraining, "Accuracy on the suite itself 25.0% 100.0%"),
    ):
        assert said in " ".join(on_console(result).split())


def test_a_mean_over_seeds_shows_the_longer_side_of_its_interval():
    assert estimate(0.9, (0.7, 1)) == "90.0±20.0"
    assert estimate(0.5, (0, 1)) == "50.0 (0 to 100)"
    assert (estimate(310.2, (300, 320), is_share=False), estimate(None, None)) == ("310±10", "n/a")


def comparison_of(*changes):
    """Return the stored comparison, with a row and a cell for each of the `changes` of method."""
    result = stored("compare")
    [row], [cell] = result.rows, result.cells
    rows = tuple(row.but(**change) for change in changes)
    cells = tuple(cell.but(cell=cell.cell.but(**dict(Method.of(one)))) for one in rows)
    return result.but(rows=rows, cells=cells)


def test_a_comparison_marks_its_rows_and_explains_each_mark():
    result = comparison_of(
        {}, {"generator": "far", "leaves_ball": True, "outside_ball": 0.5, "failed": 1}
    )
    first, second = result.cells
    unreliable = second.but(figures=second.figures.but(reliable=False))
    failed = second.but(error="It broke.", figures=None)
    leader, rival = map(Method.of, result.rows)
    unknown = {"interval": None, "seeds_needed": None, "needs_more_images": False}
    contrast = Contrast(
        leader=leader, rival=rival, difference=0.1, p=0.01, corrected_p=0.02, **unknown
    )
    result = result.but(
        cells=(first, unreliable, failed), contrasts=(contrast,), status="incomplete"
    )
    rows = tables(result)["Results"][2:]
    assert [(row[0], row[-1]) for row in rows] == [
        ("pgd/random", "leads"),
        ("far/random *!?", "0.020"),
    ]
    document = outputs.document_of(result)
    [caption] = [table.notes for table in document.seen_in(View.SUMMARY).tables()]
    assert [note[0] for note in caption if note[1] == " "] == ["*", "!", "?"]
    assert result.verdict in caption
    assert "far/random, seed 0 failed: It broke." in map(str, document.body)
    assert document.verdict.style == "bad"


def test_a_comparison_plots_one_setting_and_holds_the_other_at_its_largest():
    grid = [(passes, keep) for passes in (200, 100) for keep in (0.2, 0.5)]
    result = comparison_of(
        *({"passes": p, "keep": k, "frozen_accuracy": p * k / 1000} for p, k in grid)
    )
    found = figures(result)
    assert lines_of(found["Frozen-set accuracy by budget"]) == {
        "pgd/random": [[100, 0.05], [200, 0.1]]
    }
    assert lines_of(found["Frozen-set accuracy by share kept"]) == {
        "pgd/random": [[0.2, 0.04], [0.5, 0.1]]
    }
    assert list(lines_of(found["Robustness on the way"])) == ["pgd/random 50% 200 passes"]
    assert "Frozen-set accuracy by budget" not in figures(stored("compare"))


def test_a_comparison_shows_how_the_methods_test():
    def row(role, name, curves, **figures):
        tester = {"model": "original", "role": role, "name": name}
        return tested.TestingRow(**tester, seeds=1, figures=figures, intervals={}, curves=curves)

    curves = {"seeds_broken": (0, 30), "nc": (0.5, 0.6)}
    generator = row("generator", "far", curves, seeds=50, seeds_broken=30, nc=0.6, outside_ball=1)
    selector = row("selector", "zol", {"failures_found": (0, 1)}, apfd=0.8, failures=1, tests=4)
    rows = generator, selector
    testing = tested.Testing(seconds=None, passes=1000, hardened_by=None, rows=rows, cells=())
    result = stored("compare").but(testing=testing)
    assert list(tables(result, View.SUMMARY).values())[1:] == [
        [["Generator", "Seeds broken", "NC %"], ["far *", "30", "60.0"]],
        [["Selector", "Original model"], ["zol", "80.0"], ["(tests that fail, %)", "25.0"]],
    ]
    assert lines_of(figures(result)["Seeds broken, original model"]) == {
        "far": [[0, 0], [1000, 30]]
    }


def test_a_study_shows_its_strongest_pairs_and_a_map_for_each_question():
    result = stored("study")
    analysis = result.analyses[0]
    strong, sure, *_ = analysis.correlations
    strong, sure = (
        strong.but(coefficient=0.9, p=0.5),
        sure.but(coefficient=-0.4, p=0, corrected_p=0),
    )
    result = result.but(analyses=(analysis.but(correlations=(strong, sure)),))
    shown = tables(result)
    assert shown["Correlations"][1] == [analysis.name, "1 of 2", "tests, KMNC", "-0.40"]
    assert "The original models" in shown
    assert all(b"<svg" in figure.chart.svg for figure in figures(result).values())
    assert analysis.question in figures(result)
