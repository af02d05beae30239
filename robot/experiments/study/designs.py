"""The designs. Each starts from the original weights, and yields what it observes."""

from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np

from robot.base.randomness import stream
from robot.base.records import Array
from robot.evaluation import scorecard
from robot.evaluation.levels import run_standard
from robot.evaluation.scorecard import Tests
from robot.evaluation.sequences import run_autoattack
from robot.experiments.study.bench import StudyBench, coverage_of
from robot.methods import selectors
from robot.methods.attacks.minimal import MinimalAttack
from robot.methods.generators import Traits
from robot.metrics import ald
from robot.metrics.arguments import mean
from robot.metrics.coverage import greedy_order
from robot.metrics.criteria import Criterion, Tracker
from robot.results.metrics import GROUPS, Values
from robot.results.study import Observation, StudyCell
from robot.threats.balls import Ball


def observe(bench: StudyBench, cell: StudyCell) -> Iterator[Observation]:
    if cell.design == "drtest":
        return drtest(bench, cell.attack)
    designs = {one.__name__: one for one in (original, growth, contest, criteria, hardening)}
    return designs[cell.design](bench)


def original(bench: StudyBench) -> Iterator[Observation]:
    weights = bench.classifier.model.count_params()
    yield Observation(case="original", values={"weights": weights, **bench.everything()})


def drtest(bench: StudyBench, attack: str) -> Iterator[Observation]:
    """Attack, retrain on the failures, and measure the suite, the change and the new model."""
    seeds, held_out = bench.train.sample(bench.plan.study.drtest.tests), bench.held_out
    before = scorecard.probabilities(bench.classifier, held_out)
    of_held_out = bench.tracker(held_out)
    for case, threat in _sweep(bench, attack):
        bench.reset()
        tests = bench.tests(attack, seeds, threat)
        values, failures = scorecard.of_tests(bench.classifier, tests), _failures(bench, tests)
        with_tests = of_held_out.branch()
        with_tests.add(failures.images)
        values |= {f"{k}_gain": v - of_held_out.values[k] for k, v in with_tests.values.items()}
        bench.retrain(failures.images, failures.labels)
        after = scorecard.probabilities(bench.classifier, held_out)
        changes = scorecard.of_retraining(before, after, held_out.labels)
        values |= {key: getattr(changes, key) for key in GROUPS["retraining"]}
        yield Observation(
            case=case, values={"tests": len(failures.labels), **values, **bench.everything()}
        )


def _sweep(bench: StudyBench, name: str) -> list[tuple[str, Ball]]:
    attack, radii = bench.generators[name], bench.plan.study.drtest.radii
    if isinstance(attack, MinimalAttack) or Traits.of(attack).leaves_ball or not radii:
        return [(name, bench.recipe.ball)]
    return [(f"{name} {eps:.3g}", bench.recipe.ball.with_size(eps)) for eps in radii]


def growth(bench: StudyBench) -> Iterator[Observation]:
    """Add to the training set, step by step, the failures that raise a criterion most."""
    options = bench.plan.study.growth
    pool = _failures(bench, bench.tests(options.generator, bench.train.sample(options.candidates)))
    stored = _failures(bench, bench.tests(options.generator, bench.held_out))
    of_training, wanted = bench.tracker(bench.train), options.steps * options.step_tests
    if len(pool.labels) < wanted:
        bench.notes.append(
            f"{options.generator} found {len(pool.labels):,} failures of the {wanted:,} that the "
            "growth design would add."
        )
    bench.retrain(pool.images[:0], pool.labels[:0])  # Step 0 must train as long as the others.
    start = {**bench.under_attack(), "frozen_accuracy": _accuracy(bench, stored)}
    for criterion in options.criteria:
        bench.reset()
        order, grown = _order(bench, of_training, criterion, pool, wanted), of_training.branch()
        yield Observation(case=criterion, values={"tests": 0, **coverage_of(grown), **start})
        for step, first in enumerate(range(0, len(order), options.step_tests), start=1):
            bench.reset()  # Coverage is that of the original model.
            grown.add(pool.images[order[first : first + options.step_tests]])
            rows = order[: first + options.step_tests]
            bench.retrain(pool.images[rows], pool.labels[rows])
            values = {**bench.under_attack(), "frozen_accuracy": _accuracy(bench, stored)}
            values = {"tests": len(rows), **coverage_of(grown), **values}
            yield Observation(case=criterion, step=step, values=values)


