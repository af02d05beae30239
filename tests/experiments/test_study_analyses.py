"""Which observations count as independent."""

import pytest

from robot.experiments.study.analyses import analyse
from robot.results.study import COEFFICIENTS, Observation, StudyCell, StudyCellResult


def cells(design, points_of, models, seeds, built=False):
    made = []
    for model in range(models):
        for seed in range(seeds):
            cell = StudyCell(design=design, model=f"m{model}", seed=seed)
            seen = [Observation(case="a", values=values) for values in points_of(model, seed)]
            made += [
                StudyCellResult(cell=cell.original(), model="model.keras" if built else None),
                StudyCellResult(cell=cell, observations=seen),
            ]
    return made


def pair(made, method, name, x, y):
    [analysis] = [one for one in analyse(made, method) if one.name == name]
    return next(one for one in analysis.correlations if (one.x, one.y) == (x, y))


@pytest.mark.parametrize("method", COEFFICIENTS)
@pytest.mark.parametrize("models", [2, 3])
def test_seeds_that_repeat_a_given_model_are_no_evidence(method, models):
    made = cells("drtest", lambda model, _: [{"mr": model, "nc_gain": model**2}], models, seeds=8)
    found = pair(made, method, "drtest-suites", "mr", "nc_gain")
    assert found.runs == models
    assert found.p is None or found.p > 0.05


def test_each_seed_of_an_architecture_is_a_run():
    made = cells("drtest", lambda _, seed: [{"mr": seed, "nc_gain": seed}], 1, 6, built=True)
    found = pair(made, "kendall", "drtest-suites", "mr", "nc_gain")
    assert (found.runs, found.p) == (6, pytest.approx(2 / 720))


def test_the_correction_is_over_the_pairs_of_an_analysis_that_have_a_test():
    made = cells("drtest", lambda _, at: [{"mr": at, "nc_gain": at, "kmnc_gain": at}], 1, 6, True)
    found = pair(made, "kendall", "drtest-suites", "mr", "nc_gain")
    assert found.corrected_p == pytest.approx(2 * found.p)
    assert pair(made, "kendall", "drtest-suites", "mr", "nbc_gain").corrected_p is None


@pytest.mark.parametrize(("models", "runs"), [(1, 4), (2, 2)])
def test_within_runs_only_a_sole_model_is_tested_over_its_seeds(models, runs):
    def rounds(_, seed):
        return [{"fol": 10 * seed - step, "robustness": seed + step / 10} for step in range(4)]

    found = pair(
        cells("hardening", rounds, models, 4), "kendall", "hardening-within", "fol", "robustness"
    )
    assert (found.runs, found.coefficient) == (runs, pytest.approx(-1))
