from robot.experiments.study.analyses import Row
from robot.experiments.study.findings import doubts, verdict
from robot.results.study import Analysis, Correlation


def analysis(name, *pairs):
    found = [
        Correlation(x=x, y=y, n=9, runs=9, coefficient=coefficient, p=p, corrected_p=p)
        for x, y, coefficient, p in pairs
    ]
    return Analysis(name=name, question="?", pooling="across", correlations=found)


def test_only_significant_pairs_of_coverage_with_an_attack_count():
    values = analysis(
        "drtest-values",
        ("nc", "robustness", 0.7, 0.01),
        ("nc", "robustness_area", 0.6, 0.04),
        ("kmnc", "robustness", -0.6, 0.01),
        ("nbc", "robustness", 0.9, 0.06),
        ("nc", "clever_l2", 0.9, 0.01),
        ("fol", "robustness", -0.9, 0.01),
    )
    assert verdict([values], 9) == (
        "Over 9 runs: of 4 pairings of coverage with robustness under a fresh attack, "
        "2 are shown to correlate positively and 1 negatively."
    )


def test_fol_is_said_to_follow_robustness_only_where_that_is_significant():
    within = analysis("hardening-within", ("fol", "robustness", -0.8, 0.01))
    last = analysis("hardening-last", ("fol", "robustness", -0.5, 0.2))
    assert verdict([within, last], 9) == (
        "Over 9 runs: along a hardening run, FOL falls as robustness rises (-0.80). "
        "Among hardened models, FOL is not shown to follow robustness (-0.50)."
    )


def test_coverage_of_a_growing_set_stands_beside_the_number_of_tests():
    growth = analysis(
        "growth",
        ("tests", "robustness_area", 0.8, 0.01),
        ("kmnc", "robustness_area", 0.7, 0.01),
        ("nbc", "robustness_area", 0.6, 0.01),
        ("nc", "robustness_area", 0.9, 0.3),
    )
    assert verdict([growth], 9).endswith("up to +0.70, and the bare number of tests at +0.80.")


def test_few_runs_are_no_evidence_of_absence():
    last = analysis("hardening-last", ("fol", "robustness", -1.0, 0.3))
    assert "can hide even a strong relation" in verdict([last], 3)


def test_a_large_loss_under_stronger_attacks_is_said():
    def audited(strong):
        values = {"audit_standard": 0.8, "audit_strong": strong}
        return Row("hardening", "lenet5", 0, "fol-fuzz", 1, values, is_last=True)

    [line] = doubts([audited(0.7), audited(0.5)])
    assert "lenet5 (seed 0) from 80% to 50%" in line