def _order(bench: StudyBench, covered: Tracker, criterion: str, pool: Tests, count: int) -> Array:
    """Order the pool greedily while any test adds coverage, and then at random."""
    shuffled = stream(bench.recipe.seed, "growth").permutation(len(pool.labels))
    if criterion == "random" or not len(shuffled):
        return shuffled[:count]
    best = greedy_order(covered.new_cells(cast(Criterion, criterion), pool.images), count)
    return np.concatenate([best, shuffled[~np.isin(shuffled, best)]])[:count]


def contest(bench: StudyBench) -> Iterator[Observation]:
    """Measure each generator's failures, retrain on each, and test every model against all."""
    options, held_out = bench.plan.study.contest, bench.held_out
    stored = {name: bench.tests(name, held_out) for name in options.generators}
    no_corpus = bench.recipe.corpus.but(seeds=0)
    one_round = {"max_rounds": 1, "round_seeds": options.tests, "corpus": no_corpus}

    def scores(fresh: Mapping[str, Tests]) -> Values:
        values = bench.under_attack()
        for name in options.generators:
            values[f"accuracy_on_old_{name}"] = _accuracy(bench, stored[name])
            values[f"accuracy_on_new_{name}"] = _accuracy(bench, fresh[name])
        return values

    yield Observation(case="no retraining", step=1, values=scores(stored))
    for name, tests in stored.items():
        bench.reset()
        failures, values = _failures(bench, tests), scorecard.of_tests(bench.classifier, tests)
        assert failures.seeds is not None
        for norm in ("l2", "linf"):
            values[f"distance_{norm}"] = ald(failures.images, failures.seeds, norm, relative=False)
        yield Observation(case=name, values=values)
        if rounds := bench.harden(name, selectors.everything, keep=1.0, **one_round):
            bench.classifier.set_state(rounds[1])
            fresh = {other: bench.tests(other, held_out) for other in stored}
            yield Observation(case=name, step=1, values=scores(fresh))


def criteria(bench: StudyBench) -> Iterator[Observation]:
    """Measure every criterion on suites of one size but different kinds, alone and piled up."""
    options, empty = bench.plan.study.criteria, bench.tracker()
    sources = {"clean": bench.held_out.images()}
    sources |= {name: bench.tests(name, bench.held_out).images for name in options.generators}
    size = min(len(images) for images in sources.values()) // options.suites
    piled, step = empty.branch(), 0
    for part in range(options.suites if size else 0):
        for name, images in sources.items():
            alone, step = empty.branch(), step + 1
            for tracker in (alone, piled):
                tracker.add(images[part * size : (part + 1) * size])
            yield Observation(case=name, step=step, values={"tests": size, **coverage_of(alone)})
            values = {"tests": size * step, **coverage_of(piled)}
            yield Observation(case="piled up", step=step, values=values)


def hardening(bench: StudyBench) -> Iterator[Observation]:
    """Measure each round of `harden`, and leave the last one's weights in the classifier."""
    options, [selector] = bench.plan.study.hardening, bench.selectors.values()
    rounds = bench.harden(bench.plan.generator, selector, max_rounds=options.checkpoints)
    for number, weights in rounds.items():
        bench.classifier.set_state(weights)
        values = bench.everything()
        if number == max(rounds) and options.audit_samples:
            trial = bench.evaluator.trial(bench.held_out.sample(options.audit_samples))
            run_standard(trial)
            values["audit_standard"] = trial.robustness
            run_autoattack(trial, short=True)
            values["audit_strong"] = trial.robustness
        yield Observation(case=bench.plan.generator, step=number, values=values)


def _is_right(bench: StudyBench, tests: Tests) -> Array:
    if not len(tests.labels):
        return np.empty(0, bool)
    return np.asarray(bench.classifier.predict(tests.images) == tests.labels)


def _accuracy(bench: StudyBench, tests: Tests) -> float | None:
    return mean(_is_right(bench, tests).astype(float))


def _failures(bench: StudyBench, tests: Tests) -> Tests:
    wrong = ~_is_right(bench, tests)
    seeds = None if tests.seeds is None else tests.seeds[wrong]
    return Tests(tests.images[wrong], tests.labels[wrong], seeds, tests.seconds_each)
